#include "weft/tests/device/device_test.h"

#include <cmath>

namespace weft::test {

void DeviceTest::SetUp() {
  device_ = make_test_device();
  if (!device_) GTEST_SKIP() << "no GPU";
  stream_ = device_->make_stream(StreamRole::kCompute);
}

void DeviceTest::TearDown() {
  if (stream_) stream_->synchronize();
}

std::vector<DType> DeviceTest::float_dtypes() const {
  if (on_cuda()) return {DType::kBF16, DType::kF16};
  return {DType::kBF16, DType::kF16, DType::kF32};
}

void DeviceTest::transfer(void* to, const void* from, std::size_t bytes) {
  stream_->copy(to, from, bytes);
  stream_->synchronize();
}

void* DeviceTest::poisoned(std::size_t bytes) {
  void* memory = buffers_.emplace_back(device_->allocate(bytes)).get();
  transfer(memory, std::vector<std::uint8_t>(bytes, 0xFF).data(), bytes);
  return memory;
}

Matrix DeviceTest::poisoned_matrix(DType dtype, int rows, int cols, int padding) {
  const std::int64_t stride = cols + padding;
  return {poisoned(rows * stride * size_of(dtype)), dtype, rows, cols, stride};
}

Rows DeviceTest::poisoned_rows(RowFormat format, int rows, int cols, int padding) {
  Rows result{.values = poisoned_matrix(format.dtype, rows, cols, padding),
              .scaling = format.scaling};
  if (!result.quantized()) return result;
  result.scales = static_cast<float*>(poisoned(sizeof(float) * rows * result.scales_per_row()));
  if (format.scaling.has_zeros()) {
    result.zeros = static_cast<std::int32_t*>(poisoned(sizeof(std::int32_t) * rows));
  }
  return result;
}

Matrix DeviceTest::matrix_of(std::span<const float> values, DType dtype, int rows, int cols,
                             int padding) {
  Matrix matrix{nullptr, dtype, rows, cols, cols + padding};
  std::vector<std::uint8_t> bytes(rows * matrix.stride * size_of(dtype), 0xFF);
  matrix.data = bytes.data();
  for (int r = 0; r < rows; ++r) from_floats(values.subspan(r * cols, cols), dtype, matrix.row(r));
  matrix.data = upload(bytes);
  return matrix;
}

Matrix DeviceTest::normal_matrix(DType dtype, int rows, int cols, float deviation, int padding) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(static_cast<std::size_t>(rows) * cols);
  for (float& value : values) value = normal(random_);
  return matrix_of(values, dtype, rows, cols, padding);
}

std::vector<double> DeviceTest::read(const Matrix& matrix) {
  if (matrix.bytes() == 0) return {};
  std::vector<std::byte> bytes =
      download(matrix.row(0), matrix.row(matrix.rows - 1) - matrix.row(0) + matrix.row_bytes());
  Matrix host = matrix;
  host.data = bytes.data();
  std::vector<float> row(matrix.cols);
  std::vector<double> values;
  for (int r = 0; r < matrix.rows; ++r) {
    to_floats(matrix.dtype, host.row(r), row);
    values.insert(values.end(), row.begin(), row.end());
  }
  return values;
}

std::vector<double> DeviceTest::read(const Rows& rows) {
  std::vector<double> values = read(rows.values);
  if (!rows.quantized()) return values;
  const std::size_t count = rows.values.rows;
  const std::vector<float> scales = download(rows.scales, count * rows.scales_per_row());
  const auto zeros = rows.zeros ? download(rows.zeros, count) : std::vector<std::int32_t>(count);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t row = i / rows.values.cols;
    const std::size_t group = rows.has_groups() ? i % rows.values.cols / kScaleGroup : 0;
    values[i] = (values[i] - zeros[row]) * scales[row * rows.scales_per_row() + group];
  }
  return values;
}

double unit_roundoff(DType dtype) {
  if (dtype == DType::kF8) return 0x1p-4;
  if (dtype == DType::kBF16) return 0x1p-8;
  return dtype == DType::kF16 ? 0x1p-11 : 0x1p-24;
}

::testing::AssertionResult all_close(std::span<const double> actual,
                                     std::span<const double> expected, double relative,
                                     double absolute) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double bound = absolute + relative * std::abs(expected[i]);
    if (std::abs(actual[i] - expected[i]) <= bound) continue;
    return ::testing::AssertionFailure()
           << "element " << i << " is " << actual[i] << ", not " << expected[i] << " +- " << bound;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace weft::test
