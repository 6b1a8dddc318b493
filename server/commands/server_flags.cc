#include "weft/server/commands/server_flags.h"

#include <stdexcept>

#include "weft/kernels/core/sampling.h"
#include "weft/server/commands/quantization_flag.h"

namespace weft {
namespace {

constexpr int kMaxRanks = 256;
constexpr int kMaxThreads = 1024;
constexpr double kMaxSwapGib = 1 << 16;

void add_overlap_flags(const Flags& add, OverlapOptions& overlap) {
  using enum Schedule;
  add.choice(
      "--overlap", overlap.schedule,
      {{"auto", std::nullopt}, {"off", kOff}, {"split", kSplit}, {"interleave", kInterleave}},
      "How reductions are hidden behind computation");
  add.choice("--reduce", overlap.reduce,
             {{"auto", std::nullopt},
              {"nccl", Reduce::kNccl},
              {"peer", Reduce::kPeer},
              {"scatter", Reduce::kScatter}},
             "How partial sums are added up over the ranks and normalized");
  add.integer("--overlap-chunks", overlap.chunks, 2, kMaxChunks, "Pieces that a step is cut into");
  add.fraction("--overlap-split-ratio", overlap.split_ratio, /*may_be_whole=*/false,
               "The first chunk's share of the rows [default: an even cut]");
  add.integer("--overlap-min-tokens", overlap.min_tokens, 0, kUnbounded, "Smaller steps run uncut");
  add.integer("--compute-streams", overlap.compute_streams, 1, kMaxChunks,
              "Streams that the chunks are dealt to");
  add.integer("--comm-sms", overlap.comm_sms, 0, kMaxCommSms,
              "SMs kept for collectives; 0 leaves their number to NCCL");
}

void add_capacity_flags(const Flags& add, ServeOptions& options) {
  add.tokens("--max-model-len", options.max_model_len, 2, kUnbounded,
             "Tokens of a prompt and its answer [default: the model's, if that fits]");
  add.integer("--max-num-seqs", options.max_num_seqs, 1, kMaxSeqs,
              "Requests that run at once [default: 1024 if the weights leave 40 GB of each GPU, "
              "else 256]");
  add.tokens("--max-num-batched-tokens", options.max_num_batched_tokens, 1, kMaxStepTokens,
             "Tokens of one step [default: 8192 on CUDA, 512 on the CPU]");
  add.integer("--max-logprobs", options.executor.max_logprobs, 0, kMaxTopLogprobs,
              "Alternatives that a request may ask for");
  add.fraction("--gpu-memory-utilization", options.kv_budget.gpu_memory_utilization,
               /*may_be_whole=*/true, "The share of each GPU's memory to use");
  add.value("--kv-cache-memory-bytes", options.kv_budget.bytes,
            "Each rank's KV cache, such as 8G [default: what is left on a GPU, 4G on the CPU]")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->transform(refuse_negative);
  add.number("--swap-space", options.kv_budget.swap_gib, 0, kMaxSwapGib,
             "GiB of host memory for each rank, to keep preempted requests; 0 recomputes them");
}

template <typename Form>
CLI::IsMember is_name_of(std::span<const Form> forms, std::vector<std::string> names) {
  for (const Form& form : forms) {
    if (names.back() != form.name) names.emplace_back(form.name);
  }
  return CLI::IsMember(names);
}

void add_chat_format_flags(const Flags& add, ChatFormatOptions& options) {
  add.value("--tool-call-parser", options.tool_call_parser,
            "How the model writes tool calls; auto follows the chat template")
      ->check(is_name_of(call_forms(), {"auto"}));
  add.value("--reasoning-parser", options.reasoning_parser,
            "The tags around its reasoning; auto follows the chat template")
      ->check(is_name_of(think_tags(), {"auto", "none"}));
  add.value("--default-chat-template-kwargs", options.default_template_kwargs,
            "A JSON object of variables for the template, which a request's own override");
}

void add_request_flags(const Flags& add, ServeOptions& options) {
  add.list("--served-model-name", options.served_model_names,
           "The names that clients may give; answers bear the first [default: MODEL]");
  add.value("--chat-template", options.chat_template,
            "A Jinja template, or its file [default: the checkpoint's]");
  add_chat_format_flags(add, options.chat_format);
  add.flag("--enable-prefix-caching,!--no-enable-prefix-caching", options.prefix_caching,
           "Reuse the KV blocks of prompts that begin alike [default: on]");
  add.integer("--max-num-queued-reqs", options.frontend.max_num_queued_reqs, 1, kUnbounded,
              "Requests that wait or run; more are refused");
  add.number("--request-timeout", options.frontend.request_timeout_s, 0, kMaxTimeoutSeconds,
             "Seconds after which a request is ended; 0 is never");
  add.flag("--enable-log-requests,!--no-enable-log-requests", options.frontend.log_requests,
           "Log a line for each request, without its text [default: on, but for a private server]");
}

void add_worker_timeout_flag(const Flags& add, double& seconds, const char* help) {
  add.number("--worker-timeout", seconds, 1, kMaxTimeoutSeconds, help);
}

void add_recovery_flags(const Flags& add, ServeOptions& options) {
  add.integer("--max-restarts", options.restarts.max_restarts, 0, kUnbounded,
              "Of a replica's ranks, in a row; a minute of service starts the count afresh");
  add.number("--max-restart-delay", options.restarts.max_delay_s, 0, kMaxTimeoutSeconds,
             "The pause before a restart doubles, from half a second up to so many");
  add_worker_timeout_flag(
      add, options.worker_timeout_s,
      "Seconds without a sign of life, or without progress in a step, until a rank counts as lost");
  add.number("--shutdown-timeout", options.shutdown_timeout_s, 0, kMaxTimeoutSeconds,
             "Seconds that open requests get after SIGTERM");
}

void check_placement(const PlacementOptions& placement) {
  if (placement.gpus.empty()) return;
  if (placement.device == DeviceChoice::kCpu) {
    throw std::invalid_argument("--gpus cannot go with --device cpu");
  }
  const int named = static_cast<int>(placement.gpus.size());
  const int ranks =
      placement.ranks.value_or(ceil_div(named, placement.replicas)) * placement.replicas;
  if (ranks != named) {
    throw std::invalid_argument("--gpus must name one GPU for each of the " +
                                std::to_string(ranks) + " ranks");
  }
}

}  // namespace

void add_device_flags(const Flags& add, PlacementOptions& placement) {
  using enum DeviceChoice;
  add.choice("--device", placement.device, {{"auto", kAuto}, {"cpu", kCpu}, {"cuda", kCuda}},
             "auto is cuda where there is a GPU");
  add.value("--gpus", placement.gpus, "The GPU of each rank, such as 0,1; 0,0 shares one card")
      ->default_str("")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, kMaxRanks).description(""));
  add.choice("--max-compute-capability", placement.max_capability,
             {{"auto", std::nullopt}, {"8.0", 80}, {"8.9", 89}},
             "Has a newer GPU run the kernels of Ampere (8.0) or Ada (8.9)");
  add.integer("--threads", placement.threads, 1, kMaxThreads,
              "Threads of each CPU rank [default: cores / ranks]");
}

