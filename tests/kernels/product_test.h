// What the tests of quantized matrix products share.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "weft/tests/device/device_test.h"
#include "weft/tests/support/errors.h"

namespace weft::test {

// On both sides of each point at which a device changes its kernel.
inline constexpr std::array kProductRows{1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 300, 1100};

class ProductTest : public DeviceTest {
 protected:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random()); }
  float uniform(float low, float high) {
    return std::uniform_real_distribution(low, high)(random());
  }

  std::vector<float> sparse_signs(int rows, int cols) {
    std::vector<float> values(static_cast<std::size_t>(rows) * cols);
    const int spread = std::max(static_cast<int>(std::sqrt(cols)) / 2, 1);
    std::ranges::generate(values, [&] { return between(1, spread) == 1 ? between(-1, 1) : 0; });
    return values;
  }

  std::vector<GemmEngine> engines() const {
    if (!on_cuda()) return {GemmEngine::kAuto};
    return {GemmEngine::kAuto, GemmEngine::kOwn, GemmEngine::kBlas};
  }

  // Poisoned, in a band of a row above and below and of `margin` columns on either side.
  Matrix guarded_matrix(DType dtype, int rows, int cols, int margin) {
    return poisoned_matrix(dtype, rows + 2, cols + 2 * margin)
        .slice_rows({1, rows + 1})
        .slice_cols({margin, margin + cols});
  }

  bool band_is_intact(const Matrix& guarded) {
    const std::int64_t pitch = guarded.row(1) - guarded.row(0);
    const std::int64_t margin = (pitch - guarded.row_bytes()) / 2;
    std::vector<std::byte> bytes = download(guarded.row(-1) - margin, (guarded.rows + 2) * pitch);
    for (int row = 1; row <= guarded.rows; ++row) {
      std::fill_n(bytes.begin() + row * pitch + margin, guarded.row_bytes(), std::byte{0xFF});
    }
    return std::ranges::count(bytes, std::byte{0xFF}) == std::ssize(bytes);
  }

  // A copy with NaN, or for int8 with -1, after each row and in the rows that follow.
  Matrix among_poison(const Matrix& from) {
    constexpr int kSpareRows = 16;
    const Matrix to = poisoned_matrix(from.dtype, from.rows + kSpareRows, from.cols, 32);
    for (int r = 0; r < from.rows; ++r) stream().copy(to.row(r), from.row(r), from.row_bytes());
    return to.slice_rows({0, from.rows});
  }

  const std::int32_t* sums_of(const Matrix& w) {
    std::vector<std::int32_t> sums(w.rows);
    for (int i = 0; const double code : read(w)) sums[i++ / w.cols] += static_cast<int>(code);
    return upload(sums);
  }

  // x * transpose(w) + bias, of dense rows. The bias may be empty.
  static std::vector<double> product(std::span<const double> x, std::span<const double> w,
                                     std::span<const double> bias, int rows, int cols) {
    const std::size_t depth = rows == 0 ? 0 : x.size() / rows;
    std::vector<double> out;
    for (int m = 0; m < rows; ++m) {
      const double* row = x.data() + m * depth;
      for (int n = 0; n < cols; ++n) {
        const double start = bias.empty() ? 0 : bias[n];
        out.push_back(std::transform_reduce(row, row + depth, w.data() + n * depth, start));
      }
    }
    return out;
  }

  // One rounding of the result, and float32 roundings of `depth` products of about 1.
  ::testing::AssertionResult holds_sums(const Matrix& out, std::span<const double> expected,
                                        int depth) {
    return all_close(read(out), expected.first(static_cast<std::size_t>(out.rows) * out.cols),
                     unit_roundoff(out.dtype), 8 * depth * unit_roundoff(DType::kF32));
  }

  template <typename Operator, typename Change>
  std::string refusal_after(Operator op, Change change) {
    change(op);
    return error_of([&] { stream().launch(op); });
  }
};

}  // namespace weft::test
