// Checkpoints put together tensor by tensor.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/engine/weights/config.h"
#include "weft/engine/weights/quantization.h"
#include "weft/tests/support/safetensors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {

struct Tensor {
  template <typename T>
  Tensor(std::string dtype, std::vector<int> shape, const std::vector<T>& values)
      : dtype(std::move(dtype)),
        shape(std::move(shape)),
        data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)) {}

  template <typename T>
  static Tensor full(const std::string& dtype, const std::vector<int>& shape, T value) {
    std::size_t count = 1;
    for (const int size : shape) count *= size;
    return {dtype, shape, std::vector<T>(count, value)};
  }
  static Tensor floats(const std::vector<int>& shape, float value) {
    return full("F32", shape, value);
  }
  static Tensor words(const std::vector<int>& shape, std::uint32_t value) {
    return full("I32", shape, value);
  }

  std::string dtype;
  std::vector<int> shape;
  std::string data;
};

using Tensors = std::map<std::string, Tensor>;

// Those of `changes` replace those of `tensors`.
inline Tensors with(const Tensors& tensors, Tensors changes) {
  changes.insert(tensors.begin(), tensors.end());
  return changes;
}

inline Tensors without(Tensors tensors, const std::string& name) {
  tensors.erase(name);
  return tensors;
}

class Checkpoint : public TempFolder {
 public:
  // `quantization` is the value of quantization_config, and `keys` the rest of config.json.
  Checkpoint(const std::string& quantization, const Tensors& tensors,
             const std::string& keys = "") {
    write("config.json", "{" + keys + R"("quantization_config": )" + quantization + "}");
    std::string header = R"({"__metadata__": {})";
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      header += ", \"" + name + R"(": {"dtype": ")" + tensor.dtype + R"(", "shape": [)";
      for (int i = 0; const int size : tensor.shape) {
        header += (i++ > 0 ? "," : "") + std::to_string(size);
      }
      header += R"(], "data_offsets": [)" + std::to_string(data.size());
      data += tensor.data;
      header += "," + std::to_string(data.size()) + "]}";
    }
    // Of an odd length, so that the data is unaligned.
    header += header.size() % 2 == 0 ? "}" : "} ";
    write("model.safetensors", safetensors<char>(header, {}) + data);
  }

  CheckpointFormat format() const {
    return read_checkpoint_format(path(), Config::read(path() / "config.json"));
  }
  std::unique_ptr<TensorSource> open() const { return open_safetensors(path()); }
};

// The config of compressed-tensors with one group for all linear layers.
inline std::string compressed(const std::string& format, const std::string& weights,
                              const std::string& inputs = "null", const std::string& keys = "") {
  return R"({"quant_method": "compressed-tensors", )" + keys + R"("format": ")" + format +
         R"(", "config_groups": {"g": {"targets": ["Linear"], "weights": )" + weights +
         R"(, "input_activations": )" + inputs + "}}}";
}

}  // namespace weft::test
