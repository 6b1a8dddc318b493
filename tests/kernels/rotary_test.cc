#include <complex>
#include <numeric>

#include "row_op_test.h"

namespace weft::test {
namespace {

constexpr int kRows = 5;
constexpr int kBlocks = 3;
const std::vector<std::int32_t> kPositions{0, 1, 777, 131071, 1000003};
const std::vector<std::int32_t> kSlots{64, 31, -1, 32, 95};

class RotateAndCacheTest : public RowOpTest {
 protected:
  RotateAndCache make(DType dtype, const HeadMap& heads, int pairs) {
    std::vector<float> frequencies(pairs);
    for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(5e5, -1.0 * i / pairs);
    const int width = (heads.query_heads + 2 * heads.kv_heads) * heads.head_size;
    const auto cache = [&] {
      return poisoned_matrix(dtype, cache_rows(heads), heads.head_size).data;
    };
    return {.qkv = normal_matrix(dtype, kRows, width, 1, kPadding),
            .heads = heads,
            .rotary = {upload(frequencies), pairs},
            .positions = upload(kPositions),
            .cache_slots = upload(kSlots),
            .cache = {cache(), cache(), dtype, kBlocks}};
  }

  // The values of head 0 saturate, and the keys of head 1 are mostly subnormal.
  void use_fp8_cache(RotateAndCache& op, bool scaled) {
    op.cache.dtype = DType::kF8;
    if (!scaled) return;
    op.cache.key_scales = upload(std::vector{0.05F, 90.0F});
    op.cache.value_scales = upload(std::vector{0.003F, 0.3F});
  }

  void expect_correct(const RotateAndCache& op) {
    const int size = op.heads.head_size;
    const int keys_start = op.heads.query_heads * size;
    const int values_start = keys_start + op.heads.kv_heads * size;
    const auto queries = rotated(op, input(op, 0, {0, keys_start}), op.query_norm);
    const auto keys = rotated(op, input(op, 1, {keys_start, values_start}), op.key_norm);
    const auto values = input(op, 2, {values_start, op.qkv.cols});

    stream().launch(op);
    expect_rows({op.qkv.slice_cols({0, keys_start})}, queries);
    expect_padding_untouched(op.qkv);
    expect_cached(op, op.cache.keys, op.cache.key_scales, keys, /*exact=*/false);
    expect_cached(op, op.cache.values, op.cache.value_scales, values,
                  !op.sums.present() && op.cache.dtype == op.qkv.dtype);
  }

 private:
  static int cache_rows(const HeadMap& heads) { return kBlocks * heads.kv_heads * kKvBlockTokens; }

  std::vector<double> input(const RotateAndCache& op, int part, Range columns) {
    if (!op.sums.present()) return read(op.qkv.slice_cols(columns));
    std::vector<double> values = read(op.sums.slice_cols(columns));
    const InputScale& scale = op.sum_scales[part];
    const std::vector<float> per_row =
        scale.per_row != nullptr ? download(scale.per_row, kRows) : std::vector<float>(kRows, 1);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = values[i] * per_row[i / columns.size()] * scale.global;
    return values;
  }

  std::vector<double> rotated(const RotateAndCache& op, const std::vector<double>& heads,
                              const Norm& norm) {
    std::vector<double> values = normalized(heads, norm);
    const int pairs = op.rotary.pairs;
    const bool halves = op.rotary.pairing == Rotary::Pairing::kHalves;
    const std::vector<float> frequencies = download(op.rotary.frequencies, pairs);
    for (std::size_t first = 0; first < values.size(); first += op.heads.head_size) {
      for (int i = 0; i < pairs; ++i) {
        const float angle =
            static_cast<float>(kPositions[first * kRows / values.size()]) * frequencies[i];
        double& x = values[first + (halves ? i : 2 * i)];
        double& y = values[first + (halves ? i + pairs : 2 * i + 1)];
        const auto turned = std::complex(x, y) * std::polar<double>(op.rotary.magnitude, angle);
        x = turned.real();
        y = turned.imag();
      }
    }
    return values;
  }

