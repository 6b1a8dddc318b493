#include "weft/server/commands/command_line.h"

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "weft/server/commands/flag_sources.h"
#include "weft/server/commands/flags.h"
#include "weft/server/commands/server_flags.h"
#include "weft/server/commands/tls_flags.h"
#include "weft/server/common/version.h"

namespace weft {
namespace {

constexpr const char* kServerGroup = "Server options";
constexpr int kMaxWindows = 1 << 24;

void add_quantize_flags(const Flags& add, OfflineCommand& command, QuantizeOptions& options) {
  using enum quantize::Scheme;
  quantize::Settings& settings = options.settings;
  add.value("OUT", options.out, "The folder to write");
  add.choice("--scheme", settings.scheme, {{"int8", kInt8}, {"fp8", kFp8}, {"int4", kInt4}},
             "int8 and fp8 are of weights and activations, int4 of weights alone");
  add.value("--text", command.text, "A UTF-8 file to calibrate and measure on; int8 needs one");
  add.value("--eval-text", options.eval_text,
            "A UTF-8 file to measure on [default: the start of --text, held out]");
  add.integer("--calibration-windows", options.calibration_windows, 1, kMaxWindows,
              "The most windows to calibrate on");
  add.integer("--eval-windows", command.eval_windows, 0, kMaxWindows,
              "The most windows to measure perplexity on; 0 skips it [default: 16]");
  add.number("--smoothing-strength", settings.smoothing_strength, 0, 1,
             "How much of the activations' outliers is moved into the weights");
  add.choice("--group-size", settings.group_size,
             {{"128", 128}, {"64", 64}, {"32", 32}, {"16", 16}},
             "Of int4; halved for a layer until it divides the layer's inputs");
  add.value("--max-shard-size", settings.max_shard_bytes, "Of each file of weights, such as 5GB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->transform(refuse_negative);
  add.flag("--overwrite", options.overwrite, "Replace the checkpoint that OUT holds");
}

// All commands write to the same members, since only one of them runs.
class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", std::string("weft ") + kVersion);
    app_.require_subcommand(0, 1);
    add_server_flags(*serve_, "MODEL,--model");
    add_key_flag(*serve_, "Clients must send one of these keys, except for health and metrics");
    add_server_tls_flags(Flags(*serve_), server_tls_);
    add_joining_flags(Flags(*serve_), server_);
    add_worker_flags(Flags(*worker_), worker_options_);
    add_rank_flags(Flags(*rank_), rank_options_);
    add_device_flags(Flags(*doctor_), server_.placement);
    for (const ClientSubcommand& client : clients_) {
      Flags(*client.app).value("--server", address_, "HOST:PORT of a running server");
      add_key_flag(*client.app, "The key to send; a private server asks for it too");
      add_client_tls_flags(Flags(*client.app), client_tls_);
      if (client.takes_model) add_server_flags(*client.app, "--model");
    }
    add_overlap_bench_flags();
    add_offline_flags();
    add_kernel_bench_flags();
  }

  CommandLine parse(std::span<const char* const> arguments) {
    try {
      std::vector<std::string> words = typed_words(app_, arguments);
      // As in vLLM, these take all the words that follow, unless the model might be one of them.
      if (words.size() > 1 && !words[1].starts_with('-')) {
        for (const char* name : {"--api-key", "--served-model-name"}) {
          serve_->get_option(name)->allow_extra_args();
        }
      }
      std::ranges::reverse(words);  // CLI11 takes them from the back.
      app_.parse(words);
    } catch (const CLI::CallForHelp&) {
      return {PrintCommand{app_.help()}};
    } catch (const CLI::CallForVersion& version) {
      return {PrintCommand{version.what() + std::string("\n")}};
    } catch (const CLI::ExtrasError&) {
      throw std::invalid_argument(explain_extra_word(app_, arguments));
    } catch (const CLI::ParseError& error) {
      throw std::invalid_argument(error.what());
    }
    if (*serve_) return {serve_command(*serve_), log_};
    if (*quantize_ || *perplexity_) return {offline_command(arguments), log_};
    if (*kernels_) return {kernel_bench_command(arguments), log_};
    if (*worker_) return {worker_command(), log_};
    if (*rank_) return {rank_options_, log_};
    if (*doctor_) {
      read_variables(*doctor_);
      return {DoctorCommand{server_options().placement}, log_};
    }
    for (const ClientSubcommand& client : clients_) {
      if (*client.app) return {client_command(client), log_};
    }
    if (*overlap_) {
      overlap_options_.server = serve_command(*overlap_);
      return {overlap_options_, log_};
    }
    if (!*bench_) throw std::invalid_argument("a command is needed, such as `weft serve MODEL`");
    std::string names;
    for (const CLI::App* command : std::as_const(*bench_).get_subcommands({})) {
      names += (names.empty() ? "" : ", ") + command->get_name();
    }
    throw std::invalid_argument("weft bench needs a command: " + names);
  }

