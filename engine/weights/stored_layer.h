// A quantized linear layer in the terms that all formats share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/engine/weights/stored_module.h"
#include "weft/kernels/core/stored_codes.h"

namespace weft {

// What a config says of a layer.
struct Scheme {
  enum class Numbers : std::uint8_t {
    kIntegers,  // (code - zero) * scale
    kFp8,       // code * scale
    kTable,     // table[code]
  };
  struct Inputs {
    DType dtype = DType::kI8;  // Or FP8.
    bool dynamic = true;
    bool symmetric = true;
    bool grouped = false;  // Scales are per group of inputs, and not per token.
  };

  Numbers numbers = Numbers::kIntegers;
  int bits = 8;
  bool packed = false;  // Codes are in words, and not a byte each.
  int group = 0;        // Inputs that share a scale, or 0 for all.
  int block = 1;        // Outputs that share a scale, or 0 for all.
  bool symmetric = true;
  bool act_order = false;          // A group's inputs need not be neighbours.
  std::optional<Inputs> inputs{};  // Empty if they are not quantized.

  int groups(int width) const { return group == 0 ? 1 : ceil_div(width, group); }
  int blocks(int outputs) const { return block == 0 ? 1 : ceil_div(outputs, block); }
};

// A number for each block of outputs and each group of inputs.
struct Grid {
  std::string tensor{};
  std::vector<float> values{};
  std::size_t block_step = 0;
  std::size_t group_step = 0;

  bool present() const { return !values.empty(); }
};

struct StoredLayer {
  Scheme scheme;
  std::string codes_tensor{};
  StoredCodes codes{};  // Host memory, possibly unaligned.
  Grid scales{};        // For a table: its 16 entries, in the place of groups.
  Grid zeros{};         // As codes. Absent, they are 2^(codes.bits - 1).
  std::vector<std::int32_t> group_of_input{};  // Empty if groups are runs of inputs.
  float input_scale = 1;                       // Unless the inputs are dynamic.
  std::int8_t input_zero = 0;
  std::shared_ptr<const void> memory{};  // Holds the codes, unless a file does.
};

// Weights with a plausible spread, the same on every rank.
StoredLayer make_random_layer(const Scheme& scheme, const ModuleSpec& module);

}  // namespace weft
