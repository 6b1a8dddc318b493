// Where a model's tensors come from, and how a rank copies its part of one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "weft/kernels/core/matrix.h"

namespace weft {

// A tensor as the model's config implies it.
struct TensorSpec {
  enum class Kind : std::uint8_t {
    kMatrix,      // Stored as [rows, cols].
    kTransposed,  // Stored as [cols, rows].
    kBias,        // Stored as [rows]; cols is 1.
    kGain,        // Likewise, and near 1: a norm's weight.
  };

  std::string name;
  int rows = 0;
  int cols = 1;
  Kind kind = Kind::kMatrix;
};

// A tensor as its file describes it. The data may be unaligned, and of a size that belies the
// shape.
struct StoredTensor {
  std::string dtype;  // As safetensors spells it.
  std::vector<std::int64_t> shape;
  std::string_view data;
};

// Read-only, and valid until its source is next used. Threads may share it.
struct TensorView {
  Matrix stored;  // Possibly unaligned. A vector is one column.
  bool transposed = false;

  // Copies a block to host memory, converting it to the dtype of `to`. Reads nothing outside it.
  void read(Range rows, Range cols, const Matrix& to) const;
};

class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual bool has(const std::string& name) const = 0;
  // Whether it makes tensors up on demand, and so stores none.
  virtual bool is_made_up() const = 0;
  // The stored tensors "MODULE.NAME", by NAME.
  virtual std::map<std::string, StoredTensor> tensors_of(const std::string& module) const = 0;

  // Throws, naming the tensor, if it is missing or has another shape.
  TensorView open(const TensorSpec& tensor) {
    return {view(tensor), tensor.kind == TensorSpec::Kind::kTransposed};
  }

 private:
  virtual Matrix view(const TensorSpec& tensor) = 0;
};

// model.safetensors, or else the files that model.safetensors.index.json lists.
std::set<std::filesystem::path> weight_files(const std::filesystem::path& folder);
std::unique_ptr<TensorSource> open_safetensors(const std::filesystem::path& folder);

// Makes up any tensor from its name, normally distributed and the same on every rank.
std::unique_ptr<TensorSource> make_random_tensors(DType dtype);

}  // namespace weft
