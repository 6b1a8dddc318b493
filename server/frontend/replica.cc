#include "weft/server/frontend/replica.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace weft {

Replica::Replica(Ranks& ranks, const SchedulerOptions& options, const Tactics& tactics)
    : ranks_(ranks),
      scheduler_(options),
      status_{.ranks = ranks.describe(), .limits = options, .tactics = tactics} {
  results_.resize(status_.ranks.size());
}

// The threads post to each other, so both end before either queue does.
Replica::~Replica() {
  close("the server is shutting down");
  step_thread_.close();
  output_thread_.close();
}

void Replica::submit(std::vector<Job> jobs, std::shared_ptr<JobListener> listener,
                     std::stop_token cancelled) {
  update([this, jobs = std::move(jobs), listener = std::move(listener),
          cancelled = std::move(cancelled)]() mutable {
    if (cancelled.stop_requested()) return;
    for (Job& job : jobs) {
      const JobId id = job.id;
      OpenJob& open = open_jobs_[id];
      open.listener = listener;
      if (closed_because_) return abort_open_jobs(*closed_because_);
      for (int choice = 0; choice < job.choices; ++choice) open.choices.set(choice);
      scheduler_.add(std::move(job));
      open.on_cancel.emplace(cancelled, [this, id] { cancel(id); });
    }
  });
}

void Replica::receive(int rank, StepResult result) {
  update([this, rank, result = std::move(result)]() mutable {
    if (closed_because_) return;
    results_.at(rank).push_back(std::move(result));
    // Rank 0's result alone would not do: a step's slots and blocks are in use until all return.
    const auto is_behind = [](const std::deque<StepResult>& results) { return results.empty(); };
    if (std::ranges::none_of(results_, is_behind)) complete(take_agreed_result());
  });
}

void Replica::close(std::string cause) {
  update([this, cause = std::move(cause)] { abort_open_jobs(cause); });
}

ReplicaStatus Replica::status() const {
  const std::lock_guard lock(status_mutex_);
  return status_;
}

void Replica::update(std::function<void()> change) {
  step_thread_.post([this, change = std::move(change)] {
    try {
      change();
      if (closed_because_) return;
      while (const std::optional<Forward> step = scheduler_.schedule()) {
        ranks_.send(*step, Sample{.id = step->id});
      }
      const std::lock_guard lock(status_mutex_);
      status_.load = scheduler_.stats();
    } catch (const std::exception& error) {
      ranks_.fail(error.what());
      abort_open_jobs(error.what());
    }
  });
}

void Replica::cancel(JobId id) {
  update([this, id] {
    scheduler_.cancel(id);
    open_jobs_.erase(id);
  });
}

void Replica::cancel(JobId id, int choice) {
  update([this, id, choice] {
    scheduler_.cancel(id, choice);
    end_choice(id, choice);
  });
}

void Replica::end_choice(JobId id, int choice) {
  const auto open = open_jobs_.find(id);
  if (open != open_jobs_.end() && open->second.choices.reset(choice).none()) open_jobs_.erase(open);
}

// Each rank feeds its own token into its next step, so a disagreement would corrupt the answer
// without any other sign.
StepResult Replica::take_agreed_result() {
  StepResult agreed = std::move(results_[0].front());
  const auto token_of = [](const SampledToken& token) { return token.chosen.token; };
  for (std::size_t rank = 1; rank < results_.size(); ++rank) {
    const StepResult& other = results_[rank].front();
    if (other.id != agreed.id ||
        !std::ranges::equal(other.tokens, agreed.tokens, {}, token_of, token_of)) {
      throw std::runtime_error(
          fmt::format("rank {} and rank 0 sampled different tokens in step {}", rank, agreed.id));
    }
  }
  for (std::deque<StepResult>& results : results_) results.pop_front();
  return agreed;
}

void Replica::complete(StepResult result) {
  const Execution execution = result.execution;
  std::vector<std::pair<std::shared_ptr<JobListener>, JobOutput>> deliveries;
  for (JobOutput& output : scheduler_.complete(std::move(result))) {
    std::shared_ptr<JobListener> listener = open_jobs_.at(output.job).listener;
    if (output.finish) end_choice(output.job, output.choice);
    deliveries.emplace_back(std::move(listener), std::move(output));
  }
  {
    // Before the delivery, so that a client that has its answer finds it in the status too.
    const std::lock_guard lock(status_mutex_);
    ++status_.steps[execution];
    status_.load = scheduler_.stats();
  }
  output_thread_.post([this, deliveries = std::move(deliveries)]() mutable {
    for (auto& [listener, output] : deliveries) {
      const JobId id = output.job;
      const int choice = output.choice;
      const bool goes_on = !output.finish;
      if (!listener->on_output(std::move(output)) && goes_on) cancel(id, choice);
    }
  });
}

void Replica::abort_open_jobs(const std::string& cause) {
  is_open_ = false;
  if (!closed_because_) closed_because_ = cause;
  for (const auto& [id, open] : open_jobs_) {
    output_thread_.post([listener = open.listener, cause] { listener->on_abort(cause); });
  }
  open_jobs_.clear();
}

}  // namespace weft
