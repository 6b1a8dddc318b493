// Times linear layers on the first GPU, for each form that weights take in memory. The layers run
// back to back in a graph, over more copies of their weights than the L2 cache holds.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/engine/stage/linear.h"

namespace weft {
namespace {

constexpr DType kDType = DType::kBF16;

struct Form {
  std::string name;
  RowFormat input = kDType;
  std::optional<Coding> coding{};  // Of packed weights, which the rest describes.
  int group = 128;
  bool zeros = false;
  bool shuffled = false;
};

struct Shape {
  int outputs = 0;
  int inputs = 0;
};

// Enough for the largest matrix. Drawing them all would take long, so one draw is repeated.
Buffer normal_values(Device& device) {
  constexpr int kDraws = (1 << 20) + 24;
  constexpr int kRepeats = 512;
  std::mt19937 engine;
  std::vector<float> draws(kDraws);
  std::ranges::generate(draws, [&] { return std::normal_distribution<float>()(engine); });
  const std::size_t bytes = draws.size() * size_of(kDType);
  const Buffer host = device.allocate_host(bytes);
  from_floats(draws, kDType, host.get());
  Buffer values = device.allocate(kRepeats * bytes);
  const auto stream = device.make_stream(StreamRole::kCompute);
  for (int i = 0; i < kRepeats; ++i) stream->copy(values.get() + i * bytes, host.get(), bytes);
  stream->synchronize();
  return values;
}

// Makes operands from those values, and owns them.
class Workbench {
 public:
  Workbench(Device& device, std::byte* normal)
      : device_(device), normal_(normal), stream_(device.make_stream(StreamRole::kCompute)) {}

  Stream& stream() { return *stream_; }
  std::size_t weight_bytes() const { return weight_bytes_; }

  Rows allocate(RowFormat format, int rows, int cols) {
    return memory_.emplace_back(device_, Arena::bytes_for(format, rows, cols))
        .rows(format, rows, cols);
  }

  Rows random_rows(RowFormat format, int rows, int cols) {
    const Rows result = allocate(format, rows, cols);
    stream_->launch(Activate{.x = normal(rows, cols), .out = result});
    return result;
  }

  Linear layer(const Form& form, Shape shape) {
    if (form.coding) return Linear(packed(form, shape));
    const Scaling& scaling = form.input.scaling;
    const Rows w = random_rows(scaling.has_zeros() ? form.input.dtype : form.input, shape.outputs,
                               shape.inputs);
    weight_bytes_ += Arena::bytes_for(w.format(), shape.outputs, shape.inputs);
    return Linear(w, scaling, upload(std::vector<std::int32_t>(shape.outputs, 1)));
  }

 private:
  template <typename T>
  T* upload(const std::vector<T>& values) {
    void* memory =
        allocate(DType::kI32, 1, static_cast<int>(values.size() * sizeof(T) / 4)).values.data;
    stream_->copy(memory, values.data(), values.size() * sizeof(T));
    stream_->synchronize();
    return static_cast<T*>(memory);
  }

  Matrix normal(int rows, int cols) const { return Matrix::dense(normal_, kDType, rows, cols); }

  PackedWeights packed(const Form& form, Shape shape) {
    const auto [outputs, inputs] = shape;
    PackedWeights w{*form.coding, kDType, outputs, inputs, inputs, form.group};
    const auto array = [&](std::size_t bytes) {
      weight_bytes_ += bytes;
      return allocate(DType::kI8, 1, static_cast<int>(bytes)).values.data;
    };
    w.codes = static_cast<std::uint32_t*>(array(w.code_bytes()));
    w.scales = array(w.scale_bytes());
    Matrix zeros;
    if (form.zeros) {
      w.zeros = array(w.scale_bytes());
      zeros = Matrix::dense(upload(std::vector<float>(outputs * w.groups(), 7)), DType::kF32,
                            outputs, w.groups());
    }
    if (form.shuffled) {
      std::vector<std::int32_t> order(inputs);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, std::mt19937());
      w.order = upload(order);
    }
    const Matrix bytes =
        random_rows(w.coding == Coding::kFp8 ? DType::kF8 : DType::kI8, outputs, inputs).values;
    const StoredCodes codes =
        bits_of(w.coding) == 8
            ? StoredCodes{bytes, CodeLayout::kBytes, 8}
            : StoredCodes{Matrix::dense(bytes.data, DType::kI32, outputs, inputs / 4)};
    const int scales = w.coding == Coding::kTable4 ? kTableEntries : w.groups();
    stream_->launch(
        Repack{.codes = codes, .scales = normal(outputs, scales), .zeros = zeros, .to = w});
    return w;
  }

