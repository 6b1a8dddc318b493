// When a replica starts again, and on which workers.
#include <gmock/gmock.h>

#include <ctime>

#include "weft/server/fleet/remote_workers.h"
#include "weft/server/fleet/restart_budget.h"
#include "weft/server/worker/stall_watch.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

TEST(RestartBudget, BacksOffRunsOutAndStartsAfreshAfterHealthyService) {
  RestartBudget budget({.max_restarts = 9});
  std::vector<double> pauses;
  while (const auto pause = budget.spend(59s)) pauses.push_back(pause->count());
  EXPECT_THAT(pauses, ElementsAre(0, 0.5, 1, 2, 4, 8, 16, 30, 30));
  EXPECT_EQ(budget.spend(60s), 0s);
  EXPECT_EQ(budget.spend(0s), 0.5s);
  budget.refund(3);
  EXPECT_EQ(budget.spend(0s), 0s);
  EXPECT_FALSE(RestartBudget({.max_restarts = 0}).spend(1h));
}

class Idler final : public WorkerLink {
 public:
  explicit Idler(const std::string& name) : info_{.machine = name.substr(0, 1), .name = name} {}

  const WorkerInfo& info() const override { return info_; }
  bool is_open() const override { return true; }
  void listen(Listener /*listener*/) override {}
  void send(const wire::Command& /*command*/) override {}
  void dismiss() override {}

 private:
  WorkerInfo info_;
};

TEST(RemoteWorkers, AGroupSpansAsFewMachinesAsCanBe) {
  WorkerLinks workers;
  for (const char* name : {"a2", "b1", "c0", "a0", "b0", "a1"}) {
    workers.push_back(std::make_shared<Idler>(name));
  }
  const auto pick = [&](int count) {
    std::string names;
    for (const auto& worker : pick_neighbours(workers, count)) names += worker->info().name;
    return names;
  };
  EXPECT_EQ(pick(2), "b0b1");
  EXPECT_EQ(pick(4), "a0a1a2c0");
  EXPECT_EQ(pick(9), "a0a1a2b0b1c0");
}

void compute_for_a_while() {
  const std::clock_t start = std::clock();
  while (std::clock() - start < CLOCKS_PER_SEC / 50) {
  }
}

TEST(StallWatch, OnAGpuOnlyTheEndOfAStepIsProgress) {
  StallWatch watch;
  EXPECT_EQ(watch.look(), 0);
  watch.begin_step(/*on_cpu=*/false);
  watch.begin_step(/*on_cpu=*/false);
  compute_for_a_while();
  EXPECT_EQ(watch.look(), 1);
  EXPECT_EQ(watch.look(), 2);
  watch.end_step();
  EXPECT_EQ(watch.look(), 0);
  EXPECT_EQ(watch.look(), 1);
  watch.end_step();
  EXPECT_EQ(watch.look() + watch.look(), 0);
}

TEST(StallWatch, OnTheCpuComputingIsProgressToo) {
  StallWatch watch;
  watch.begin_step(/*on_cpu=*/true);
  compute_for_a_while();
  EXPECT_EQ(watch.look(), 0);
  EXPECT_EQ(watch.look(), 1);
  compute_for_a_while();
  EXPECT_EQ(watch.look(), 0);
}

}  // namespace
}  // namespace weft::test
