// The one request path behind every API: check, tokenize, schedule, detokenize.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <stop_token>

#include "weft/server/common/task_queue.h"
#include "weft/server/frontend/replica.h"
#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft {

// Any thread may call.
class Frontend {
 public:
  Frontend(ServedModel model, Replica& replica);

  // Returns at once. A stop request ends the work, and the sink may then hear nothing more.
  void generate(Request request, std::shared_ptr<AnswerSink> sink, std::stop_token cancelled);

  // These two take as long as their input is, so an API calls them through defer(). They throw
  // std::invalid_argument.
  std::vector<TokenId> tokenize(std::string_view text, EncodeOptions options) const;
  std::string detokenize(std::span<const std::int64_t> ids, DecodeOptions options) const;
  // Runs a task, which must not throw, where it delays neither steps nor connections. One
  // with a long input, in bytes or tokens, does not delay short ones either.
  void defer(std::size_t input_size, std::function<void()> task);

  const ServedModel& model() const { return model_; }
  ReplicaStatus replica_status() const { return replica_.status(); }

 private:
  ServedModel model_;
  Replica& replica_;
  std::atomic<JobId> next_job_ = 1;
  TaskQueue short_texts_;
  TaskQueue long_texts_;
};

}  // namespace weft
