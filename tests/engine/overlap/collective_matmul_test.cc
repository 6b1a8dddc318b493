#include "weft/engine/overlap/collective_matmul.h"

#include <numeric>

#include "weft/engine/overlap/operator_tuner.h"
#include "weft/tests/engine/overlap/matmul_cases.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using Matmul = GroupTest;

Table rows_of_bias(const Table& bias, int rows) {
  Table table{rows, bias.cols};
  for (int i = 0; i < rows * bias.cols; ++i) table.values[i] = bias.values[i % bias.cols];
  return table;
}

// No element is 0, so a bias that is added on every rank shows everywhere.
Table bias_for(RankContext& on, const Case& c) {
  Table bias{1, c.width};
  for (double& value : bias.values) value = c.bias ? 1 + on.below(3) : 0;
  return bias;
}

// Long enough for two groups if it has them, and then so sparse that bfloat16 holds its sums.
Table input_for(RankContext& on, const Case& c, int depth) {
  const bool longer = c.grouped() && depth > 16;
  Table x = on.small_integers(c.rows, longer ? kScaleGroup + depth : depth, c.operands());
  for (int i = 0; longer && i < std::ssize(x.values); ++i) x.values[i] *= i % 7 == 0 ? 1 : 0;
  return x;
}

// A product whose depth is dealt out to the ranks, unevenly and sometimes not at all.
struct ShardedProduct {
  ShardedProduct(RankContext& on, const Case& c)
      : bias(bias_for(on, c)), sum(rows_of_bias(bias, c.rows)) {
    for (int rank = 0; rank < on.ranks; ++rank) {
      const Table its_x = input_for(on, c, on.one_of({0, 16, 16, 32}));
      const Table its_w = on.small_integers(c.width, its_x.cols, c.operands());
      add_product(its_x, its_w, sum);
      if (rank == on.rank) std::tie(x, w) = std::tie(its_x, its_w);
    }
  }

  Table bias;
  Table sum;
  Table x;
  Table w;
};

Matrix upload_bias(RankContext& on, const Case& c, const Table& bias) {
  return c.bias ? on.upload(bias, c.dtype).values : Matrix{};
}

// Random shares, some of them empty; or none, which stands for even ones.
std::vector<int> shares_for(RankContext& on, int rows) {
  if (rows % on.ranks == 0 && on.below(2) == 0) return {};
  std::vector<int> ends(on.ranks, rows);
  std::generate(ends.begin(), ends.end() - 1,
                [&] { return on.below(3) == 0 ? 0 : on.below(rows + 1); });
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

Range own_rows(const RankContext& on, const std::vector<int>& shares, int rows) {
  if (shares.empty()) return {on.rank * rows / on.ranks, (on.rank + 1) * rows / on.ranks};
  const int begin = std::accumulate(shares.begin(), shares.begin() + on.rank, 0);
  return {begin, begin + shares[on.rank]};
}

TEST_P(Matmul, AllReduceGivesTheExactSumInEveryLayoutAndAddsTheBiasOnce) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group, kComputeStreams);
    for_each_case(on, {Reduce::kNccl, Reduce::kPeer}, [&](const Case& c) {
      const ShardedProduct product(on, c);
      const bool plain = !c.scheme.packed && !c.scheme.format.scaling.has_zeros();
      const Layout layout =
          plain ? on.one_of({Layout::kTN, Layout::kNN, Layout::kNT}) : Layout::kTN;
      const Rows x = on.upload(product.x, c.scheme.format, layout == Layout::kNT);
      const Rows w = on.upload(product.w, c.weight_format(), layout != Layout::kTN);
      const Matrix bias = upload_bias(on, c, product.bias);
      const Linear linear = linear_of(on, c, product.w, bias);
      const Matrix out =
          on.one_of({Matrix{}, on.arena.matrix(c.dtype, c.rows, c.width),
                     Matrix::dense(on.group.peers->registered().data(), c.dtype, c.rows, c.width)});
      Matrix y;
      enqueue(on, c, [&] {
        const MatmulCall call{on.stream, on.arena, c.tactic, out, c.dtype};
        y = plain ? matmul.matmul_all_reduce(x, w, layout, bias, call)
                  : matmul.linear_all_reduce(x, linear, call);
      });
      EXPECT_TRUE(y.dtype == c.dtype && (!out.present() || y.data == out.data));
      EXPECT_TRUE(on.read({y}) == product.sum.values);
    });
  });
}

