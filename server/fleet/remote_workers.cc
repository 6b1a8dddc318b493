#include "weft/server/fleet/remote_workers.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

namespace weft {
namespace {

constexpr std::size_t kMaxConnections = 1024;

std::size_t machines_of(const WorkerLinks& workers) {
  std::set<std::string> machines;
  for (const auto& worker : workers) machines.insert(worker->info().machine);
  return machines.size();
}

}  // namespace

WorkerLinks pick_neighbours(const WorkerLinks& workers, int count) {
  std::map<std::string, WorkerLinks> by_machine;
  for (const auto& worker : workers) by_machine[worker->info().machine].push_back(worker);
  WorkerLinks picked;
  while (std::ssize(picked) < count && !by_machine.empty()) {
    const auto missing = count - std::ssize(picked);
    // The smallest that has all who are missing, or else the largest.
    const auto best = std::ranges::min_element(by_machine, {}, [&](const auto& machine) {
      const auto surplus = std::ssize(machine.second) - missing;
      return std::pair(surplus < 0, std::abs(surplus));
    });
    WorkerLinks& neighbours = best->second;
    // The same devices then get the same ranks, and so find their tuning again.
    std::ranges::sort(neighbours, {}, [](const auto& worker) { return worker->info().name; });
    std::copy_n(neighbours.begin(), std::min(missing, std::ssize(neighbours)),
                std::back_inserter(picked));
    by_machine.erase(best);
  }
  return picked;
}

class RemoteWorkers::ReplicaRecruiter final : public Recruiter {
 public:
  explicit ReplicaRecruiter(RemoteWorkers& pool) : pool_(pool) {
    const std::lock_guard lock(pool_.mutex_);
    ++pool_.replicas_in_need_;
  }

  ~ReplicaRecruiter() override {
    const std::lock_guard lock(pool_.mutex_);
    if (group_.empty()) --pool_.replicas_in_need_;
  }

  int ranks() const override { return pool_.options_.ranks; }

  WorkerLinks gather(const std::stop_token& stopped) override {
    has_started_ = false;
    std::unique_lock lock(pool_.mutex_);
    pool_.changed_.wait(lock, stopped, [this] { return pool_.all_have_come_; });
    // When two replicas restart at once, the first workers to come back may be from both.
    const auto is_as_before = [this] {
      const WorkerLinks best = pick_neighbours(pool_.usable(), ranks());
      return std::ssize(best) >= ranks_before_ && machines_of(best) <= machines_before_;
    };
    // While others serve, nobody would restart the server for a replica that had given up.
    do {
      pool_.changed_.wait_for(lock, stopped, pool_.options_.rejoin_timeout, is_as_before);
    } while (!stopped.stop_requested() && pool_.groups_ > 0 && pool_.usable().empty());
    if (stopped.stop_requested()) throw GroupEnded::by_request();
    group_ = pick_neighbours(pool_.usable(), ranks());
    if (group_.empty()) {
      throw GroupEnded::by_failure(fmt::format("no worker joined within {:g} s (--rejoin-timeout)",
                                               pool_.options_.rejoin_timeout.count()));
    }
    for (const auto& worker : group_) std::erase(pool_.idle_, worker);
    --pool_.replicas_in_need_;
    ++pool_.groups_;
    return group_;
  }

  void note_start() override {
    has_started_ = true;
    ranks_before_ = static_cast<int>(group_.size());
    machines_before_ = machines_of(group_);
    const std::lock_guard lock(pool_.mutex_);
    for (const auto& worker : group_) pool_.failed_starts_.erase(worker->info().lineage);
  }

  bool could_grow() override {
    if (std::ssize(group_) == ranks()) return false;
    const std::lock_guard lock(pool_.mutex_);
    if (pool_.replicas_in_need_ > 0 || std::ssize(group_) + std::ssize(pool_.usable()) < ranks()) {
      return false;
    }
    machines_before_ = ranks_before_ = ranks();
    return true;
  }

  std::string dismiss(const GroupEnded& end) override {
    if (group_.empty()) return end.what();
    const WorkerLinks group = std::exchange(group_, {});
    const std::lock_guard lock(pool_.mutex_);
    ++pool_.replicas_in_need_;
    --pool_.groups_;
    if (!end.rank()) return end.what();
    const WorkerInfo& blamed = group[*end.rank()]->info();
    if (!has_started_ && ++pool_.failed_starts_[blamed.lineage] == kFailedStartsOfLostDevice) {
      spdlog::warn("{} is left out until its `weft worker` is started again", blamed.name);
    }
    return fmt::format("{} ({})", end.what(), blamed.name);
  }

 private:
  RemoteWorkers& pool_;
  WorkerLinks group_;
  bool has_started_ = false;
  // What a restart waits for.
  int ranks_before_ = ranks();
  std::size_t machines_before_ = ranks();
};

RemoteWorkers::RemoteWorkers(Listeners listeners, WorkerTerms terms, const RemoteOptions& options)
    : options_(options),
      on_gpus_(options.device == DeviceChoice::kAuto
                   ? std::nullopt
                   : std::optional(options.device == DeviceChoice::kCuda)),
      port_(std::move(terms), [this](const auto& link) { return admit(link); }),
      acceptor_(std::move(listeners.sockets), kMaxConnections,
                [this](int socket) { port_.adopt(socket); }) {
  spdlog::info("waiting for {} workers on {}", options.ranks * options.replicas, listeners.address);
}

std::unique_ptr<Recruiter> RemoteWorkers::make_recruiter() {
  return std::make_unique<ReplicaRecruiter>(*this);
}

std::string RemoteWorkers::admit(const std::shared_ptr<WorkerLink>& link) {
  const WorkerInfo& info = link->info();
  const std::lock_guard lock(mutex_);
  std::string problem = info.problem;
  if (problem.empty() && on_gpus_.value_or(info.on_gpu()) != info.on_gpu()) {
    problem = fmt::format("its device is {}, but this server's are {}", info.rank.device,
                          *on_gpus_ ? "GPUs" : "CPUs");
  }
  if (!problem.empty()) {
    spdlog::warn("a worker on {} is turned away: {}", info.rank.host, problem);
    return problem;
  }
  on_gpus_ = info.on_gpu();
  idle_.push_back(link);
  spdlog::info("{} has joined", info.name);
  all_have_come_ |= std::ssize(usable()) >= std::ptrdiff_t{options_.ranks} * options_.replicas;
  changed_.notify_all();
  return {};
}

WorkerLinks RemoteWorkers::usable() {
  std::erase_if(idle_, [](const auto& worker) { return !worker->is_open(); });
  WorkerLinks workers = idle_;
  std::erase_if(workers, [this](const auto& worker) {
    const auto failed = failed_starts_.find(worker->info().lineage);
    return failed != failed_starts_.end() && failed->second >= kFailedStartsOfLostDevice;
  });
  return workers;
}

}  // namespace weft
