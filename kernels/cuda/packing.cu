// Making packed weights and reading them back. A block takes 1,024 columns of a panel, and a
// thread a word of codes at a time. They run once for each weight, so they are plain.
#include <cuda_fp8.h>

#include "weft/kernels/cuda/elements.cuh"
#include "weft/kernels/cuda/hold_back.h"
#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlockDepth = 8 * kPanelDepthUnit;

__device__ bool has_tables(const PackedWeights& w) {
  return w.coding == Coding::kTable4;
}

// The block's part of a panel's `count` things that lie evenly along its depth.
__device__ Range block_part(const PackedWeights& w, int count) {
  const auto start = [&](int block) {
    return static_cast<int>(std::int64_t{count} * min(block * kBlockDepth, w.padded_depth()) /
                            max(w.padded_depth(), 1));
  };
  return {start(blockIdx.y), start(blockIdx.y + 1)};
}

// An array of scales, zeros or tables as a matrix that holds the given one at (0, 0).
__device__ Matrix entry(const PackedWeights& w, void* array, int output, int col) {
  const std::int64_t index =
      has_tables(w) ? output * kTableEntries + col : w.scale_index(output, col);
  return {static_cast<std::byte*>(array) + index * size_of(w.dtype), w.dtype};
}

__device__ float scale_of(const PackedWeights& w, int output, int col) {
  return load_float(entry(w, w.scales, output, w.group_of(col)), 0, 0);
}

// The code that means zero, or 0 if none need to.
__device__ float zero_of(const PackedWeights& w, int output, int col) {
  if (w.coding == Coding::kFp8 || has_tables(w)) return 0;
  if (w.zeros == nullptr) return w.default_zero();
  return load_float(entry(w, w.zeros, output, w.group_of(col)), 0, 0);
}

// Calls visit(output, column) for the block's scales. Those of whole rows are every block's.
template <typename Visit>
__device__ void for_each_scale(const PackedWeights& w, Visit visit) {
  const Range cols =
      w.group > 0 ? block_part(w, w.groups()) : Range{0, has_tables(w) ? kTableEntries : 1};
  for (int i = threadIdx.x; i < kPanelRows * cols.size(); i += kThreads) {
    visit(blockIdx.x * kPanelRows + i / cols.size(), cols.begin + i % cols.size());
  }
  __syncthreads();
}

// Fills the block's words with code_of(output, input), or with padding.
template <typename CodeOf>
__device__ void fill_codes(const PackedWeights& w, CodeOf code_of) {
  const Range words = block_part(w, w.panel_words());
  for (int word = words.begin + threadIdx.x; word < words.end; word += kThreads) {
    std::uint32_t codes = 0;
    for (int field = 0; field < w.codes_per_word(); ++field) {
      const auto [row, col] = w.place_of(word, field);
      const int output = blockIdx.x * kPanelRows + row;
      const int input = w.input_of(col);
      const std::uint32_t code = output < w.outputs && input >= 0
                                     ? code_of(output, input)
                                     : static_cast<std::uint32_t>(zero_of(w, output, col));
      codes |= code % (1U << bits_of(w.coding)) << field * bits_of(w.coding);
    }
    w.codes[blockIdx.x * w.panel_words() + word] = codes;
  }
}

__global__ void __launch_bounds__(kThreads) repack(const __grid_constant__ Repack op) {
  await_previous_kernel();
  const PackedWeights& to = op.to;
  for_each_scale(to, [&](int output, int col) {
    const bool present = output < to.outputs && col < op.scales.cols;
    store_float(entry(to, to.scales, output, col), 0, 0,
                present ? load_float(op.scales, output, col) : 0);
    if (to.zeros == nullptr) return;
    store_float(entry(to, to.zeros, output, col), 0, 0,
                present ? load_float(op.zeros, output, col) : to.default_zero());
  });
  fill_codes(to, [&](int output, int input) {
    return op.codes.at(op.first_output + output, op.first_input + input);
  });
}

__global__ void __launch_bounds__(kThreads)
    quantize_groups(const __grid_constant__ QuantizeGroups op) {
  await_previous_kernel();
  const PackedWeights& to = op.to;
  for_each_scale(to, [&](int output, int group) {
    const int end = output < to.outputs ? min((group + 1) * to.group, to.inputs) : 0;
    // Magnitudes are ordered as their bits are, with NaN on top.
    int peak = 0;
    for (int col = group * to.group; col < end; ++col) {
      peak = max(peak, __float_as_int(fabsf(load_float(op.w, output, col))));
    }
    store_float(entry(to, to.scales, output, group), 0, 0, __int_as_float(peak) / 7.5F);
  });
  fill_codes(to, [&](int output, int input) -> std::uint32_t {
    const float scale = scale_of(to, output, input);
    const int steps = scale == 0 ? 0 : __float2int_rn(load_float(op.w, output, input) / scale);
    return min(max(steps, -8), 7) + 8;
  });
}

__device__ float value_of(const PackedWeights& w, std::uint32_t code, int output, int col) {
  if (has_tables(w)) return load_float(entry(w, w.scales, output, code), 0, 0);
  __nv_fp8_e4m3 fp8;
  fp8.__x = code;
  const float steps =
      w.coding == Coding::kFp8 ? static_cast<float>(fp8) : code - zero_of(w, output, col);
  return steps * scale_of(w, output, col);
}

__global__ void __launch_bounds__(kThreads) dequantize(const __grid_constant__ Dequantize op) {
  await_previous_kernel();
  const PackedWeights& w = op.w;
  const int bits = bits_of(w.coding);
  const Range words = block_part(w, w.panel_words());
  for (int word = words.begin + threadIdx.x; word < words.end; word += kThreads) {
    const std::uint32_t codes = w.codes[blockIdx.x * w.panel_words() + word];
    for (int field = 0; field < w.codes_per_word(); ++field) {
      const auto [row, col] = w.place_of(word, field);
      const int output = blockIdx.x * kPanelRows + row;
      if (output >= w.outputs || w.input_of(col) < 0) continue;
      const std::uint32_t code = codes >> field * bits & ((1U << bits) - 1);
      store_float(op.out, output, w.input_of(col), value_of(w, code, output, col));
    }
  }
}

// Each writes what a later product may fetch early.
template <typename Op>
void run_on_panels(std::string_view name, void (*kernel)(Op), const Op& op, const PackedWeights& w,
                   const Launcher& launcher) {
  Checker(name).that(w.dtype != DType::kF32, "CUDA computes in bfloat16 or float16 only");
  if (w.outputs == 0) return;
  launch(name, kernel,
         {.blocks = dim3(w.panels(), std::max(ceil_div(w.depth, kBlockDepth), 1)),
          .threads = kThreads},
         launcher, op);
  hold_back(launcher);
}

}  // namespace

void run(const Repack& op, Launcher& launcher) {
  run_on_panels("Repack", repack, op, op.to, launcher);
}

void run(const QuantizeGroups& op, Launcher& launcher) {
  run_on_panels("QuantizeGroups", quantize_groups, op, op.to, launcher);
}

void run(const Dequantize& op, Launcher& launcher) {
  run_on_panels("Dequantize", dequantize, op, op.w, launcher);
}

}  // namespace weft::cuda
