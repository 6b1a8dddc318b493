// Gemm as register tiles of dot products. x is widened once; weights are read as stored and widened
// in registers. Every dot product runs over K in the same lanes and order whatever tile holds it.
#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file once per instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A tile's sums, its weights and one vector of x fill the registers: 32 with AVX-512, else 16.
constexpr int kTileRows = 4;
constexpr int kTileCols = HWY_MAX_BYTES >= 64 ? 6 : 3;
// A task's weights stay in L2 while its rows pass over them: 384 KB in 16 bits at K = 4096.
constexpr int kTaskRows = 64;
constexpr int kTaskCols = 48;

using Float8 = std::uint8_t;  // Highway has no such type, so its bits stand in.

// The bits of e4m3, moved to their places in a float16, are 1/256 of its value, subnormals too.
template <typename Floats>
HWY_INLINE hn::Vec<Floats> widen_f8(Floats floats, hn::Vec<hn::Rebind<Float8, Floats>> bytes) {
  const hn::Rebind<std::uint16_t, Floats> words;
  const auto bits = hn::PromoteTo(words, bytes);
  const auto sign = hn::ShiftLeft<8>(hn::And(bits, hn::Set(words, 0x80)));
  const auto magnitude = hn::ShiftLeft<7>(hn::And(bits, hn::Set(words, 0x7F)));
  // Only NaN, all ones, carries into the exponent's highest bit.
  const auto nan = hn::And(hn::Add(magnitude, hn::Set(words, 0x80)), hn::Set(words, 0x4000));
  const auto halves =
      hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), hn::Or(hn::Or(sign, magnitude), nan));
  return hn::Mul(hn::PromoteTo(floats, halves), hn::Set(floats, 256));
}

// How stored values are multiplied: floats as float32; int8 as int16, summed in pairs into int32.
template <typename Stored>
struct Arithmetic {
  static constexpr bool kInteger = std::is_same_v<Stored, std::int8_t>;
  using Wide = std::conditional_t<kInteger, std::int16_t, float>;
  using WideTag = hn::ScalableTag<Wide>;
  using SumTag = hn::ScalableTag<std::conditional_t<kInteger, std::int32_t, float>>;
  using Wides = hn::Vec<WideTag>;
  using Sums = hn::Vec<SumTag>;
  static constexpr int kLanes = hn::MaxLanes(WideTag());

  static HWY_INLINE Wides load(const Stored* from) {
    const auto stored = hn::LoadU(hn::Rebind<Stored, WideTag>(), from);
    if constexpr (std::is_same_v<Stored, Wide>) {
      return stored;
    } else if constexpr (std::is_same_v<Stored, Float8>) {
      return widen_f8(WideTag(), stored);
    } else {
      return hn::PromoteTo(WideTag(), stored);
    }
  }

  // Fewer than kLanes values, followed by zeros.
  static HWY_INLINE Wides load_partial(const Stored* from, int count) {
    Stored padded[kLanes] = {};
    std::memcpy(padded, from, count * sizeof(Stored));
    return load(padded);
  }

  static HWY_INLINE Sums accumulate(Wides x, Wides w, Sums sums) {
    if constexpr (kInteger) {
      Sums others = hn::Zero(SumTag());
      sums = hn::ReorderWidenMulAccumulate(SumTag(), x, w, sums, others);
      return hn::Add(sums, others);
    } else {
      return hn::MulAdd(x, w, sums);
    }
  }
};

// Adds the bias to the sums of one row, scaled if they are of 8-bit values, and stores them.
void finish_row(const Gemm& op, int row, Range cols, float* sums) {
  if (op.x.quantized()) {
    for (int c = 0; c < cols.size(); ++c) {
      sums[c] *= op.w.scales[cols.begin + c] * op.x.scales[row];
    }
  }
  if (op.bias.present()) {
    float bias[kTaskCols];
    load_row(op.bias.slice_cols(cols), 0, bias);
    for (int c = 0; c < cols.size(); ++c) sums[c] += bias[c];
  }
  store_row(sums, op.out.slice_cols(cols), row);
}

template <typename Stored>
class Product {
  using Math = Arithmetic<Stored>;
  using Wide = typename Math::Wide;
  using Wides = typename Math::Wides;
  using Sums = typename Math::Sums;
  static constexpr int kLanes = Math::kLanes;

 public:
  explicit Product(const Gemm& op)
      : op_(op),
        depth_(op.x.values.cols),
        whole_depth_(depth_ - depth_ % kLanes),
        // The spare vector keeps rows whose length is a power of two off the same cache sets.
        x_stride_(round_up(depth_, kLanes) + kLanes),
        x_(hwy::AllocateAligned<Wide>(op.out.rows * x_stride_)) {
    if (!x_) throw std::bad_alloc();
  }

