// A thread's share of a row that stays in registers: the input and the output side of the fused
// row-wise kernels.
#pragma once

#include <array>

#include "weft/kernels/cuda/packet.cuh"
#include "weft/kernels/cuda/quantize.cuh"
#include "weft/kernels/cuda/row_team.cuh"

namespace weft::cuda {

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
  template <typename Element = Half>
  __device__ auto load(const Matrix& from, int row) const {
    const auto* packets = row_of<Element, PacketOf<Element>>(from, row);
    std::array<PacketOf<Element>, kPackets> packed{};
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
    switch (to.scaling.kind) {
      case Scaling::Kind::kPerRow:
        return store_symmetric(values, to, row);
      case Scaling::Kind::kPerGroup:
        return store_groups(values, to, row);
      default:
        return store_saturated(values, to, row);
    }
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
  struct Widest {
    __device__ float operator()(float peak, float value) const { return fmaxf(peak, fabsf(value)); }
  };

  __device__ static void write(uint2 bytes, const Rows& to, int row, int i) {
    row_of<std::byte, uint2>(to.values, row)[index(i)] = bytes;
  }

  __device__ void store_symmetric(const Values& values, const Rows& to, int row) {
    const auto quantizer = Quantizer::symmetric(to.values.dtype, reduce(values, Widest(), Max()));
    each([&](int i) {
      if (holds(i)) write(quantizer(values[i]), to, row, i);
    });
    if (RowTeam::thread() == 0) to.scales[row] = quantizer.scale();
  }

  // A team is whole warps, so a group lies in an aligned run of one warp's lanes.
  __device__ void store_groups(const Values& values, const Rows& to, int row) const {
    constexpr int kLanes = kScaleGroup / kPacketSize;
    float* const scales = to.scales + std::ptrdiff_t{row} * ceil_div(width_, kScaleGroup);
    each([&](int i) {
      const float peak = reduce_lanes(holds(i) ? fold(Widest(), 0, values[i]) : 0, Max(), kLanes);
      if (!holds(i)) return;
      const auto quantizer = Quantizer::symmetric(DType::kF8, peak);
      write(quantizer(values[i]), to, row, i);
      if (index(i) % kLanes == 0) scales[index(i) / kLanes] = quantizer.scale();
    });
  }

  __device__ Quantizer asymmetric_quantizer(const Values& values) {
    const auto deepest = [](float depth, float value) { return fmaxf(depth, -value); };
    const float low = -reduce(values, deepest, Max());
    return Quantizer::asymmetric(low, reduce(values, Max(), Max()));
  }

  // An asymmetric row can pass its range too, since its zero point is rounded.
  __device__ void store_saturated(const Values& values, const Rows& to, int row) {
    const Quantizer quantizer = to.scaling.kind == Scaling::Kind::kFixed
                                    ? Quantizer(to.values.dtype, to.scaling.scale, to.scaling.zero)
                                    : asymmetric_quantizer(values);
    each([&](int i) {
      if (holds(i)) write(quantizer(quantizer.saturated(values[i])), to, row, i);
    });
    if (RowTeam::thread() != 0) return;
    to.scales[row] = quantizer.scale();
    if (to.zeros != nullptr) to.zeros[row] = quantizer.zero();
  }

  __device__ static int index(int i) { return i * RowTeam::threads() + RowTeam::thread(); }

  int width_;
  RowTeam team_;
};

}  // namespace weft::cuda