TEST_P(Matmul, ACallersOwnGemmGetsEachChunkWithItsChoiceAndBudget) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group, kComputeStreams);
    for_each_case(on, {Reduce::kNccl}, [&](const Case& c) {
      const ShardedProduct product(on, c);
      const Matrix bias = upload_bias(on, c, product.bias);
      const Linear own = linear_of(on, c, product.w, bias);
      std::vector<int> budgets;
      const auto multiply = [&](const Gemm& op, Stream& stream) {
        budgets.push_back(op.sm_budget);
        EXPECT_EQ(op.engine, c.tactic.gemm);
        (op.bias.present() ? own : own.without_bias()).apply(op.x, op.out, stream);
      };
      const Linear linear({own.inputs(), c.width, c.scheme.format}, multiply, bias);
      const Matrix y = matmul.linear_all_reduce(on.upload(product.x, c.scheme.format), linear,
                                                {on.stream, on.arena, c.tactic, {}, c.dtype});
      EXPECT_TRUE(on.read({y}) == product.sum.values);
      std::vector<int> expected(c.chunks(on.ranks), c.tactic.gemm_sms);
      expected.front() = 0;
      EXPECT_EQ(budgets, expected);
    });
  });
}

TEST_P(Matmul, ReduceScatterLeavesEachRankItsShareOfTheExactSum) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group, kComputeStreams);
    for_each_case(on, {Reduce::kNccl}, [&](const Case& c) {
      const ShardedProduct product(on, c);
      const std::vector<int> shares = shares_for(on, c.rows);
      const Range own = own_rows(on, shares, c.rows);
      const Rows x = on.upload(product.x, c.scheme.format);
      const Linear linear = linear_of(on, c, product.w, upload_bias(on, c, product.bias));
      const Matrix out = on.one_of({Matrix{}, on.arena.matrix(c.dtype, own.size(), c.width)});
      Matrix y;
      enqueue(on, c, [&] {
        y = matmul.matmul_reduce_scatter(x, shares, linear,
                                         {on.stream, on.arena, c.tactic, out, c.dtype});
      });
      EXPECT_TRUE(!out.present() || y.data == out.data);
      EXPECT_TRUE(on.read({y}) == product.sum.slice(own).values);
    });
  });
}

TEST_P(Matmul, AllGatherMultipliesAllRanksRowsAndReturnsThem) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group, kComputeStreams);
    for_each_case(on, {Reduce::kNccl}, [&](const Case& c) {
      const Table x = input_for(on, c, on.one_of({16, 48}));
      Table w = on.small_integers(c.width, x.cols, c.operands());
      std::ranges::rotate(w.values, w.values.begin() + on.rank);  // Each has columns of its own.
      const Table bias = bias_for(on, c);
      Table expected = rows_of_bias(bias, c.rows);
      add_product(x, w, expected);

      const std::vector<int> shares = shares_for(on, c.rows);
      const Rows shard = on.upload(x.slice(own_rows(on, shares, c.rows)), c.scheme.format);
      const Linear linear = linear_of(on, c, w, upload_bias(on, c, bias));
      const Rows place = on.one_of({Rows{}, on.arena.rows(c.scheme.format, c.rows, x.cols)});
      CollectiveMatmul::Gathered result;
      enqueue(on, c, [&] {
        result = matmul.all_gather_matmul(shard, shares, linear,
                                          {on.stream, on.arena, c.tactic, {}, c.dtype}, place);
      });
      EXPECT_TRUE(on.read({result.y}) == expected.values);
      const Rows gathered = place.values.present() ? place : result.x;
      for (int i = 0; const double value : on.read(gathered)) {
        if (value != x.scaled(i / x.cols, i % x.cols)) return ADD_FAILURE() << "x differs at " << i;
        ++i;
      }
    });
  });
}

