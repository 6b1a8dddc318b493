#include "weft/engine/executor/executor.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <mutex>
#include <random>
#include <stdexcept>
#include <utility>

#include "weft/engine/executor/block_mover.h"
#include "weft/engine/executor/forward_pass.h"
#include "weft/engine/executor/kv_pool.h"
#include "weft/engine/executor/record_keeper.h"
#include "weft/engine/executor/sampler.h"
#include "weft/engine/executor/scorer.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

DType choose_dtype(const ExecutorOptions& options, const ModelSpec& spec, DeviceKind kind) {
  const DType dtype = options.dtype.value_or(spec.dtype.value_or(DType::kF32));
  if (dtype != DType::kF32 || kind == DeviceKind::kCpu) return dtype;
  if (!options.dtype) return DType::kBF16;
  throw std::invalid_argument(
      "--dtype float32 runs on the CPU only\n  try --dtype bfloat16 or --device cpu");
}

StepLimits limits_of(const ExecutorOptions& options, const ModelSpec& spec) {
  check(options.overlap);
  Checker("executor").within("max_model_len", options.max_model_len, 1, spec.max_positions);
  return {.slots = options.max_num_seqs,
          .rows = options.max_num_batched_tokens,
          .positions = options.max_model_len,
          .vocab_size = spec.vocab_size,
          .top_logprobs = options.max_logprobs};
}

Model load_shard(const ExecutorOptions& options, const ModelSpec& spec, Device& device,
                 const Communicator& group) {
  const DType dtype = choose_dtype(options, spec, device.info().kind);
  const std::unique_ptr<TensorSource> source = options.load_format == LoadFormat::kDummy
                                                   ? make_random_tensors(dtype)
                                                   : open_safetensors(options.model_folder);
  constexpr std::optional<Coding> kCodings[] = {std::nullopt, Coding::kUint8, Coding::kFp8,
                                                Coding::kUint4};
  return load_model(spec, *source, device,
                    {.rank = {group.rank(), group.size()},
                     .dtype = dtype,
                     .quantize = kCodings[static_cast<int>(options.quantization)],
                     .fp8_cache = options.kv_cache_dtype == KvCacheDType::kFp8,
                     .max_length = options.max_model_len});
}

Model adapted(Model model, const Executor::Adapt& adapt) {
  if (adapt) adapt(model.pipeline);
  return model;
}

std::unique_ptr<PeerGroup> make_peers(Device& device, const Communicator& group,
                                      const Pipeline& pipeline, const ExecutorOptions& options) {
  if (!options.overlap.wants_peers(group.size())) return nullptr;
  return device.make_peer_group({.rank = group.rank(),
                                 .size = group.size(),
                                 .registered_bytes = Seam::partial_bytes(
                                     pipeline, options.max_num_batched_tokens, group.size()),
                                 .max_sms = options.overlap.comm_sms});
}

// As few prompts as hold the tokens, in slots and blocks from 0 up.
Forward made_up_prefill(int tokens, const StepLimits& limits) {
  // Low ids lie in rank 0's shard, so that a rank without peers does not compute on zeros.
  const int ids = std::min(limits.vocab_size, 1024);
  std::minstd_rand random;
  Forward step;
  for (BlockId block = 0; tokens > 0; tokens -= limits.positions) {
    Span span{.slot = static_cast<int>(step.spans.size()), .sample = true};
    span.tokens.resize(std::min(tokens, limits.positions));
    for (TokenId& token : span.tokens) token = static_cast<TokenId>(random() % ids);
    span.new_blocks.resize(ceil_div(span.size(), kKvBlockTokens));
    for (BlockId& each : span.new_blocks) each = block++;
    step.admissions.push_back({span.slot});
    step.spans.push_back(std::move(span));
  }
  return step;
}

// Adds the work that only some requests need to a prefill of one token.
void add_rare_work(Forward& step, const StepLimits& limits) {
  step.admissions.front().sampling.presence_penalty = 1;
  step.scorings.push_back({.following = {0}});
  if (limits.kv_blocks > 1) step.copies.push_back({0, 1});
  if (limits.swap_blocks > 0) step.swap_outs.push_back({0, 0});
}

}  // namespace

