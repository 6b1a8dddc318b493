#include "weft/engine/weights/stored_module.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace weft {
namespace {

using Shape = StoredModule::Shape;

std::string stored_name(DType dtype) {
  constexpr const char* kNames[] = {"F32", "F16", "BF16", "I8", "F8_E4M3", "I32"};
  return kNames[static_cast<int>(dtype)];
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::size_t count_of(const Shape& shape) {
  std::size_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

template <typename T>
std::int64_t integer_at(std::string_view data, std::size_t index) {
  T value;
  std::memcpy(&value, data.data() + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

StoredModule::StoredModule(const TensorSource& source, ModuleSpec spec)
    : spec_(std::move(spec)), tensors_(source.tensors_of(spec_.name)) {}

bool StoredModule::has_shape(const std::string& name, const Shape& shape) const {
  return squeezed(tensors_.at(name).shape) == squeezed(shape);
}

std::vector<std::string> StoredModule::others() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

Matrix StoredModule::matrix(const std::string& name, DType dtype, int rows, int cols) {
  const StoredTensor tensor = take(name, {rows, cols}, {{stored_name(dtype), size_of(dtype)}});
  return Matrix::dense(const_cast<char*>(tensor.data.data()), dtype, rows, cols);
}

std::vector<float> StoredModule::floats(const std::string& name, const Shape& shape) {
  const StoredTensor tensor = take(name, shape, {{"F32", 4}, {"F16", 2}, {"BF16", 2}});
  std::vector<float> values(count_of(shape));
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (tensor.dtype == stored_name(dtype)) to_floats(dtype, tensor.data.data(), values);
  }
  for (const float value : values) {
    if (!std::isfinite(value)) refuse(name, fmt::format("holds {}, not a finite number", value));
  }
  return values;
}

std::vector<std::int32_t> StoredModule::integers(const std::string& name, const Shape& shape,
                                                 int low, int high) {
  const StoredTensor tensor = take(name, shape, {{"I8", 1}, {"I32", 4}, {"I64", 8}});
  const auto at = tensor.dtype == "I8"    ? integer_at<std::int8_t>
                  : tensor.dtype == "I32" ? integer_at<std::int32_t>
                                          : integer_at<std::int64_t>;
  std::vector<std::int32_t> values(count_of(shape));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int64_t value = at(tensor.data, i);
    if (value < low || value > high) {
      refuse(name, fmt::format("holds {}, not a number from {} to {}", value, low, high));
    }
    values[i] = static_cast<std::int32_t>(value);
  }
  return values;
}

void StoredModule::allow_zeros(const std::string& name, std::string_view reason) {
  if (!has(name)) return;
  if (tensors_.at(name).data.find_first_not_of('\0') != std::string_view::npos) {
    refuse(name, fmt::format("is not zero, though {}", reason));
  }
  allow(name);
}

void StoredModule::refuse(const std::string& name, std::string_view problem) const {
  throw std::runtime_error(
      fmt::format("the tensor {} {}\n  the weights are damaged, or the config is not theirs: "
                  "download or quantize the model again",
                  full_name(name), problem));
}

StoredTensor StoredModule::take(const std::string& name, const Shape& shape,
                                const std::map<std::string, int>& dtypes) {
  if (!has(name)) refuse(name, "is missing, though the quantization config calls for it");
  const StoredTensor& tensor = tensors_.at(name);
  if (!dtypes.contains(tensor.dtype)) {
    std::vector<std::string> names;
    names.reserve(dtypes.size());
    for (const auto& [dtype, size] : dtypes) names.push_back(dtype);
    refuse(name,
           fmt::format("is {}, but the config implies {}", tensor.dtype, fmt::join(names, " or ")));
  }
  if (!has_shape(name, shape)) {
    refuse(name, fmt::format("has the shape [{}], but the config implies [{}]",
                             fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
  }
  const std::size_t bytes = count_of(shape) * dtypes.at(tensor.dtype);
  if (tensor.data.size() != bytes) {
    refuse(name, fmt::format("has {} bytes, but its shape needs {}", tensor.data.size(), bytes));
  }
  return std::move(tensors_.extract(name).mapped());
}

}  // namespace weft