  CLI::App& app() { return app_; }

 private:
  void add_server_flags(CLI::App& command, const char* model_flag) {
    const Flags add(command, kServerGroup);
    add_model_flags(add, server_, model_flag);
    add_config_flag(add);
    add.value("--host", server_.api.host, "The address to listen on");
    add.integer("--grpc-port", server_.api.port, 0, 65535, "0 picks a free port");
    add.integer("--port", server_.http_port, 0, 65535, "For HTTP; 0 picks a free port")
        ->default_str(std::to_string(*server_.http_port));
    add_engine_flags(add, server_);
    add.flag("--enforce-eager,!--no-enforce-eager", enforce_eager_,
             "Do not capture decode steps as graphs");
    add.flag("--trust-remote-code,!--no-trust-remote-code", trust_remote_code_,
             "No effect: Weft runs no code from a checkpoint");
    add.flag("--enable-auto-tool-choice,!--no-enable-auto-tool-choice", auto_tool_choice_,
             "No effect: a model may always call a request's tools");
    add.choice("--log-format", log_.format,
               {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
               "json is one object a line");
    add.value("--log-level", log_.level, "The least that is logged")
        ->check(CLI::IsMember(std::vector<std::string>{"debug", "info", "warning", "error"}));
  }

  void add_config_flag(const Flags& add) {
    add.value("--config", config_path_, "A file of `flag: value` or `flag = value` lines");
  }

  void add_key_flag(CLI::App& command, const char* help) {
    Flags(command).secret("--api-key", server_.frontend.api_keys, help);
  }

  void add_overlap_bench_flags() {
    OverlapBenchOptions& options = overlap_options_;
    const Flags add(*overlap_);
    add.integer("--tokens", options.tokens, 1, kMaxStepTokens, "Sizes of the steps to time")
        ->delimiter(',')
        ->allow_extra_args(false);
    add.integer(
        "--modelled-link", options.link_gb_per_s, 1, kUnbounded,
        "Run one rank against a modelled link of so many GB/s [default: 360, if GPUs are too few]");
    add.flag("--decode", options.decode, "Time decoding rows in a graph, in place of prefills");
    add.flag("--only-auto", options.only_auto, "Time only the baseline and the tuner's choice");
    add.value("--trace", options.trace, "Write a timeline for Perfetto to this file");
    add.flag("--json", options.json, "Print JSON");
    add_server_flags(*overlap_, "MODEL,--model");
  }

  void add_offline_flags() {
    const Flags quantize(*quantize_);
    add_model_flags(quantize, server_, "MODEL");
    add_quantize_flags(quantize, offline_, quantize_options_);

    const Flags perplexity(*perplexity_);
    add_model_flags(perplexity, server_, "MODEL,--model");
    perplexity.value("--text", offline_.text, "The UTF-8 file to measure on");
    perplexity.integer("--eval-windows", offline_.eval_windows, 1, kMaxWindows,
                       "Measure only on so many, from the start [default: all]");
    add_quantization_flags(perplexity, server_);

    for (const Flags& add : {quantize, perplexity}) {
      add.tokens("--window", offline_.window, 2, kMaxStepTokens,
                 "Tokens that the model reads as one text [default: 512]");
      add_device_flags(add, server_.placement);
      add_config_flag(add);
      add.flag("--json", offline_.json, "Print JSON");
    }
  }

  void add_kernel_bench_flags() {
    bench::KernelOptions& options = kernel_options_;
    const Flags add(*kernels_);
    add_model_flags(add, server_, "MODEL,--model");
    for (CLI::Option* list :
         {add.value("--kernels", options.kernels, "[default: all]")
              ->check(CLI::IsMember(bench::kernel_names())),
          add.value("--forms", options.forms,
                    "Of the weights, the cache, the rows written or the sampling [default: all]")
              ->check(CLI::IsMember(bench::form_names())),
          add.integer("--rows", options.rows, 1, kMaxSeqs,
                      "Tokens of a step [default: from 1 to 4096, or to 64 on the CPU]"),
          add.integer("--contexts", options.contexts, 1, kMaxStepTokens,
                      "Of attention [default: from 128 to 32000, or to 1024 on the CPU]")}) {
      list->default_str("")->delimiter(',')->allow_extra_args(false);
    }
    add.number("--duration", options.duration, 0, kMaxTimeoutSeconds, "Seconds for each timing");
    add.flag("--deterministic", options.deterministic,
             "Time the kernels that this flag serves with");
    add_device_flags(add, server_.placement);
    add_config_flag(add);
    add.flag("--json", offline_.json, "Print JSON");
  }

  OfflineCommand kernel_bench_command(std::span<const char* const> arguments) {
    read_settings(*kernels_);
    take_offline_options(server_options(), arguments);
    kernel_options_.dtype = server_.executor.dtype;
    offline_.kernels = kernel_options_;
    return offline_;
  }

  void take_offline_options(const ServeOptions& server, std::span<const char* const> arguments) {
    if (server.placement.gpus.size() > 1) throw std::invalid_argument("--gpus takes one GPU here");
    // On a GPU another program reads the arguments again, and would find a pipe empty.
    if (!config_path_.empty() && !std::filesystem::is_regular_file(config_path_)) {
      throw std::invalid_argument("--config must be a file here, not a pipe");
    }
    offline_.arguments.assign(arguments.begin() + 1, arguments.end());
    offline_.model = server.model;
    offline_.placement = server.placement;
    offline_.executor = server.executor;
    offline_.quantization = server.quantization;
  }

  OfflineCommand offline_command(std::span<const char* const> arguments) {
    // Only a typed word asks to replace a checkpoint.
    const ServeOptions server =
        serve_command(*quantize_ ? *quantize_ : *perplexity_, {"overwrite"});
    take_offline_options(server, arguments);
    if (*perplexity_) {
      if (offline_.text.empty()) throw std::invalid_argument("weft perplexity needs --text FILE");
      return offline_;
    }
    if (quantize_options_.out.empty()) throw std::invalid_argument("weft quantize needs an OUT");
    if (offline_.text.empty() && quantize_options_.settings.scheme == quantize::Scheme::kInt8) {
      throw std::invalid_argument(
          "--scheme int8 needs --text FILE to calibrate on; fp8 and int4 can do without");
    }
    const quantize::Scheme scheme = quantize_options_.settings.scheme;
    if (scheme != quantize::Scheme::kInt4 && quantize_->count("--group-size") > 0) {
      throw std::invalid_argument("--group-size is for --scheme int4");
    }
    if (scheme == quantize::Scheme::kFp8 && quantize_->count("--smoothing-strength") > 0) {
      throw std::invalid_argument("--smoothing-strength is for --scheme int8 and int4");
    }
    quantize_options_.settings.dtype = server.executor.dtype;
    offline_.quantize = quantize_options_;
    return offline_;
  }

  ServeOptions server_options() {
    check_server_options(server_);
    if (enforce_eager_) server_.executor.graphs = false;
    return server_;
  }

  void read_settings(CLI::App& command, const std::vector<std::string>& typed_only = {}) {
    read_variables(command, typed_only);
    if (!config_path_.empty()) read_config(command, config_path_, typed_only);
  }

  ServeOptions serve_command(CLI::App& command, const std::vector<std::string>& typed_only = {}) {
    read_settings(command, typed_only);
    server_.api.tls = read_server_tls(server_tls_);
    if (server_.model.name.empty()) {
      throw std::invalid_argument("weft " + std::string(*bench_ ? "bench " : "") +
                                  command.get_name() + " needs a MODEL");
    }
    return server_options();
  }

  WorkerCommand worker_command() {
    read_variables(*worker_);
    check_worker_command(worker_options_);
    return worker_options_;
  }

  ClientCommand client_command(const ClientSubcommand& client) {
    ClientCommand command{server_for(*client.app), client.action()};
    if (!server_.frontend.api_keys.empty()) command.api_key = server_.frontend.api_keys.front();
    if (std::holds_alternative<std::string>(command.server))
      command.tls = read_client_tls(client_tls_);
    return command;
  }

  std::variant<std::string, ServeOptions> server_for(CLI::App& command) {
    const std::vector<CLI::Option*> typed = command.get_options([](CLI::Option* option) {
      return option->get_group() == kServerGroup && *option && option->get_name() != "--config";
    });
    // The first source that names a server or a model decides. If it names both, the server wins.
    std::optional<bool> is_private;
    const auto decide = [&] {
      if (!is_private.has_value() && command.count("--server") > 0) is_private = false;
      if (!is_private.has_value() && !server_.model.name.empty()) is_private = true;
    };
    // Unless typed, these are meant for `weft serve`, which may be listening there already.
    const std::vector<std::string> ignored = {"host",         "grpc-port",   "port",
                                              "ssl-certfile", "ssl-keyfile", "ssl-cert-reqs",
                                              "worker-port",  "join-token",  "rejoin-timeout"};
    decide();
    read_variables(command, ignored);
    decide();
    if (!config_path_.empty()) read_config(command, config_path_, ignored);
    decide();

    if (!is_private.value_or(false)) {
      if (typed.empty()) return address_;
      throw std::invalid_argument(typed.front()->get_name() +
                                  " is for a private server, which needs --model and no --server");
    }
    if (command.count("--grpc-port") == 0) server_.api.port = 0;
    if (command.count("--port") == 0) server_.http_port.reset();
    // On a terminal the line would run into the answer.
    if (command.count("--enable-log-requests") == 0) server_.frontend.log_requests = false;
    return server_options();
  }

  ServeOptions server_;
  ServerTlsFiles server_tls_;
  ClientTlsFlags client_tls_;
  std::string config_path_;
  bool enforce_eager_ = false;
  bool trust_remote_code_ = false;
  bool auto_tool_choice_ = false;
  LogOptions log_;
  WorkerCommand worker_options_;
  RankCommand rank_options_;
  std::string address_ = server_.api.host + ":" + std::to_string(server_.api.port);
  OverlapBenchOptions overlap_options_;
  OfflineCommand offline_;
  QuantizeOptions quantize_options_;
  bench::KernelOptions kernel_options_;

  CLI::App app_{"Serves a language model over any number of GPUs or CPU ranks.", "weft"};
  CLI::App* serve_ = app_.add_subcommand("serve", "Serve a model over HTTP and gRPC");
  CLI::App* worker_ =
      app_.add_subcommand("worker", "Lend this machine's devices to a server elsewhere");
  CLI::App* rank_ = app_.add_subcommand("rank")->group("");
  CLI::App* doctor_ = app_.add_subcommand("doctor", "Check the driver, the GPUs and their links");
  CLI::App* quantize_ = app_.add_subcommand("quantize", "Write a quantized checkpoint");
  CLI::App* perplexity_ = app_.add_subcommand("perplexity", "Measure a model on a text file");
  std::vector<ClientSubcommand> clients_ = add_client_commands(app_);
  CLI::App* bench_ = app_.get_subcommand("bench");
  CLI::App* overlap_ =
      bench_->add_subcommand("overlap", "Time a step under each schedule and seam");
  CLI::App* kernels_ = bench_->add_subcommand(
      "kernels", "Time each kernel for MODEL's shapes [default: those of Llama-3.1-8B]");
};

}  // namespace

CommandLine parse_command_line(std::span<const char* const> arguments) {
  Parser parser;
  CommandLine line = parser.parse(arguments);
  line.secrets = typed_secrets(parser.app(), arguments);
  return line;
}

}  // namespace weft
