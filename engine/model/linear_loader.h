// Loads a rank's shards of linear layers, each in the form that suits its format and the device.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "weft/engine/model/quantized_upload.h"
#include "weft/engine/stage/linear.h"
#include "weft/engine/step/scheme_report.h"
#include "weft/engine/weights/quantization.h"

namespace weft {

struct Projection {
  ModuleSpec module;
  bool has_bias = false;
  Share outputs{{0, module.outputs}};
  Share inputs{{0, module.inputs}};
  int input_unit = 0;  // Any rank's inputs start on a multiple of this, or of 128 if it is 0.
  // Rows are quantized before they are routed, so no expert can have an input scale of its own.
  bool is_expert = false;
};

class LinearLoader {
 public:
  struct Options {
    DType dtype = DType::kBF16;
    std::optional<Coding> quantize{};  // See LoadOptions.
    bool multiplies_fp8 = true;
  };

  LinearLoader(const CheckpointFormat& format, TensorSource& source, Uploader& upload,
               Options options)
      : format_(format), source_(source), upload_(upload), options_(options) {}

  // Projections of one input, with their biases. Neighbours that agree become one GEMM. Its input
  // format does not depend on the shares.
  Linear column_parallel(std::span<const Projection> projections);
  // Without its bias.
  Linear row_parallel(const Projection& projection);
  // As one GEMM, without biases. All must be in the format of `model`, which every rank names.
  Linear stacked(std::span<const Projection> projections, const Projection& model);
  // Empty if it is stored as floats. It reads floats in any case.
  std::optional<Linear> quantized_head(const Projection& head);

  const SchemeReport& report() const { return report_; }

 private:
  struct Part {
    Projection projection;
    std::shared_ptr<const StoredLayer> stored;  // Null for floats.
    std::optional<RowFormat> dense{};           // What a Gemm reads; empty for packed weights.
    Grouping grouping{};                        // Of stored codes that are to be packed.
  };

  std::shared_ptr<const StoredLayer> read(const Projection& projection) const;
  Part plan(const Projection& projection, std::shared_ptr<const StoredLayer> stored);
  std::optional<RowFormat> plan_floats(const Projection& projection);
  std::optional<RowFormat> plan_codes(const Projection& projection, const StoredLayer& layer);
  static bool can_follow(const Part& before, const Part& part);
  Linear load(std::span<const Part> parts);

  const CheckpointFormat& format_;
  TensorSource& source_;
  Uploader& upload_;
  Options options_;
  SchemeReport report_;
};

}  // namespace weft
