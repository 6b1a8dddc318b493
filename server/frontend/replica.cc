#include "weft/server/frontend/replica.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace weft {

Replica::Replica(Ranks& ranks, const SchedulerOptions& options, const Tactics& tactics)
    : ranks_(ranks),
      max_model_len_(options.max_model_len),
      scheduler_(options),
      status_{.ranks = ranks.describe(), .limits = options, .tactics = tactics} {
  results_.resize(status_.ranks.size());
}

// The threads post to each other, so both end before either queue does.
Replica::~Replica() {
  step_thread_.close();
  output_thread_.close();
  open_jobs_.clear();  // A cancel would post too.
}

void Replica::submit(Order order) {
  submitted_choices_ += order.open_choices();
  update([this, order = std::move(order)]() mutable {
    const int choices = order.open_choices();
    take(std::move(order));
    taken_choices_ += choices;
    submitted_choices_ -= choices;
  });
}

void Replica::receive(int rank, StepResult result) {
  update([this, rank, result = std::move(result)]() mutable {
    if (has_failed_) return;
    results_.at(rank).push_back(std::move(result));
    // Rank 0's result alone would not do: a step's slots and blocks are in use until all return.
    const auto is_behind = [](const std::deque<StepResult>& results) { return results.empty(); };
    if (std::ranges::none_of(results_, is_behind)) complete(take_agreed_result());
  });
}

Remains Replica::evacuate(std::optional<int> lost_seat) {
  step_thread_.close();
  output_thread_.close();
  std::vector<JobId> ids;
  ids.reserve(open_jobs_.size());
  for (const auto& [id, open] : open_jobs_) ids.push_back(id);
  std::ranges::sort(ids);

  Remains remains;
  for (const JobId id : ids) {
    OpenJob& open = open_jobs_.at(id);
    if (lost_seat && !set_aside_.contains(id) && scheduler_.is_running(id)) {
      open.losses.push_back(*lost_seat);
    }
    if (std::ssize(open.losses) > kLossesOfSuspect) {
      remains.excused = open.losses;
      open.listener->on_fault(fmt::format(
          "the ranks were lost {} times in a row under this request, the last time with no other "
          "request running, so it is not tried again",
          open.losses.size()));
    }
    set_aside(id);
    // The jobs of a request have neighbouring ids.
    if (remains.orders.empty() || remains.orders.back().listener != open.listener) {
      remains.orders.push_back({.listener = open.listener, .cancelled = open.cancelled});
    }
    remains.orders.back().entries.push_back({std::move(set_aside_.at(id)), open.losses});
  }
  std::erase_if(remains.orders, [](const Order& one) { return one.cancelled.stop_requested(); });
  open_jobs_.clear();
  set_aside_.clear();
  publish_load();
  return remains;
}

ReplicaStatus Replica::status() const {
  const std::lock_guard lock(status_mutex_);
  return status_;
}

void Replica::update(std::function<void()> change) {
  step_thread_.post([this, change = std::move(change)] {
    try {
      change();
      if (has_failed_) return;
      isolate_suspects();
      send_steps();
      publish_load();
    } catch (const std::exception& error) {
      if (!std::exchange(has_failed_, true)) ranks_.fail(error.what());
    }
  });
}

// Masks come after their step's first half, which the ranks run meanwhile.
void Replica::send_steps() {
  while (true) {
    if (const auto requests = scheduler_.take_mask_requests()) send_masks(*requests);
    const std::optional<Forward> step = scheduler_.schedule();
    if (!step) return;
    const Sample unmasked{.id = step->id};
    ranks_.send(&*step, scheduler_.awaits_masks() ? nullptr : &unmasked);
  }
}

void Replica::send_masks(const MaskRequests& requests) {
  const auto [sample, failures] = masks_.make(requests);
  for (const auto& [id, failure] : failures) {
    output_thread_.post([to = open_jobs_.at(id).listener, why = failure] {
      if (why.field) return to->on_invalid(*why.field, why.cause);
      to->on_fault(why.cause);
    });
    scheduler_.cancel(id);
    open_jobs_.erase(id);
  }
  ranks_.send(nullptr, &sample);
}

void Replica::take(Order order) {
  if (order.cancelled.stop_requested()) return;
  if (const int length = order.least_model_len(); length > max_model_len_) {
    return order.listener->on_abort(
        fmt::format("the request needs room for {} tokens, and since the loss of a device the "
                    "server has room for {}",
                    length, max_model_len_));
  }
  for (auto& [job, losses] : order.entries) {
    const JobId id = job.id;
    OpenJob& open = open_jobs_[id];
    open.listener = order.listener;
    open.cancelled = order.cancelled;
    open.losses = losses;
    // The steps that were in flight at the loss must have run again.
    open.outputs_to_acquit = (kMaxStepsInFlight + 1) * job.open_choices();
    for (int choice = 0; choice < job.choices; ++choice) open.choices[choice] = job.is_open(choice);
    const bool must_wait =
        std::ssize(losses) >= kLossesOfSuspect || isolated_ || !set_aside_.empty();
    set_aside_.emplace(id, std::move(job));
    if (!must_wait) schedule(id);
    open.on_cancel.emplace(order.cancelled, [this, id] { cancel(id); });
  }
}

void Replica::isolate_suspects() {
  const auto is_suspect = [&](JobId id) {
    const auto open = open_jobs_.find(id);
    return open != open_jobs_.end() && std::ssize(open->second.losses) >= kLossesOfSuspect;
  };
  if (isolated_ && is_suspect(*isolated_)) return;
  isolated_.reset();
  if (set_aside_.empty()) return;

  const auto suspect =
      std::ranges::find_if(set_aside_, is_suspect, [](auto& one) { return one.first; });
  if (suspect != set_aside_.end()) {
    for (const auto& [id, open] : open_jobs_) set_aside(id);
  }
  if (scheduler_.has_steps_in_flight()) return;
  if (suspect != set_aside_.end()) return schedule(isolated_.emplace(suspect->first));
  while (!set_aside_.empty()) schedule(set_aside_.begin()->first);
}

void Replica::set_aside(JobId id) {
  if (!set_aside_.contains(id)) set_aside_.emplace(id, scheduler_.withdraw(id));
}

void Replica::schedule(JobId id) {
  scheduler_.add(std::move(set_aside_.extract(id).mapped()));
}

void Replica::publish_load() {
  SchedulerStats load = scheduler_.stats();
  for (const auto& [id, job] : set_aside_) load.waiting += job.open_choices();
  taken_choices_ = load.waiting + load.running;
  const std::lock_guard lock(status_mutex_);
  status_.load = load;
}

void Replica::cancel(JobId id) {
  update([this, id] {
    scheduler_.cancel(id);
    set_aside_.erase(id);
    open_jobs_.erase(id);
  });
}

void Replica::cancel(JobId id, int choice) {
  update([this, id, choice] {
    if (set_aside_.contains(id)) return;  // The listener will refuse its next output too.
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
    OpenJob& open = open_jobs_.at(output.job);
    if (!open.losses.empty() && --open.outputs_to_acquit == 0) open.losses.clear();
    std::shared_ptr<JobListener> listener = open.listener;
    if (output.finish) end_choice(output.job, output.choice);
    deliveries.emplace_back(std::move(listener), std::move(output));
  }
  // Before the delivery, so that a client that has its answer finds it in the status too.
  publish_load();
  {
    const std::lock_guard lock(status_mutex_);
    ++status_.steps[execution];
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

}  // namespace weft
