// On a batch-invariant stream, every way to add rows over the ranks gives the same bits.
#include <cmath>

#include "weft/tests/group/group_test.h"

namespace weft::test {
namespace {

constexpr DType kHalf = DType::kBF16;

// In the dtype's 8 bits, and of very different sizes, so that any other order or rounding shows.
Table terms_of(int rank, int rows, int cols) {
  std::mt19937 random(rank);
  Table table{rows, cols};
  for (double& value : table.values) {
    const int mantissa = static_cast<int>(random() % 511) - 255;
    value = std::ldexp(mantissa, -static_cast<int>(random() % 12));
  }
  return table;
}

std::vector<double> sums_in_rank_order(int ranks, int rows, int cols) {
  std::vector<float> sums(static_cast<std::size_t>(rows) * cols);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int i = 0; const double term : terms_of(rank, rows, cols).values) {
      sums[i++] += static_cast<float>(term);
    }
  }
  std::vector<std::uint16_t> rounded(sums.size());
  from_floats(sums, kHalf, rounded.data());
  to_floats(kHalf, rounded.data(), sums);
  return {sums.begin(), sums.end()};
}

class OrderedSums : public GroupTest {
 protected:
  static void on_invariant_ranks(const std::function<void(RankContext&)>& body) {
    on_every_rank([&](RankContext& plain) {
      plain.group.device.make_batch_invariant();
      const auto stream = plain.group.device.make_stream(StreamRole::kCompute);
      RankContext c(plain.group, *stream);
      c.reset();
      body(c);
      stream->synchronize();
    });
  }
};

TEST_P(OrderedSums, AllReduceAndReduceScatterAddInRankOrder) {
  on_invariant_ranks([](RankContext& c) {
    Communicator& group = c.group.communicator;
    for (const auto& [rows, cols] : {std::pair{1, 1}, {1, 4099}, {37, 1000}}) {
      const Rows all = c.upload(terms_of(c.rank, rows, cols), kHalf);
      group.all_reduce(all.values, c.stream);
      EXPECT_EQ(c.read(all), sums_in_rank_order(c.ranks, rows, cols));

      c.reset();
      const Rows shares = c.upload(terms_of(c.rank, c.ranks * rows, cols), kHalf);
      group.reduce_scatter(shares.values, c.stream);
      const std::vector<double> sums = sums_in_rank_order(c.ranks, c.ranks * rows, cols);
      const auto own = sums.begin() + std::ptrdiff_t{c.rank} * rows * cols;
      EXPECT_EQ(c.read({group.own_share(shares.values)}),
                std::vector(own, own + std::ptrdiff_t{rows} * cols));
      c.reset();
    }
  });
}

// The peer kernel and the plain one are compiled apart, and a compiler could fuse them apart.
TEST_P(OrderedSums, ThePeerSeamNormalizesAsTheOthersDo) {
  on_invariant_ranks([](RankContext& c) {
    constexpr int kRows = 24;
    constexpr int kWidth = 2048;
    for (int form = 0; form < 8; ++form) {
      c.reset();
      const auto vector = [&](int seed) {
        return c.upload(terms_of(seed, 1, kWidth), kHalf).values;
      };
      const bool layer = form / 2 == 1;
      const bool gemma = form / 2 == 2;
      const Norm norm{.kind = layer ? NormKind::kLayer : NormKind::kRms,
                      .weight = vector(10),
                      .bias = layer ? vector(11) : Matrix{},
                      .epsilon = 1e-5F,
                      .weight_offset = gemma ? 1.F : 0};
      const RowFormat format = form == 7       ? RowFormat(DType::kF8, {Scaling::Kind::kPerGroup})
                               : form % 2 == 1 ? DType::kI8
                                               : kHalf;
      const auto result = [&](bool fused) {
        const Rows residual = c.upload(terms_of(12, kRows, kWidth), kHalf);
        const AddNorm op{.branch = c.upload(terms_of(c.rank, kRows, kWidth), kHalf).values,
                         .branch_scale = {.global = form == 6 ? 45.25F : 1},
                         .bias = layer ? vector(13) : Matrix{},
                         .branch_norm = gemma ? norm : Norm{},
                         .residual_in = residual.values,
                         .residual = residual.values,
                         .outputs = {{{norm, c.arena.rows(format, kRows, kWidth)}}},
                         .output_count = 1};
        if (fused) {
          c.group.peers->all_reduce(op, Shots::kAuto, c.stream);
        } else {
          c.group.communicator.all_reduce(op.branch, c.stream);
          c.stream.launch(op);
        }
        return std::pair(c.read(residual), c.read(op.outputs[0].rows));
      };
      const auto plain = result(false);
      EXPECT_TRUE(result(true) == plain) << "form " << form;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, OrderedSums, testing::ValuesIn(rank_counts()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
