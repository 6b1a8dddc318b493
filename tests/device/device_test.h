// A fixture for tests that run on whichever backend their program is linked with.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <span>
#include <vector>

#include "weft/engine/backend/device.h"

namespace weft::test {

// Null where the backend has no device.
std::unique_ptr<Device> make_test_device();

class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  Device& device() { return *device_; }
  Stream& stream() { return *stream_; }
  bool on_cuda() const { return device_->info().kind == DeviceKind::kCuda; }
  // The float types that the device computes in.
  std::vector<DType> float_dtypes() const;
  std::mt19937& random() { return random_; }

  // Device memory that lasts for the test, with all bits set: NaN in every float type.
  void* poisoned(std::size_t bytes);
  // With `padding` more columns of stride than of content.
  Matrix poisoned_matrix(DType dtype, int rows, int cols, int padding = 0);
  Rows poisoned_rows(RowFormat format, int rows, int cols, int padding = 0);
  // Row-major `values`, rounded to the dtype.
  Matrix matrix_of(std::span<const float> values, DType dtype, int rows, int cols, int padding = 0);
  Matrix normal_matrix(DType dtype, int rows, int cols, float deviation = 1, int padding = 0);

  template <typename T>
  T* upload(const std::vector<T>& values) {
    void* memory = poisoned(values.size() * sizeof(T));
    transfer(memory, values.data(), values.size() * sizeof(T));
    return static_cast<T*>(memory);
  }
  // These wait for the stream.
  template <typename T>
  std::vector<T> download(const T* memory, std::size_t count) {
    std::vector<T> values(count);
    transfer(values.data(), memory, count * sizeof(T));
    return values;
  }
  // Row-major and dense; quantized rows come back as the values that they stand for.
  std::vector<double> read(const Matrix& matrix);
  std::vector<double> read(const Rows& rows);

 private:
  void transfer(void* to, const void* from, std::size_t bytes);

  std::unique_ptr<Device> device_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_;
  std::mt19937 random_{1};
};

// Half the distance between 1 and the next value: the relative error of one rounding.
double unit_roundoff(DType dtype);

// Whether |actual - expected| <= absolute + relative * |expected| everywhere. NaN never passes.
::testing::AssertionResult all_close(std::span<const double> actual,
                                     std::span<const double> expected, double relative,
                                     double absolute);

}  // namespace weft::test
