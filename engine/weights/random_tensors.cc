#include <functional>
#include <random>
#include <vector>

#include "weft/engine/weights/tensor_source.h"

namespace weft {
namespace {

// Drawing billions of values would take minutes, so each row is a window into one long draw.
class RandomTensors final : public TensorSource {
 public:
  explicit RandomTensors(DType dtype) : dtype_(dtype) {}

  bool has(const std::string& /*name*/) const override { return true; }
  bool is_made_up() const override { return true; }
  std::map<std::string, StoredTensor> tensors_of(const std::string& /*module*/) const override {
    return {};
  }

 private:
  static constexpr float kDeviation = 0.02F;  // What transformers initializes weights with.
  static constexpr int kRowStep = 37;
  static constexpr std::size_t kStarts = 4099;

  Matrix view(const TensorSpec& tensor) override {
    if (tensor.kind == TensorSpec::Kind::kGain) return {&one_, DType::kF32, tensor.rows, 1, 0};
    const bool transposed = tensor.kind == TensorSpec::Kind::kTransposed;
    const int rows = transposed ? tensor.cols : tensor.rows;
    const int cols = transposed ? tensor.rows : tensor.cols;
    const std::size_t start = std::hash<std::string>{}(tensor.name) % kStarts;
    draw_up_to(start + static_cast<std::size_t>(rows) * kRowStep + cols);
    return {&draws_[start * size_of(dtype_)], dtype_, rows, cols, kRowStep};
  }

  void draw_up_to(std::size_t count) {
    const std::size_t drawn = draws_.size() / size_of(dtype_);
    if (count <= drawn) return;
    std::vector<float> values(count - drawn);
    for (float& value : values) value = normal_(engine_);
    draws_.resize(count * size_of(dtype_));
    from_floats(values, dtype_, &draws_[drawn * size_of(dtype_)]);
  }

  DType dtype_;
  float one_ = 1;
  std::mt19937 engine_;
  std::normal_distribution<float> normal_{0, kDeviation};
  std::vector<std::byte> draws_;
};

}  // namespace

std::unique_ptr<TensorSource> make_random_tensors(DType dtype) {
  return std::make_unique<RandomTensors>(dtype);
}

}  // namespace weft
