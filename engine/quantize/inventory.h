// The tensors of an unquantized checkpoint, and which of them write and read the same channels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/engine/model/spec.h"
#include "weft/engine/weights/tensor_source.h"

namespace weft::quantize {

// The channels that one GEMM of the model reads.
struct GemmInput {
  int width = 0;
  // With grouped heads, `repeats` consecutive heads mix the rows of one head of values.
  int head_size = 1;
  int repeats = 1;

  int sources() const { return width / repeats; }
  int source_of(int channel) const {
    return channel / (head_size * repeats) * head_size + channel % head_size;
  }
};

struct Part {
  TensorSpec tensor;  // As transformers saves it.
  // Where it is read from. That may have another name, and hold other projections too.
  TensorSpec source;
  int first_row = 0;
  // Indices into Inventory::inputs.
  std::optional<int> reads{};   // Its columns multiply these channels, and it is to be quantized.
  std::optional<int> writes{};  // These channels are proportional to its rows.
  int first_written = 0;        // The rows before it, of other projections, are not among those.
  float offset = 0;             // What the model adds to each value before it multiplies.
  std::string role{};           // Of a linear layer: its module's name within a block.

  double elements() const { return static_cast<double>(tensor.rows) * tensor.cols; }
};

struct Inventory {
  std::vector<GemmInput> inputs;  // In the order in which a step multiplies them.
  std::vector<Part> parts;
};

Inventory take_inventory(const ModelSpec& spec, const TensorSource& source);

}  // namespace weft::quantize
