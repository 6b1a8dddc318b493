#include "weft/engine/overlap/projection_mlp.h"

#include <utility>

#include "weft/engine/overlap/driver.h"

namespace weft {
namespace {

constexpr Checker kChecker("projection + MLP");

class ProjectionStage final : public Stage {
 public:
  explicit ProjectionStage(Linear linear) : linear_(std::move(linear)) {}

  Tail run(const Chunk& chunk, const Context& /*ctx*/) const override {
    return linear_.deferred(chunk.inputs.front());
  }
  std::size_t scratch_bytes(int /*rows*/) const override { return 0; }

 private:
  Linear linear_;
};

Pipeline pipeline_of(const ProjectionMlp::Parts& parts) {
  MlpStage::Parts mlp = parts.mlp;
  const int width = parts.projection.outputs();
  kChecker.that(mlp.up.inputs() == width && mlp.down.outputs() == width,
                "the MLP is not as wide as the projection's output");
  kChecker.that(mlp.up.outputs() == (mlp.gated ? 2 : 1) * mlp.down.inputs(),
                "mlp.up's outputs are not mlp.down's inputs, or with a gate twice as many");
  mlp.down = mlp.down.without_bias();

  Pipeline pipeline{mlp.dtype, width};
  pipeline.links.push_back(
      {std::make_unique<ProjectionStage>(parts.projection.without_bias()),
       {.bias = parts.projection.bias(), .outputs = {{parts.norm, mlp.up.input_format()}}}});
  pipeline.links.push_back({std::make_unique<MlpStage>(mlp),
                            {.bias = parts.mlp.down.bias(), .outputs = {{{}, mlp.dtype}}}});
  return pipeline;
}

}  // namespace

ProjectionMlp::ProjectionMlp(const Group& group, const Parts& parts, int max_rows,
                             int compute_streams)
    : ranks_(group.communicator.size()),
      input_{.inputs = parts.projection.inputs(), .input_format = parts.projection.input_format()},
      pipeline_(pipeline_of(parts)),
      driver_(std::make_unique<Driver>(group, pipeline_, max_rows, compute_streams)) {}

ProjectionMlp::~ProjectionMlp() = default;

Plan ProjectionMlp::plan(int rows, Tactic tactic) const {
  if (ranks_ == 1) tactic.schedule = Schedule::kOff;
  return driver_->plan(rows, tactic);
}

Matrix ProjectionMlp::run(const Rows& x, const Matrix& residual, const Tactic& tactic,
                          Stream& stream) {
  const int rows = x.values.rows;
  kChecker.matrix("x", x.values, input_.input_format.dtype, rows, input_.inputs);
  kChecker.matrix("residual", residual, pipeline_.dtype, rows, pipeline_.width);
  kChecker.that(residual.contiguous(), "residual is not contiguous");
  const Plan cut = plan(rows, tactic);
  std::vector<Batch> batches;
  for (const Range chunk : cut.chunks()) batches.push_back({.rows = chunk.size()});
  return driver_->run(cut, {batches, {&x, 1}, residual}, stream).front().values;
}

}  // namespace weft
