#include "weft/engine/overlap/collective_matmul.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "weft/engine/overlap/streams.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

Range common(Range a, Range b) {
  const int begin = std::max(a.begin, b.begin);
  return {begin, std::max(std::min(a.end, b.end), begin)};
}

std::vector<std::vector<Range>> plain_pieces(const Plan& plan) {
  std::vector<std::vector<Range>> pieces;
  pieces.reserve(plan.cuts.size());
  for (const Range cut : plan.cuts) pieces.push_back({cut});
  return pieces;
}

// Which rank owns which rows.
class Shares {
 public:
  Shares(const Checker& checker, std::span<const int> given, int even_total, int ranks) {
    checker.that(given.empty() || std::ssize(given) == ranks, "shares needs one count per rank");
    for (int rank = 0, begin = 0; rank < ranks; begin = ranges_[rank++].end) {
      const int even = even_total / ranks + (rank < even_total % ranks ? 1 : 0);
      const int rows = given.empty() ? even : given[rank];
      checker.within("a share", rows, 0, std::numeric_limits<int>::max() - begin);
      ranges_.push_back({begin, begin + rows});
    }
  }

  int total() const { return ranges_.back().end; }
  Range of(int rank) const { return ranges_[rank]; }

  bool are_equal() const {
    const auto equal = [&](Range share) { return share.size() == ranges_.front().size(); };
    return std::ranges::all_of(ranges_, equal);
  }

  // The rows that travel together. A ring is busy on all its links only if every rank owns some of
  // them, which doubles its speed at 2 ranks and adds a seventh at 8. But that takes a GEMM for
  // each rank in each piece, so more ranks than chunks keep the plan's cuts.
  std::vector<std::vector<Range>> pieces(const Plan& plan) const {
    if (plan.cuts.size() < ranges_.size()) return plain_pieces(plan);
    std::vector<std::vector<Range>> pieces;
    for (const Range share : ranges_) {
      const Plan own = plan_cuts({.rows = share.size()}, plan.tactic);
      pieces.resize(std::max(pieces.size(), own.cuts.size()));
      for (int i = 0; const Range cut : own.cuts) {
        pieces[i++].push_back({share.begin + cut.begin, share.begin + cut.end});
      }
    }
    return pieces;
  }

  // That piece of each matrix, by owner.
  std::vector<Rooted> parts(std::span<const Matrix> matrices, std::span<const Range> piece) const {
    std::vector<Rooted> parts;
    for (const Range rows : piece) {
      for (int rank = 0; rank < std::ssize(ranges_); ++rank) {
        const Range owned = common(rows, ranges_[rank]);
        if (owned.empty()) continue;
        for (const Matrix& matrix : matrices) parts.push_back({matrix.slice_rows(owned), rank});
      }
    }
    return parts;
  }

 private:
  std::vector<Range> ranges_;
};

void check_input(const Checker& checker, std::string_view name, const Rows& x, int rows,
                 const Linear& linear) {
  const RowFormat format = linear.input_format();
  checker.matrix(name, x.values, format.dtype, rows, linear.inputs());
  checker.rows(name, x, format.dtype, rows, linear.inputs());
  if (x.quantized() && x.scaling != format.scaling) {
    checker.fail(std::string(name) + " does not have the scaling that the layer reads");
  }
}

// Checks the operands, and returns the dtype of the result. Every rank checks the bias, though one
// adds it: a rank that threw alone would leave the others waiting.
DType checked_dtype(const Checker& checker, const Rows& x, const Linear& linear,
                    const MatmulCall& call) {
  check_input(checker, "x", x, x.values.rows, linear);
  const DType natural = x.quantized() ? call.dtype : x.values.dtype;
  const DType dtype = call.out.present() ? call.out.dtype : natural;
  checker.that(is_float(dtype), "the result must be of a float dtype");
  checker.optional("bias", linear.bias(), dtype, 1, linear.outputs());
  return dtype;
}

void check_contiguous(const Checker& checker, std::string_view name, const Matrix& matrix,
                      DType dtype, int rows, int cols) {
  checker.matrix(name, matrix, dtype, rows, cols);
  if (!matrix.contiguous()) checker.fail(std::string(name) + " is not contiguous");
}