  Device& device_;
  std::byte* normal_;
  std::unique_ptr<Stream> stream_;
  std::vector<Arena> memory_;
  std::size_t weight_bytes_ = 0;
};

void time_layers(benchmark::State& state, Device& device, std::byte* normal, const Form& form,
                 const std::vector<Shape>& shapes) {
  constexpr int kCopies = 4;
  const auto rows = static_cast<int>(state.range());
  Workbench bench(device, normal);
  std::vector<std::function<void()>> products;
  double flops = 0;
  for (int copy = 0; copy < kCopies; ++copy) {
    for (const Shape& shape : shapes) {
      products.emplace_back([&, layer = bench.layer(form, shape),
                             x = bench.random_rows(form.input, rows, shape.inputs),
                             out = bench.allocate(kDType, rows, shape.outputs).values] {
        layer.apply(x, out, bench.stream());
      });
      flops += 2.0 * rows * shape.outputs * shape.inputs;
    }
  }
  bench.stream().synchronize();
  const auto graph = device.capture(bench.stream(), [&] {
    for (const auto& product : products) product();
  });
  const auto start = device.make_timed_event();
  const auto end = device.make_timed_event();
  graph->replay();
  for ([[maybe_unused]] auto iteration : state) {
    bench.stream().record(*start);
    graph->replay();
    bench.stream().record(*end);
    state.SetIterationTime(end->seconds_since(*start) / kCopies);
  }
  const auto per_second = [](double all) {
    return benchmark::Counter(all / kCopies, benchmark::Counter::kIsIterationInvariantRate);
  };
  state.counters["weight_bytes"] = per_second(static_cast<double>(bench.weight_bytes()));
  state.counters["flops"] = per_second(flops);
}

void register_benchmarks(Device& device, std::byte* normal) {
  using enum Coding;
  const Form forms[] = {
      {"bfloat16"},
      {"int8", DType::kI8},
      {"int8_asymmetric", {DType::kI8, {Scaling::Kind::kAsymmetric}}},
      {"fp8", DType::kF8},
      {"fp8_blocks", {DType::kF8, {Scaling::Kind::kPerGroup}}},
      {.name = "w4", .coding = kUint4},
      {.name = "w4_zeros", .coding = kUint4, .zeros = true},
      {.name = "w4_zeros_groups_of_32", .coding = kUint4, .group = 32, .zeros = true},
      {.name = "w4_act_order", .coding = kUint4, .shuffled = true},
      {.name = "w4_tables", .coding = kTable4, .group = 0},
      {.name = "w8", .coding = kUint8},
      {.name = "w8_fp8", .coding = kFp8, .group = 0},
  };
  // Of Llama-3.1-8B and of Llama-3.1-70B.
  const std::pair<std::string, std::vector<Shape>> loads[] = {
      {"8b_layer", {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}}},
      {"70b_layer", {{10240, 8192}, {8192, 8192}, {57344, 8192}, {8192, 28672}}},
  };
  for (const auto& [load, shapes] : loads) {
    for (const Form& form : forms) {
      if (form.input.dtype == DType::kF8 && !device.info().multiplies_fp8) continue;
      benchmark::RegisterBenchmark((load + "/" + form.name).c_str(), time_layers, std::ref(device),
                                   normal, form, shapes)
          ->ArgsProduct({{1, 8, 16, 32, 64, 128, 512, 4096}})
          ->Iterations(10)
          ->UseManualTime()
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace
}  // namespace weft

// An argument such as 80 times the kernels of that compute capability.
int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const auto device =
      weft::make_cuda_device(0, argc > 1 ? std::optional(std::stoi(argv[1])) : std::nullopt);
  const weft::Buffer normal = weft::normal_values(*device);
  weft::register_benchmarks(*device, normal.get());
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