TEST_P(Matmul, WithAChunkForEachRankEveryPieceHasRowsOfAllShares) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group);
    on.reset();
    const Case c{.rows = on.ranks * on.ranks, .width = 16};
    const Rows x = on.arena.rows(c.scheme.format, c.rows, 16);
    std::vector<int> order;
    const Linear linear({16, c.width, c.scheme.format}, [&](const Gemm& op, Stream& /*stream*/) {
      order.push_back(
          static_cast<int>((op.x.values.row(0) - x.values.row(0)) / x.values.row_bytes()));
    });
    matmul.matmul_reduce_scatter(x, {}, linear,
                                 {on.stream, on.arena, {Schedule::kSplit, on.ranks}});
    on.stream.synchronize();
    ASSERT_EQ(std::ssize(order), c.rows);
    for (int i = 0; i < c.rows; ++i) EXPECT_EQ(order[i], i % on.ranks * on.ranks + i / on.ranks);
  });
}

TEST_P(Matmul, RowsThatDoNotDivideGoToTheFirstRanks) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group);
    on.reset();
    const Case c{.rows = 2 * on.ranks + 1, .width = 16};
    const ShardedProduct product(on, c);
    const Matrix y = matmul.matmul_reduce_scatter(on.upload(product.x, c.scheme.format), {},
                                                  Linear(on.upload(product.w, c.scheme.format)),
                                                  {on.stream, on.arena});
    const Range own{on.rank == 0 ? 0 : 2 * on.rank + 1, 2 * on.rank + 3};
    EXPECT_TRUE(on.read({y}) == product.sum.slice(own).values);
  });
}

TEST_P(Matmul, EveryRankRefusesWhatDoesNotFitAndCanGoOn) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group);
    on.reset();
    const Case c{.rows = 8, .width = 16};
    const ShardedProduct product(on, c);
    const Rows x = on.upload(product.x, c.scheme.format);
    const Rows w = on.upload(product.w, c.scheme.format);
    const Matrix wide = on.arena.matrix(c.dtype, 8, 64);
    const auto refusal = [&](const Rows& rows, const Linear& linear, Tactic tactic,
                             Matrix out = {}) {
      return error_of(
          [&] { matmul.linear_all_reduce(rows, linear, {on.stream, on.arena, tactic, out}); });
    };
    EXPECT_THAT(refusal({wide}, Linear(w), {}), HasSubstr("x is"));
    EXPECT_THAT(refusal(x, Linear(w, wide.slice_rows({0, 1})), {}), HasSubstr("bias"));
    EXPECT_THAT(refusal(x, Linear(w), {}, wide), HasSubstr("out is"));
    EXPECT_THAT(refusal(x, Linear(w), {}, wide.slice_cols({0, 16})), HasSubstr("not contiguous"));
    EXPECT_THAT(refusal(x, Linear(w), {.reduce = Reduce::kScatter}), HasSubstr("scatter"));
    EXPECT_THAT(refusal(x, Linear(w), {Schedule::kSplit, 9}), HasSubstr("chunks is 9"));
    if (on.ranks > 1) {
      EXPECT_THAT(
          refusal(x, Linear(w), {.schedule = Schedule::kSplit, .chunks = 2, .compute_streams = 2}),
          HasSubstr("compute_streams is 2"));
    }
    EXPECT_THAT(error_of([&] {
                  tune_operator(on.group, on.stream, {.options = {.reduce = Reduce::kScatter}},
                                nullptr);
                }),
                HasSubstr("a seam that the operator lacks"));
    const MatmulCall call{on.stream, on.arena};
    const std::vector<int> too_many(on.ranks, 9);
    EXPECT_THAT(error_of([&] { matmul.matmul_reduce_scatter(x, too_many, Linear(w), call); }),
                HasSubstr("do not add up"));
    EXPECT_THAT(error_of([&] { matmul.all_gather_matmul(x, too_many, Linear(w), call); }),
                HasSubstr("the shard"));
    EXPECT_TRUE(on.read({matmul.linear_all_reduce(x, Linear(w), call)}) == product.sum.values);
  });
}

