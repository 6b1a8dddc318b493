// A thread's share of a row that stays in registers: the input and the output side of the fused
// row-wise kernels.
#pragma once

#include <array>
#include <cfloat>

#include "weft/kernels/cuda/packet.cuh"
#include "weft/kernels/cuda/row_team.cuh"

namespace weft::cuda {

// value / scale without a division, which runs at an eighth of the rate of a multiply-add or less.
// One Newton step makes the quotient exact enough for ties to fall as a division's do.
__device__ inline Floats divide(const Floats& floats, float scale, float inverse) {
  return map(
      [=](float value) {
        const float rough = value * inverse;
        return fmaf(fmaf(-rough, scale, value), inverse, rough);
      },
      floats);
}

// Rounds values that fit int8 to the nearest even one, without a conversion, which is as slow.
__device__ inline uint2 to_int8(const Floats& floats) {
  constexpr float kUnitInLastPlace = 0x1.8p23F;  // Adding it leaves the integer in the low bits.
  const auto bits = [&](int i) { return __float_as_uint(floats[i] + kUnitInLastPlace); };
  const auto two = [&](int i) { return __byte_perm(bits(i), bits(i + 1), 0x40); };
  return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
}

__device__ inline uint2 to_fp8(const Floats& floats) {
  const auto two = [&](int i) {
    std::uint16_t pair = 0;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
        : "=h"(pair)
        : "f"(floats[i + 1]), "f"(floats[i]));
    return pair;
  };
  return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
}

// Packets past the end of the row read as zeros and are not written.
template <typename Half, int kPackets>
class RowShare {
 public:
  using Packed = std::array<Packet, kPackets>;
  using Values = std::array<Floats, kPackets>;

  __device__ explicit RowShare(int width) : width_(width) {}

  __device__ int width() const { return width_; }
  __device__ bool holds(int i) const { return index(i) * kPacketSize < width_; }

  // An absent matrix reads as zeros.
  __device__ Packed load(const Matrix& from, int row) const {
    const Packet* packets = row_of<Half>(from, row);
    Packed packed{};
    each([&](int i) {
      if (from.data != nullptr && holds(i)) packed[i] = packets[index(i)];
    });
    return packed;
  }

  // Brings a vector into the L2 cache.
  __device__ void prefetch(const Matrix& vector) const {
    each([&](int i) {
      if (vector.data == nullptr || !holds(i)) return;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row_of<Half>(vector, 0) + index(i)));
    });
  }

  __device__ void store(const Packed& packed, const Matrix& to, int row) const {
    each([&](int i) {
      if (holds(i)) row_of<Half>(to, row)[index(i)] = packed[i];
    });
  }

  // Quantizes if the rows are int8 or FP8.
  __device__ void store(const Values& values, const Rows& to, int row) {
    const DType dtype = to.values.dtype;
    if (is_float(dtype)) return store(pack(values), to.values, row);
    const auto widest = [](float peak, float value) { return fmaxf(peak, fabsf(value)); };
    const float scale = reduce(values, widest, Max()) / quantized_peak(dtype);
    const float inverse = scale >= FLT_MIN ? 1 / scale : 0;
    each([&](int i) {
      if (!holds(i)) return;
      const Floats steps = divide(values[i], scale, inverse);
      row_of<std::byte, uint2>(to.values, row)[index(i)] =
          dtype == DType::kF8 ? to_fp8(steps) : to_int8(steps);
    });
    if (RowTeam::thread() == 0) to.scales[row] = scale;
  }

  // Folds the elements of each thread with `f`, from 0, and combines the results of the whole row.
  template <typename F, typename Combine>
  __device__ float reduce(const Values& values, F f, Combine combine) {
    float total = 0;
    each([&](int i) {
      if (holds(i)) total = fold(f, total, values[i]);
    });
    return team_.reduce(total, combine);
  }

  __device__ static Values unpack(const Packed& packed) {
    Values values;
    each([&](int i) { values[i] = widen<Half>(packed[i]); });
    return values;
  }

  __device__ static Packed pack(const Values& values) {
    Packed packed;
    each([&](int i) { packed[i] = narrow<Half>(values[i]); });
    return packed;
  }

  template <typename F>
  __device__ static void each(F f) {
#pragma unroll
    for (int i = 0; i < kPackets; ++i) f(i);
  }

 private:
  __device__ static int index(int i) { return i * RowTeam::threads() + RowTeam::thread(); }

  int width_;
  RowTeam team_;
};

}  // namespace weft::cuda