Matrix output(const Checker& checker, const MatmulCall& call, DType dtype, int rows, int cols) {
  if (!call.out.present()) return call.arena.matrix(dtype, rows, cols);
  check_contiguous(checker, "out", call.out, dtype, rows, cols);
  return call.out;
}

Rows transposed(Rows rows, const MatmulCall& call) {
  const Matrix from = rows.values;
  rows.values = call.arena.matrix(from.dtype, from.cols, from.rows);
  call.stream.launch(Transpose{.x = from, .out = rows.values});
  return rows;
}

void copy_rows(const Rows& to, const Rows& from, Stream& stream) {
  const std::vector<Matrix> targets = matrices_of(to);
  for (int i = 0; const Matrix& source : matrices_of(from)) {
    void* target = targets[i++].data;
    if (target != source.data) stream.copy(target, source.data, source.bytes());
  }
}

}  // namespace

Matrix as_rows(void* data, DType dtype, std::span<const int> shape) {
  const Checker checker("as_rows");
  checker.that(!shape.empty(), "the shape has no dimensions");
  checker.that(std::ranges::min(shape) >= 0, "a dimension is negative");
  std::int64_t rows = 1;
  for (const int size : shape.first(shape.size() - 1)) {
    checker.within("the number of rows", rows *= size, 0, std::numeric_limits<int>::max());
  }
  return Matrix::dense(data, dtype, static_cast<int>(rows), shape.back());
}

CollectiveMatmul::CollectiveMatmul(const Group& group, int compute_streams)
    : communicator_(group.communicator),
      peers_(group.peers),
      streams_(std::make_unique<Streams>(group.device, compute_streams)) {}

CollectiveMatmul::CollectiveMatmul(CollectiveMatmul&&) noexcept = default;
CollectiveMatmul::~CollectiveMatmul() = default;

Plan CollectiveMatmul::plan(int rows, Tactic tactic) const {
  if (communicator_.size() == 1) tactic.schedule = Schedule::kOff;
  return plan_cuts({rows, communicator_.size()}, tactic);
}

Matrix CollectiveMatmul::linear_all_reduce(const Rows& x, const Linear& linear,
                                           const MatmulCall& call) {
  const Checker checker("linear + all-reduce");
  const bool by_peers = call.tactic.reduce == Reduce::kPeer;
  checker.that(call.tactic.reduce != Reduce::kScatter, "the scatter seam needs a norm to scatter");
  checker.that(!by_peers || peers_, "the peer seam needs a PeerGroup");
  const DType dtype = checked_dtype(checker, x, linear, call);
  const Matrix y = output(checker, call, dtype, x.values.rows, linear.outputs());
  const Plan cut = plan(y.rows, call.tactic);
  const auto reduce = [&](const Piece& piece, Stream& stream) {
    const Matrix rows = y.slice_rows(piece.front());
    by_peers ? peers_->all_reduce(rows, rows, Shots::kAuto, stream)
             : communicator_.all_reduce(rows, stream);
  };
  multiply_and_reduce(x, linear, y, cut.tactic, plain_pieces(cut), call.stream, reduce);
  return y;
}

Matrix CollectiveMatmul::matmul_all_reduce(const Rows& x, const Rows& w, Layout layout,
                                           const Matrix& bias, const MatmulCall& call) {
  Checker("matmul + all-reduce")
      .that(
          !x.scaling.has_zeros(),
          "x has zero points, which need the sums of w: give linear_all_reduce a Linear with them");
  const Rows rows = layout == Layout::kNT ? transposed(x, call) : x;
  const Rows weights = layout == Layout::kTN ? w : transposed(w, call);
  return linear_all_reduce(rows, Linear(weights, x.scaling, nullptr, bias), call);
}

