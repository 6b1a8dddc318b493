#include "weft/server/commands/client_commands.h"

#include <unistd.h>

#include <iostream>
#include <memory>
#include <stdexcept>

#include "weft/client/client.h"
#include "weft/server/commands/flags.h"

namespace weft {
namespace {

constexpr int kMaxBatchSize = 1 << 16;
// Far above real use, and low enough for no sum or time to overflow.
constexpr int kMaxPrompts = 1'000'000;
constexpr int kMaxLength = 1 << 24;
constexpr double kMinRate = 1e-3;
constexpr double kMinBurstiness = 1e-2;
constexpr double kMaxTemperature = 1e6;
constexpr double kMaxSeconds = 1e6;

void add_flags(const Flags& add, AnswerOptions& options) {
  add.integer("--max-tokens", options.max_tokens, 1, kUnbounded, "[default: as many as fit]");
  add.integer("--min-tokens", options.min_tokens, 0, kUnbounded, "Nothing stops it sooner");
  add.value("--temperature", options.temperature, "0 is greedy [default: the model's]");
  add.value("--top-k", options.top_k, "0 keeps all tokens [default: the model's]");
  add.value("--top-p", options.top_p, "1 keeps all tokens [default: the model's]");
  add.value("--min-p", options.min_p, "0 keeps all tokens [default: the model's]");
  add.value("--repetition-penalty", options.repetition_penalty, "1 is none [default: the model's]");
  add.value("--presence-penalty", options.presence_penalty, "For a token that is in the answer");
  add.value("--frequency-penalty", options.frequency_penalty, "For each time that it is");
  add.value("--seed", options.seed, "[default: random]")->transform(refuse_negative);
  add.list("--stop", options.stop, "End before this text; may be repeated");
  add.flag("--ignore-eos", options.ignore_eos, "Go on past end-of-sequence tokens");
  CLI::Option* schema =
      add.value("--json-schema", options.json_schema, "The answer is JSON that fits this schema");
  add.value("--regex", options.regex, "The whole answer matches this")->excludes(schema);
}

void add_flags(const Flags& add, GenerateOptions& options) {
  add.value("PROMPT", options.prompt, "The text to continue")->required();
  add_flags(add, options.answer);
}

void add_flags(const Flags& add, ChatCommandOptions& options) {
  add.value("--quick", options.quick, "Answer this one message, in place of standard input");
  add.value("--system-prompt", options.system_prompt, "The conversation's first message");
  add.value("--chat-template-kwargs", options.chat_template_kwargs,
            "A JSON object of variables for the template");
  add_flags(add, options.answer);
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

void add_flags(const Flags& add, load::WorkloadOptions& options) {
  add.integer("--num-prompts", options.num_prompts, 1, kMaxPrompts, "Requests to time");
  add.integer("--random-input-len,--input-len", options.input_len, 1, kMaxLength,
              "Tokens in each prompt, after the prefix");
  add.integer("--random-output-len,--output-len", options.output_len, 1, kMaxLength,
              "Tokens in each answer");
  add.number("--random-range-ratio", options.range_ratio, 0, 1,
             "Both lengths vary by up to this share, either way");
  add.integer("--random-prefix-len", options.prefix_len, 0, kMaxLength,
              "Tokens that all prompts begin with");
  add.number("--request-rate", options.request_rate, kMinRate, load::kInfinity,
             "Requests a second; inf sends all at once");
  add.number("--burstiness", options.burstiness, kMinBurstiness, load::kInfinity,
             "1 is a Poisson process; less is burstier, and inf is even");
}

void add_flags(const Flags& add, load::OpenAiOptions& options) {
  add.value("--base-url", options.base_url, "Of an HTTP server, in place of --host and --port");
  add.value("--host", options.host, "Of an HTTP server");
  add.integer("--port", options.port, 1, 65535, "Of an HTTP server");
  add.value("--endpoint", options.endpoint, "[default: /v1/completions or /v1/chat/completions]");
  mark_secret(add.value("--header", options.headers,
                        "KEY=VALUE to send with each request; may be repeated"));
  add.value("--extra-body", options.extra_body,
            "A JSON object to merge into each request; null removes a field");
}

void add_flags(const Flags& add, ServeBenchOptions& options) {
  using enum BenchBackend;
  add.choice("--backend", options.backend,
             {{"auto", std::nullopt},
              {"grpc", kGrpc},
              {"openai", kOpenAi},
              {"vllm", kOpenAi},
              {"openai-chat", kOpenAiChat}},
             "auto is grpc given --server, and otherwise openai");
  add_flags(add, options.http);
  add.value("--model", options.request.model, "The name to ask for [default: the server's first]");
  add.value("--served-model-name", options.served_model_name, "The same, and beats --model");
  add.value("--dataset-name", options.dataset_name, "Prompts are always random")
      ->check(CLI::IsMember(std::vector<std::string>{"random"}));
  add_flags(add, options.workload);
  add.integer("--max-concurrency", options.max_concurrency, 1, kUnbounded,
              "Requests that are open at once [default: any number]");
  add.integer("--num-warmups", options.num_warmups, 0, kMaxPrompts, "Untimed requests");
  add.value("--seed", options.seed, "Of prompts, lengths and times [default: random]")
      ->transform(refuse_negative);
  add.number("--temperature", options.request.temperature, 0, kMaxTemperature, "0 is greedy");
  add.flag("--ignore-eos,!--no-ignore-eos", options.request.ignore_eos,
           "Ask for answers of the full length [default: on]");
  add.value("--json-schema", options.request.json_schema, "JSON that each answer is to follow");
  add.number("--request-timeout", options.request.timeout_s, 0, kMaxSeconds,
             "Seconds after which a request has failed; 0 is never");
  add.value("--metric-percentiles", options.percentiles, "To report besides the median")
      ->delimiter(',')
      ->allow_extra_args(false);
  add.flag("--json", options.json, "Print JSON");
}

template <typename Options>
Options settled(const CLI::App& /*command*/, Options options) {
  return options;
}

// A flag for one kind of server never leaves the load to go to the other kind's default address.
ServeBenchOptions settled(const CLI::App& command, ServeBenchOptions options) {
  const auto first_set = [&](std::initializer_list<const char*> names) -> std::string {
    const auto* name =
        std::ranges::find_if(names, [&](auto one) { return command.count(one) > 0; });
    return name == names.end() ? "" : *name;
  };
  const bool names_http = !first_set({"--base-url", "--host", "--port"}).empty();
  const bool names_only_grpc = !names_http && command.count("--server") > 0;
  if (!options.backend) {
    options.backend = names_only_grpc ? BenchBackend::kGrpc : BenchBackend::kOpenAi;
  }
  if (options.backend == BenchBackend::kGrpc) {
    const std::string flag =
        first_set({"--base-url", "--host", "--port", "--endpoint", "--header", "--extra-body"});
    if (!flag.empty()) throw std::invalid_argument(flag + " is for HTTP, not for --backend grpc");
  } else if (names_only_grpc) {
    throw std::invalid_argument("--server is for --backend grpc; this backend needs --base-url");
  }
  check_options(options);
  return options;
}

template <typename Options>
ClientSubcommand add_command(CLI::App& parent, const char* name, bool takes_model,
                             const char* help) {
  CLI::App* command = parent.add_subcommand(name, help);
  const auto options = std::make_shared<Options>();
  add_flags(Flags(*command), *options);
  return {command, takes_model, [=] { return ClientAction(settled(*command, *options)); }};
}

}  // namespace

std::vector<ClientSubcommand> add_client_commands(CLI::App& weft) {
  std::vector<ClientSubcommand> commands = {
      add_command<GenerateOptions>(
          weft, "generate", /*takes_model=*/true,
          "Stream one answer from --server, or from a private server for --model"),
      add_command<ChatCommandOptions>(weft, "chat", /*takes_model=*/true,
                                      "Talk with --server, or with a private server for --model"),
      add_command<StatusOptions>(weft, "status", /*takes_model=*/false,
                                 "Show what a server runs and how busy it is")};
  CLI::App& bench = *weft.add_subcommand("bench", "Measure speed");
  commands.push_back(add_command<LatencyOptions>(
      bench, "latency", /*takes_model=*/true,
      "Time prefill and decode on --server, or on a private server for --model"));
  commands.push_back(add_command<ServeBenchOptions>(
      bench, "serve", /*takes_model=*/false,
      "Time a load of requests on Weft or any OpenAI-compatible server"));
  return commands;
}

void run_client_action(const ClientAction& action, const std::string& address,
                       const std::string& api_key, const std::optional<ClientTls>& tls,
                       std::ostream& out, const std::stop_token& stop) {
  if (const auto* bench = std::get_if<ServeBenchOptions>(&action)) {
    ServeBenchOptions options = *bench;
    options.request.api_key = api_key;
    options.request.tls = tls;
    return run_bench_serve(address, options, out, isatty(STDERR_FILENO) ? &std::cerr : nullptr);
  }
  const Client client(address, api_key, tls);
  if (const auto* generate = std::get_if<GenerateOptions>(&action)) {
    run_generate(client, *generate, out);
  } else if (const auto* chat = std::get_if<ChatCommandOptions>(&action)) {
    LineReader input(stop);
    run_chat(client, *chat, input, out, std::cerr, isatty(STDIN_FILENO) != 0);
  } else if (const auto* status = std::get_if<StatusOptions>(&action)) {
    run_status(client, *status, out);
  } else {
    run_bench_latency(client, std::get<LatencyOptions>(action), out);
  }
}

}  // namespace weft