void add_model_flags(const Flags& add, ServeOptions& options, const char* model_flag) {
  using enum DType;
  add.value(model_flag, options.model.name, "A folder, or a Hugging Face name such as ORG/NAME");
  add.value("--revision", options.model.revision, "Branch, tag or commit on the hub");
  add.choice("--dtype", options.executor.dtype,
             {{"auto", std::nullopt},
              {"bfloat16", kBF16},
              {"float16", kF16},
              {"half", kF16},
              {"float32", kF32},
              {"float", kF32}},
             "Of weights and activations; float32 is for the CPU");
}

void add_quantization_flags(const Flags& add, ServeOptions& options) {
  add.value("-q,--quantization", options.quantization,
            "int8, fp8 and int4 quantize a 16-bit checkpoint while loading; the rest only "
            "confirm a quantized one's method")
      ->check(CLI::IsMember(quantization_names()));
  add.choice("--kv-cache-dtype", options.executor.kv_cache_dtype,
             {{"auto", KvCacheDType::kAuto},
              {"fp8", KvCacheDType::kFp8},
              {"fp8_e4m3", KvCacheDType::kFp8}},
             "auto is --dtype; fp8 takes one byte for each element");
}

void add_engine_flags(const Flags& add, ServeOptions& options) {
  add.integer("--tensor-parallel-size,--tp", options.placement.ranks, 1, kMaxRanks,
              "Ranks of each replica [default: its share of --gpus, or 1]");
  add.integer("--data-parallel-size,--dp", options.placement.replicas, 1, kMaxRanks,
              "Replicas, each with a whole copy of the model");
  add_device_flags(add, options.placement);
  add_quantization_flags(add, options);
  add.choice("--load-format", options.executor.load_format,
             {{"auto", LoadFormat::kAuto}, {"dummy", LoadFormat::kDummy}},
             "dummy makes random weights from config.json alone");
  add.flag("--deterministic", options.executor.deterministic,
           "An answer is the same bit for bit, whatever else the server does");
  add_capacity_flags(add, options);
  add_request_flags(add, options);
  add_overlap_flags(add, options.executor.overlap);
  add_recovery_flags(add, options);
  add.value("--cache-root", options.cache_root, "Where tuning is kept [default: ~/.cache/weft]");
}

