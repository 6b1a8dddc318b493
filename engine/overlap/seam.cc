#include "weft/engine/overlap/seam.h"

namespace weft {

Seam::Seam(Device& device, Communicator& group, const Pipeline& pipeline, int max_rows)
    : group_(group) {
  const auto allocate = [&](DType dtype) {
    Arena& arena = memory_.emplace_back(device, Arena::bytes_for(dtype, max_rows, pipeline.width));
    return arena.rows(dtype, max_rows, pipeline.width);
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

void Seam::close(const SeamSpec& spec, Range rows, Stream& stream) {
  group_.all_reduce(partial(rows), stream);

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
