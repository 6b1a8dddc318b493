// The contract between a model, which says what to compute, and the driver, which says when.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "weft/engine/backend/arena.h"
#include "weft/engine/backend/device.h"

namespace weft {

// Which tokens some consecutive rows are. The pointers are device memory.
struct Batch {
  int rows = 0;
  const std::int32_t* tokens = nullptr;
  const std::int32_t* last_tokens = nullptr;
  const std::int32_t* positions = nullptr;
  const std::int32_t* cache_slots = nullptr;
  SegmentList segments{};
  std::span<const KvCache> caches{};  // By layer.
};

// The rows that one run of a stage works on.
struct Chunk {
  const Batch& batch;
  std::span<const Rows> inputs;  // One for each output of the seam before the stage.
};

// See Gemm.
struct GemmChoice {
  GemmEngine engine = GemmEngine::kAuto;
  int sm_budget = 0;
};

struct Context {
  Stream& stream;
  Arena& arena;  // Its content lasts until the stage's tail has run.
  GemmChoice gemm{};
};

// A stage's last work, not yet launched. Writes this rank's partial sums for `rows` of the chunk
// into `partial`, which has as many rows. Disjoint ranges may run side by side.
using Tail = std::function<void(Range rows, const Matrix& partial, const Context& ctx)>;

// What happens to a stage's partial sums once they are added up over the ranks; see AddNorm.
struct SeamSpec {
  enum class Residual : std::uint8_t {
    kStart,            // There is none yet: the sum begins it.
    kSum,              // The sum is added to it.
    kNormalized,       // Likewise, and then the first output takes its place.
    kNormalizedStart,  // There is none yet: the first output begins it.
  };
  struct Output {
    Norm norm;
    RowFormat format;
  };

  float branch_scale = 1;
  Matrix bias{};  // Whole on every rank, since it is added after the reduction.
  Norm branch_norm{};
  Residual residual = Residual::kSum;
  std::vector<Output> outputs{};  // What the next stage reads.
};

// The work between two all-reduces.
class Stage {
 public:
  virtual ~Stage() = default;

  // Enqueues everything but the tail.
  virtual Tail run(const Chunk& chunk, const Context& ctx) const = 0;
  // What run() takes from the arena.
  virtual std::size_t scratch_bytes(int rows) const = 0;
  // Whether run() reads what it wrote for earlier rows of the step, as attention does with keys.
  virtual bool reads_earlier_rows() const { return false; }
  // Whether run() is most of a layer's work, and so may outlast a collective that starts with it.
  virtual bool has_long_body() const { return false; }
};

// Stages with the seam after each.
struct Pipeline {
  struct Link {
    std::unique_ptr<Stage> stage;
    SeamSpec seam;
  };

  DType dtype = DType::kBF16;  // Of partial sums and the residual.
  int width = 0;
  std::vector<Link> links{};
};

}  // namespace weft
