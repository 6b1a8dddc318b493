// The one request path behind every API: admit, check, tokenize, schedule, detokenize, account.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>

#include "weft/server/common/task_queue.h"
#include "weft/server/frontend/answer_buffer.h"
#include "weft/server/frontend/request.h"
#include "weft/server/frontend/router.h"
#include "weft/server/frontend/served_model.h"

namespace weft {

class Generation;
class GrammarCache;
struct Ledger;

struct FrontendOptions {
  // Open requests, from waiting for the tokenizer to running. Here and in the status, each choice
  // counts as a request.
  int max_num_queued_reqs = 8192;
  std::size_t max_queue_bytes = kMaxQueueBytes;
  std::size_t max_matcher_bytes = kMaxMatcherBytes;  // One request may have a quarter.
  double request_timeout_s = 0;                      // 0 is none.
  std::vector<std::string> api_keys{};               // With none, every client is served.
  bool log_requests = true;
};

struct FrontendStatus {
  int open_requests = 0;
  int preparing_requests = 0;  // Those of the open that have not reached a replica.
  int max_open_requests = 0;
  std::int64_t prompt_tokens = 0;  // Since the start, as is the next.
  std::int64_t generation_tokens = 0;
};

// Any thread may call.
class Frontend {
 public:
  Frontend(ServedModel model, Router& router, FrontendOptions options = {});
  ~Frontend();

  // An API calls this first, with the client's Authorization header, and stops at an error.
  [[nodiscard]] std::optional<RequestError> check_key(std::string_view authorization) const;

  // Returns at once. Every outcome, a refusal too, arrives in `answer`, and is logged and counted.
  void generate(Request request, std::shared_ptr<AnswerBuffer> answer);
  // Logs and counts a request for generation that an API refused by itself.
  void record_refusal(const RequestLabel& label, RequestError::Kind kind);

  // These two take as long as their input is, so an API calls them through defer(). They throw
  // what RequestError::from takes. `field` is the API's name for the ids.
  std::vector<TokenId> tokenize(const TokenizeRequest& request) const;
  std::string detokenize(std::span<const std::int64_t> ids, std::string_view field,
                         DecodeOptions options) const;
  // Runs a task, which must not throw, where it delays neither steps nor connections. One with a
  // long input does not delay short ones either. If too much is waiting already, it drops the task
  // and returns the error.
  [[nodiscard]] std::optional<RequestError> defer(std::size_t input_bytes,
                                                  std::function<void()> task);

  // Whether requests can be served now. This and the rest never wait for a step.
  bool ready() const { return router_.ready(); }
  // Whether every answer has been handed to its connection.
  bool is_idle() const;
  const ServedModel& model() const { return model_; }
  FrontendStatus status() const;
  RouterStatus router_status() const { return router_.status(); }
  // In Prometheus's text format, version 0.0.4.
  std::string metrics_text() const;

 private:
  // Compiles its grammars first, if it wants any.
  void submit(const std::shared_ptr<Generation>& generation, Order order);
  TaskQueue& threads_for(std::size_t input_bytes);

  ServedModel model_;
  Router& router_;
  FrontendOptions options_;
  std::shared_ptr<Ledger> ledger_;
  std::atomic<JobId> next_job_ = 1;
  std::unique_ptr<GrammarCache> grammars_;  // Null without a tokenizer.
  TaskQueue short_texts_;
  TaskQueue long_texts_;
};

}  // namespace weft