class Executor::Impl {
 public:
  Impl(Device& device, Communicator& group, const ExecutorOptions& options, const ModelSpec& spec,
       const Adapt& adapt)
      : device_(device),
        group_(group),
        deterministic_(options.deterministic),
        on_gpu_(device.info().kind == DeviceKind::kCuda),
        graphs_(options.uses_graphs(on_gpu_)),
        most_kv_blocks_(options.most_kv_blocks()),
        limits_(limits_of(options, spec)),
        model_(adapted(load_shard(options, spec, device, group), adapt)),
        kv_shape_{
            static_cast<int>(spec.layers.size()), model_.heads,
            options.kv_cache_dtype == KvCacheDType::kFp8 ? DType::kF8 : model_.pipeline.dtype},
        records_(device, limits_),
        sampler_(device, limits_, records_.records()),
        scorer_(device, limits_, sampler_.last_tokens()),
        peers_(make_peers(device, group, model_.pipeline, options)),
        pass_({device, group, peers_.get()}, model_, limits_, options.overlap.compute_streams,
              sampler_.last_tokens()) {}

  PeerGroup* peers() const { return peers_.get(); }

  int peer_tokens() const {
    const std::size_t row_bytes = Matrix::dense(nullptr, dtype(), 1, model_.pipeline.width).bytes();
    int tokens = 0;
    while (tokens < limits_.rows && peers_->beats_communicator((tokens + 1) * row_bytes)) ++tokens;
    return tokens;
  }

  DType dtype() const { return model_.pipeline.dtype; }
  const SchemeReport& quantized() const { return model_.quantized; }

  KvCapacity kv_capacity(const KvBudget& budget) const {
    constexpr std::size_t kAddressable = std::numeric_limits<std::int32_t>::max() / kKvBlockTokens;
    const std::size_t most = std::min<std::size_t>(most_kv_blocks_, kAddressable);
    const auto blocks_in = [most, each = kv_shape_.block_bytes()](std::size_t bytes) {
      return static_cast<int>(each > 0 ? std::min(bytes / each, most) : most);
    };
    return {blocks_in(kv_bytes_within(budget, device_.info().kind, device_.memory())),
            blocks_in(swap_bytes_within(budget, group_.size()))};
  }

  TrialResult measure(const Trial& trial) {
    const Checker checker("trial");
    checker.that(!slots_, "it came after start()");
    checker.that(trial.repeats > 0, "it has no repeats");
    StepLimits limits = limits_;
    limits.kv_blocks =
        ceil_div(limits.rows, kKvBlockTokens) + ceil_div(limits.rows, limits.positions);
    // The budget is not yet known, so the pool has no more layers than the trial can reach.
    KvShape shape = kv_shape_;
    if (trial.stages > 0) shape.layers = std::min(shape.layers, trial.stages);
    if (!kv_pool_ || std::ssize(kv_pool_->layers()) < shape.layers) {
      pass_.use_cache(
          kv_pool_.emplace(device_, shape, model_.kv_scales, limits.kv_blocks).layers());
    }
    StepLayout layout;
    if (trial.graph) {
      checker.within("its decoding rows", trial.tokens, 1, std::min(limits.slots, limits.rows));
      layout.pad_to(trial.tokens);
    } else {
      SlotTable slots(limits);
      const Forward step = made_up_prefill(trial.tokens, limits);
      slots.apply(step);
      layout = lay_out(step, slots);
    }
    TrialResult result = pass_.measure(layout, trial);
    if (trial.tactic.reduce == Reduce::kPeer) peers_->throw_if_failed();
    return result;
  }

  void start(KvCapacity capacity, const Tactics& tactics) {
    Checker("executor").that(tactics.eager.contains(1), "the tactics do not cover every step");
    pass_.use_tactics(tactics);
    limits_.kv_blocks = capacity.blocks;
    limits_.swap_blocks = capacity.swap_blocks;
    slots_.emplace(limits_);
    pass_.use_cache(
        kv_pool_.emplace(device_, kv_shape_, model_.kv_scales, capacity.blocks).layers());
    mover_.emplace(device_, *kv_pool_, limits_);
    // Sums in rank order take links of their own, which cannot be made while a graph is captured.
    if (deterministic_ && group_.size() > 1) verify_communicator(device_, group_);
    warm_up();
    if (graphs_) pass_.capture_graphs();
  }