CollectiveMatmul::Gathered CollectiveMatmul::all_gather_matmul(const Rows& shard,
                                                               std::span<const int> shares,
                                                               const Linear& linear,
                                                               const MatmulCall& call,
                                                               const Rows& x) {
  const Checker checker("all-gather + matmul");
  checker.that(call.tactic.reduce == Reduce::kNccl, "it has no seam but nccl");
  const DType dtype = checked_dtype(checker, shard, linear, call);
  const RowFormat format = linear.input_format();
  const Shares owners(checker, shares, shard.values.rows * communicator_.size(),
                      communicator_.size());
  const Range own = owners.of(communicator_.rank());
  check_contiguous(checker, "the shard", shard.values, format.dtype, own.size(), linear.inputs());
  const Rows all =
      x.values.present() ? x : call.arena.rows(format, owners.total(), linear.inputs());
  check_contiguous(checker, "the gathered x", all.values, format.dtype, owners.total(),
                   linear.inputs());
  check_input(checker, "the gathered x", all, owners.total(), linear);
  const Matrix y = output(checker, call, dtype, owners.total(), linear.outputs());

  const Plan cut = plan(y.rows, call.tactic);
  const std::vector<Matrix> matrices = matrices_of(all);
  const auto multiply = [&](Range rows, Stream& stream, bool beside_collective) {
    if (rows.empty()) return;
    linear.apply(all.slice(rows), y.slice_rows(rows), stream, streams_->gemm(beside_collective));
  };
  copy_rows(all.slice(own), shard, call.stream);
  const std::vector<Piece> pieces = owners.pieces(cut);
  streams_->run(call.stream, cut.tactic, [&] {
    for (int index = 0; const Piece& piece : pieces) {
      pieces.size() == 1 && owners.are_equal()
          ? communicator_.all_gather(matrices, streams_->collective())
          : communicator_.broadcast(owners.parts(matrices, piece), streams_->collective());
      if (cut.cuts.size() == 1) return multiply(cut.cuts.front(), call.stream, false);
      // This rank's own rows need not arrive, so they hide the first piece's journey.
      if (index++ == 0) multiply(own, streams_->compute(0), true);
      Stream& stream = streams_->compute(index);
      streams_->order(streams_->collective(), stream);
      for (const Range rows : piece) {
        multiply(common(rows, {0, own.begin}), stream, index < std::ssize(pieces));
        multiply(common(rows, {own.end, y.rows}), stream, index < std::ssize(pieces));
      }
    }
  });
  return {all, y};
}

Matrix CollectiveMatmul::matmul_reduce_scatter(const Rows& x, std::span<const int> shares,
                                               const Linear& linear, const MatmulCall& call) {
  const Checker checker("matmul + reduce-scatter");
  checker.that(call.tactic.reduce == Reduce::kNccl, "it has no seam but nccl");
  const DType dtype = checked_dtype(checker, x, linear, call);
  const Shares owners(checker, shares, x.values.rows, communicator_.size());
  checker.that(owners.total() == x.values.rows, "the shares do not add up to the rows of x");
  const Range own = owners.of(communicator_.rank());
  const Matrix partial = call.arena.matrix(dtype, x.values.rows, linear.outputs());
  const Matrix y = call.out.present() ? output(checker, call, dtype, own.size(), partial.cols)
                                      : partial.slice_rows(own);
  const Plan cut = plan(partial.rows, call.tactic);
  const std::vector<Piece> pieces = owners.pieces(cut);
  const auto reduce = [&](const Piece& piece, Stream& stream) {
    pieces.size() == 1 && owners.are_equal()
        ? communicator_.reduce_scatter(partial, stream)
        : communicator_.reduce(owners.parts({&partial, 1}, piece), stream);
  };
  multiply_and_reduce(x, linear, partial, cut.tactic, pieces, call.stream, reduce);
  copy_rows({y}, {partial.slice_rows(own)}, call.stream);
  return y;
}

void CollectiveMatmul::multiply_and_reduce(
    const Rows& x, const Linear& linear, const Matrix& partial, const Tactic& tactic,
    const std::vector<Piece>& pieces, Stream& caller,
    const std::function<void(const Piece&, Stream&)>& reduce) {
  const Linear term = communicator_.rank() == 0 ? linear : linear.without_bias();
  const auto multiply = [&](const Piece& piece, int index, Stream& stream) {
    for (const Range rows : piece) {
      term.apply(x.slice(rows), partial.slice_rows(rows), stream, streams_->gemm(index > 0));
    }
  };
  streams_->run(caller, tactic, [&] {
    streams_->pipe(pieces, 0, multiply, [&](const Piece& piece, int /*index*/, Stream& stream) {
      reduce(piece, stream);
    });
  });
}

}  // namespace weft