TEST_P(Matmul, EveryRankRefusesScalingsThatDoNotFitAndCanGoOn) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group);
    on.reset();
    const Case c{.rows = 8, .width = 16, .scheme = {{DType::kI8, {Scaling::Kind::kAsymmetric}}}};
    const ShardedProduct product(on, c);
    const Rows x = on.upload(product.x, c.scheme.format);
    const Rows w = on.upload(product.w, DType::kI8);
    const Linear linear = linear_of(on, c, product.w);
    const MatmulCall call{on.stream, on.arena, {Schedule::kSplit, 2}};
    EXPECT_THAT(error_of([&] { matmul.matmul_all_reduce(x, w, Layout::kTN, {}, call); }),
                HasSubstr("x has zero points"));
    EXPECT_THAT(error_of([&] { matmul.matmul_reduce_scatter(x, {}, Linear(w), call); }),
                HasSubstr("x does not have the scaling"));
    const Rows without_zeros = on.arena.rows(DType::kI8, c.rows * on.ranks, x.values.cols);
    EXPECT_THAT(error_of([&] { matmul.all_gather_matmul(x, {}, linear, call, without_zeros); }),
                HasSubstr("the gathered x does not have the scaling"));

    const Rows symmetric = on.upload(product.x, DType::kI8);
    const Rows w_with_zeros = on.upload(product.w, c.scheme.format, true);
    EXPECT_THAT(
        error_of([&] { matmul.matmul_all_reduce(symmetric, w_with_zeros, Layout::kNN, {}, call); }),
        HasSubstr("w has zero points"));
    const Linear mixed = Linear::side_by_side(std::array{linear, Linear(w)}, DType::kBF16);
    const Rows floats = on.arena.rows(DType::kBF16, c.rows, x.values.cols);
    EXPECT_THAT(error_of([&] { matmul.linear_all_reduce(floats, mixed, call); }),
                HasSubstr("parts read different formats"));
    EXPECT_TRUE(on.read({matmul.linear_all_reduce(x, linear, call)}) == product.sum.values);
  });
}

TEST_P(Matmul, RanksWithDifferentTimingsPickOneTactic) {
  on_every_rank([](RankContext& on) {
    // Each rank would rather have another one, which is slow on the last rank or on the first.
    const auto seconds = [&](const Tactic& tactic, int /*repeats*/) {
      if (tactic.reduce != Reduce::kNccl || tactic.gemm != GemmEngine::kAuto) return 2.0;
      if (tactic.chunks == 2) return on.rank == on.ranks - 1 ? 1.5 : 0.1;
      if (tactic.chunks == 3) return on.rank == 0 ? 1.5 : 0.1;
      return tactic.chunks == 4 ? 0.8 : 1.0;
    };
    const Tactic chosen = tune_operator(
        on.group, on.stream, {.rows = 4096, .row_bytes = 8192, .options = {.chunks = 3}}, seconds);
    EXPECT_EQ(chosen.chunks, on.ranks > 1 ? 4 : 1);
  });
}

TEST_P(Matmul, ATacticFromRealTimingsWorksOnAllRanks) {
  on_every_rank([](RankContext& on) {
    CollectiveMatmul matmul(on.group);
    on.reset();
    const Case c{.rows = 40, .width = 16, .scheme = {DType::kI8}};
    const ShardedProduct product(on, c);
    const Rows x = on.upload(product.x, c.scheme.format);
    const Linear linear(on.upload(product.w, c.scheme.format));
    const Matrix y = on.arena.matrix(c.dtype, c.rows, c.width);
    const auto run = [&](const Tactic& tactic) {
      matmul.linear_all_reduce(x, linear, {on.stream, on.arena, tactic, y});
    };
    run(tune_operator(on.group, on.stream, {.rows = c.rows, .row_bytes = y.row_bytes()},
                      timed(on.stream, run)));
    EXPECT_TRUE(on.read({y}) == product.sum.values);
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, Matmul, testing::ValuesIn(rank_counts()),
                         testing::PrintToStringParamName());

TEST(AsRows, MultipliesTheLeadingDimensions) {
  const auto shape_of = [](std::vector<int> shape) {
    const Matrix rows = as_rows(nullptr, DType::kF16, shape);
    return std::pair(rows.rows, rows.cols);
  };
  EXPECT_EQ(shape_of({2, 3, 5, 16}), std::pair(30, 16));
  EXPECT_EQ(shape_of({16}), std::pair(1, 16));
  EXPECT_EQ(shape_of({4, 0, 16}), std::pair(0, 16));
  EXPECT_THAT(error_of([&] { shape_of({1 << 16, 1 << 16, 16}); }), HasSubstr("number of rows"));
  EXPECT_THAT(error_of([&] { shape_of({-1, -1, 16}); }), HasSubstr("negative"));
}

}  // namespace
}  // namespace weft::test
