#include "weft/tests/device/device_test.h"

#include <algorithm>

#include "weft/engine/backend/arena.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using Backend = DeviceTest;

TEST_F(Backend, AGraphThatForksRunsOnlyWhenReplayedAndReadsFreshData) {
  const Matrix source = normal_matrix(DType::kBF16, 4, 64);
  const Matrix middle = poisoned_matrix(DType::kBF16, 4, 64);
  const Matrix out = normal_matrix(DType::kBF16, 4, 64);
  const std::vector<double> untouched = read(out);
  const auto side = device().make_stream(StreamRole::kCollective);
  const auto event = device().make_event();
  const auto graph = device().capture(stream(), [&] {
    stream().launch(Activate{.x = source, .out = {middle}});
    stream().record(*event);
    side->wait(*event);
    side->launch(Activate{.x = middle, .out = {out}});
    side->record(*event);
    stream().wait(*event);
  });
  EXPECT_EQ(read(out), untouched);
  for (int replay = 0; replay < 2; ++replay) {
    const Matrix fresh = normal_matrix(DType::kBF16, 4, 64);
    stream().copy(source.data, fresh.data, fresh.bytes());
    graph->replay();
    const std::vector<double> copied = read(out);
    EXPECT_EQ(copied, read(fresh));
  }
}

TEST_F(Backend, OnlyAGpuHasSms) {
  EXPECT_EQ(device().info().sm_count > 0, on_cuda());
}

TEST_F(Backend, CountsTheMemoryThatItHandsOut) {
  const std::size_t before = device().memory().allocated_bytes;
  Buffer buffer = device().allocate(1000);
  EXPECT_EQ(device().memory().allocated_bytes, before + 1000);
  buffer.reset();
  EXPECT_EQ(device().memory().allocated_bytes, before);
}

TEST_F(Backend, BuffersOfAnySizeAreAlignedAndApartAndOutliveTheirNeighbours) {
  std::vector<std::pair<Buffer, std::size_t>> buffers;
  for (int round = 0; round < 6; ++round) {
    for (const std::size_t bytes : {1000, 200'001, 7'000'003, 9'000'000}) {
      buffers.emplace_back(device().allocate(bytes), bytes);
    }
    buffers.erase(buffers.end() - 1 - round % 4);
  }
  const auto* mark = upload(std::vector{7});
  for (const auto& [buffer, bytes] : buffers) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.get()) % kBufferAlignment, 0U);
    stream().copy(buffer.get() + bytes - 1, mark, 1);
    EXPECT_EQ(download(buffer.get() + bytes - 1, 1), std::vector{std::byte{7}});
  }
  std::ranges::sort(buffers, {}, [](const auto& entry) { return entry.first.get(); });
  for (std::size_t i = 1; i < buffers.size(); ++i) {
    EXPECT_LE(buffers[i - 1].first.get() + buffers[i - 1].second, buffers[i].first.get());
  }
}

TEST_F(Backend, AnArenaRepeatsItsAddressesAndRefusesToOverflow) {
  Arena arena(device(), Arena::bytes_for(DType::kI8, 3, 100));
  const Rows first = arena.rows(DType::kI8, 3, 100);
  EXPECT_GE(reinterpret_cast<std::byte*>(first.scales), first.values.row(3));
  EXPECT_THAT(error_of([&] { arena.matrix(DType::kF32, 1, 1); }), HasSubstr("cannot hold"));
  arena.reset();
  EXPECT_EQ(arena.rows(DType::kI8, 3, 100).values.data, first.values.data);
}

}  // namespace
}  // namespace weft::test
