#include <gtest/gtest.h>

#include "weft/kernels/cuda/gemm/plan.h"

namespace weft::cuda {
namespace {

using enum DType;
using enum GemmKernel;

constexpr DeviceLimits kAmpereCard{.capability = kAmpere};

Gemm shaped(int m, int n, int k, DType operands = kI8, DType out = kBF16) {
  return {.x = {Matrix::dense(nullptr, operands, m, k)},
          .w = {Matrix::dense(nullptr, operands, n, k)},
          .out = Matrix::dense(nullptr, out, m, n)};
}

Gemm by(GemmEngine engine, Gemm op) {
  op.engine = engine;
  return op;
}

TEST(GemmPlan, StreamsFewRowsAndTilesMany) {
  EXPECT_EQ(pick_kernel(shaped(1, 4096, 4096)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(1, 4096, 4096, kBF16, kF32)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 4096)), kTiled);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 4096, kBF16, kF32)), kTiled);
}

TEST(GemmPlan, StreamsWhatNoOtherKernelCanDo) {
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 0)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 0, kBF16)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 4096, kI8, kF32)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4097, 4096)), kStreaming);
}

TEST(GemmPlan, LeavesABiasToTheLibraryOnlyForAlignedRows) {
  alignas(16) std::uint16_t bias[56] = {};
  for (const int cols : {51, 56}) {
    Gemm op = by(GemmEngine::kBlas, shaped(512, cols, 64, kBF16));
    EXPECT_EQ(pick_kernel(op), kBlas);
    op.bias = Matrix::dense(bias, kBF16, 1, cols);
    EXPECT_EQ(pick_kernel(op), cols == 56 ? kBlas : kStreaming);
  }
}

TEST(GemmPlan, GivesTheRowsToTheChosenEngine) {
  const struct {
    DType operands;
    GemmKernel automatic;
    GemmKernel blas;
  } picks[] = {{kBF16, kTiled, kBlas}, {kI8, kTiled, kBlasThenScale}, {kF8, kTiled, kBlas}};
  for (const auto& [operands, automatic, blas] : picks) {
    const Gemm many = shaped(512, 4096, 4096, operands);
    EXPECT_EQ(pick_kernel(many), automatic);
    EXPECT_EQ(pick_kernel(by(GemmEngine::kOwn, many)), kTiled);
    EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, many)), blas);
    const Gemm few = shaped(8, 4096, 4096, operands);
    EXPECT_EQ(pick_kernel(by(GemmEngine::kOwn, few)), kStreaming);
    EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, few)), blas);
  }
}

TEST(GemmPlan, StreamsWhatTheChosenEngineCannotDo) {
  EXPECT_EQ(pick_kernel(by(GemmEngine::kOwn, shaped(512, 4097, 64, kBF16))), kStreaming);
  EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, shaped(512, 4097, 64))), kStreaming);
  EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, shaped(32, 1 << 24, 64))), kStreaming);
}

TEST(GemmPlan, NeverPicksHoppersKernelsBeforeHopper) {
  for (const GemmEngine engine : {GemmEngine::kAuto, GemmEngine::kOwn, GemmEngine::kBlas}) {
    const auto pick = [&](int rows, DType operands) {
      return pick_kernel(by(engine, shaped(rows, 4096, 4096, operands)), kAmpereCard);
    };
    EXPECT_EQ(pick(512, kBF16), kBlas);
    EXPECT_EQ(pick(512, kI8), engine == GemmEngine::kBlas ? kBlasThenScale : kPanels);
    EXPECT_EQ(pick(1, kI8), engine == GemmEngine::kBlas ? kBlasThenScale : kStreaming);
    EXPECT_EQ(pick(512, kF8), kPanels);
    EXPECT_EQ(pick(1, kF8), kPanels);
  }
}

TEST(GemmPlan, KeepsToOneKernelForInvarianceUnlessSumsAreExact) {
  constexpr DeviceLimits kInvariant{.batch_invariant = true};
  constexpr DeviceLimits kInvariantAmpere{.capability = kAmpere, .batch_invariant = true};
  for (const int rows : {1, 8, 9, 4096}) {
    for (const DType operands : {kBF16, kF8, kI8}) {
      const Gemm op = by(GemmEngine::kBlas, shaped(rows, 4096, 4096, operands));
      EXPECT_EQ(pick_kernel(op, kInvariant), operands == kI8 && rows <= 8 ? kStreaming : kTiled);
      EXPECT_EQ(pick_kernel(op, kInvariantAmpere), kPanels);
      const Rows hidden{Matrix::dense(nullptr, kBF16, rows, 2048)};
      EXPECT_TRUE(fuses_gate({op, Activation::kSilu, hidden}, kInvariant));
    }
  }
}

TEST(GemmPlan, GivesZeroPointsOnlyToKernelsThatSubtractThem) {
  std::int32_t zeros[1] = {};
  for (const int rows : {1, 128, 129, 4096}) {
    Gemm op = by(GemmEngine::kBlas, shaped(rows, 256, 4096));
    op.x.zeros = zeros;
    EXPECT_EQ(pick_kernel(op), kTiled);
    EXPECT_EQ(pick_kernel(op, kAmpereCard), kPanels);
  }
}

TEST(GemmPlan, GivesScalesPerGroupOnlyToKernelsThatApplyThem) {
  for (const int rows : {1, 8, 9, 4096}) {
    Gemm op = by(GemmEngine::kBlas, shaped(rows, 256, 4096, kF8));
    op.x.scaling.kind = Scaling::Kind::kPerGroup;
    EXPECT_EQ(pick_kernel(op), rows > 8 ? kTiled : kPanels);
    EXPECT_EQ(pick_kernel(op, kAmpereCard), kPanels);
  }
}

TEST(GemmPlan, AppliesUnalignedFp8ScalesInAPassOfItsOwn) {
  alignas(16) float scales[513] = {};
  Gemm op = by(GemmEngine::kBlas, shaped(512, 4096, 4096, kF8));
  op.x.scales = scales + 1;
  EXPECT_EQ(pick_kernel(op), kBlasThenScale);
}

TEST(GemmPlan, APassOfSumsFitsTheScratch) {
  for (const int cols : {8, 4096, 28672, 128256, 1 << 20}) {
    const std::int64_t bytes = std::int64_t{rows_per_pass(shaped(8192, cols, 64))} * cols * 4;
    EXPECT_LE(bytes, kSumsBytes);
    EXPECT_GT(bytes, kSumsBytes / 2);
  }
}

TEST(GemmPlan, FusesAGateWhereTheTiledKernelHasItsFunction) {
  const auto fuses = [](int rows, int width, Activation function, const DeviceLimits& limits = {}) {
    return fuses_gate(
        {shaped(rows, 2 * width, 64), function, {Matrix::dense(nullptr, kBF16, rows, width)}},
        limits);
  };
  EXPECT_TRUE(fuses(512, 1024, Activation::kSilu));
  EXPECT_TRUE(fuses(9, 8, Activation::kGeluTanh));
  EXPECT_FALSE(fuses(512, 1024, Activation::kGeluErf));
  EXPECT_FALSE(fuses(512, 1024, Activation::kSilu, kAmpereCard));
  EXPECT_FALSE(fuses(1, 1024, Activation::kSilu));
}

}  // namespace
}  // namespace weft::cuda