void add_joining_flags(const Flags& add, ServeOptions& options) {
  add.integer("--worker-port", options.worker_port, 0, 65535,
              "Start no workers, and wait for each `weft worker --join` on this port");
  add.secret("--join-token", options.join_token, "What those workers must send");
  add.number("--rejoin-timeout", options.rejoin_timeout_s, 0, kMaxTimeoutSeconds,
             "Seconds after which a replica starts again without the workers that are missing");
}

void add_worker_flags(const Flags& add, WorkerCommand& command) {
  add.value("--join", command.join, "HOST:PORT, with the front-end's --worker-port");
  add.secret("--join-token", command.join_token, "The front-end's");
  add.value("--model", command.model.name,
            "A folder or a Hugging Face name [default: the folder that the front-end has]");
  add.value("--revision", command.model.revision, "Branch, tag or commit on the hub");
  add_device_flags(add, command.placement);
  add_worker_timeout_flag(add, command.worker_timeout_s,
                          "Seconds without a sign of life until a rank is started again");
  add_client_tls_flags(add, command.tls);
}

void add_rank_flags(const Flags& add, RankCommand& command) {
  add.value("--join", command.join, "");
  add.value("--model", command.model_folder, "");
  add.value("--uuid", command.uuid, "");
  add.value("--ranks-on-device", command.ranks_on_device, "");
  add_device_flags(add, command.placement);
  add_client_tls_flags(add, command.tls);
}

void check_server_options(const ServeOptions& options) {
  check_placement(options.placement);
  check_options(options.chat_format);
  if (!options.worker_port) return;
  if (options.join_token.empty()) {
    throw std::invalid_argument("--worker-port needs a --join-token, or WEFT_JOIN_TOKEN");
  }
  if (!options.placement.gpus.empty()) {
    throw std::invalid_argument("with --worker-port, --gpus is for `weft worker`; give --tp here");
  }
}

void check_worker_command(const WorkerCommand& command) {
  const std::size_t colon = command.join.rfind(':');
  const std::string port = colon == std::string::npos ? "" : command.join.substr(colon + 1);
  if (colon == 0 || port.empty() || port.size() > 5 ||
      port.find_first_not_of("0123456789") != std::string::npos || std::stoi(port) > 65535) {
    throw std::invalid_argument("weft worker needs --join HOST:PORT" +
                                (command.join.empty() ? "" : ", not " + command.join));
  }
  if (command.join_token.empty()) {
    throw std::invalid_argument("weft worker needs a --join-token, or WEFT_JOIN_TOKEN");
  }
  check_placement(command.placement);
}

}  // namespace weft
