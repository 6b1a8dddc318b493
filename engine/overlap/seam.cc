#include "weft/engine/overlap/seam.h"

#include <algorithm>

namespace weft {

Seam::Seam(Device& device, Communicator& group, const Pipeline& pipeline, int max_rows)
    : group_(group) {
  const int padded_rows = round_up(max_rows, group.size());
  const auto allocate = [&](DType dtype) {
    Arena& arena =
        memory_.emplace_back(device, Arena::bytes_for(dtype, padded_rows, pipeline.width));
    return arena.rows(dtype, padded_rows, pipeline.width);
  };
  partial_ = allocate(pipeline.dtype).values;
  residual_ = allocate(pipeline.dtype).values;
  for (const Pipeline::Link& link : pipeline.links) {
    for (int i = 0; const SeamSpec::Output& output : link.seam.outputs) {
      const std::pair key(i++, output.format);
      if (!outputs_.contains(key)) outputs_[key] = allocate(output.format);
    }
  }
}

void Seam::close(const SeamSpec& spec, Range rows, Reduce reduce, Stream& stream) {
  if (reduce == Reduce::kScatter) return scatter(spec, rows, stream);
  if (!skip_collectives_) group_.all_reduce(partial(rows), stream);
  add_norm(spec, rows, stream);
}

// Padding rows travel with whatever they hold, and nothing reads them.
void Seam::scatter(const SeamSpec& spec, Range rows, Stream& stream) {
  const int share = ceil_div(rows.size(), group_.size());
  const Range padded{rows.begin, rows.begin + share * group_.size()};
  const auto start_of = [&](int rank) { return std::min(rows.begin + rank * share, rows.end); };

  if (!skip_collectives_) group_.reduce_scatter(partial(padded), stream);
  add_norm(spec, {start_of(group_.rank()), start_of(group_.rank() + 1)}, stream);
  std::vector<Matrix> parts;
  for (const Rows& output : outputs(spec, padded)) {
    parts.push_back(output.values);
    if (output.quantized())
      parts.push_back(Matrix::dense(output.scales, DType::kF32, padded.size(), 1));
  }
  if (!skip_collectives_) group_.all_gather(parts, stream);
}

void Seam::add_norm(const SeamSpec& spec, Range rows, Stream& stream) const {
  const Matrix residual = residual_.slice_rows(rows);
  AddNorm op{.branch = partial(rows),
             .bias = spec.bias,
             .branch_norm = spec.branch_norm,
             .residual_in = spec.residual == SeamSpec::Residual::kStart ? Matrix{} : residual,
             .residual = residual,
             .normalized_residual = spec.residual == SeamSpec::Residual::kNormalized};
  for (const Rows& output : outputs(spec, rows)) {
    op.outputs.at(op.output_count) = {spec.outputs[op.output_count].norm, output};
    ++op.output_count;
  }
  stream.launch(op);
}

std::vector<Rows> Seam::outputs(const SeamSpec& spec, Range rows) const {
  std::vector<Rows> outputs;
  outputs.reserve(spec.outputs.size());
  for (int i = 0; const SeamSpec::Output& output : spec.outputs) {
    outputs.push_back(outputs_.at({i++, output.format}).slice(rows));
  }
  return outputs;
}

}  // namespace weft
