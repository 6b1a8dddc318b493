// What the peer all-reduce computes.
#include "peer_test.h"
#include "weft/engine/backend/mapped_peers.h"
#include "weft/tests/support/capability.h"

namespace weft::test {
namespace {

class PeerSums : public PeerTest {
 protected:
  Team team_of(int ranks, std::size_t registered_bytes = 1 << 20) {
    // Odd teams run as they would beside a GEMM.
    return connected(
        {.size = ranks, .registered_bytes = registered_bytes, .max_sms = 4, .patience = kPatience},
        ranks % 2 == 1 ? StreamRole::kCollective : StreamRole::kCompute);
  }
};

TEST_F(PeerSums, AnyShapeIsSummedInRankOrder) {
  for (int ranks = 1; ranks <= MappedPeers::kMaxRanks; ++ranks) {
    Team team = team_of(ranks);
    for (const int rows : {0, 1, 3, 37}) {
      for (const int cols : {1, 7, 64, 2051}) {
        const DType dtype = one_of({DType::kBF16, DType::kF16, DType::kF32});
        expect_plain_sum(team, random_case(dtype, rows, cols), one_of({0, 0, 1}));
      }
    }
  }
}

TEST_F(PeerSums, TheFusedFormGivesTheBitsOfASumAndThenAddNorm) {
  const std::vector<DType> dtypes = float_dtypes();
  for (int ranks = 1; ranks <= MappedPeers::kMaxRanks; ++ranks) {
    Team team = team_of(ranks);
    for (const int rows : {0, 1, 5, 67}) {
      for (const int cols : {16, 592, rows < 10 ? 4096 : 1040}) {
        expect_fused_sum(team, random_case(dtypes[random()() % dtypes.size()], rows, cols));
      }
    }
  }
}

// As after Gemma's embedding, with outputs for an 8-bit layer and for a router.
TEST_F(PeerSums, TheFusedFormScalesTheSumAndOffsetsEachNormsWeight) {
  constexpr int kRanks = 3;
  constexpr int kRows = 5;
  constexpr int kCols = 592;
  Team team = team_of(kRanks);
  const Matrix term = normal_matrix(DType::kBF16, kRows, kCols);
  const Matrix zeros = matrix_of(std::vector<float>(kRows * kCols), DType::kBF16, kRows, kCols);
  const Norm norm = random_norm(NormKind::kRms, DType::kBF16, kCols, 1);
  std::vector<AddNorm> ops(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ops[rank] = {.branch = rank == 1 ? term : zeros,
                 .branch_scale = {.global = 24.375F},
                 .residual = poisoned_matrix(DType::kBF16, kRows, kCols),
                 .outputs = {{{norm, poisoned_rows(DType::kI8, kRows, kCols)},
                              {norm, poisoned_rows(DType::kBF16, kRows, kCols)}}},
                 .output_count = 2};
  }
  const std::vector<double> expected = scaled(term, ops[0].branch_scale);
  team.run([&](int rank, PeerGroup& group, Stream& on) {
    group.all_reduce(ops[rank], Shots::kAuto, on);
  });
  for (const AddNorm& op : ops) {
    expect_rows({op.residual}, expected);
    for (const AddNorm::Output& output : op.outputs) {
      expect_rows(output.rows, normalized(read(op.residual), norm));
    }
  }
}

// On a GPU these take the largest blocks, and clusters of two and four.
TEST_F(PeerSums, TheFusedFormTakesWideRows) {
  for (const int ranks : {2, 5}) {
    Team team = team_of(ranks);
    for (const int cols : {8208, 16384, 18432, 40000}) {
      if (cols > 16384 && lacks_clusters()) continue;
      for (const Shots shots : {Shots::kOne, Shots::kTwo}) {
        expect_fused_sum(team, {DType::kBF16, 3, cols, shots, coin(), coin()});
      }
    }
  }
}

TEST_F(PeerSums, InputsLargerThanTheAreasGoInPieces) {
  constexpr int kCols = 4112;
  constexpr int kRows = MappedPeers::kAreaBytes / (2 * kCols) + 2;
  Team team = team_of(2, 2 * MappedPeers::kAreaBytes);
  expect_plain_sum(team, {DType::kF32, kRows / 2 + 1, kCols - 1, Shots::kOne, false, true});
  expect_plain_sum(team, {DType::kF32, kRows / 2 + 1, kCols - 1, Shots::kTwo, true, false});
  expect_fused_sum(team, {DType::kBF16, kRows, kCols, Shots::kOne, true, false});
  expect_fused_sum(team, {DType::kBF16, kRows, kCols, Shots::kTwo, false, true});
}

TEST_F(PeerSums, EachPieceHasItsOwnRowsScalesAndZeroPoints) {
  constexpr int kCols = 4112;
  constexpr int kRows = MappedPeers::kAreaBytes / (2 * kCols) + 2;
  Team team = team_of(1);
  const AddNorm op{.branch = normal_matrix(DType::kBF16, kRows, kCols),
                   .branch_scale = random_scale(kRows, 1),
                   .residual = poisoned_matrix(DType::kBF16, kRows, kCols),
                   .outputs = {{{{}, poisoned_rows(kFp8Groups, kRows, kCols)},
                                {{}, poisoned_rows(kAsymmetric, kRows, kCols)}}},
                   .output_count = 2};
  const Range last{kRows - 4, kRows};
  const std::vector<double> expected =
      scaled(op.branch.slice_rows(last), {op.branch_scale.per_row + last.begin});
  team.run(
      [&](int /*rank*/, PeerGroup& group, Stream& on) { group.all_reduce(op, Shots::kOne, on); });
  expect_rows({op.residual.slice_rows(last)}, expected);
  for (const AddNorm::Output& output : op.outputs) {
    expect_rows(output.rows.slice(last), read(op.residual.slice_rows(last)));
  }
}

TEST_F(PeerSums, AGraphReducesAnewAtEachReplay) {
  constexpr int kRanks = 3;
  Team team = team_of(kRanks);
  std::vector<Matrix> rows;
  std::vector<std::unique_ptr<Graph>> graphs;
  for (int rank = 0; rank < kRanks; ++rank) {
    PeerGroup& group = *team.groups[rank];
    Stream& on = *team.streams[rank];
    const Matrix own =
        registered_copy(matrix_of(std::vector<float>(5 * 64, rank + 1), DType::kF32, 5, 64), group);
    rows.push_back(own);
    graphs.push_back(device().capture(on, [&group, &on, own] {
      group.all_reduce(own, own, Shots::kOne, on);
      group.all_reduce(own, own, Shots::kTwo, on);
    }));
    on.synchronize();
  }
  double expected = (1 + 2 + 3) * kRanks;
  for (int replay = 0; replay < 5; ++replay, expected *= kRanks * kRanks) {
    team.run([&](int rank, PeerGroup& /*group*/, Stream& /*on*/) { graphs[rank]->replay(); });
    for (const Matrix& own : rows) ASSERT_EQ(read(own), std::vector(5 * 64, expected));
  }
}

TEST_F(PeerSums, BadOperandsAreRefusedByName) {
  Team team = team_of(1, 1024);
  PeerGroup& group = *team.groups[0];
  const auto refusal_of = [&](const Matrix& in, const Matrix& out) {
    return error_of([&] { group.all_reduce(in, out, Shots::kAuto, stream()); });
  };
  const Matrix rows = poisoned_matrix(DType::kF32, 4, 128);
  const Matrix bytes = poisoned_matrix(DType::kI8, 4, 128);
  EXPECT_THAT(refusal_of(bytes, bytes), HasSubstr("not a float type"));
  EXPECT_THAT(refusal_of(rows, rows.slice_rows({0, 1})), HasSubstr("out is"));
  EXPECT_THAT(refusal_of(rows.slice_cols({0, 8}), rows.slice_cols({0, 8})),
              HasSubstr("not contiguous"));
  EXPECT_THAT(refusal_of(rows.slice_rows({0, 2}), rows.slice_rows({1, 3})), HasSubstr("overlap"));
  EXPECT_THAT(refusal_of(Matrix::dense(group.registered().data(), DType::kF32, 4, 128), rows),
              HasSubstr("partly outside"));
  EXPECT_THAT(error_of([&] { group.all_reduce({.branch = rows}, Shots::kAuto, stream()); }),
              HasSubstr("residual is"));
  const AddNorm raw{.branch = random_sums(4, 128),
                    .residual = rows,
                    .outputs = {{{.norm = {}, .rows = {rows}}}},
                    .output_count = 1};
  EXPECT_THAT(error_of([&] { group.all_reduce(raw, Shots::kAuto, stream()); }),
              HasSubstr("branch is int32"));
}

}  // namespace
}  // namespace weft::test
