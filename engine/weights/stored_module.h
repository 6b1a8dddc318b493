// The tensors of one linear layer in a checkpoint, each checked as it is taken.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/weights/tensor_source.h"

namespace weft {

// A whole linear layer, as the model's config implies it.
struct ModuleSpec {
  std::string name;
  int outputs = 0;
  int inputs = 0;
  bool transposed = false;  // A Conv1D, whose `weight` is [inputs, outputs].
  bool is_head = false;
  bool is_router = false;
};

// Names are those after the module's own. Shapes count as equal if they are so without their 1s.
// Every failure names the tensor.
class StoredModule {
 public:
  using Shape = std::vector<std::int64_t>;

  StoredModule(const TensorSource& source, ModuleSpec spec);

  const ModuleSpec& spec() const { return spec_; }
  std::string full_name(const std::string& name) const { return spec_.name + "." + name; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  // Of a tensor that it has.
  bool has_shape(const std::string& name, const Shape& shape) const;
  // The tensors that nothing took or allowed.
  std::vector<std::string> others() const;

  // In the file, so read-only and possibly unaligned.
  Matrix matrix(const std::string& name, DType dtype, int rows, int cols);
  // Finite, and stored as floats of 16 or 32 bits.
  std::vector<float> floats(const std::string& name, const Shape& shape);
  // From `low` to `high`, and stored in any integer type.
  std::vector<std::int32_t> integers(const std::string& name, const Shape& shape, int low,
                                     int high);
  void allow(const std::string& name) { tensors_.erase(name); }
  // For what a library saves though it means nothing. `reason` says why it must be 0.
  void allow_zeros(const std::string& name, std::string_view reason);

  [[noreturn]] void refuse(const std::string& name, std::string_view problem) const;

 private:
  // `dtypes` maps the accepted ones to their sizes.
  StoredTensor take(const std::string& name, const Shape& shape,
                    const std::map<std::string, int>& dtypes);

  ModuleSpec spec_;
  std::map<std::string, StoredTensor> tensors_;  // Not yet taken.
};

}  // namespace weft
