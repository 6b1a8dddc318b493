// PackedGemm. x is put in the order of the decoded weights while it is widened. A lone row meets
// the weights in registers; more rows share a decoded block.
#include <vector>

#include "weft/kernels/cpu/by_expert.h"
#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/panel_decoder.h"
#include "weft/kernels/cpu/panel_order.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/packed_gemm.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file once per instruction set.
#include "weft/kernels/cpu/dot_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// A tile's sums, its weights and one vector of x fill the registers: 32 with AVX-512, else 16.
constexpr int kTileRows = 4;
constexpr int kTileCols = HWY_MAX_BYTES >= 64 ? 6 : 3;
using Tile = DotTile<float, kTileRows, kTileCols>;
constexpr int kTaskCols = kTaskColUnit;
static_assert(kTaskCols % kPanelRows == 0 && kTaskRows % kTileRows == 0);

class PackedProduct {
  using Math = Arithmetic<float>;
  using Sums = Math::Sums;
  static constexpr int kTileSums = kTileRows * kTileCols;
  // Off a power of two, as the rows of x are.
  static constexpr int kDecodedStride = kDecodedDepth + 16;

 public:
  explicit PackedProduct(const PackedGemm& op)
      : op_(op), x_(round_up(op.x.rows, kTileRows), op.w.padded_depth()) {}

  void run(ThreadPool& pool) {
    run_tasks(
        pool, op_.out, kTaskCols, [&](Range rows) { widen(rows); },
        [&](Range rows, Range cols) {
          if (rows.size() == 1) return multiply_row(rows.begin, cols);
          multiply_rows(rows, cols);
        });
  }

 private:
  void widen(Range rows) {
    std::vector<float> values(op_.x.cols);
    for (int row = rows.begin; row < rows.end; ++row) {
      load_row(op_.x, row, values.data());
      float* to = x_.row(row);
      for_each_position(
          op_.w, [&](int position, int input) { to[position] = input >= 0 ? values[input] : 0; });
    }
    if (rows.size() > 1) std::fill(x_.row(rows.end), x_.row(round_up(rows.end, kTileRows)), 0);
  }

  void multiply_row(int row, Range cols) const {
    float sums[kTaskCols];
    for (int c = 0; c < cols.size(); c += kPanelRows) {
      multiply_panel(op_.w, (cols.begin + c) / kPanelRows, x_.row(row), sums + c);
    }
    store_with_bias(sums, op_.bias, op_.out, row, cols);
  }

  void multiply_rows(Range rows, Range cols) const {
    HWY_ALIGN float decoded[kTaskCols * kDecodedStride];
    Sums sums[kTaskRows / kTileRows][kTaskCols / kTileCols][kTileSums];
    const int strips = ceil_div(rows.size(), kTileRows);
    std::memset(static_cast<void*>(sums), 0, strips * sizeof(sums[0]));

    for (int block = 0; block * kDecodedDepth < op_.w.depth; ++block) {
      const Range depth = block_of(block, kDecodedDepth, op_.w.padded_depth());
      for (int c = 0; c < cols.size(); c += kPanelRows) {
        decode_panel(op_.w, (cols.begin + c) / kPanelRows, depth, decoded + c * kDecodedStride,
                     kDecodedStride);
      }
      for (int strip = 0; strip < strips; ++strip) {
        Tile tile{x_.row(rows.begin + strip * kTileRows) + depth.begin, x_.stride()};
        for (int c = 0; c < cols.size(); c += kTileCols) {
          // Past the last column, a tile repeats it.
#pragma GCC unroll 24
          for (int i = 0; i < kTileCols; ++i) {
            tile.w[i] = decoded + std::min(c + i, cols.size() - 1) * kDecodedStride;
          }
          add_in_registers(tile, depth.size(), sums[strip][c / kTileCols]);
        }
      }
    }

    for (int r = 0; r < rows.size(); ++r) {
      float totals[kTaskCols];
      for (int c = 0; c < cols.size(); ++c) {
        const Sums* tile = sums[r / kTileRows][c / kTileCols];
        totals[c] = Math::total(tile[r % kTileRows * kTileCols + c % kTileCols]);
      }
      store_with_bias(totals, op_.bias, op_.out, rows.begin + r, cols);
    }
  }

  static HWY_INLINE void add_in_registers(const Tile& tile, int depth, Sums* sums) {
    Sums held[kTileSums];
#pragma GCC unroll 24
    for (int i = 0; i < kTileSums; ++i) held[i] = sums[i];
    tile.add({0, depth}, held);
#pragma GCC unroll 24
    for (int i = 0; i < kTileSums; ++i) sums[i] = held[i];
  }

  const PackedGemm& op_;
  WideRows<float> x_;  // In whole strips of kTileRows.
};

void packed_gemm(const PackedGemm& op, ThreadPool& pool) {
  PackedProduct(op).run(pool);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(packed_gemm);

void run(const PackedGemm& op, ThreadPool& pool) {
  if (op.out.bytes() == 0) return;
  if (!op.by_expert.present()) return HWY_DYNAMIC_DISPATCH(packed_gemm)(op, pool);
  for_each_expert(op.by_expert, op.out.cols, [&](Range rows, Range outputs) {
    run(
        PackedGemm{
            .x = op.x.slice_rows(rows), .w = op.w.slice(outputs), .out = op.out.slice_rows(rows)},
        pool);
  });
}

}  // namespace weft::cpu
#endif
