#include "weft/server/wire/convert.h"

namespace weft {
namespace {

template <typename Enum>
std::uint32_t number_of(Enum value) {
  return static_cast<std::uint32_t>(value);
}

wire::OverlapOptions to_wire(const OverlapOptions& options) {
  wire::OverlapOptions message;
  if (options.schedule) message.set_schedule(number_of(*options.schedule));
  message.set_chunks(options.chunks);
  message.set_split_ratio(options.split_ratio);
  message.set_min_tokens(options.min_tokens);
  if (options.reduce) message.set_reduce(number_of(*options.reduce));
  message.set_compute_streams(options.compute_streams);
  message.set_comm_sms(options.comm_sms);
  return message;
}

OverlapOptions from_wire(const wire::OverlapOptions& message) {
  OverlapOptions options{.chunks = message.chunks(),
                         .split_ratio = message.split_ratio(),
                         .min_tokens = message.min_tokens(),
                         .compute_streams = message.compute_streams(),
                         .comm_sms = message.comm_sms()};
  if (message.has_schedule()) options.schedule = static_cast<Schedule>(message.schedule());
  if (message.has_reduce()) options.reduce = static_cast<Reduce>(message.reduce());
  return options;
}

wire::Tactic to_wire(const Tactic& tactic) {
  wire::Tactic message;
  message.set_schedule(number_of(tactic.schedule));
  message.set_chunks(tactic.chunks);
  message.set_reduce(number_of(tactic.reduce));
  message.set_gemm(number_of(tactic.gemm));
  message.set_gemm_sms(tactic.gemm_sms);
  message.set_first_share(tactic.first_share);
  message.set_compute_streams(tactic.compute_streams);
  message.set_tail_sms(tactic.tail_sms);
  return message;
}

Tactic from_wire(const wire::Tactic& message) {
  return {static_cast<Schedule>(message.schedule()),
          message.chunks(),
          static_cast<Reduce>(message.reduce()),
          static_cast<GemmEngine>(message.gemm()),
          message.gemm_sms(),
          message.first_share(),
          message.compute_streams(),
          message.tail_sms()};
}

}  // namespace

wire::GroupOptions to_wire(const GroupOptions& options) {
  wire::GroupOptions message;
  message.set_id(options.id);
  message.set_rank(options.rank);
  message.set_size(options.size);
  message.set_max_sms(options.max_sms);
  message.set_modelled_link_bytes_per_second(options.modelled_link_bytes_per_second);
  message.set_avoid_peer_access(options.avoid_peer_access);
  return message;
}

GroupOptions from_wire(const wire::GroupOptions& message) {
  return {.id = message.id(),
          .rank = message.rank(),
          .size = message.size(),
          .max_sms = message.max_sms(),
          .modelled_link_bytes_per_second = message.modelled_link_bytes_per_second(),
          .avoid_peer_access = message.avoid_peer_access()};
}

wire::ExecutorOptions to_wire(const ExecutorOptions& options) {
  wire::ExecutorOptions message;
  message.set_load_format(number_of(options.load_format));
  if (options.dtype) message.set_dtype(number_of(*options.dtype));
  message.set_quantization(number_of(options.quantization));
  message.set_kv_cache_dtype(number_of(options.kv_cache_dtype));
  message.set_max_model_len(options.max_model_len);
  message.set_max_num_seqs(options.max_num_seqs);
  message.set_max_num_batched_tokens(options.max_num_batched_tokens);
  message.set_max_logprobs(options.max_logprobs);
  if (options.graphs) message.set_graphs(*options.graphs);
  *message.mutable_overlap() = to_wire(options.overlap);
  message.set_deterministic(options.deterministic);
  return message;
}

ExecutorOptions from_wire(const wire::ExecutorOptions& message) {
  ExecutorOptions options{.model_folder = {},
                          .load_format = static_cast<LoadFormat>(message.load_format()),
                          .quantization = static_cast<Quantization>(message.quantization()),
                          .kv_cache_dtype = static_cast<KvCacheDType>(message.kv_cache_dtype()),
                          .max_model_len = message.max_model_len(),
                          .max_num_seqs = message.max_num_seqs(),
                          .max_num_batched_tokens = message.max_num_batched_tokens(),
                          .max_logprobs = message.max_logprobs(),
                          .overlap = from_wire(message.overlap()),
                          .deterministic = message.deterministic()};
  if (message.has_dtype()) options.dtype = static_cast<DType>(message.dtype());
  if (message.has_graphs()) options.graphs = message.graphs();
  return options;
}

wire::KvBudget to_wire(const KvBudget& budget) {
  wire::KvBudget message;
  message.set_gpu_memory_utilization(budget.gpu_memory_utilization);
  message.set_ranks_on_device(budget.ranks_on_device);
  if (budget.bytes) message.set_bytes(*budget.bytes);
  message.set_swap_gib(budget.swap_gib);
  return message;
}

KvBudget from_wire(const wire::KvBudget& message) {
  KvBudget budget{.gpu_memory_utilization = message.gpu_memory_utilization(),
                  .ranks_on_device = message.ranks_on_device(),
                  .swap_gib = message.swap_gib()};
  if (message.has_bytes()) budget.bytes = message.bytes();
  return budget;
}

wire::KvCapacity to_wire(const KvCapacity& capacity) {
  wire::KvCapacity message;
  message.set_blocks(capacity.blocks);
  message.set_swap_blocks(capacity.swap_blocks);
  return message;
}

KvCapacity from_wire(const wire::KvCapacity& message) {
  return {message.blocks(), message.swap_blocks()};
}

wire::Tactics to_wire(const Tactics& tactics) {
  wire::Tactics message;
  for (const auto& [tokens, tactic] : tactics.eager) {
    (*message.mutable_eager())[tokens] = to_wire(tactic);
  }
  for (const auto& [tokens, tactic] : tactics.graph) {
    (*message.mutable_graph())[tokens] = to_wire(tactic);
  }
  return message;
}

Tactics from_wire(const wire::Tactics& message) {
  Tactics tactics;
  for (const auto& entry : message.eager()) tactics.eager[entry.first] = from_wire(entry.second);
  for (const auto& entry : message.graph()) tactics.graph[entry.first] = from_wire(entry.second);
  return tactics;
}

wire::Trial to_wire(const Trial& trial) {
  wire::Trial message;
  message.set_tokens(trial.tokens);
  *message.mutable_tactic() = to_wire(trial.tactic);
  message.set_stages(trial.stages);
  message.set_repeats(trial.repeats);
  message.set_collectives(trial.collectives);
  message.set_trace(trial.trace);
  message.set_graph(trial.graph);
  return message;
}

Trial from_wire(const wire::Trial& message) {
  return {message.tokens(),  from_wire(message.tactic()), message.stages(),
          message.repeats(), message.collectives(),       message.trace(),
          message.graph()};
}

wire::TrialResult to_wire(const TrialResult& result) {
  wire::TrialResult message;
  message.set_seconds(result.seconds);
  for (const Activity& activity : result.timeline) {
    wire::Activity& out = *message.add_timeline();
    out.set_kind(number_of(activity.kind));
    out.set_stage(activity.stage);
    out.set_cut(activity.cut);
    out.set_stream(activity.stream);
    out.set_begin_seconds(activity.begin_seconds);
    out.set_end_seconds(activity.end_seconds);
  }
  return message;
}

TrialResult from_wire(const wire::TrialResult& message) {
  TrialResult result{message.seconds()};
  for (const wire::Activity& in : message.timeline()) {
    result.timeline.push_back({static_cast<Activity::Kind>(in.kind()), in.stage(), in.cut(),
                               in.stream(), in.begin_seconds(), in.end_seconds()});
  }
  return result;
}

}  // namespace weft
