#include "weft/engine/backend/cpu/cpu_stream.h"

#include <latch>

#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using cpu::CpuEvent;
using cpu::CpuStream;

TEST(CpuStream, RunsInOrderWhileTheCallerGoesOn) {
  std::latch released(1);
  std::vector<int> order;
  CpuStream stream(1, [] {});
  stream.submit([&] {
    released.wait();
    order.push_back(1);
  });
  stream.submit([&] { order.push_back(2); });
  released.count_down();
  stream.synchronize();
  EXPECT_THAT(order, testing::ElementsAre(1, 2));
}

TEST(CpuStream, AWaitKeepsThePointThatTheEventHadThen) {
  std::latch never_before_the_end(1);
  CpuStream first(1, [] {});
  CpuStream second(1, [] {});
  CpuEvent event;
  int value = 0;
  int seen = 0;
  first.submit([&] { value = 7; });
  first.record(event);
  second.wait(event);
  first.submit([&] { never_before_the_end.wait(); });
  first.record(event);
  second.submit([&] { seen = value; });
  second.synchronize();
  EXPECT_EQ(seen, 7);
  never_before_the_end.count_down();
}

TEST(CpuStream, AFailureSkipsLaterWorkAndReachesThoseWhoWait) {
  CpuStream first(1, [] {});
  CpuStream second(1, [] {});
  CpuEvent event;
  bool ran = false;
  first.submit([] { throw std::runtime_error("lost a rank"); });
  first.record(event);
  second.wait(event);
  second.submit([&] { ran = true; });
  EXPECT_THAT(error_of([&] { second.synchronize(); }), HasSubstr("lost a rank"));
  EXPECT_FALSE(ran);
}

TEST(ThreadPool, RunsEveryTaskOnceInEveryRound) {
  cpu::ThreadPool pool(3);
  std::vector<int> runs(50);
  for (int count = 0; count <= 50; ++count) pool.for_each(count, [&](int i) { ++runs[i]; });
  for (int i = 0; i < 50; ++i) EXPECT_EQ(runs[i], 50 - i);
}

}  // namespace
}  // namespace weft::test
