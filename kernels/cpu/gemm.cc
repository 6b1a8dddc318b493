// Gemm: both operands are read as they are stored, and the sums of 8-bit ones are scaled.
#include <climits>
#include <span>

#include "weft/kernels/cpu/by_expert.h"
#include "weft/kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file once per instruction set.
#include "weft/kernels/cpu/dot_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// A tile's sums, its weights, a vector of x and a product fill the registers: 32 with AVX-512, else
// 16. Tall tiles widen each weight less often.
constexpr int kTileRows = 6;
constexpr int kTileCols = HWY_MAX_BYTES >= 64 ? 4 : 2;

// The widest tasks that leave their weights in L2, and that the threads finish at the same time.
int task_cols(const Gemm& op, int threads) {
  constexpr std::size_t kCachedBytes = 256 << 10;  // Half of the smallest L2 of today's servers.
  const std::size_t unit_bytes = std::max<std::size_t>(kTaskColUnit * op.w.values.row_bytes(), 1);
  // A lone row reads each weight once.
  const int cached = op.out.rows > 1 ? static_cast<int>(kCachedBytes / unit_bytes) : INT_MAX;
  const int most = std::clamp(cached, 1, kMaxTaskCols / kTaskColUnit);
  const int units = ceil_div(op.out.cols, kTaskColUnit);
  return ceil_div(units, round_up(ceil_div(units, most), threads)) * kTaskColUnit;
}

// Multiplies each of a task's sums in one row by the scales of its row and column.
template <typename Sum>
void scale_row(const Gemm& op, int row, Range cols, const Sum* sums, float* to) {
  const hn::ScalableTag<float> floats;
  constexpr int kLanes = hn::MaxLanes(floats);
  const float* scales = op.w.scales + cols.begin;
  const float row_scale = op.x.scales[row];
  const int count = cols.size();
  int c = 0;
  for (; c + kLanes <= count; c += kLanes) {
    auto values = hn::Mul(hn::LoadU(floats, scales + c), hn::Set(floats, row_scale));
    if constexpr (std::is_same_v<Sum, float>) {
      values = hn::Mul(values, hn::LoadU(floats, sums + c));
    } else {
      const auto integers = hn::LoadU(hn::ScalableTag<Sum>(), sums + c);
      values = hn::Mul(values, hn::ConvertTo(floats, integers));
    }
    hn::StoreU(values, floats, to + c);
  }
  for (; c < count; ++c) to[c] = scales[c] * row_scale * static_cast<float>(sums[c]);
}

void finish_row(const Gemm& op, int row, Range cols, float* sums) {
  if (op.x.quantized() && !op.x.has_groups()) scale_row(op, row, cols, sums, sums);
  store_with_bias(sums, op.bias, op.out, row, cols);
}

void finish_row(const Gemm& op, int row, Range cols, const std::int32_t* sums) {
  if (op.out.dtype == DType::kI32) {
    const Matrix out = op.out.slice_cols(cols);
    std::memcpy(out.row(row), sums, out.row_bytes());
    return;
  }
  float values[kMaxTaskCols];
  if (op.x.zeros == nullptr) {
    scale_row(op, row, cols, sums, values);
  } else {
    const std::int64_t zero = op.x.zeros[row];
    for (int c = 0; c < cols.size(); ++c) {
      values[c] = static_cast<float>(sums[c] - zero * op.w_sums[cols.begin + c]);
    }
    scale_row(op, row, cols, values, values);
  }
  store_with_bias(values, op.bias, op.out, row, cols);
}

template <typename Stored, bool kGrouped = false>
class Product {
  using Math = Arithmetic<Stored>;
  using Sum = typename Math::Sum;
  using Sums = typename Math::Sums;
  using SumTag = typename Math::SumTag;
  using Wide = typename Math::Wide;
  static constexpr int kLanes = Math::kLanes;
  static constexpr int kPieceBytes = 18 << 10;  // Leaves room in 32 KB for sums and weights.

 public:
  explicit Product(const Gemm& op) : op_(op), depth_(op.x.values.cols), x_(op.out.rows, depth_) {}

  void run(ThreadPool& pool) {
    run_tasks(
        pool, op_.out, task_cols(op_, pool.threads()), [&](Range rows) { widen(rows); },
        [&](Range rows, Range cols) { multiply(rows, cols); });
  }

 private:
  void widen(Range rows) {
    const int depth = depth_;
    for (int row = rows.begin; row < rows.end; ++row) {
      const auto* from = reinterpret_cast<const Stored*>(op_.x.values.row(row));
      auto* to = x_.row(row);
      int k = 0;
      for (; k + kLanes <= depth; k += kLanes) store_x(Math::load(from + k), to + k);
      if (k < depth) store_x(Math::load_partial(from + k, depth - k), to + k);
    }
  }

  // FP8 rows make up for the shrinking of both operands.
  static HWY_INLINE void store_x(typename Math::Wides values, Wide* to) {
    const typename Math::WideTag tag;
    if constexpr (std::is_same_v<Stored, Float8>) {
      values = hn::Mul(values, hn::Set(tag, kFloat8Shrinkage * kFloat8Shrinkage));
    }
    hn::Store(values, tag, to);
  }

