#include "weft/engine/overlap/driver.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/engine/backend/cpu/cpu_stream.h"
#include "weft/tests/support/ranks.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Row = std::array<double, 4>;

constexpr int kWidth = std::tuple_size_v<Row>;
constexpr int kRows = 6;
constexpr std::array<std::int32_t, kRows> kTokens{0, 1, 2, 3, 4, 5};
constexpr std::array<Tactic, 6> kTactics{{{},
                                          {Schedule::kSplit, 3},
                                          {Schedule::kInterleave, 3},
                                          {.reduce = Reduce::kScatter},
                                          {Schedule::kSplit, 2, Reduce::kScatter},
                                          {Schedule::kInterleave, 2, Reduce::kScatter}}};

void submit(Stream& stream, std::function<void()> task) {
  static_cast<cpu::CpuStream&>(stream).submit(std::move(task));
}

float& at(const Matrix& matrix, int row, int column) {
  return reinterpret_cast<float*>(matrix.row(row))[column];
}

float value_at(const Rows& x, int row, int column) {
  float value = 0;
  to_floats(x.values.dtype, x.values.slice_cols({column, column + 1}).row(row), {&value, 1});
  if (!x.quantized()) return value;
  if (x.zeros != nullptr) value -= static_cast<float>(x.zeros[row]);
  return value * x.scales[row * x.scales_per_row() + (x.has_groups() ? column / kScaleGroup : 0)];
}

// All tail: each partial sum is formula(token, column, that element of every input).
class FormulaStage final : public Stage {
 public:
  using Formula = std::function<float(int token, int column, const std::vector<float>& inputs)>;

  explicit FormulaStage(Formula formula) : formula_(std::move(formula)) {}

  Tail run(const Chunk& chunk, const Context& /*ctx*/) const override {
    const std::vector<Rows> inputs(chunk.inputs.begin(), chunk.inputs.end());
    return [=, this, tokens = chunk.batch.tokens](Range rows, Matrix partial, const Context& ctx) {
      submit(ctx.stream, [=, this] {
        for (int i = 0; i < rows.size() * partial.cols; ++i) {
          const int row = rows.begin + i / partial.cols;
          const int column = i % partial.cols;
          std::vector<float> elements(inputs.size());
          std::ranges::transform(inputs, elements.begin(),
                                 [&](const Rows& x) { return value_at(x, row, column); });
          at(partial, row - rows.begin, column) = formula_(tokens[row], column, elements);
        }
      });
    };
  }
  std::size_t scratch_bytes(int /*rows*/) const override { return 0; }

 private:
  Formula formula_;
};

std::vector<float> drive(Device& device, Communicator& group, const Pipeline& pipeline,
                         Tactic tactic, int compute_streams = 1) {
  if (tactic.chunks > 1) tactic.compute_streams = compute_streams;
  Driver driver({device, group}, pipeline, kRows, compute_streams);
  const auto stream = device.make_stream(StreamRole::kCompute);
  const Plan plan = driver.plan(kRows, tactic);
  EXPECT_EQ(plan.tactic, tactic);
  std::vector<Batch> batches;
  for (const Range chunk : plan.chunks()) batches.push_back({chunk.size(), &kTokens[chunk.begin]});
  const Matrix out = driver.run(plan, {batches}, *stream).front().values;
  std::vector<float> values(kRows * pipeline.width);
  stream->copy(values.data(), out.data, out.bytes());
  stream->synchronize();
  return values;
}

// Each rank's result, on two compute streams.
std::vector<std::vector<float>> drive_on_ranks(Device& device, int ranks, const Pipeline& pipeline,
                                               const Tactic& tactic) {
  const std::string id = device.new_group_id();
  return on_ranks(ranks, [&](int rank) {
    return drive(device, *device.join({.id = id, .rank = rank, .size = ranks}), pipeline, tactic,
                 2);
  });
}

// Succeeds only if two parties are inside at the same time.
class Meeting {
 public:
  explicit Meeting(std::chrono::milliseconds patience) : patience_(patience) {}

  void attend() {
    std::unique_lock lock(mutex_);
    met_ = met_ || ++present_ == 2;
    arrived_.notify_all();
    arrived_.wait_for(lock, patience_, [this] { return met_; });
    --present_;
  }
  bool met() const { return met_; }

 private:
  std::chrono::milliseconds patience_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  int present_ = 0;
  bool met_ = false;
};

// Its first all-reduce stays at the meeting until the other party comes.
class LingeringLink final : public Communicator {
 public:
  explicit LingeringLink(Meeting& meeting) : Communicator({}), meeting_(&meeting) {}

