#include <complex>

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

  void expect_correct(const RotateAndCache& op) {
    const int size = op.heads.head_size;
    const int keys_start = op.heads.query_heads * size;
    const int values_start = keys_start + op.heads.kv_heads * size;
    const Matrix queries = op.qkv.slice_cols({0, keys_start});
    const auto expected_queries = rotated(op, queries, op.query_norm);
    const auto keys = rotated(op, op.qkv.slice_cols({keys_start, values_start}), op.key_norm);
    const auto values = read(op.qkv.slice_cols({values_start, op.qkv.cols}));

    stream().launch(op);
    expect_rows({queries}, expected_queries);
    expect_padding_untouched(op.qkv);
    expect_cached(op, op.cache.keys, keys, unit_roundoff(op.qkv.dtype), kArithmeticError);
    expect_cached(op, op.cache.values, values, 0, 0);
  }

 private:
  static int cache_rows(const HeadMap& heads) { return kBlocks * heads.kv_heads * kKvBlockTokens; }

  std::vector<double> rotated(const RotateAndCache& op, const Matrix& heads, const Norm& norm) {
    std::vector<double> values = normalized(read(heads), norm);
    const int pairs = op.rotary.pairs;
    const std::vector<float> frequencies = download(op.rotary.frequencies, pairs);
    for (std::size_t first = 0; first < values.size(); first += op.heads.head_size) {
      for (int i = 0; i < pairs; ++i) {
        const float angle = static_cast<float>(kPositions[first / heads.cols]) * frequencies[i];
        const auto turned = std::complex(values[first + i], values[first + i + pairs]) *
                            std::polar<double>(1, angle);
        values[first + i] = turned.real();
        values[first + i + pairs] = turned.imag();
      }
    }
    return values;
  }

  // The rows' slots hold `expected`, and all others are still poisoned.
  void expect_cached(const RotateAndCache& op, void* memory, std::span<const double> expected,
                     double relative, double absolute) {
    const int size = op.heads.head_size;
    const int kv_heads = op.heads.kv_heads;
    const auto cache = read(Matrix::dense(memory, op.cache.dtype, cache_rows(op.heads), size));
    for (int i = 0; i < cache_rows(op.heads); ++i) {
      const int head = i / kKvBlockTokens % kv_heads;
      const int slot = i / kKvBlockTokens / kv_heads * kKvBlockTokens + i % kKvBlockTokens;
      const auto row = std::ranges::find(kSlots, slot) - kSlots.begin();
      const auto actual = std::span(cache).subspan(i * size, size);
      if (row == kRows) {
        ASSERT_TRUE(std::ranges::all_of(actual, [](double x) { return std::isnan(x); })) << slot;
      } else {
        ASSERT_TRUE(all_close(actual, expected.subspan((row * kv_heads + head) * size, size),
                              relative, absolute))
            << "slot " << slot << ", head " << head;
      }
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
  EXPECT_THAT(refusal_with([](auto& op) { op.positions = nullptr; }), HasSubstr("positions"));
  EXPECT_THAT(refusal_with([](auto& op) { op.cache.dtype = DType::kF16; }), HasSubstr("dtype"));
  EXPECT_THAT(refusal_with([](auto& op) { op.key_norm.kind = NormKind::kLayer; }),
              HasSubstr("must be RMS"));
}

}  // namespace
}  // namespace weft::test
