// A thread's share of a row that stays in registers: the input and the output side of the fused
// row-wise kernels.
#pragma once

#include <array>

#include "weft/kernels/cuda/packet.cuh"
#include "weft/kernels/cuda/quantize.cuh"
#include "weft/kernels/cuda/row_team.cuh"

namespace weft::cuda {

// Each kernel is compiled for the common forms, and again for all. On an H100, the code for the
// others costs the common ones up to 8%.
enum class Forms : std::uint8_t {
  kPlain,   // AddNorm only: a common form, in one block, with none of the options.
  kCommon,  // Unscaled floats in. Floats, or 8 bits with a dynamic scale per row, out.
  kAll,
};

inline bool is_common(const Matrix& input, const InputScale& scale) {
  return input.dtype != DType::kI32 && scale.per_row == nullptr && scale.global == 1;
}

inline bool is_common(const Rows& output) {
  return !output.quantized() || output.scaling.kind == Scaling::Kind::kPerRow;
}

// Calls body<Half, kForms>().
template <typename Body>
void with_forms(const Checker& checker, DType dtype, bool common, Body body) {
  with_half_type(checker, dtype, [&]<typename Half>(Half) {
    common ? body.template operator()<Half, Forms::kCommon>()
           : body.template operator()<Half, Forms::kAll>();
  });
}

// Packets past the end of the row repeat its last one, and are not written.
template <typename Half, int kPackets, Forms kForms>
class RowShare {
 public:
  using Packed = std::array<Packet, kPackets>;
  using Values = std::array<Floats, kPackets>;
  static constexpr bool kPlain = kForms == Forms::kPlain;
  using Threads = Team<std::conditional_t<kPlain, LoneBlock, Cluster>>;

  __device__ explicit RowShare(int width) : width_(width) {}

  __device__ int width() const { return width_; }
  __device__ bool holds(int i) const { return index(i) * kPacketSize < width_; }

  // An absent matrix reads as zeros.
  template <typename Element = Half>
  __device__ auto load(const Matrix& from, int row) const {
    std::array<PacketOf<Element>, kPackets> packed{};
    if (reads(from)) each([&](int i) { packed[i] = packet_of<Element>(from, row, i); });
    return packed;
  }

  template <typename Element>
  __device__ void load_into(PacketOf<Element>& packet, const Matrix& from, int row, int i) const {
    if (reads(from)) packet = packet_of<Element>(from, row, i);
  }

  // Returns f(Element{}), for the elements that an input has.
  template <typename F>
  __device__ static Values with_elements(const Matrix& input, F f) {
    if constexpr (kAll) {
      if (input.dtype == DType::kI32) return f(std::int32_t{});
    }
    return f(Half{});
  }

  __device__ static float factor_of(const InputScale& scale, int row) {
    return kAll && scale.per_row != nullptr ? scale.per_row[row] * scale.global : scale.global;
  }

  // The product is never fused with a later sum, so that every kernel gets the same bits.
  __device__ static Floats scaled(const Floats& floats, float factor) {
    return map([=](float x) { return kAll ? __fmul_rn(x, factor) : x; }, floats);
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
    if (!to.quantized()) return store(pack(values), to.values, row);
    if (kAll && to.has_groups()) return store_groups(values, to, row);
    const Quantizer quantizer = row_quantizer(values, to);
    each([&](int i) {
      if (holds(i)) write(quantizer(kAll ? quantizer.saturated(values[i]) : values[i]), to, row, i);
    });
    if (Threads::thread() != 0) return;
    to.scales[row] = quantizer.scale();
    if (kAll && to.zeros != nullptr) to.zeros[row] = quantizer.zero();
  }

  // Folds the elements of each thread with `f`, from 0, and combines the results of the whole row.
  template <typename F, typename Combine>
  __device__ float reduce(const Values& values, F f, Combine combine) {
    float total = 0;
    each([&](int i) {
      const float with_packet = fold(f, total, values[i]);
      total = holds(i) ? with_packet : total;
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
  static constexpr bool kAll = kForms == Forms::kAll;

  struct Widest {
    __device__ float operator()(float peak, float value) const { return fmaxf(peak, fabsf(value)); }
  };

  __device__ bool reads(const Matrix& from) const {
    return kPlain || (from.data != nullptr && width_ > 0);
  }

  template <typename Element>
  __device__ PacketOf<Element> packet_of(const Matrix& from, int row, int i) const {
    const unsigned last = static_cast<unsigned>(width_) / kPacketSize - 1;
    return row_of<Element, PacketOf<Element>>(from, row)[min(index(i), last)];
  }

  __device__ static void write(uint2 bytes, const Rows& to, int row, int i) {
    row_of<std::byte, uint2>(to.values, row)[index(i)] = bytes;
  }

  __device__ Quantizer row_quantizer(const Values& values, const Rows& to) {
    if (kAll && to.scaling.kind == Scaling::Kind::kFixed) {
      return {to.values.dtype, to.scaling.scale, to.scaling.zero};
    }
    if (kAll && to.scaling.kind == Scaling::Kind::kAsymmetric) {
      const auto deepest = [](float depth, float value) { return fmaxf(depth, -value); };
      const float low = -reduce(values, deepest, Max());
      return Quantizer::asymmetric(low, reduce(values, Max(), Max()));
    }
    return Quantizer::symmetric(to.values.dtype, reduce(values, Widest(), Max()));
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

  __device__ static unsigned index(int i) { return i * Threads::threads() + Threads::thread(); }

  int width_;
  Threads team_;
};

}  // namespace weft::cuda