 private:
  void enqueue_all_reduce(const Matrix& /*rows*/, Stream& stream) override {
    if (Meeting* meeting = std::exchange(meeting_, nullptr)) {
      submit(stream, [meeting] { meeting->attend(); });
    }
  }
  void enqueue_reduce_scatter(const Matrix& /*rows*/, Stream& /*stream*/) override {}
  void enqueue_all_gather(std::span<const Matrix> /*parts*/, Stream& /*stream*/) override {}
  void enqueue_broadcast(std::span<const Rooted> /*parts*/, Stream& /*stream*/) override {}
  void enqueue_reduce(std::span<const Rooted> /*parts*/, Stream& /*stream*/) override {}

  Meeting* meeting_;
};

bool reduces_while_the_last_row_computes(Schedule schedule, std::chrono::milliseconds patience) {
  Meeting meeting(patience);
  Pipeline pipeline{DType::kF32, kWidth};
  pipeline.links.push_back(
      {std::make_unique<FormulaStage>([&](int token, int column, const auto& /*inputs*/) {
         if (token == kRows - 1 && column == 0) meeting.attend();
         return 1.0F;
       }),
       {.residual = SeamSpec::Residual::kStart, .outputs = {{{}, DType::kF32}}}});
  LingeringLink link(meeting);
  drive(*make_cpu_device({}), link, pipeline, {schedule, schedule == Schedule::kOff ? 1 : 2});
  return meeting.met();
}

TEST(Driver, AReductionRunsWhileTheNextChunkComputes) {
  EXPECT_TRUE(reduces_while_the_last_row_computes(Schedule::kSplit, 60s));
  EXPECT_TRUE(reduces_while_the_last_row_computes(Schedule::kInterleave, 60s));
  EXPECT_FALSE(reduces_while_the_last_row_computes(Schedule::kOff, 50ms));
}

// Notes the SM budget of each body and tail.
class BudgetStage final : public Stage {
 public:
  BudgetStage(std::vector<int>& budgets, bool long_body) : budgets_(budgets), long_(long_body) {}

  Tail run(const Chunk& /*chunk*/, const Context& ctx) const override {
    budgets_.push_back(ctx.gemm.sm_budget);
    return [this](Range /*rows*/, Matrix /*partial*/, const Context& tail) {
      budgets_.push_back(tail.gemm.sm_budget);
    };
  }
  std::size_t scratch_bytes(int /*rows*/) const override { return 0; }
  bool has_long_body() const override { return long_; }

 private:
  std::vector<int>& budgets_;
  bool long_;
};

TEST(Driver, OnlyWorkThatMayMeetACollectiveSparesSms) {
  const auto budgets_under = [](Schedule schedule) {
    std::vector<int> budgets;
    Pipeline pipeline{DType::kF32, kWidth};
    for (const bool long_body : {false, true}) {
      pipeline.links.push_back(
          {std::make_unique<BudgetStage>(budgets, long_body),
           {.residual = SeamSpec::Residual::kStart, .outputs = {{{}, DType::kF32}}}});
    }
    const auto device = make_cpu_device({});
    drive(*device, *device->join({}), pipeline,
          {.schedule = schedule, .chunks = 2, .gemm_sms = 116, .tail_sms = 132});
    return budgets;
  };
  EXPECT_THAT(budgets_under(Schedule::kSplit), testing::ElementsAre(0, 0, 116, 0, 0, 116));
  EXPECT_THAT(budgets_under(Schedule::kInterleave),
              testing::ElementsAre(0, 0, 116, 116, 116, 132, 116, 132));
}

Row rms_normalized(Row row, const std::array<float, kWidth>& gain) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  for (int c = 0; c < kWidth; ++c) row[c] *= gain[c] / std::sqrt(squares / kWidth + 1e-6);
  return row;
}