  // The rows' slots hold `expected`, and all others are still poisoned.
  void expect_cached(const RotateAndCache& op, void* memory, const float* head_scales,
                     std::span<const double> expected, bool exact) {
    const int size = op.heads.head_size;
    const int kv_heads = op.heads.kv_heads;
    const auto cache = read(Matrix::dense(memory, op.cache.dtype, cache_rows(op.heads), size));
    const std::vector<float> scales =
        head_scales != nullptr ? download(head_scales, kv_heads) : std::vector<float>(kv_heads, 1);
    const bool fp8 = op.cache.dtype == DType::kF8;
    for (int i = 0; i < cache_rows(op.heads); ++i) {
      const int head = i / kKvBlockTokens % kv_heads;
      const int slot = i / kKvBlockTokens / kv_heads * kKvBlockTokens + i % kKvBlockTokens;
      const auto row = std::ranges::find(kSlots, slot) - kSlots.begin();
      const auto actual = std::span(cache).subspan(i * size, size);
      if (row == kRows) {
        ASSERT_TRUE(std::ranges::all_of(actual, [](double x) { return std::isnan(x); })) << slot;
        continue;
      }
      std::vector<double> stored(size);
      for (int j = 0; j < size; ++j) {
        stored[j] = expected[(row * kv_heads + head) * size + j] / scales[head];
        if (fp8) stored[j] = std::clamp(stored[j], -448.0, 448.0);
      }
      const double half_subnormal = fp8 ? 0x1p-10 : 0;
      ASSERT_TRUE(all_close(actual, stored, exact ? 0 : unit_roundoff(op.cache.dtype),
                            exact ? 0 : half_subnormal + kArithmeticError / scales[head]))
          << "slot " << slot << ", head " << head;
    }
  }
};

TEST_F(RotateAndCacheTest, RotatesAndCachesEveryHeadSize) {
  for (const DType dtype : float_dtypes()) {
    for (const int size : {8, 64, 80, 96, 128, 256}) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << ", head size " << size);
      expect_correct(make(dtype, {.query_heads = 3, .kv_heads = 2, .head_size = size}, size / 2));
    }
  }
}

TEST_F(RotateAndCacheTest, RotatesPartOfAHeadOrNone) {
  for (const int pairs : {0, 10, 16}) {
    SCOPED_TRACE(pairs);
    expect_correct(make(DType::kF16, {.query_heads = 2, .kv_heads = 2, .head_size = 80}, pairs));
  }
}

TEST_F(RotateAndCacheTest, PairsHalvesOrNeighboursAndScalesOnlyWhatItRotates) {
  const std::pair<int, int> rotated_of_size[] = {
      {2, 64}, {16, 64}, {20, 80}, {24, 96}, {96, 96}, {32, 128}, {96, 128}, {64, 256}, {256, 256}};
  for (const DType dtype : float_dtypes()) {
    for (const auto pairing : {Rotary::Pairing::kHalves, Rotary::Pairing::kNeighbours}) {
      for (const auto& [rotated, size] : rotated_of_size) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << ", " << rotated << " of " << size
                                        << ", pairing " << static_cast<int>(pairing));
        RotateAndCache op =
            make(dtype, {.query_heads = 3, .kv_heads = 2, .head_size = size}, rotated / 2);
        op.rotary.pairing = pairing;
        op.rotary.magnitude = 1.19F;
        expect_correct(op);
      }
    }
  }
}

TEST_F(RotateAndCacheTest, EachHeadNormAddsItsOwnOffsetToItsWeight) {
  for (const DType dtype : float_dtypes()) {
    for (const int size : {64, 80, 96, 128, 256}) {
      for (const bool fp8 : {false, true}) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << ", head size " << size);
        RotateAndCache op =
            make(dtype, {.query_heads = 3, .kv_heads = 2, .head_size = size}, size / 2);
        op.query_norm = random_norm(NormKind::kRms, dtype, size, 1);
        op.key_norm = random_norm(NormKind::kRms, dtype, size, -0.5F);
        if (fp8) use_fp8_cache(op, /*scaled=*/true);
        expect_correct(op);
      }
    }
  }
}

TEST_F(RotateAndCacheTest, TakesAnyNumberOfHeads) {
  for (const auto& [queries, kv] : {std::pair{32, 8}, {64, 9}, {1, 1}, {0, 0}}) {
    SCOPED_TRACE(queries);
    expect_correct(
        make(DType::kBF16, {.query_heads = queries, .kv_heads = kv, .head_size = 128}, 64));
  }
}

TEST_F(RotateAndCacheTest, NormalizesEachHeadBeforeRotating) {
  for (const int size : {80, 128}) {
    for (const NormKind key_kind : {NormKind::kRms, NormKind::kNone}) {
      RotateAndCache op =
          make(DType::kF16, {.query_heads = 3, .kv_heads = 2, .head_size = size}, size / 2);
      op.query_norm = random_norm(NormKind::kRms, DType::kF16, size);
      op.key_norm = random_norm(key_kind, DType::kF16, size);
      expect_correct(op);
    }
  }
}

TEST_F(RotateAndCacheTest, AnFp8CacheHoldsEachHeadOverItsScale) {
  for (const DType dtype : float_dtypes()) {
    for (const int size : {8, 80, 128}) {
      for (const bool scaled : {false, true}) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << ", head size " << size);
        RotateAndCache op =
            make(dtype, {.query_heads = 3, .kv_heads = 2, .head_size = size}, size / 2);
        use_fp8_cache(op, scaled);
        expect_correct(op);
      }
    }
  }
}