  void multiply(Range rows, Range cols) const {
    int row = rows.begin;
    for (; row + kTileRows <= rows.end; row += kTileRows) {
      multiply_strip<kTileRows, kTileCols>(row, cols);
    }
    // Few rows wait on memory, which one core reads fastest in 4 to 8 streams.
    for (; row + 3 <= rows.end; row += 3) multiply_strip<3, 3>(row, cols);
    for (; row + 2 <= rows.end; row += 2) multiply_strip<2, 4>(row, cols);
    if (row < rows.end) multiply_strip<1, 6>(row, cols);
  }

  // The columns of a tile lie as far apart as the task allows, so that each is a long stream of its
  // own for the hardware's prefetcher. A run of tiles, kTaskColUnit columns in all, goes over each
  // piece of the strip while that is in L1.
  template <int kRows, int kCols>
  void multiply_strip(int row, Range cols) const {
    constexpr int kRun = kTaskColUnit / kCols;
    constexpr int kPiece = kPieceBytes / (kRows * sizeof(Wide)) / kScaleGroup * kScaleGroup;
    static_assert(kRun % kQuad == 0);
    const int spacing = round_up(ceil_div(cols.size(), kCols), kRun);
    const int whole = depth_ - depth_ % kLanes;

    Sum totals[kRows][kMaxTaskCols];
    for (int first = 0; first < spacing; first += kRun) {
      Sums sums[kRows * kCols][kRun];
      for (int piece = 0; piece == 0 || piece * kPiece < whole; ++piece) {
        add_run<kRows, kCols>(row, cols.begin + first, spacing, block_of(piece, kPiece, whole),
                              sums);
      }
      for (int i = 0; i < kRows * kCols; ++i) {
        const int c = first + i % kCols * spacing;
        if (whole < depth_) add_tails(row + i / kCols, cols.begin + c, sums[i]);
        for (int j = 0; j < kRun; j += kQuad) {
          store_totals(SumTag(), &sums[i][j], &totals[i / kCols][c + j]);
        }
      }
    }
    for (int r = 0; r < kRows; ++r) finish_row(op_, row + r, cols, totals[r]);
  }

  // The first piece starts the sums.
  template <int kRows, int kCols, int kRun>
  HWY_NOINLINE void add_run(int row, int first_col, int spacing, Range piece,
                            Sums (&run)[kRows * kCols][kRun]) const {
    DotTile<Stored, kRows, kCols> tile{x_.row(row), x_.stride()};
    for (int j = 0; j < kRun; ++j) {
#pragma GCC unroll 24
      for (int c = 0; c < kCols; ++c) tile.w[c] = weights(first_col + j + c * spacing);
      Sums sums[kRows * kCols];
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kCols; ++i) {
        sums[i] = piece.begin == 0 ? hn::Zero(SumTag()) : run[i][j];
      }
      if constexpr (kGrouped) {
        add_groups(tile, row, first_col + j, spacing, piece, sums);
      } else {
        tile.add(piece, sums);
      }
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kCols; ++i) run[i][j] = sums[i];
    }
  }

  template <int kRows, int kCols>
  HWY_INLINE void add_groups(const DotTile<Stored, kRows, kCols>& tile, int row, int col,
                             int spacing, Range piece, Sums* sums) const {
    for (int group = piece.begin / kScaleGroup; group * kScaleGroup < piece.end; ++group) {
      Sums parts[kRows * kCols];
#pragma GCC unroll 24
      for (Sums& part : parts) part = hn::Zero(SumTag());
      tile.add(block_of(group, kScaleGroup, piece.end), parts);
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kCols; ++i) {
        const Sums scale = group_scale(row + i / kCols, col + i % kCols * spacing, group);
        sums[i] = hn::MulAdd(parts[i], scale, sums[i]);
      }
    }
  }

  // Adds the products past the last whole vector, for the columns from `col` on.
  HWY_NOINLINE void add_tails(int row, int col, std::span<Sums> sums) const {
    const int k = depth_ - depth_ % kLanes;
    const auto x = hn::Load(typename Math::WideTag(), x_.row(row) + k);
    for (Sums& sum : sums) {
      Sums part =
          Math::accumulate(x, Math::load_partial(weights(col) + k, depth_ - k), hn::Zero(SumTag()));
      if constexpr (kGrouped) part = hn::Mul(part, group_scale(row, col, k / kScaleGroup));
      sum = hn::Add(sum, part);
      ++col;
    }
  }

  // Past the last column, tiles repeat it.
  std::int64_t output(int col) const { return std::min(col, op_.out.cols - 1); }
  const Stored* weights(int col) const {
    return static_cast<const Stored*>(op_.w.values.data) + output(col) * op_.w.values.stride;
  }
  HWY_INLINE Sums group_scale(int row, int col, int group) const {
    const std::int64_t groups = ceil_div(depth_, kScaleGroup);
    return hn::Set(SumTag(),
                   op_.x.scales[row * groups + group] * op_.w.scales[output(col) * groups + group]);
  }

  const Gemm& op_;
  int depth_;
  WideRows<Wide> x_;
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
  if (op.out.bytes() == 0) return;
  if (!op.by_expert.present()) return HWY_DYNAMIC_DISPATCH(gemm)(op, pool);
  for_each_expert(op.by_expert, op.out.cols, [&](Range rows, Range outputs) {
    run(Gemm{.x = op.x.slice(rows),
             .w = op.w.slice(outputs),
             .w_sums = op.w_sums != nullptr ? op.w_sums + outputs.begin : nullptr,
             .out = op.out.slice_rows(rows)},
        pool);
  });
}

}  // namespace weft::cpu
#endif
