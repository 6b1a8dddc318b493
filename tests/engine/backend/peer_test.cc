#include "peer_test.h"

#include <cstdlib>

namespace weft::test {
namespace {

// With CUDA's 8 hardware queues, one rank's kernel could queue behind another's that waits for it.
[[maybe_unused]] const int kQueuesForAllRanks = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);

testing::Message describe(const Team& team, const Case& c) {
  return testing::Message() << team.size() << " ranks, " << name_of(c.dtype) << " " << c.rows
                            << " x " << c.cols << ", shots " << static_cast<int>(c.shots)
                            << (c.registered ? ", registered" : ", staged")
                            << (c.in_place ? ", in place" : "");
}

}  // namespace

std::vector<std::string> Team::handles() const {
  std::vector<std::string> all(groups.size());
  for (int rank = 0; rank < size(); ++rank) all[rank] = groups[rank]->handle();
  return all;
}

void Team::run(const std::function<void(int, PeerGroup&, Stream&)>& body) {
  on_ranks(size(), [&](int rank) {
    if (!groups[rank]) return false;
    body(rank, *groups[rank], *streams[rank]);
    streams[rank]->synchronize();
    groups[rank]->throw_if_failed();
    return true;
  });
}

Team PeerTest::unconnected(PeerOptions options, StreamRole role) {
  Team team;
  for (options.rank = 0; options.rank < options.size; ++options.rank) {
    team.groups.push_back(device().make_peer_group(options));
    team.streams.push_back(device().make_stream(role));
  }
  return team;
}

Team PeerTest::connected(const PeerOptions& options, StreamRole role) {
  Team team = unconnected(options, role);
  for (const auto& group : team.groups) group->connect(team.handles());
  return team;
}

Matrix PeerTest::registered_copy(const Matrix& matrix, PeerGroup& group, std::size_t offset) {
  Matrix copy = matrix;
  copy.data = group.registered().data() + offset;
  stream().copy(copy.data, matrix.data, matrix.row(matrix.rows) - matrix.row(0));
  stream().synchronize();
  return copy;
}

Case PeerTest::random_case(DType dtype, int rows, int cols) {
  return {dtype, rows, cols, one_of({Shots::kAuto, Shots::kOne, Shots::kTwo}), coin(), coin()};
}

// The contract's sum, to the bit. It is itself checked against the sum in double precision.
Matrix PeerTest::sum_of(const std::vector<Matrix>& terms) {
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

void PeerTest::expect_plain_sum(Team& team, const Case& c, int shift) {
  SCOPED_TRACE(describe(team, c) << ", shift " << shift);
  // A line has elements before and after the rows, which must stay as they are.
  const int length = shift + c.rows * c.cols + 1;
  const auto rows_in = [&](const Matrix& line) {
    return Matrix::dense(line.slice_cols({shift, shift}).data, c.dtype, c.rows, c.cols);
  };
  std::vector<Matrix> terms;
  std::vector<Matrix> ins;
  std::vector<Matrix> outs;
  std::vector<std::vector<double>> ins_before;
  std::vector<std::vector<double>> expected;
  for (const auto& group : team.groups) {
    const Matrix line = normal_matrix(c.dtype, 1, length);
    terms.push_back(rows_in(line));
    ins.push_back(c.registered && group ? registered_copy(line, *group, 512) : line);
    outs.push_back(c.in_place ? ins.back() : normal_matrix(c.dtype, 1, length));
    ins_before.push_back(read(ins.back()));
    expected.push_back(read(outs.back()));
  }
  const std::vector<double> sum = read(sum_of(terms));

  team.run([&](int rank, PeerGroup& group, Stream& on) {
    group.all_reduce(rows_in(ins[rank]), rows_in(outs[rank]), c.shots, on);
  });
  for (int rank = 0; rank < team.size(); ++rank) {
    if (!team.groups[rank]) continue;
    std::ranges::copy(sum, expected[rank].begin() + shift);
    ASSERT_TRUE(all_close(read(outs[rank]), expected[rank], 0, 0)) << "rank " << rank;
    ASSERT_TRUE(c.in_place || read(ins[rank]) == ins_before[rank]) << "rank " << rank;
  }
}

// It lacks a branch, and memory for its results.
AddNorm PeerTest::random_recipe(const Case& c) {
  const auto any_norm = [&] {
    const NormKind kind = one_of({NormKind::kNone, NormKind::kRms, NormKind::kLayer});
    return random_norm(kind, c.dtype, c.cols, one_of({0.0F, 1.0F}));
  };
  AddNorm op{
      .branch_scale = one_of<InputScale>({{}, {}, {.global = 0.7F}, random_scale(c.rows, 0.7F)}),
      .bias = coin() ? normal_matrix(c.dtype, 1, c.cols) : Matrix{},
      .branch_norm = any_norm(),
      .residual_in = coin() ? normal_matrix(c.dtype, c.rows, c.cols, 1, kPadding) : Matrix{},
      .normalized_residual = coin(),
      .output_count = one_of({1, 2})};
  for (AddNorm::Output& output : op.outputs) {
    const std::vector<RowFormat> formats = formats_with(c.dtype);
    const RowFormat format = formats[random()() % formats.size()];
    output = {any_norm(), {.values = {.dtype = format.dtype}, .scaling = format.scaling}};
  }
  return op;
}

AddNorm PeerTest::completed(AddNorm recipe, const Matrix& branch) {
  recipe.branch = branch;
  recipe.residual = poisoned_matrix(branch.dtype, branch.rows, branch.cols, kPadding);
  for (AddNorm::Output& output : recipe.outputs) {
    output.rows = poisoned_rows(output.rows.format(), branch.rows, branch.cols, kPadding);
  }
  return recipe;
}

// AddNorm itself is held against double precision in its own tests.
void PeerTest::expect_fused_sum(Team& team, const Case& c) {
  SCOPED_TRACE(describe(team, c));
  const AddNorm recipe = random_recipe(c);
  const int padding = one_of({0, kPadding});
  std::vector<Matrix> terms;
  std::vector<AddNorm> ops;
  for (const auto& group : team.groups) {
    const Matrix term = terms.emplace_back(normal_matrix(c.dtype, c.rows, c.cols, 1, padding));
    const Matrix branch = c.registered && group ? registered_copy(term, *group, 256) : term;
    ops.push_back(completed(recipe, branch));
    if (c.in_place) ops.back().residual = branch;
  }
  const AddNorm apart = completed(recipe, sum_of(terms));
  stream().launch(apart);
  stream().synchronize();

  team.run(
      [&](int rank, PeerGroup& group, Stream& on) { group.all_reduce(ops[rank], c.shots, on); });
  for (int rank = 0; rank < team.size(); ++rank) {
    if (!team.groups[rank]) continue;
    const AddNorm& op = ops[rank];
    ASSERT_TRUE(all_close(read(op.residual), read(apart.residual), 0, 0)) << "rank " << rank;
    for (int i = 0; i < op.output_count; ++i) {
      ASSERT_TRUE(all_close(read(op.outputs[i].rows), read(apart.outputs[i].rows), 0, 0))
          << "rank " << rank << ", output " << i;
    }
    if (!c.in_place) expect_padding_untouched(op.residual);
  }
}

}  // namespace weft::test
