#include "weft/engine/overlap/seam.h"

#include <algorithm>
#include <iterator>

#include "weft/kernels/core/check.h"

namespace weft {

Seam::Seam(const Group& group, const Pipeline& pipeline, int max_rows)
    : communicator_(group.communicator), peers_(group.peers) {
  const int padded_rows = round_up(max_rows, communicator_.size());
  const auto allocate = [&](const RowFormat& format) {
    Arena& arena =
        memory_.emplace_back(group.device, Arena::bytes_for(format, padded_rows, pipeline.width));
    return arena.rows(format, padded_rows, pipeline.width);
  };
  const std::span<std::byte> registered = peers_ ? peers_->registered() : std::span<std::byte>();
  partial_ = registered.size() >= partial_bytes(pipeline, max_rows, communicator_.size())
                 ? Matrix::dense(registered.data(), pipeline.dtype, padded_rows, pipeline.width)
                 : allocate(pipeline.dtype).values;
  residual_ = allocate(pipeline.dtype).values;
  for (const Pipeline::Link& link : pipeline.links) {
    for (int i = 0; const SeamSpec::Output& output : link.seam.outputs) {
      const BufferKey key = key_of(i++, output.format);
      if (!outputs_.contains(key)) outputs_[key] = allocate(output.format);
    }
  }
}

Seam::BufferKey Seam::key_of(int index, const RowFormat& format) {
  return {index, format.dtype, format.scaling.kind == Scaling::Kind::kPerGroup,
          format.scaling.has_zeros()};
}

std::size_t Seam::partial_bytes(const Pipeline& pipeline, int max_rows, int ranks) {
  return Arena::bytes_for(pipeline.dtype, round_up(max_rows, ranks), pipeline.width);
}

void Seam::begin(Reduce reduce, bool collectives, const Matrix& residual, Stream& stream) {
  Checker("seam").that(reduce != Reduce::kPeer || peers_, "the peer seam needs a PeerGroup");
  reduce_ = reduce;
  collectives_ = collectives;
  if (residual.present()) stream.copy(residual_.data, residual.data, residual.bytes());
}

void Seam::close(const SeamSpec& spec, Range rows, Stream& stream) {
  if (reduce_ == Reduce::kScatter) return scatter(spec, rows, stream);
  if (collectives_ && reduce_ == Reduce::kPeer) {
    return peers_->all_reduce(add_norm(spec, rows), Shots::kAuto, stream);
  }
  if (collectives_) communicator_.all_reduce(partial(rows), stream);
  stream.launch(add_norm(spec, rows));
}

// Padding rows travel with whatever they hold, and nothing reads them.
void Seam::scatter(const SeamSpec& spec, Range rows, Stream& stream) {
  const int rank = communicator_.rank();
  const int share = ceil_div(rows.size(), communicator_.size());
  const Range padded{rows.begin, rows.begin + share * communicator_.size()};
  const auto start_of = [&](int owner) { return std::min(rows.begin + owner * share, rows.end); };

  if (collectives_) communicator_.reduce_scatter(partial(padded), stream);
  stream.launch(add_norm(spec, {start_of(rank), start_of(rank + 1)}));
  std::vector<Matrix> parts;
  for (const Rows& output : outputs(spec, padded)) {
    std::ranges::copy(matrices_of(output), std::back_inserter(parts));
  }
  if (collectives_) communicator_.all_gather(parts, stream);
}

AddNorm Seam::add_norm(const SeamSpec& spec, Range rows) const {
  using enum SeamSpec::Residual;
  const bool starts = spec.residual == kStart || spec.residual == kNormalizedStart;
  const Matrix residual = residual_.slice_rows(rows);
  AddNorm op{
      .branch = partial(rows),
      .branch_scale = {.global = spec.branch_scale},
      .bias = spec.bias,
      .branch_norm = spec.branch_norm,
      .residual_in = starts ? Matrix{} : residual,
      .residual = residual,
      .normalized_residual = spec.residual == kNormalized || spec.residual == kNormalizedStart};
  for (const Rows& output : outputs(spec, rows)) {
    op.outputs.at(op.output_count) = {spec.outputs[op.output_count].norm, output};
    ++op.output_count;
  }
  return op;
}

std::vector<Rows> Seam::outputs(const SeamSpec& spec, Range rows) const {
  std::vector<Rows> outputs;
  outputs.reserve(spec.outputs.size());
  for (int i = 0; const SeamSpec::Output& output : spec.outputs) {
    outputs.push_back(outputs_.at(key_of(i++, output.format)).slice(rows));
    outputs.back().scaling = output.format.scaling;
  }
  return outputs;
}

}  // namespace weft
