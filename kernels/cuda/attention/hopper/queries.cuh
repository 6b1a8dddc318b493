// A warp's queries as the first operand of wgmma, in slices of 16 columns. A lane has a part of two
// of them, its "slots".
#pragma once

#include "weft/kernels/cuda/attention/hopper/instructions.cuh"
#include "weft/kernels/cuda/attention/hopper/shared.cuh"

namespace weft::cuda::attention::hopper {

// Where the loader leaves them.
class PostedQueries {
 public:
  __device__ PostedQueries(void* queries, int warp) : all_(Lines::at(queries)), warp_(warp) {}

  __device__ Fragment get(int slice) const { return load_fragment(address_of(slice)); }
  __device__ void set(int slice, const Fragment& value) const {
    store_fragment(value, address_of(slice));
  }

  // With those of the other warps of the group.
  __device__ std::uint64_t operand(int slice) const {
    return describe_lines(all_.from_row(warp_ / kGroupWarps * kGroupWarps * kWarpQueries).address,
                          slice / kLineSlices * kQueryLineBytes + slice % kLineSlices * kMmaBytes);
  }

 private:
  __device__ std::uint32_t address_of(int slice) const {
    return all_.from_row(slice / kLineSlices * kPrefillQueries + warp_ * kWarpQueries)
        .fragment_address(0, slice % kLineSlices);
  }

  Lines all_;
  int warp_;
};

// In registers, which frees the loader's place for the next ones.
template <int kSlices>
class HeldQueries {
 public:
  __device__ void load(const PostedQueries& posted) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) slices_[slice] = posted.get(slice);
  }

  __device__ Fragment get(int slice) const { return slices_[slice]; }
  __device__ void set(int slice, const Fragment& value) { slices_[slice] = value; }
  __device__ const Fragment& operand(int slice) const { return slices_[slice]; }

 private:
  Fragment slices_[kSlices];
};

// From bfloat16 to float16, each times the power of two that brings its largest element just below
// 2^15. That is exact for all elements above 2^-31 of that one. Divides its scale by the power.
template <int kSlices, typename Queries>
__device__ void convert_to_half(Queries& queries, float (&scales)[2]) {
  constexpr int kMantissaBits = 23;
  constexpr int kBias = 127;
  constexpr int kMostShift = 64;  // Or a query of zeros would bring the scores' scale to 0.
  const auto low = [](std::uint32_t both) { return __uint_as_float(both << 16); };
  const auto high = [](std::uint32_t both) { return __uint_as_float(both & 0xFFFF0000); };

  std::uint32_t peaks[2] = {};
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    const Fragment f = queries.get(slice);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(peaks[i % 2]) : "r"(f.pairs[i]));
    }
  }
  float powers[2];
#pragma unroll
  for (int slot = 0; slot < 2; ++slot) {
    const float peak = quad_max(fmaxf(fabsf(low(peaks[slot])), fabsf(high(peaks[slot]))));
    const int shift = min(14 + kBias - (__float_as_int(peak) >> kMantissaBits), kMostShift);
    powers[slot] = __int_as_float((kBias + shift) << kMantissaBits);
    scales[slot] *= __int_as_float((kBias - shift) << kMantissaBits);
  }
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    Fragment f = queries.get(slice);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      f.pairs[i] = pack<__half>(low(f.pairs[i]) * powers[i % 2], high(f.pairs[i]) * powers[i % 2]);
    }
    queries.set(slice, f);
  }
}

}  // namespace weft::cuda::attention::hopper
