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
#include "weft/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int kTaskRows = 48;
// A task has a multiple of kTaskColUnit columns, which whole tiles and panels fill.
inline constexpr int kTaskColUnit = 48;
inline constexpr int kMaxTaskCols = 8 * kTaskColUnit;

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

  // FP8 comes out kFloat8Shrinkage times too small.
  static HWY_INLINE Wides load(const Stored* from) {
    const auto stored = hn::LoadU(hn::Rebind<Stored, WideTag>(), from);
    if constexpr (std::is_same_v<Stored, Wide>) {
      return stored;
    } else if constexpr (std::is_same_v<Stored, Float8>) {
      return widen_f8_shrunk(WideTag(), stored);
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

// Adds to sums[r * kCols + c] the products of the rows x + r * x_stride and w[c] over `depth`,
// which is whole vectors.
template <typename Stored, int kRows, int kCols>
struct DotTile {
  using Math = Arithmetic<Stored>;
  static constexpr int kLanes = Math::kLanes;
  // So few rows wait on memory. Of 0, 512 and 1,536 bytes ahead, 512 was the fastest on Zen 3.
  static constexpr int kFewRows = 3;
  static constexpr int kPrefetchBytes = 512;

  HWY_INLINE void add(Range depth, typename Math::Sums* sums) const {
    for (std::ptrdiff_t k = depth.begin; k < depth.end; k += kLanes) {
      typename Math::Wides loaded[kCols];
#pragma GCC unroll 24
      for (int c = 0; c < kCols; ++c) {
        if constexpr (kRows <= kFewRows) hwy::Prefetch(w[c] + k + kPrefetchBytes / sizeof(Stored));
        loaded[c] = Math::load(w[c] + k);
      }
#pragma GCC unroll 24
      for (int r = 0; r < kRows; ++r) {
        const auto values = hn::Load(typename Math::WideTag(), x + r * x_stride + k);
#pragma GCC unroll 24
        for (int c = 0; c < kCols; ++c) {
          sums[r * kCols + c] = Math::accumulate(values, loaded[c], sums[r * kCols + c]);
        }
      }
    }
  }

  const typename Math::Wide* x;
  std::int64_t x_stride;
  const Stored* w[kCols];
};

inline Range block_of(int index, int size, int total) {
  return {index * size, std::min((index + 1) * size, total)};
}

// Calls widen(rows) on all rows of `out`, and then multiply(rows, cols) on all of its tasks.
template <typename Widen, typename Multiply>
void run_tasks(ThreadPool& pool, const Matrix& out, int task_cols, const Widen& widen,
               const Multiply& multiply) {
  const int row_blocks = ceil_div(out.rows, kTaskRows);
  const int col_blocks = ceil_div(out.cols, task_cols);
  pool.for_each(row_blocks, [&](int index) { widen(block_of(index, kTaskRows, out.rows)); });
  pool.for_each(row_blocks * col_blocks, [&](int index) {
    multiply(block_of(index % row_blocks, kTaskRows, out.rows),
             block_of(index / row_blocks, task_cols, out.cols));
  });
}

// Ends a task's columns of one row. The bias is optional.
inline void store_with_bias(float* sums, const Matrix& bias, const Matrix& out, int row,
                            Range cols) {
  if (bias.present()) {
    float terms[kMaxTaskCols];
    load_row(bias.slice_cols(cols), 0, terms);
    for (int c = 0; c < cols.size(); ++c) sums[c] += terms[c];
  }
  store_row(sums, out.slice_cols(cols), row);
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