  void forward(const Forward& step) {
    if (!slots_) throw std::logic_error("a step came before start()");
    if (unsampled_) throw std::invalid_argument("bad step: the one before it was not sampled");
    if (const std::scoped_lock lock(mutex_); in_flight_.size() >= kMaxStepsInFlight) {
      throw std::invalid_argument("bad step: too many are in flight");
    }
    slots_->apply(step);
    records_.enqueue(step.admissions, pass_.stream());
    StepLayout layout = lay_out(step, *slots_);
    // A braced list is evaluated in order.
    unsampled_ = {step.id, Sampler::rows_for(step.spans, *slots_),
                  scorer_.rows_for(step.scorings, layout), pass_.enqueue(std::move(layout))};
    mover_->enqueue(step, pass_.stream());
  }

  void sample(const Sample& step) {
    if (!unsampled_ || unsampled_->id != step.id) {
      throw std::invalid_argument("bad step: its second half came without its first");
    }
    auto [id, rows, scored_rows, result] = *std::exchange(unsampled_, std::nullopt);
    Outbox::Parcel tokens =
        sampler_.enqueue(std::move(rows), step.masks, result.logits, result.rows, pass_.stream());
    Outbox::Parcel scores = scorer_.enqueue(std::move(scored_rows), result.hidden, pass_);
    const std::scoped_lock lock(mutex_);
    in_flight_.push_back({id, std::move(tokens), std::move(scores), result.execution});
  }

  StepResult collect() {
    std::unique_lock lock(mutex_);
    if (in_flight_.empty()) throw std::logic_error("no step is in flight");
    const InFlight& step = in_flight_.front();
    lock.unlock();
    StepResult result{step.id, step.tokens.collect(), step.execution, step.scores.collect()};
    if (result.execution.reduce == Reduce::kPeer) peers_->throw_if_failed();
    lock.lock();
    in_flight_.pop_front();
    return result;
  }

 private:
  struct Unsampled {
    StepId id;
    std::vector<SampleRow> rows;
    Scorer::Rows scored_rows;
    ForwardPass::Result result;
  };
  struct InFlight {
    StepId id;
    Outbox::Parcel tokens;
    Outbox::Parcel scores;
    Execution execution;
  };

  // Shows before the first request that every operator takes this model. On a GPU, kernels are
  // loaded at first use, and which are used depends on the size.
  void warm_up() {
    const int longest = std::min({limits_.rows, limits_.positions,
                                  limits_.kv_blocks * kKvBlockTokens, on_gpu_ ? 1 << 16 : 2});
    for (int tokens = longest; tokens > 0; tokens = tokens == 1 ? 0 : ceil_div(tokens, 8)) {
      Forward step = made_up_prefill(tokens, limits_);
      if (tokens == 1) add_rare_work(step, limits_);
      forward(step);
      sample({});
      collect();
    }
  }

  Device& device_;
  Communicator& group_;
  bool deterministic_;
  bool on_gpu_;
  bool graphs_;
  std::int64_t most_kv_blocks_;
  StepLimits limits_;
  Model model_;
  KvShape kv_shape_;
  std::optional<KvPool> kv_pool_;
  std::optional<SlotTable> slots_;
  std::optional<BlockMover> mover_;
  RecordKeeper records_;
  Sampler sampler_;
  Scorer scorer_;
  std::unique_ptr<PeerGroup> peers_;
  ForwardPass pass_;  // After all memory, because its streams finish their work as they end.
  std::optional<Unsampled> unsampled_;

  std::mutex mutex_;
  std::deque<InFlight> in_flight_;
};

Executor::Executor(Device& device, Communicator& group, const ExecutorOptions& options,
                   const Adapt& adapt) {
  if (options.deterministic) device.make_batch_invariant();
  impl_ =
      std::make_unique<Impl>(device, group, options, read_model_spec(options.model_folder), adapt);
}

Executor::~Executor() = default;

DType Executor::dtype() const {
  return impl_->dtype();
}

const SchemeReport& Executor::quantized() const {
  return impl_->quantized();
}

KvCapacity Executor::kv_capacity(const KvBudget& budget) const {
  return impl_->kv_capacity(budget);
}

PeerGroup* Executor::peers() const {
  return impl_->peers();
}

int Executor::peer_tokens() const {
  return impl_->peer_tokens();
}

TrialResult Executor::measure(const Trial& trial) {
  return impl_->measure(trial);
}

void Executor::start(KvCapacity capacity, const Tactics& tactics) {
  impl_->start(capacity, tactics);
}

void Executor::forward(const Forward& step) {
  impl_->forward(step);
}

void Executor::sample(const Sample& step) {
  impl_->sample(step);
}

StepResult Executor::collect() {
  return impl_->collect();
}

}  // namespace weft
