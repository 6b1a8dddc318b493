// What the peer all-reduce computes.
#include "peer_test.h"
#include "weft/engine/backend/mapped_peers.h"

namespace weft::test {
namespace {

struct Case {
  DType dtype = DType::kBF16;
  int rows = 0;
  int cols = 0;
  Shots shots = Shots::kAuto;
  bool registered = false;
  bool in_place = false;
};

std::ostream& operator<<(std::ostream& out, const Case& c) {
  return out << name_of(c.dtype) << " " << c.rows << " x " << c.cols << ", shots "
             << static_cast<int>(c.shots) << (c.registered ? ", registered" : ", staged")
             << (c.in_place ? ", in place" : "");
}

class PeerSums : public PeerTest {
 protected:
  Team team_of(int ranks, std::size_t registered_bytes = 1 << 20) {
    // Odd teams run as they would beside a GEMM.
    return connected(
        {.size = ranks, .registered_bytes = registered_bytes, .max_sms = 4, .patience = kPatience},
        ranks % 2 == 1 ? StreamRole::kCollective : StreamRole::kCompute);
  }

  Case random_case(DType dtype, int rows, int cols) {
    return {dtype, rows, cols, one_of({Shots::kAuto, Shots::kOne, Shots::kTwo}), coin(), coin()};
  }

  // The contract's sum, to the bit. It is also checked against the sum in double precision.
  Matrix sum_of(const std::vector<Matrix>& terms) {
    const Matrix& like = terms.front();
    std::vector<float> sum(static_cast<std::size_t>(like.rows) * like.cols);
    std::vector<double> exact(sum.size());
    for (const Matrix& term : terms) {
      const std::vector<double> values = read(term);
      for (std::size_t i = 0; i < sum.size(); ++i) {
        sum[i] += static_cast<float>(values[i]);
        exact[i] += values[i];
      }
    }
    const Matrix rounded = matrix_of(sum, like.dtype, like.rows, like.cols);
    EXPECT_TRUE(all_close(read(rounded), exact, unit_roundoff(like.dtype), kArithmeticError));
    return rounded;
  }

  // Rows that start `shift` elements into their memory, and have one more element after them.
  void expect_plain_sum(Team& team, const Case& c, int shift = 0) {
    SCOPED_TRACE(testing::Message() << team.size() << " ranks, " << c << ", shift " << shift);
    const int count = c.rows * c.cols;
    const auto rows_in = [&](const Matrix& line) {
      return Matrix::dense(line.slice_cols({shift, shift}).data, c.dtype, c.rows, c.cols);
    };
    std::vector<Matrix> originals;
    std::vector<Matrix> ins;
    std::vector<Matrix> outs;
    std::vector<std::vector<double>> before;
    for (const auto& group : team.groups) {
      const Matrix line = normal_matrix(c.dtype, 1, shift + count + 1);
      ins.push_back(c.registered ? registered_copy(line, *group, 512) : line);
      outs.push_back(c.in_place ? ins.back() : normal_matrix(c.dtype, 1, line.cols));
      originals.push_back(rows_in(line));
      before.push_back(read(outs.back()));
    }
    const std::vector<double> sum = read(sum_of(originals));
    const std::vector<double> first_input = read(ins[0]);

    team.run([&](int rank, PeerGroup& group, Stream& on) {
      group.all_reduce(rows_in(ins[rank]), rows_in(outs[rank]), c.shots, on);
    });
    for (int rank = 0; rank < team.size(); ++rank) {
      std::ranges::copy(sum, before[rank].begin() + shift);
      ASSERT_TRUE(all_close(read(outs[rank]), before[rank], 0, 0)) << "rank " << rank;
    }
    EXPECT_TRUE(c.in_place || read(ins[0]) == first_input);
  }

  Norm any_norm(const Case& c) {
    return random_norm(one_of({NormKind::kNone, NormKind::kRms, NormKind::kLayer}), c.dtype,
                       c.cols);
  }

  // Every option at random. It lacks a branch and memory for its results.
  AddNorm random_recipe(const Case& c) {
    AddNorm op{
        .bias = coin() ? normal_matrix(c.dtype, 1, c.cols) : Matrix{},
        .branch_norm = any_norm(c),
        .residual_in = coin() ? normal_matrix(c.dtype, c.rows, c.cols, 1, kPadding) : Matrix{},
        .normalized_residual = coin(),
        .output_count = one_of({1, 2})};
    for (AddNorm::Output& output : op.outputs) {
      output = {any_norm(c), {{.dtype = one_of({c.dtype, DType::kI8})}}};
    }
    return op;
  }

  AddNorm completed(AddNorm op, const Matrix& branch) {
    op.branch = branch;
    op.residual = poisoned_matrix(branch.dtype, branch.rows, branch.cols, kPadding);
    for (AddNorm::Output& output : op.outputs) {
      output.rows = poisoned_rows(output.rows.values.dtype, branch.rows, branch.cols, kPadding);
    }
    return op;
  }

  // AddNorm itself is held against double precision in its own tests.
  void expect_fused_sum(Team& team, const Case& c) {
    SCOPED_TRACE(testing::Message() << team.size() << " ranks, " << c);
    const AddNorm recipe = random_recipe(c);
    const int padding = one_of({0, kPadding});
    std::vector<Matrix> terms;
    std::vector<AddNorm> ops;
    for (const auto& group : team.groups) {
      const Matrix& term = terms.emplace_back(normal_matrix(c.dtype, c.rows, c.cols, 1, padding));
      ops.push_back(completed(recipe, c.registered ? registered_copy(term, *group, 256) : term));
      if (c.in_place) ops.back().residual = ops.back().branch;
    }
    const AddNorm apart = completed(recipe, sum_of(terms));
    stream().launch(apart);
    stream().synchronize();

    team.run(
        [&](int rank, PeerGroup& group, Stream& on) { group.all_reduce(ops[rank], c.shots, on); });
    for (const AddNorm& op : ops) {
      ASSERT_TRUE(all_close(read(op.residual), read(apart.residual), 0, 0));
      for (int i = 0; i < op.output_count; ++i) {
        ASSERT_TRUE(all_close(read(op.outputs[i].rows), read(apart.outputs[i].rows), 0, 0));
      }
      expect_padding_untouched(op.outputs[0].rows.values);
    }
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

// On a GPU these take the largest blocks, and clusters of two and four.
TEST_F(PeerSums, TheFusedFormTakesWideRows) {
  for (const int ranks : {2, 5}) {
    Team team = team_of(ranks);
    for (const int cols : {8208, 16384, 18432, 40000}) {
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
}

}  // namespace
}  // namespace weft::test
