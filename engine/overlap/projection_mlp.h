// The second half of a transformer layer, without a model: the driver, run over two stages.
#pragma once

#include <memory>

#include "weft/engine/overlap/group.h"
#include "weft/engine/overlap/plan.h"
#include "weft/engine/stage/mlp_stage.h"

namespace weft {

class Driver;

//   h      = residual + the sum over the ranks of projection(x)
//   result = h + the sum over the ranks of mlp(norm(h))
// It takes every schedule and seam. The rules for calls are those of CollectiveMatmul.
class ProjectionMlp {
 public:
  // This rank's shards. The biases of `projection` and `mlp.down` are whole, and are added once.
  struct Parts {
    Linear projection;
    Norm norm;
    MlpStage::Parts mlp;
  };

  ProjectionMlp(const Group& group, const Parts& parts, int max_rows, int compute_streams = 1);
  ProjectionMlp(const ProjectionMlp&) = delete;
  ProjectionMlp& operator=(const ProjectionMlp&) = delete;
  ~ProjectionMlp();

  Plan plan(int rows, Tactic tactic) const;
  // `residual` is contiguous, and equal on all ranks. The result lasts until the next run, whose
  // residual it may be.
  Matrix run(const Rows& x, const Matrix& residual, const Tactic& tactic, Stream& stream);

 private:
  int ranks_;
  Linear::Shape input_;
  Pipeline pipeline_;
  std::unique_ptr<Driver> driver_;
};

}  // namespace weft