// Two norms feeding one tail (a parallel residual), a bias, a norm on the branch, and a residual
// taken from the norm: none needs anything of the driver but its SeamSpec.
TEST(Driver, ASeamComputesWhatItsSpecSays) {
  constexpr int kRanks = 3;
  std::array<float, kWidth> gain_a{1, 2, 3, 4};
  std::array<float, kWidth> gain_b{0.5, -1, 2, 1};
  std::array<float, kWidth> bias{0.25, -3, 1, 2};
  const auto vector = [](auto& values) {
    return Matrix::dense(values.data(), DType::kF32, 1, kWidth);
  };
  const Norm norm_a{NormKind::kRms, vector(gain_a), {}, 1e-6F};
  const Norm norm_b{NormKind::kRms, vector(gain_b), {}, 1e-6F};
  Pipeline pipeline{DType::kF32, kWidth};
  pipeline.links.push_back({std::make_unique<FormulaStage>([](int token, int column, auto&) {
                              return static_cast<float>(token * token - 2 * column);
                            }),
                            {.residual = SeamSpec::Residual::kStart,
                             .outputs = {{norm_a, DType::kF32}, {norm_b, DType::kF32}}}});
  pipeline.links.push_back(
      {std::make_unique<FormulaStage>([](int, int, auto& x) { return x[0] - 2 * x[1]; }),
       {.bias = vector(bias),
        .branch_norm = norm_b,
        .residual = SeamSpec::Residual::kNormalized,
        .outputs = {{norm_a, DType::kF32}}}});
  pipeline.links.push_back({std::make_unique<FormulaStage>([](int, int, auto& x) { return x[0]; }),
                            {.outputs = {{{}, DType::kF32}}}});

  std::vector<float> expected;
  for (const int token : kTokens) {
    Row sum;
    Row branch;
    for (int c = 0; c < kWidth; ++c) sum[c] = kRanks * (token * token - 2 * c);
    const Row a = rms_normalized(sum, gain_a);
    const Row b = rms_normalized(sum, gain_b);
    for (int c = 0; c < kWidth; ++c) branch[c] = kRanks * (a[c] - 2 * b[c]) + bias[c];
    for (int c = 0; c < kWidth; ++c) sum[c] += rms_normalized(branch, gain_b)[c];
    for (const double value : rms_normalized(sum, gain_a)) {
      expected.push_back(static_cast<float>((1 + kRanks) * value));
    }
  }

  const auto device = make_cpu_device({});
  for (const Tactic& tactic : kTactics) {
    const auto results = drive_on_ranks(*device, kRanks, pipeline, tactic);
    EXPECT_THAT(results, testing::Each(testing::Pointwise(testing::FloatNear(1e-4F), expected)));
  }
}

// Whole numbers that one format holds exactly, and no other of the same dtype.
struct ExactIn {
  RowFormat format;
  int (*value)(int token, int column);
};

const std::array<ExactIn, 6> kExactRows{{
    {{DType::kI8, {Scaling::Kind::kFixed, 0, 3}},
     [](int token, int column) { return 3 * (token + column % 50); }},
    {{DType::kI8, {Scaling::Kind::kFixed, 0, 5}},
     [](int token, int column) { return 5 * (token - column % 50); }},
    {{DType::kI8, {Scaling::Kind::kFixed, -100, 7}},
     [](int token, int column) { return 7 * (token + column % 200); }},
    {{DType::kI8, {.kind = Scaling::Kind::kAsymmetric}},
     [](int token, int column) { return (token + 1) * (column % 256 - 9 * token); }},
    {DType::kF8, [](int token, int column) { return (token + 1) * (448 >> column % 4); }},
    {{DType::kF8, {.kind = Scaling::Kind::kPerGroup}},
     [](int token, int column) { return (token + 1 + column / 128) * (448 >> column % 4); }},
}};

TEST(Driver, EachStageGetsRowsInItsOwnScaling) {
  constexpr int kRanks = 2;
  constexpr int kColumns = 272;
  // Each stage adds what it missed of its input to the next one's, so the last leaves zeros.
  Pipeline pipeline{DType::kF32, kColumns};
  for (std::size_t s = 0; s <= kExactRows.size(); ++s) {
    const bool last = s == kExactRows.size();
    const auto formula = [=](int token, int column, const std::vector<float>& x) {
      const float missed = s > 0 ? std::abs(x[0] - kExactRows[s - 1].value(token, column)) : 0;
      return 1000 * missed + (last ? 0.F : kExactRows[s].value(token, column)) / kRanks;
    };
    pipeline.links.push_back({std::make_unique<FormulaStage>(formula),
                              {.residual = SeamSpec::Residual::kStart,
                               .outputs = {{{}, last ? DType::kF32 : kExactRows[s].format}}}});
  }

  const auto device = make_cpu_device({});
  for (const Tactic& tactic : kTactics) {
    const auto results = drive_on_ranks(*device, kRanks, pipeline, tactic);
    for (const std::vector<float>& errors : results) {
      EXPECT_EQ(std::ranges::count(errors, 0.F), kRows * kColumns) << describe(tactic);
    }
  }
}

TEST(Driver, SeamsThatDifferOnlyInAFixedScaleShareTheirMemory) {
  const auto bytes_with = [](int layers) {
    Pipeline pipeline{DType::kF32, kWidth};
    for (int i = 1; i <= layers; ++i) {
      const Scaling scaling{Scaling::Kind::kFixed, static_cast<std::int8_t>(i), 0.5F / i};
      pipeline.links.push_back(
          {std::make_unique<FormulaStage>(nullptr), {.outputs = {{{}, {DType::kI8, scaling}}}}});
    }
    const auto device = make_cpu_device({});
    const auto group = device->join({});
    const Driver driver({*device, *group}, pipeline, kRows, 1);
    return device->memory().allocated_bytes;
  };
  EXPECT_GT(bytes_with(1), bytes_with(0));
  EXPECT_EQ(bytes_with(80), bytes_with(1));
}

}  // namespace
}  // namespace weft::test
