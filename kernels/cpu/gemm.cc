// Gemm: both operands are read as they are stored, and the sums of 8-bit ones are scaled.
#include "weft/kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file once per instruction set.
#include "weft/kernels/cpu/dot_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void finish_row(const Gemm& op, int row, Range cols, float* sums) {
  if (op.x.quantized() && !op.x.has_groups()) {
    for (int c = 0; c < cols.size(); ++c) {
      sums[c] *= op.w.scales[cols.begin + c] * op.x.scales[row];
    }
  }
  store_with_bias(sums, op.bias, op.out, row, cols);
}

void finish_row(const Gemm& op, int row, Range cols, const std::int32_t* sums) {
  if (op.out.dtype == DType::kI32) {
    const Matrix out = op.out.slice_cols(cols);
    std::memcpy(out.row(row), sums, out.row_bytes());
    return;
  }
  float values[kTaskCols];
  for (int c = 0; c < cols.size(); ++c) {
    const std::int64_t offset =
        op.x.zeros != nullptr ? std::int64_t{op.x.zeros[row]} * op.w_sums[cols.begin + c] : 0;
    values[c] = static_cast<float>(sums[c] - offset);
  }
  finish_row(op, row, cols, values);
}

template <typename Stored, bool kGrouped = false>
class Product {
  using Math = Arithmetic<Stored>;
  using Sum = typename Math::Sum;
  using Sums = typename Math::Sums;
  static constexpr int kLanes = Math::kLanes;

 public:
  explicit Product(const Gemm& op) : op_(op), depth_(op.x.values.cols), x_(op.out.rows, depth_) {}

  void run(ThreadPool& pool) {
    run_tasks(
        pool, op_.out, [&](Range rows) { widen(rows); },
        [&](Range rows, Range cols) { multiply(rows, cols); });
  }

 private:
  void widen(Range rows) {
    const typename Math::WideTag tag;
    for (int row = rows.begin; row < rows.end; ++row) {
      const auto* from = reinterpret_cast<const Stored*>(op_.x.values.row(row));
      auto* to = x_.row(row);
      int k = 0;
      for (; k + kLanes <= depth_; k += kLanes) hn::Store(Math::load(from + k), tag, to + k);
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
    Sum sums[kRows * kTaskCols];
    for (int c = 0; c < cols.size(); c += kTileCols) {
      multiply_tile<kRows>(row, cols.begin + c, sums + c);
    }
    for (int r = 0; r < kRows; ++r) finish_row(op_, row + r, cols, sums + r * kTaskCols);
  }

  // Past the last column, a tile repeats it.
  int output(int col) const { return std::min(col, op_.out.cols - 1); }
  const Stored* weights(int col) const {
    return reinterpret_cast<const Stored*>(op_.w.values.row(output(col)));
  }

  template <int kRows>
  HWY_INLINE void multiply_tile(int row, int col, Sum* results) const {
    DotTile<Stored, kRows> tile{x_.row(row), x_.stride(), {}, weights(col + kTileCols)};
    Sums sums[kRows * kTileCols];
#pragma GCC unroll 24
    for (int c = 0; c < kTileCols; ++c) tile.w[c] = weights(col + c);
#pragma GCC unroll 24
    for (Sums& sum : sums) sum = hn::Zero(typename Math::SumTag());

    if constexpr (kGrouped) {
      add_scaled_groups(tile, row, col, sums);
    } else {
      tile.add({0, depth_}, sums);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kTileCols; ++i) {
      results[i / kTileCols * kTaskCols + i % kTileCols] = Math::total(sums[i]);
    }
  }

  template <int kRows>
  HWY_INLINE void add_scaled_groups(const DotTile<Stored, kRows>& tile, int row, int col,
                                    Sums* sums) const {
    const typename Math::SumTag tag;
    const std::int64_t groups = op_.x.scales_per_row();
    for (int group = 0; group < groups; ++group) {
      Sums parts[kRows * kTileCols];
#pragma GCC unroll 24
      for (Sums& part : parts) part = hn::Zero(tag);
      tile.add(block_of(group, kScaleGroup, depth_), parts);
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kTileCols; ++i) {
        const float scale = op_.x.scales[(row + i / kTileCols) * groups + group] *
                            op_.w.scales[output(col + i % kTileCols) * groups + group];
        sums[i] = hn::MulAdd(parts[i], hn::Set(tag, scale), sums[i]);
      }
    }
  }

  const Gemm& op_;
  int depth_;
  WideRows<typename Math::Wide> x_;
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
      if (op.x.has_groups()) return Product<Float8, true>(op).run(pool);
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
