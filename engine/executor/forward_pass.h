// The first half of a step: from its rows to the logits of the whole vocabulary, on every rank.
#pragma once

#include <map>
#include <memory>

#include "weft/engine/executor/layout.h"
#include "weft/engine/executor/mailbox.h"
#include "weft/engine/model/model.h"
#include "weft/engine/overlap/driver.h"

namespace weft {

class ForwardPass {
 public:
  struct Result {
    Matrix logits;  // As SampleTokens reads them.
    int rows = 0;   // One per sampling span, and then padding.
    Execution execution;
    Matrix hidden{};  // What the head reads, for every row, until the next step. Not from a graph.
  };

  // `last_tokens` is where the sampler leaves each slot's token.
  ForwardPass(const Group& group, const Model& model, const StepLimits& limits, int compute_streams,
              const std::int32_t* last_tokens);

  Stream& stream() { return *stream_; }
  void use_cache(std::span<const KvCache> layers) { caches_ = layers; }
  void use_tactics(Tactics tactics) { tactics_ = std::move(tactics); }
  // From then on, a step in which every span decodes one token is padded and replays a graph.
  void capture_graphs();

  Result enqueue(StepLayout layout);
  // The logits of `count` rows of `hidden`, which replace the last ones. `rows` is on the device.
  Matrix apply_head(const Matrix& hidden, const std::int32_t* rows, int count);
  int max_head_rows() const { return max_head_rows_; }
  // Times the stages alone, without the head. Nothing else may be in flight.
  TrialResult measure(const StepLayout& layout, const Trial& trial);

 private:
  // A layout whose arrays have their places on the device.
  struct Placed {
    Plan plan;
    std::vector<Batch> batches;
    const std::int32_t* logit_rows = nullptr;
    int logit_count = 0;
  };

  Placed place(const StepLayout& layout, const Tactic& tactic, bool in_graph);
  // Returns Result::hidden.
  Matrix launch(const Placed& step);
  Matrix logits(int rows) const;

  Device& device_;
  Communicator& group_;
  const Model& model_;
  int max_logit_rows_;
  int max_head_rows_;
  const std::int32_t* last_tokens_;
  std::span<const KvCache> caches_;
  Tactics tactics_;
  Mailbox mailbox_;
  Arena head_inputs_;
  Buffer logits_;
  Driver driver_;
  std::unique_ptr<Stream> stream_;  // After all memory, because it finishes its work as it ends.
  std::map<int, std::unique_ptr<Graph>> graphs_;  // By padded rows, which fix the plan too.
};

}  // namespace weft