// Every value of the dtype, against the host's conversion: ties, subnormals, infinity and NaN.
TEST_F(RotateAndCacheTest, NarrowsEveryHalfToTheNearestEvenFp8) {
  constexpr int kSize = 256;
  constexpr int kCount = 1 << 16;
  constexpr int kTokens = kCount / kSize;
  std::vector<std::uint16_t> rows(2 * kCount);
  for (int i = 0; i < kCount; ++i) rows[(i / kSize * 2 + 1) * kSize + i % kSize] = i;
  std::vector<std::int32_t> slots(kTokens);
  std::iota(slots.begin(), slots.end(), 0);
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    const RotateAndCache op{
        .qkv = Matrix::dense(upload(rows), dtype, kTokens, 2 * kSize),
        .heads = {.kv_heads = 1, .head_size = kSize},
        .cache_slots = upload(slots),
        .cache = {poisoned(kCount), poisoned(kCount), DType::kF8, kTokens / kKvBlockTokens}};
    const std::vector<double> values = read(op.qkv.slice_cols({kSize, 2 * kSize}));
    const std::vector<double> expected =
        read(matrix_of(std::vector<float>(values.begin(), values.end()), DType::kF8, 1, kCount));
    stream().launch(op);
    const std::vector<double> actual = read(Matrix::dense(op.cache.values, DType::kF8, 1, kCount));
    for (int i = 0; i < kCount; ++i)
      ASSERT_THAT(actual[i], testing::NanSensitiveDoubleEq(expected[i])) << values[i];
  }
}

TEST_F(RotateAndCacheTest, DequantizesSumsWithAScaleForEachPart) {
  for (const DType dtype : float_dtypes()) {
    for (const bool fp8_and_norm : {false, true}) {
      RotateAndCache op = make(dtype, {.query_heads = 3, .kv_heads = 2, .head_size = 80}, 32);
      op.qkv = poisoned_matrix(dtype, kRows, op.qkv.cols, kPadding);
      op.sums = normal_matrix(DType::kI32, kRows, op.qkv.cols, 1e5, 4);
      const float* per_row = upload(std::vector{0.5F, 1.0F, 0.7F, 0.2F, 1.1F});
      op.sum_scales = {{{per_row, 1e-5F}, {nullptr, 7e-6F}, {per_row, 4e-6F}}};
      if (fp8_and_norm) {
        use_fp8_cache(op, /*scaled=*/true);
        op.key_norm = random_norm(NormKind::kRms, dtype, 80, 1);
        op.rotary.pairing = Rotary::Pairing::kNeighbours;
      }
      expect_correct(op);
    }
  }
}

TEST_F(RotateAndCacheTest, NoRowsNeedNoArrays) {
  EXPECT_NO_THROW(
      stream().launch(RotateAndCache{.qkv = Matrix::dense(nullptr, DType::kBF16, 0, 192),
                                     .heads = {.query_heads = 1, .kv_heads = 1, .head_size = 64}}));
}

TEST_F(RotateAndCacheTest, RefusesMismatchedOperands) {
  const RotateAndCache valid =
      make(DType::kBF16, {.query_heads = 1, .kv_heads = 1, .head_size = 64}, 32);
  const auto refusal_with = [&](auto change) {
    RotateAndCache op = valid;
    change(op);
    return refusal(op);
  };
  EXPECT_THAT(refusal_with([](auto& op) { op.heads.kv_heads = 2; }), HasSubstr("qkv is"));
  EXPECT_THAT(refusal_with([](auto& op) { op.rotary.pairs = 33; }), HasSubstr("rotary.pairs"));
  EXPECT_THAT(refusal_with([](auto& op) { op.rotary.magnitude = 0; }), HasSubstr("magnitude"));
  EXPECT_THAT(refusal_with([](auto& op) { op.rotary.magnitude = NAN; }), HasSubstr("magnitude"));
  EXPECT_THAT(refusal_with([](auto& op) { op.positions = nullptr; }), HasSubstr("positions"));
  EXPECT_THAT(refusal_with([](auto& op) { op.cache.dtype = DType::kF16; }), HasSubstr("dtype"));
  EXPECT_THAT(refusal_with([](auto& op) { op.cache.value_scales = op.rotary.frequencies; }),
              HasSubstr("only an FP8 cache"));
  EXPECT_THAT(refusal_with([](auto& op) { op.sums = op.qkv; }), HasSubstr("sums is"));
  EXPECT_THAT(refusal_with([](auto& op) { op.key_norm.kind = NormKind::kLayer; }),
              HasSubstr("must be RMS"));
}

}  // namespace
}  // namespace weft::test