  void run(ThreadPool& pool) {
    const int row_blocks = ceil_div(op_.out.rows, kTaskRows);
    const int col_blocks = ceil_div(op_.out.cols, kTaskCols);
    pool.for_each(row_blocks, [&](int index) { widen(block(index, kTaskRows, op_.out.rows)); });
    pool.for_each(row_blocks * col_blocks, [&](int index) {
      multiply(block(index / col_blocks, kTaskRows, op_.out.rows),
               block(index % col_blocks, kTaskCols, op_.out.cols));
    });
  }

 private:
  static Range block(int index, int size, int total) {
    return {index * size, std::min((index + 1) * size, total)};
  }

  void widen(Range rows) {
    const typename Math::WideTag tag;
    for (int row = rows.begin; row < rows.end; ++row) {
      const auto* from = reinterpret_cast<const Stored*>(op_.x.values.row(row));
      Wide* to = x_.get() + row * x_stride_;
      int k = 0;
      for (; k < whole_depth_; k += kLanes) hn::Store(Math::load(from + k), tag, to + k);
      if (k < depth_) hn::Store(Math::load_partial(from + k, depth_ - k), tag, to + k);
    }
  }

  void multiply(Range rows, Range cols) const {
    int row = rows.begin;
    for (; row + kTileRows <= rows.end; row += kTileRows) multiply_strip<kTileRows>(row, cols);
    for (; row < rows.end; ++row) multiply_strip<1>(row, cols);
  }

  template <int kRows>
  void multiply_strip(int row, Range cols) const {
    float sums[kRows][kTaskCols];
    for (int c = 0; c < cols.size(); c += kTileCols) {
      multiply_tile<kRows>(row, cols.begin + c, &sums[0][c]);
    }
    for (int r = 0; r < kRows; ++r) finish_row(op_, row + r, cols, sums[r]);
  }

  // Past the last column, a tile repeats it.
  const Stored* weights(int col) const {
    return reinterpret_cast<const Stored*>(op_.w.values.row(std::min(col, op_.out.cols - 1)));
  }

  template <int kRows>
  HWY_INLINE void multiply_tile(int row, int col, float* results) const {
    const typename Math::SumTag tag;
    const Wide* x = x_.get() + row * x_stride_;
    const Stored* w[kTileCols];
    Wides loaded[kTileCols];
    Sums sums[kRows * kTileCols];
#pragma GCC unroll 24
    for (int c = 0; c < kTileCols; ++c) w[c] = weights(col + c);
#pragma GCC unroll 24
    for (Sums& sum : sums) sum = hn::Zero(tag);

    // A lone row waits on memory, and weight rows are too short for the hardware to run ahead.
    const Stored* upcoming = weights(col + kTileCols);
    int k = 0;
    for (; k < whole_depth_; k += kLanes) {
      if constexpr (kRows == 1) {
        constexpr int kLine = 64 / sizeof(Stored);
#pragma GCC unroll 24
        for (int i = 0; i < kTileCols * kLanes; i += kLine) {
          hwy::Prefetch(upcoming + k * kTileCols + i);
        }
      }
#pragma GCC unroll 24
      for (int c = 0; c < kTileCols; ++c) loaded[c] = Math::load(w[c] + k);
      accumulate<kRows>(x + k, loaded, sums);
    }
    if (k < depth_) {
#pragma GCC unroll 24
      for (int c = 0; c < kTileCols; ++c) {
        loaded[c] = Math::load_partial(w[c] + k, depth_ - k);
      }
      accumulate<kRows>(x + k, loaded, sums);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kTileCols; ++i) {
      results[i / kTileCols * kTaskCols + i % kTileCols] =
          hn::GetLane(hn::SumOfLanes(tag, sums[i]));
    }
  }

  template <int kRows>
  HWY_INLINE void accumulate(const Wide* x, const Wides* w, Sums* sums) const {
#pragma GCC unroll 24
    for (int r = 0; r < kRows; ++r) {
      const Wides values = hn::Load(typename Math::WideTag(), x + r * x_stride_);
#pragma GCC unroll 24
      for (int c = 0; c < kTileCols; ++c) {
        sums[r * kTileCols + c] = Math::accumulate(values, w[c], sums[r * kTileCols + c]);
      }
    }
  }

  const Gemm& op_;
  int depth_;
  int whole_depth_;  // The part of it that whole vectors cover.
  std::int64_t x_stride_;
  hwy::AlignedFreeUniquePtr<Wide[]> x_;
};

void gemm(const Gemm& op, ThreadPool& pool) {
  switch (op.x.values.dtype) {
    case DType::kF32:
      return Product<float>(op).run(pool);
    case DType::kF16:
      return Product<hwy::float16_t>(op).run(pool);
    case DType::kBF16:
      return Product<hwy::bfloat16_t>(op).run(pool);
    case DType::kI8:
      return Product<std::int8_t>(op).run(pool);
    case DType::kF8:
      return Product<Float8>(op).run(pool);
    case DType::kI32:
      break;
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(gemm);

void run(const Gemm& op, ThreadPool& pool) {
  if (op.out.bytes() > 0) HWY_DYNAMIC_DISPATCH(gemm)(op, pool);
}

}  // namespace weft::cpu
#endif
