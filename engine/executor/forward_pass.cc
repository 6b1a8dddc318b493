#include "weft/engine/executor/forward_pass.h"

#include <algorithm>
#include <bit>
#include <chrono>

namespace weft {
namespace {

// However few the slots, scoring a prompt reads the head's weights only once for so many tokens.
constexpr int kMinHeadRows = 64;

std::size_t mailbox_bytes(const StepLimits& limits) {
  const std::size_t blocks_per_slot = ceil_div(limits.positions, kKvBlockTokens);
  return 4 * Mailbox::bytes_for<std::int32_t>(limits.rows) +
         Mailbox::bytes_for<Segment>(limits.slots + kMaxChunks) +
         Mailbox::bytes_for<BlockId>(limits.slots * blocks_per_slot);
}

// 1, 2, 4, 8, then steps of 8 rows or at most an eighth: few graphs, and little work spent on
// padding. Steps are powers of two, so that padding does not cross the edge of a GEMM's tile.
int next_graph_rows(int rows) {
  return rows < 8 ? 2 * rows : rows + std::max<int>(std::bit_floor<unsigned>(rows) / 8, 8);
}

}  // namespace

ForwardPass::ForwardPass(const Group& group, const Model& model, const StepLimits& limits,
                         int compute_streams, const std::int32_t* last_tokens)
    : device_(group.device),
      group_(group.communicator),
      model_(model),
      max_logit_rows_(std::min(limits.slots, limits.rows)),
      max_head_rows_(std::min(std::max(limits.slots, kMinHeadRows), limits.rows)),
      last_tokens_(last_tokens),
      mailbox_(device_, mailbox_bytes(limits)),
      head_inputs_(device_,
                   Arena::bytes_for(model.pipeline.dtype, max_head_rows_, model.pipeline.width)),
      logits_(device_.allocate(
          Arena::bytes_for(DType::kF32, group_.size() * max_head_rows_, model.head.outputs()))),
      driver_(group, model.pipeline, limits.rows, compute_streams),
      stream_(device_.make_stream(StreamRole::kCompute)) {}

void ForwardPass::capture_graphs() {
  for (int rows = 1; !graphs_.contains(max_logit_rows_); rows = next_graph_rows(rows)) {
    StepLayout layout;
    layout.pad_to(std::min(rows, max_logit_rows_));
    const Placed step = place(layout, tactics_.of(layout.rows(), true), true);
    mailbox_.discard();
    graphs_[layout.rows()] = device_.capture(stream(), [this, step] { launch(step); });
  }
}

ForwardPass::Result ForwardPass::enqueue(StepLayout layout) {
  if (layout.rows() == 0) return {logits(0), 0, {.reduce = tactics_.of(1, false).reduce}};
  const bool decode_only =
      std::ssize(layout.logit_rows) == layout.rows() && layout.scored_rows.empty();
  const auto graph = decode_only ? graphs_.lower_bound(layout.rows()) : graphs_.end();
  const bool replayed = graph != graphs_.end();
  if (replayed) layout.pad_to(graph->first);

  const Placed step = place(layout, tactics_.of(layout.rows(), replayed), replayed);
  mailbox_.send(stream());
  const Tactic& ran = step.plan.tactic;
  Result result{
      logits(step.logit_count), step.logit_count, {ran.schedule, ran.chunks, replayed, ran.reduce}};
  if (replayed) {
    graph->second->replay();
  } else {
    result.hidden = launch(step);
  }
  return result;
}

Matrix ForwardPass::apply_head(const Matrix& hidden, const std::int32_t* rows, int count) {
  head_inputs_.reset();
  const Matrix picked = head_inputs_.matrix(hidden.dtype, count, hidden.cols);
  stream().launch(GatherRows{.x = hidden, .indices = rows, .out = picked});
  const Matrix own = group_.own_share(logits(count));
  model_.head.apply({picked}, own, stream());
  if (model_.logit_cap > 0) stream().launch(CapLogits{own, model_.logit_cap});
  group_.all_gather(logits(count), stream());
  return logits(count);
}

// By the host's clock, so a tactic also pays for the launches that the device has to wait for.
TrialResult ForwardPass::measure(const StepLayout& layout, const Trial& trial) {
  const Placed step = place(layout, trial.tactic, trial.graph);
  mailbox_.send(stream());
  Driver::Probe probe{trial.stages, trial.collectives};
  const auto run = [&] { driver_.run(step.plan, {step.batches}, stream(), probe); };
  run();
  const std::unique_ptr<Graph> graph = trial.graph ? device_.capture(stream(), run) : nullptr;
  if (graph) graph->replay();
  stream().synchronize();

  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < trial.repeats; ++i) graph ? graph->replay() : run();
  stream().synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  Timeline timeline(device_);
  if (trial.trace) {
    run();  // Gives the host a lead, as the step before would.
    probe.timeline = &timeline;
    run();
  }
  return {elapsed.count() / trial.repeats, timeline.read()};
}

ForwardPass::Placed ForwardPass::place(const StepLayout& layout, const Tactic& tactic,
                                       bool in_graph) {
  // A graph serves any contexts, so its cuts cannot follow them.
  const bool balanced = tactic.schedule == Schedule::kInterleave && !in_graph;
  const auto costs = balanced
                         ? model_.attention_cost.of_rows(layout.segments, caches_.front().dtype)
                         : std::vector<float>();
  Placed step{.plan = driver_.plan(layout.rows(), tactic, costs),
              .logit_rows = mailbox_.put(layout.logit_rows),
              .logit_count = static_cast<int>(layout.logit_rows.size())};
  const std::int32_t* tokens = mailbox_.put(layout.tokens);
  const std::int32_t* positions = mailbox_.put(layout.positions);
  const std::int32_t* cache_slots = mailbox_.put(layout.cache_slots);
  for (const Range chunk : step.plan.chunks()) {
    const std::vector<Segment> segments = layout.segments_in(chunk);
    step.batches.push_back({.rows = chunk.size(),
                            .tokens = tokens + chunk.begin,
                            .last_tokens = last_tokens_,
                            .positions = positions + chunk.begin,
                            .cache_slots = cache_slots + chunk.begin,
                            .segments = {.segments = mailbox_.put(segments),
                                         .count = static_cast<int>(segments.size()),
                                         .decode_count = layout.decode_count_in(chunk)},
                            .caches = caches_});
  }
  // Last, because it is the one array whose size differs between steps that share a graph.
  const std::int32_t* block_table = mailbox_.put(layout.block_table);
  for (Batch& batch : step.batches) batch.segments.block_table = block_table;
  return step;
}

Matrix ForwardPass::launch(const Placed& step) {
  const Matrix hidden = driver_.run(step.plan, {step.batches}, stream()).front().values;
  if (step.logit_count > 0) apply_head(hidden, step.logit_rows, step.logit_count);
  return hidden;
}

Matrix ForwardPass::logits(int rows) const {
  return Matrix::dense(logits_.get(), DType::kF32, group_.size() * rows, model_.head.outputs());
}

}  // namespace weft
