#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "split_products.h"
#include "weft/kernels/cuda/gemm/tiled/plan.h"

namespace weft::cuda::tiled {
namespace {

constexpr DeviceLimits kH100{.sm_count = 132, .shared_bytes_per_block = 227 << 10};

Gemm shaped(int m, int n, int k, DType operands = DType::kI8, int sm_budget = 0) {
  return {.x = {Matrix::dense(nullptr, operands, m, k)},
          .w = {Matrix::dense(nullptr, operands, n, k)},
          .out = Matrix::dense(nullptr, DType::kBF16, m, n),
          .sm_budget = sm_budget};
}

void for_random_products(const std::function<void(const Gemm&, const Plan&)>& test) {
  std::mt19937 random(1);
  const auto up_to = [&](int bits) {
    return 1 + static_cast<int>(random() % (2 << random() % bits));
  };
  for (int i = 0; i < 500; ++i) {
    const DType operands = std::array{DType::kI8, DType::kF8, DType::kBF16}[i % 3];
    Gemm op = shaped(up_to(13), 8 * up_to(12), 16 * up_to(11), operands, i % 2 * up_to(8));
    if (operands == DType::kF8 && i % 5 < 2) op.x.scaling.kind = Scaling::Kind::kPerGroup;
    SCOPED_TRACE(testing::Message() << op.out.rows << " x " << op.out.cols << " x "
                                    << op.x.values.cols << " on " << op.sm_budget);
    test(op, plan_for(op, kH100));
  }
}

TEST(TiledPlan, CoversEveryLineOfEveryTileOnce) {
  for_random_products([](const Gemm& op, const Plan& plan) {
    std::map<std::pair<int, int>, int> ends;
    std::set<int> numbers;
    for (int i = 0; i < plan.pieces() * plan.cluster_size(); ++i) {
      const Piece piece = plan.piece(i / plan.cluster_size(), i % plan.cluster_size());
      int& end = ends[{piece.row_tile, piece.col_tile}];
      ASSERT_EQ(piece.steps.begin, end);
      ASSERT_GT(piece.steps.size(), 0);
      end = piece.steps.end;
      numbers.insert(piece.tile);
    }
    EXPECT_EQ(numbers.size(), ends.size());
    const int lines = ceil_div(static_cast<int>(op.x.values.row_bytes()), kLineBytes);
    for (int row = 0; row * plan.tile.rows < op.out.rows; ++row) {
      for (int col = 0; col * kCols < op.out.cols; ++col) ASSERT_EQ((ends[{row, col}]), lines);
    }
  });
}

TEST(TiledPlan, KeepsToTheBudgetAndToTheMemoryThatThereIs) {
  for_random_products([](const Gemm& op, const Plan& plan) {
    const int blocks = plan.clusters * plan.cluster_size();
    EXPECT_GT(blocks, 0);
    EXPECT_LE(blocks, std::min(op.sm_budget > 0 ? op.sm_budget : 132, 132));
    EXPECT_LE(plan.tile.rows, most_rows(op.x.values.dtype, op.x.has_groups()));
    EXPECT_GE(plan.stages, 4);
    EXPECT_LE(plan.shared_bytes(), kH100.shared_bytes_per_block);
    if (plan.splits == 1) return;
    const std::int64_t tiles = std::int64_t{plan.height} * plan.width * plan.cluster_size();
    EXPECT_LE(tiles * plan.splits * plan.tile.rows * kCols * 4, Launcher::kScratchBytes);
    EXPECT_LE(tiles * kGroups, Launcher::kCounters);
  });
}

TEST(TiledPlan, SplitsANarrowLayerOnlyWhileItsRowsCannotFillTheGpu) {
  EXPECT_GT(plan_for(shaped(16, 4096, 14336), kH100).splits, 1);
  EXPECT_EQ(plan_for(shaped(1024, 4096, 14336), kH100).splits, 1);
}

TEST(TiledPlan, PadsNoNumberOfRowsByMuch) {
  for (int rows = 256; rows <= 8192; rows += 37) {
    const Plan plan = plan_for(shaped(rows, 4096, 14336), kH100);
    EXPECT_LT(round_up(rows, plan.tile.rows), 1.25 * rows) << rows;
  }
}

TEST(TiledPlan, ReadsTheWeightsOnceForAllTheRowsThatTheCacheHolds) {
  const Plan shallow = plan_for(shaped(4096, 28672, 4096), kH100);
  EXPECT_EQ(shallow.band, shallow.height);
  const Plan deep = plan_for(shaped(4096, 4096, 14336), kH100);
  EXPECT_EQ(2 * deep.band, deep.height);
}

// The GEMM's tests count on these two to run every path of the kernel.
TEST(TiledPlan, SplitsTheProductsThatAreMeantToBeSplit) {
  std::set<int> tiles;
  for (const auto [rows, cols, bytes, budget] : test::kSplitProducts) {
    const Plan plan = plan_for(shaped(rows, cols, bytes, DType::kF8, budget), kH100);
    EXPECT_GT(plan.splits, 1) << rows;
    tiles.insert(plan.tile.rows);
  }
  EXPECT_EQ(*tiles.begin(), kRowUnit);
  EXPECT_GT(*tiles.rbegin(), 128);
}

TEST(TiledPlan, GivesOneSmAsFewTilesAsPossible) {
  for (const DType operands : {DType::kI8, DType::kF8, DType::kBF16}) {
    for (int rows = kRowUnit; rows <= most_rows(operands); rows += kRowUnit) {
      EXPECT_EQ(plan_for(shaped(rows - 3, 136, 656, operands, 1), kH100).tile.rows, rows);
    }
  }
}

}  // namespace
}  // namespace weft::cuda::tiled
