// A matrix product and the collective beside it, cut by rows so that each hides the other.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "weft/engine/overlap/group.h"
#include "weft/engine/overlap/plan.h"
#include "weft/engine/stage/linear.h"

namespace weft {

class Streams;

// A dense tensor as rows: all its dimensions but the last count as one.
Matrix as_rows(void* data, DType dtype, std::span<const int> shape);

// How the operands of y[M, N] lie in memory, by BLAS's names. Scales have a row for each of the M
// and of the N, whatever the layout.
enum class Layout : std::uint8_t {
  kTN,  // x[M, K] and w[N, K], which is what the GEMMs read.
  kNN,  // x[M, K] and w[K, N].
  kNT,  // x[K, M] and w[K, N].
};

struct MatmulCall {
  Stream& stream;  // The call is work on this stream alone, so a graph can capture it.
  Arena& arena;    // For what the caller does not supply, repacked operands and partial sums.
  Tactic tactic{};
  Matrix out{};                // Optional, and contiguous.
  DType dtype = DType::kBF16;  // Of the result, if there is no `out` and the operands have 8 bits.
};

// All ranks make the same calls, with the same tactic and row counts. Calls only enqueue, and two
// must not run at once. Arguments that do not fit throw std::invalid_argument.
//
// kSplit and kInterleave mean the same here. Where products are summed, every rank is given the
// whole bias, and it is added once.
class CollectiveMatmul {
 public:
  // `compute_streams` is the most that a tactic may ask for.
  explicit CollectiveMatmul(const Group& group, int compute_streams = 1);
  CollectiveMatmul(CollectiveMatmul&&) noexcept;
  ~CollectiveMatmul();

  // How a call with so many rows runs. One rank has nothing to hide, and never cuts.
  Plan plan(int rows, Tactic tactic) const;

  // The sum over the ranks of linear(x). Takes Reduce::kNccl and kPeer; for the latter, an `out` in
  // the peers' registered memory spares a copy.
  Matrix linear_all_reduce(const Rows& x, const Linear& linear, const MatmulCall& call);
  // The same from plain operands without zero points. kNN and kNT are repacked in each call.
  Matrix matmul_all_reduce(const Rows& x, const Rows& w, Layout layout, const Matrix& bias,
                           const MatmulCall& call);

  struct Gathered {
    Rows x;
    Matrix y;
  };
  // linear(x), where x is the ranks' contiguous shards one after the other. `shares` has the rows
  // of each; if it is empty, all are alike. `x` is where to gather, and may already hold the shard.
  Gathered all_gather_matmul(const Rows& shard, std::span<const int> shares, const Linear& linear,
                             const MatmulCall& call, const Rows& x = {});

  // This rank's rows of the sum over the ranks of linear(x). `shares` has the rows of each; if it
  // is empty, they differ by at most one, and the first ranks have the more.
  Matrix matmul_reduce_scatter(const Rows& x, std::span<const int> shares, const Linear& linear,
                               const MatmulCall& call);

 private:
  using Piece = std::vector<Range>;  // Rows that travel together.

  // Writes linear(x) to `partial` piece by piece, with reduce(piece, stream) behind each.
  void multiply_and_reduce(const Rows& x, const Linear& linear, const Matrix& partial,
                           const Tactic& tactic, const std::vector<Piece>& pieces, Stream& caller,
                           const std::function<void(const Piece&, Stream&)>& reduce);

  Communicator& communicator_;
  PeerGroup* peers_;
  std::unique_ptr<Streams> streams_;
};

}  // namespace weft
