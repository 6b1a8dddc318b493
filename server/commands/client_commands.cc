#include "weft/server/commands/client_commands.h"

#include <memory>

#include "weft/client/client.h"
#include "weft/server/commands/flags.h"

namespace weft {
namespace {

constexpr int kMaxBatchSize = 1 << 16;

void add_flags(const Flags& add, GenerateOptions& options) {
  add.value("PROMPT", options.prompt, "The text to continue")->required();
  add.integer("--max-tokens", options.max_tokens, 1, kUnbounded, "[default: as many as fit]");
  add.value("--temperature", options.temperature, "0 is greedy [default: the model's]");
  add.value("--top-k", options.top_k, "0 keeps all tokens [default: the model's]");
  add.value("--top-p", options.top_p, "1 keeps all tokens [default: the model's]");
  add.value("--seed", options.seed, "[default: random]")->transform(refuse_negative);
  add.value("--stop", options.stop, "End before this text; may be repeated")
      ->default_str("")
      ->allow_extra_args(false);
  add.flag("--ignore-eos", options.ignore_eos, "Go on past end-of-sequence tokens");
}

void add_flags(const Flags& add, StatusOptions& options) {
  add.flag("--json", options.json, "Print JSON");
}

void add_flags(const Flags& add, LatencyOptions& options) {
  add.integer("--input-len", options.input_len, 1, kUnbounded, "Tokens in each prompt");
  add.integer("--output-len", options.output_len, 1, kUnbounded, "Tokens in each answer");
  add.integer("--batch-size", options.batch_size, 1, kMaxBatchSize, "Requests sent at once");
  add.integer("--num-iters-warmup", options.num_iters_warmup, 0, kUnbounded, "Untimed batches");
  add.integer("--num-iters", options.num_iters, 1, kUnbounded, "Timed batches");
  add.flag("--json", options.json, "Print JSON");
}

template <typename Options>
ClientSubcommand add_command(CLI::App& parent, const char* name, bool takes_model,
                             const char* help) {
  CLI::App* command = parent.add_subcommand(name, help);
  const auto options = std::make_shared<Options>();
  add_flags(Flags(*command), *options);
  return {command, takes_model, [options] { return ClientAction(*options); }};
}

}  // namespace

std::vector<ClientSubcommand> add_client_commands(CLI::App& weft) {
  std::vector<ClientSubcommand> commands = {
      add_command<GenerateOptions>(
          weft, "generate", /*takes_model=*/true,
          "Stream one answer from --server, or from a private server for --model"),
      add_command<StatusOptions>(weft, "status", /*takes_model=*/false,
                                 "Show what a server runs and how busy it is")};
  CLI::App& bench = *weft.add_subcommand("bench", "Measure speed");
  commands.push_back(add_command<LatencyOptions>(
      bench, "latency", /*takes_model=*/true,
      "Time prefill and decode on --server, or on a private server for --model"));
  return commands;
}

void run_client_action(const ClientAction& action, const std::string& address, std::ostream& out) {
  const Client client(address);
  if (const auto* generate = std::get_if<GenerateOptions>(&action)) {
    run_generate(client, *generate, out);
  } else if (const auto* status = std::get_if<StatusOptions>(&action)) {
    run_status(client, *status, out);
  } else {
    run_bench_latency(client, std::get<LatencyOptions>(action), out);
  }
}

}  // namespace weft
