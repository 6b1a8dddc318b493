// What the matrix products share: register tiles of dot products. Every dot product runs over K in
// the same lanes and order whatever tile holds it. Included once per instruction set.
#if defined(WEFT_DOT_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_DOT_TILES_INL_H
#undef WEFT_DOT_TILES_INL_H
#else
#define WEFT_DOT_TILES_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "weft/kernels/cpu/row_io.h"
#include "weft/kernels/cpu/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A tile's sums, its weights and one vector of x fill the registers: 32 with AVX-512, else 16.
inline constexpr int kTileRows = 4;
inline constexpr int kTileCols = HWY_MAX_BYTES >= 64 ? 6 : 3;
// A task's weights stay in L2 while its rows pass over them: 384 KB in 16 bits at K = 4096.
inline constexpr int kTaskRows = 64;
inline constexpr int kTaskCols = 48;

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
  using Sum = std::conditional_t<kInteger, std::int32_t, float>;
  using WideTag = hn::ScalableTag<Wide>;
  using SumTag = hn::ScalableTag<Sum>;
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

  static HWY_INLINE Sum total(Sums sums) { return hn::GetLane(hn::SumOfLanes(SumTag(), sums)); }
};

// The copy of x that is widened once, in rows of whole vectors. Weights are widened in registers.
template <typename Wide>
class WideRows {
 public:
  // The spare vector keeps rows whose length is a power of two off the same cache sets.
  WideRows(int rows, int cols)
      : stride_(round_up(cols, kLanes) + kLanes),
        values_(hwy::AllocateAligned<Wide>(rows * stride_)) {
    if (!values_) throw std::bad_alloc();
  }

  std::int64_t stride() const { return stride_; }
  Wide* row(int index) const { return values_.get() + index * stride_; }

 private:
  static constexpr int kLanes = hn::MaxLanes(hn::ScalableTag<Wide>());

  std::int64_t stride_;
  hwy::AlignedFreeUniquePtr<Wide[]> values_;
};

// Adds to sums[r * kTileCols + c] the products of the rows x + r * x_stride and w[c] over `depth`,
// which starts on a vector.
template <typename Stored, int kRows>
struct DotTile {
  using Math = Arithmetic<Stored>;
  static constexpr int kLanes = Math::kLanes;

  // A lone row waits on memory, and weight rows are too short for the hardware to run ahead. So it
  // fetches the next tile's weights.
  HWY_INLINE void add(Range depth, typename Math::Sums* sums) const {
    typename Math::Wides loaded[kTileCols];
    int k = depth.begin;
    for (; k + kLanes <= depth.end; k += kLanes) {
      if constexpr (kRows == 1) {
        constexpr int kLine = 64 / sizeof(Stored);
#pragma GCC unroll 24
        for (int i = 0; i < kTileCols * kLanes; i += kLine) {
          hwy::Prefetch(upcoming + k * kTileCols + i);
        }
      }
#pragma GCC unroll 24
      for (int c = 0; c < kTileCols; ++c) loaded[c] = Math::load(w[c] + k);
      add_vector(k, loaded, sums);
    }
    if (k < depth.end) {
#pragma GCC unroll 24
      for (int c = 0; c < kTileCols; ++c) loaded[c] = Math::load_partial(w[c] + k, depth.end - k);
      add_vector(k, loaded, sums);
    }
  }

  HWY_INLINE void add_vector(int k, const typename Math::Wides* loaded,
                             typename Math::Sums* sums) const {
#pragma GCC unroll 24
    for (int r = 0; r < kRows; ++r) {
      const auto values = hn::Load(typename Math::WideTag(), x + r * x_stride + k);
#pragma GCC unroll 24
      for (int c = 0; c < kTileCols; ++c) {
        sums[r * kTileCols + c] = Math::accumulate(values, loaded[c], sums[r * kTileCols + c]);
      }
    }
  }

  const typename Math::Wide* x;
  std::int64_t x_stride;
  const Stored* w[kTileCols];
  const Stored* upcoming;
};

inline Range block_of(int index, int size, int total) {
  return {index * size, std::min((index + 1) * size, total)};
}

// Calls widen(rows) on all rows of `out`, and then multiply(rows, cols) on all of its tasks.
template <typename Widen, typename Multiply>
void run_tasks(ThreadPool& pool, const Matrix& out, const Widen& widen, const Multiply& multiply) {
  const int row_blocks = ceil_div(out.rows, kTaskRows);
  const int col_blocks = ceil_div(out.cols, kTaskCols);
  pool.for_each(row_blocks, [&](int index) { widen(block_of(index, kTaskRows, out.rows)); });
  pool.for_each(row_blocks * col_blocks, [&](int index) {
    multiply(block_of(index / col_blocks, kTaskRows, out.rows),
             block_of(index % col_blocks, kTaskCols, out.cols));
  });
}

// Ends a task's columns of one row. The bias is optional.
inline void store_with_bias(float* sums, const Matrix& bias, const Matrix& out, int row,
                            Range cols) {
  if (bias.present()) {
    float terms[kTaskCols];
    load_row(bias.slice_cols(cols), 0, terms);
    for (int c = 0; c < cols.size(); ++c) sums[c] += terms[c];
  }
  store_row(sums, out.slice_cols(cols), row);
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
