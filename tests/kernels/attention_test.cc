#include "attention_test.h"

namespace weft::test {
namespace {

TEST_F(AttentionTest, MixedBatchMatchesReferenceInEveryTypeAndHeadSize) {
  for (const DType dtype : float_dtypes()) {
    for (const int size : {6, 64, 72, 80, 96, 128, 256}) {
      if (on_cuda() && size % 16 != 0) continue;
      SCOPED_TRACE(size);
      expect_correct(
          {.heads = {.query_heads = 4, .kv_heads = 2, .head_size = size, .group = 2},
           .sequences = {{1, 1}, {1, 32}, {1, 33}, {1, 700}, {150, 150}, {1, 65}, {70, 301}}},
          dtype);
    }
  }
}

// With these scales the elements reach FP8's largest values, or are all subnormal.
TEST_F(AttentionTest, AnFp8CacheIsReadExactlyOverItsWholeRangeAndWithoutScales) {
  for (const DType dtype : float_dtypes()) {
    for (const float scale : {0.0F, 0.003F, 160.0F}) {
      SCOPED_TRACE(scale);
      expect_correct_as_given({.heads = {4, 2, 128, 2},
                               .sequences = {{1, 300}, {1, 1}, {40, 100}},
                               .fp8 = true,
                               .cache_scale = scale},
                              dtype);
    }
  }
}

// Hopper multiplies an FP8 cache in float16, whose range is narrower than that of bfloat16.
TEST_F(AttentionTest, AnFp8CacheMeetsQueriesOfAnyMagnitude) {
  for (const float magnitude : {1e-12F, 1e-6F, 1e6F, 1e12F}) {
    SCOPED_TRACE(magnitude);
    Problem problem =
        make({.sequences = {{1, 50}, {20, 150}}, .query_deviation = 2 * magnitude, .fp8 = true});
    problem.op.scale /= magnitude;
    stream().launch(problem.op);
    expect_written(problem);
  }
  expect_correct({.query_deviation = 1e-44F});  // All round to 0.
}

TEST_F(AttentionTest, ServesAnyGroupSize) {
  for (const int group : {1, 3, 4, 7, 16, 17, 32, 71}) {
    SCOPED_TRACE(group);
    expect_correct({.heads = {2 * group, 2, 64, group},
                    .sequences = {{1, 530}, {1, 5}, {130 / group + 2, 140}, {3, 3}}});
  }
}

TEST_F(AttentionTest, ServesPartialFirstAndLastGroups) {
  for (const HeadMap heads : {HeadMap{9, 3, 128, 7, 6}, HeadMap{2, 2, 64, 3, 2},
                              HeadMap{3, 1, 64, 7, 2}, HeadMap{24, 2, 64, 32, 29}}) {
    SCOPED_TRACE(heads.query_heads);
    expect_correct({.heads = heads, .sequences = {{1, 600}, {45, 77}, {20, 20}}});
  }
}

TEST_F(AttentionTest, WindowHidesOlderKeys) {
  for (const int window : {1, 31, 64, 200, 600, 5000}) {
    SCOPED_TRACE(window);
    expect_correct({.sequences = {{1, 20}, {1, 1001}, {140, 140}, {70, 777}}, .window = window});
  }
}

// Hopper's prefill takes 128 queries through steps of 128 keys, which are four cache blocks.
TEST_F(AttentionTest, SegmentsAndWindowsMayEndAnywhereInATile) {
  for (const int window : {0, 127, 129}) {
    SCOPED_TRACE(window);
    expect_correct(
        {.heads = {1, 1, 128, 1},
         .sequences = {{127, 127}, {128, 128}, {129, 129}, {65, 256}, {2, 257}, {64, 351}},
         .window = window});
  }
}

TEST_F(AttentionTest, ServesMoreTilesOfUnequalLengthThanThereAreSms) {
  Case c{.heads = {3, 3, 64, 1}, .sequences = {}};
  for (int i = 0; i < 150; ++i) c.sequences.push_back({2, i % 7 == 0 ? 2 * i : 2 + i % 5});
  expect_correct(c);
}

TEST_F(AttentionTest, LongContextMatchesReference) {
  expect_correct({.heads = {2, 1, 64, 2}, .sequences = {{1, 20011}, {3, 2500}}});
}

TEST_F(AttentionTest, LargeRaggedBatchMatchesReference) {
  Case c{.heads = {2, 2, 64, 1}, .sequences = {{1, 2200}}};
  for (int i = 0; i < 600; ++i) c.sequences.push_back({1, 1 + i % 9});
  for (int i = 0; i < 140; ++i) c.sequences.push_back({(i + 2) % 5, 4 + i % 30});
  expect_correct(c);
  c.sequences = {{1, 3}, {1, 5000}};
  c.sequences.resize(70, {1, 17});
  expect_correct(c);
}

TEST_F(AttentionTest, ScoresBeyondTheRangeOfExpStayFinite) {
  expect_correct({.sequences = {{1, 900}, {40, 400}}, .query_deviation = 40});
}

TEST_F(AttentionTest, PaddingRowsBecomeZeros) {
  for (const int window : {0, 8}) {
    expect_correct({.sequences = {{1, 0}, {1, 9}, {1, 0}, {3, 0}, {4, 12}}, .window = window});
  }
}

TEST_F(AttentionTest, OneGraphServesAnyContext) {
  Problem problem = make({.sequences = {{1, 3000}}});
  Segment* segment = upload(problem.segments);
  problem.op.batch.segments = segment;
  const auto graph = device().capture(stream(), [&] { stream().launch(problem.op); });
  for (const int context : {3000, 1, 1500, 0, 2999}) {
    SCOPED_TRACE(context);
    problem.segments[0].context = context;
    stream().copy(segment, upload(problem.segments), sizeof(Segment));
    graph->replay();
    expect_written(problem);
  }
}

TEST_F(AttentionTest, DecodeWaitsForTheOperatorThatWritesTheNewestKey) {
  const Problem problem = make({.sequences = {{1, 1}, {1, 16}, {1, 17}, {1, 200}, {1, 2049}}});
  const Attention& op = problem.op;
  const int size = op.heads.head_size;
  // Each newest key and value is spoilt, and restored by a chain that Attention starts under.
  std::vector<Activate> writes;
  for (void* array : {op.cache.keys, op.cache.values}) {
    for (const Segment& segment : problem.segments) {
      const int key = segment.context - 1;
      const int block = problem.table[segment.first_block + key / kKvBlockTokens];
      const Matrix heads{static_cast<std::uint16_t*>(array) + slot_offset(op.heads, block, 0, key),
                         op.cache.dtype, op.heads.kv_heads, size, kKvBlockTokens * size};
      const Matrix saved = poisoned_matrix(heads.dtype, heads.rows, size);
      stream().launch(Activate{.x = heads, .out = {saved}});
      stream().launch(Activate{.x = normal_matrix(heads.dtype, heads.rows, size), .out = {heads}});
      writes.push_back({.x = saved, .out = {heads}});
    }
  }
  stream().synchronize();
  const auto graph = device().capture(stream(), [&] {
    for (const Activate& write : writes) stream().launch(write);
    stream().launch(op);
  });
  graph->replay();
  expect_written(problem);
}

TEST_F(AttentionTest, RepeatsBitForBit) {
  const Attention op = make({.sequences = {{1, 4000}, {1, 900}, {100, 300}}}).op;
  stream().launch(op);
  const std::vector<double> first = read(op.out);
  for (int i = 0; i < 5; ++i) {
    stream().launch(op);
    EXPECT_TRUE(all_close(read(op.out), first, 0, 0));
  }
}

TEST_F(AttentionTest, CuttingASequenceChangesNoBitOnTheCpu) {
  if (on_cuda()) GTEST_SKIP() << "CUDA sums in another order in decode";
  const Attention op = make({.sequences = {{100, 100}}, .window = 70}, DType::kF32).op;
  stream().launch(op);
  const std::vector<double> whole = read(op.out);
  for (const int rows : {1, 7, 33}) {
    EXPECT_TRUE(all_close(result_in_pieces(op, rows), whole, 0, 0)) << rows;
  }
}

// The scores are spread so widely that some queries of a warp rescale their sums and others do not.
TEST_F(AttentionTest, CuttingAPrefillChangesNoBit) {
  for (const bool fp8 : {false, true}) {
    for (const int window : {0, 150}) {
      const Case c{.sequences = {{400, 400}}, .window = window, .query_deviation = 10, .fp8 = fp8};
      const Attention op = make(c, DType::kF16).op;
      const std::vector<double> whole = result_in_pieces(op, 400);
      for (const int rows : {7, 150}) {
        EXPECT_TRUE(all_close(result_in_pieces(op, rows), whole, 0, 0))
            << rows << " rows, window " << window << ", FP8 " << fp8;
      }
    }
  }
}

TEST_F(AttentionTest, AnSmBudgetChangesNoBit) {
  const Case c{.sequences = {{1, 70}, {400, 400}, {90, 300}}};
  for (const int budget : {1, 5, 1000}) {
    Attention op = make(c).op;
    stream().launch(op);
    const std::vector<double> expected = read(op.out);
    op.out = poisoned_matrix(op.out.dtype, op.out.rows, op.out.cols);
    op.sm_budget = budget;
    stream().launch(op);
    EXPECT_TRUE(all_close(read(op.out), expected, 0, 0)) << budget;
  }
}

TEST_F(AttentionTest, AcceptsNoRowsAndNoHeads) {
  expect_correct({.sequences = {}});
  expect_correct({.heads = {.head_size = 64, .group = 3}});
  expect_correct({.heads = {.head_size = 64, .group = 3}, .bias = Bias::kSquareRoot});
}

TEST_F(AttentionTest, RefusesInconsistentArguments) {
  EXPECT_THAT(error_after([](Attention& op) { op.heads.offset = 1; }), HasSubstr("3 KV heads"));
  EXPECT_THAT(error_after([](Attention& op) { op.heads.group = 0; }), HasSubstr("first group"));
  EXPECT_THAT(error_after([](Attention& op) { --op.out.rows; }), HasSubstr("out is"));
  EXPECT_THAT(error_after([](Attention& op) { op.cache.dtype = DType::kF16; }),
              HasSubstr("the cache is float16, expected bfloat16 or FP8"));
  EXPECT_THAT(error_after([](Attention& op) { op.cache.key_scales = &op.scale; }),
              HasSubstr("only an FP8 cache"));
  EXPECT_THAT(error_after([](Attention& op) { op.cache.keys = nullptr; }), HasSubstr("cache"));
  EXPECT_THAT(error_after([](Attention& op) { op.batch.decode_count = 3; }), HasSubstr("3 decode"));
  EXPECT_THAT(error_after([](Attention& op) { op.scale = NAN; }), HasSubstr("scale"));
  EXPECT_THAT(error_after([](Attention& op) { op.window = -1; }), HasSubstr("window"));
  EXPECT_THAT(error_after([](Attention& op) { op.sm_budget = -1; }), HasSubstr("sm_budget"));
  EXPECT_THAT(error_after([](Attention& op) { op.soft_cap = -1; }), HasSubstr("soft_cap"));
  EXPECT_THAT(error_after([](Attention& op) { op.soft_cap = INFINITY; }), HasSubstr("soft_cap"));
  EXPECT_THAT(error_after([](Attention& op) { op.alibi.square_root = true; }),
              HasSubstr("alibi.slopes"));
}

TEST_F(AttentionTest, CudaNamesWhatItCannotRun) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU runs all of these";
  EXPECT_THAT(error_after([](Attention& op) { op.heads = {8, 2, 32, 4}; }), HasSubstr("not 32"));
  EXPECT_THAT(error_after([](Attention& op) { --op.queries.stride; }), HasSubstr("16 bytes"));
  EXPECT_THAT(error_of([&] { stream().launch(make({}, DType::kF32).op); }), HasSubstr("float16"));
}

// A GPU then splits contexts at fixed positions: among blocks if few rows decode, and else in turn.
TEST_F(AttentionTest, IsRightOnABatchInvariantStream) {
  device().make_batch_invariant();
  const auto invariant = device().make_stream(StreamRole::kCompute);
  const auto expect_right = [&](const Case& c, DType dtype) {
    const Problem problem = make(c, dtype);
    stream().synchronize();
    invariant->launch(problem.op);
    invariant->synchronize();
    expect_written(problem);
  };
  const std::vector<Sequence> few{{1, 1024}, {1, 1025}, {1, 0}, {1, 7}, {1, 3100}, {50, 2070}};
  for (int turn = 0; const int head_size : {64, 80, 96, 128, 256}) {
    Case c{.heads = {3, 2, head_size, 3, 1}, .sequences = few, .window = turn % 2 * 1030};
    expect_right(c, turn++ % 3 == 0 ? DType::kF16 : DType::kBF16);
    if (!on_cuda()) return;
    c.fp8 = true;
    c.cache_scale = 0.02F;
    expect_right(c, DType::kBF16);
  }
  // More spans than blocks that share them, too many rows to share any, and no room for the parts.
  expect_right({.sequences = {{1, 40'000}}}, DType::kBF16);
  expect_right({.sequences = std::vector<Sequence>(40, {1, 2100})}, DType::kBF16);
  Case wide{.heads = {128, 1, 128, 128}, .sequences = std::vector<Sequence>(31, {1, 9})};
  wide.sequences.push_back({1, 29'000});
  expect_right(wide, DType::kBF16);
}

}  // namespace
}  // namespace weft::test
