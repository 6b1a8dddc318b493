#include "weft/engine/bench/workbench.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace weft::bench {
namespace {

// Twice the largest L2 cache of a GPU.
constexpr std::size_t kColdBytes = 256 << 20;
// Operands too small to fill that with so many copies are timed from the cache.
constexpr int kMaxCopies = 32;
constexpr int kMaxGraphRuns = 512;
constexpr int kSamples = 5;
// One pass of this length is exact enough. Only a CPU takes so long.
constexpr double kLongSeconds = 0.25;

// Drawing all values would take long, so one draw is repeated. No row's width divides a prime.
constexpr std::size_t kDraws = 1'048'573;
constexpr float kInt8Deviation = 32;

}  // namespace

Workbench::Workbench(Device& device, double duration)
    : device_(device),
      duration_(duration),
      draws_(kDraws),
      staging_(device.allocate_host(kDraws)),
      stream_(device.make_stream(StreamRole::kCompute)) {
  std::mt19937 engine;
  std::normal_distribution<float> normal;
  std::ranges::generate(draws_, [&] { return normal(engine); });
}

double Workbench::seconds_of(const Workload& workload) {
  const double wanted = workload.may_be_cached ? 1 : std::ceil(kColdBytes / workload.bytes);
  std::vector<Launch> copies(static_cast<int>(std::min<double>(wanted, kMaxCopies)));
  std::ranges::generate(copies, [&] { return workload.prepare(*this); });
  stream_->synchronize();  // Kernels fetch their weights early.

  const auto pass = [&] {
    for (const Launch& launch : copies) launch();
  };
  copies.front()();  // Loads the kernel.
  double seconds = time(pass, 1);
  if (seconds < kLongSeconds) {
    const double most = kMaxGraphRuns / static_cast<double>(copies.size());
    const auto passes = static_cast<int>(std::clamp(duration_ / kSamples / seconds, 1.0, most));
    const auto graph = device_.capture(*stream_, [&] {
      for (int i = 0; i < passes; ++i) pass();
    });
    const auto replays = static_cast<int>(std::max(duration_ / kSamples / seconds / passes, 1.0));
    const auto sample = [&] {
      for (int i = 0; i < replays; ++i) graph->replay();
    };
    seconds = time(sample, kSamples) / passes / replays;
  }

  std::erase_if(slabs_, [](const Slab& slab) { return slab.size > kColdBytes; });
  for (Slab& slab : slabs_) slab.used = 0;
  return seconds / static_cast<double>(copies.size());
}

Rows Workbench::blank(RowFormat format, int rows, int cols) {
  Rows result{.values = Matrix::dense(nullptr, format.dtype, rows, cols),
              .scaling = format.scaling};
  result.values.data = take(result.values.bytes());
  if (!result.quantized()) return result;
  const std::size_t scales = static_cast<std::size_t>(rows) * result.scales_per_row();
  result.scales = static_cast<float*>(random(DType::kF32, scales));
  if (format.scaling.has_zeros()) result.zeros = upload(std::vector<std::int32_t>(rows, 1));
  return result;
}

Rows Workbench::random(RowFormat format, int rows, int cols) {
  Rows result = blank(format, rows, cols);
  fill(result.values.data, format.dtype, result.values.bytes());
  return result;
}

void* Workbench::random(DType dtype, std::size_t count) {
  std::byte* memory = take(count * size_of(dtype));
  fill(memory, dtype, count * size_of(dtype));
  return memory;
}

// A GPU takes longer to allocate and free than to run most kernels, so memory is kept.
std::byte* Workbench::take(std::size_t bytes) {
  bytes = (bytes / kBufferAlignment + 1) * kBufferAlignment;
  auto slab = std::ranges::find_if(
      slabs_, [&](const Slab& each) { return each.used + bytes <= each.size; });
  if (slab == slabs_.end()) {
    const std::size_t size = std::max(bytes, kColdBytes);
    slab = slabs_.insert(slab, {device_.allocate(size), size});
  }
  slab->used += bytes;
  return slab->memory.get() + slab->used - bytes;
}

void* Workbench::upload(std::span<const std::byte> bytes) {
  std::byte* memory = take(bytes.size());
  send(memory, bytes);
  return memory;
}

void Workbench::send(std::byte* to, std::span<const std::byte> bytes) {
  for (std::size_t begin = 0; begin < bytes.size(); begin += kDraws) {
    const auto part = bytes.subspan(begin, std::min(kDraws, bytes.size() - begin));
    std::ranges::copy(part, staging_.get());
    stream_->copy(to + begin, staging_.get(), part.size());
    stream_->synchronize();
  }
}

void Workbench::fill(void* to, DType dtype, std::size_t bytes) {
  const std::size_t period = kDraws * size_of(dtype);
  Buffer& typed = typed_draws_[dtype];
  if (!typed) {
    std::vector<float> values = draws_;
    if (dtype == DType::kI8) {
      for (float& value : values) value *= kInt8Deviation;
    }
    std::vector<std::byte> converted(period);
    from_floats(values, dtype, converted.data());
    typed = device_.allocate(period);
    send(typed.get(), converted);
  }
  auto* memory = static_cast<std::byte*>(to);
  stream_->copy(memory, typed.get(), std::min(period, bytes));
  for (std::size_t done = period; done < bytes; done *= 2) {
    stream_->copy(memory + done, memory, std::min(done, bytes - done));
  }
}

// The median. All samples are enqueued at once, so that only the first can wait for the host.
double Workbench::time(const std::function<void()>& enqueue, int samples) {
  std::vector<std::unique_ptr<Event>> marks(samples + 1);
  std::ranges::generate(marks, [&] { return device_.make_timed_event(); });
  stream_->record(*marks.front());
  for (int i = 1; i <= samples; ++i) {
    enqueue();
    stream_->record(*marks[i]);
  }
  std::vector<double> seconds(samples);
  for (int i = 0; i < samples; ++i) seconds[i] = marks[i + 1]->seconds_since(*marks[i]);
  std::ranges::sort(seconds);
  return seconds[samples / 2];
}

}  // namespace weft::bench
