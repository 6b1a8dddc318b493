// One request from its arrival to its one end, which is logged and counted whatever it is.
#pragma once

#include <atomic>
#include <limits>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "weft/server/common/alarms.h"
#include "weft/server/frontend/answer_buffer.h"
#include "weft/server/frontend/choice.h"
#include "weft/server/frontend/metrics.h"
#include "weft/server/frontend/order.h"
#include "weft/server/frontend/quota.h"

namespace weft {

// What all requests share. They own it, since a replica may hold one for longer than the front-end
// lasts.
struct Ledger {
  Ledger(const std::string& model_name, std::size_t max_choices, std::size_t max_bytes,
         std::size_t max_matcher_bytes, bool logs_requests)
      : metrics(model_name),
        choices(max_choices),
        bytes(max_bytes),
        matcher_bytes(max_matcher_bytes),
        logs_requests(logs_requests) {}

  Metrics metrics;
  Quota choices;
  Quota bytes;
  Quota matcher_bytes;  // Apart, so that large grammars keep out no request without one.
  Quota answers{std::numeric_limits<std::size_t>::max()};  // Those that an API still holds.
  std::atomic<int> preparing = 0;  // Choices that have not reached a replica.
  bool logs_requests;
  Alarms alarms;
};

// A thread for text prepares it, and the replica's output thread then has its choices to itself.
// Any thread may end it.
class Generation final : public JobListener, public std::enable_shared_from_this<Generation> {
 public:
  using Clock = Alarms::Clock;

  Generation(std::shared_ptr<Ledger> ledger, RequestLabel label,
             std::shared_ptr<AnswerBuffer> answer);
  ~Generation() override;

  // From now on it holds these shares, and a cancel or the deadline ends it.
  void admit(int choices, Quota::Share places, Quota::Share memory,
             std::optional<Clock::time_point> deadline);
  // Checks and tokenizes. The jobs' ids count up from `first_job`. Gives none if it ends meanwhile.
  Order prepare(Request request, JobId first_job, const ServedModel& model);
  // For each of its grammars in turn, which `field` names. Returns the error if there is no room.
  std::optional<RequestError> reserve_matchers(int choices, std::size_t bytes_each,
                                               const std::string& field);
  // Once nothing can refuse it any more.
  void accept();
  void fail(RequestError error);

  bool on_output(JobOutput output) override;
  void on_abort(const std::string& cause) override;
  void on_fault(const std::string& cause) override;
  void on_invalid(const std::string& field, const std::string& cause) override;

 private:
  struct Choice {
    std::optional<ChoiceText> text{};  // Until it finishes.
    std::optional<Clock::time_point> last_token{};
  };

  struct PromptState {
    int tokens = 0;
    bool was_read = false;
  };

  void on_cancel();
  void expire();
  void account(const JobOutput& output, Choice& choice);
  void stop_preparing();
  bool end(Outcome outcome);
  void log(Outcome outcome, Metrics::Seconds duration) const;

  const std::shared_ptr<Ledger> ledger_;
  const RequestLabel label_;
  const std::shared_ptr<AnswerBuffer> answer_;
  const Clock::time_point arrival_ = Clock::now();
  std::stop_source stop_;  // Requested at any end but the last choice's own.

  // Set by admit().
  int choice_count_ = 0;
  Quota::Share places_;
  Quota::Share memory_;
  std::optional<Clock::time_point> deadline_;
  std::optional<Alarms::Id> alarm_;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;

  // Set by reserve_matchers().
  std::vector<Quota::Share> matchers_;
  std::size_t matcher_bytes_ = 0;

  // Set by prepare(), and then the output thread's own.
  JobId first_job_ = 0;
  std::vector<PromptState> prompts_;
  std::vector<Choice> choices_;
  int finished_choices_ = 0;
  int reasoning_tokens_ = 0;  // Of those.
  bool any_was_cut_ = false;

  std::atomic<bool> ended_ = false;
  std::atomic<int> preparing_ = 0;
  std::atomic<int> prompt_tokens_ = 0;
  std::atomic<int> cached_tokens_ = 0;
  std::atomic<int> completion_tokens_ = 0;
  std::atomic<double> first_token_s_ = 0;  // After the arrival; 0 until there is one.
};

}  // namespace weft
