#include "weft/kernels/core/check.h"

#include <fmt/core.h>

#include <cmath>
#include <stdexcept>

namespace weft {

void Checker::fail(std::string_view problem) const {
  throw std::invalid_argument(fmt::format("{}: {}", op_, problem));
}

void Checker::within(std::string_view name, std::int64_t value, std::int64_t low,
                     std::int64_t high) const {
  if (value < low || value > high)
    fail(fmt::format("{} is {}, not from {} to {}", name, value, low, high));
}

void Checker::floats(std::string_view name, const Matrix& matrix) const {
  if (!is_float(matrix.dtype)) {
    fail(fmt::format("{} is {}, not a float type of 16 or 32 bits", name, name_of(matrix.dtype)));
  }
  this->matrix(name, matrix, matrix.dtype, matrix.rows, matrix.cols);
}

void Checker::matrix(std::string_view name, const Matrix& matrix, DType dtype, int rows,
                     int cols) const {
  if (matrix.rows < 0 || matrix.cols < 0) {
    fail(fmt::format("{} has the negative shape [{}, {}]", name, matrix.rows, matrix.cols));
  }
  if (matrix.dtype != dtype || matrix.rows != rows || matrix.cols != cols) {
    fail(fmt::format("{} is {} [{}, {}], expected {} [{}, {}]", name, name_of(matrix.dtype),
                     matrix.rows, matrix.cols, name_of(dtype), rows, cols));
  }
  if (matrix.stride < cols) {
    fail(fmt::format("{} has stride {}, less than its {} columns", name, matrix.stride, cols));
  }
  if (!matrix.present() && matrix.bytes() > 0) fail(fmt::format("{} has no data", name));
}

void Checker::optional(std::string_view name, const Matrix& matrix, DType dtype, int rows,
                       int cols) const {
  if (matrix.present()) this->matrix(name, matrix, dtype, rows, cols);
}

void Checker::rows(std::string_view name, const Rows& view, DType dtype, int rows, int cols) const {
  matrix(name, view.values, view.quantized() ? view.values.dtype : dtype, rows, cols);
  if (!view.quantized()) return;
  const auto refuse = [&](std::string_view problem) {
    fail(fmt::format("{} is {} {}", name, name_of(view.values.dtype), problem));
  };
  const Scaling& scaling = view.scaling;
  const bool int8 = view.values.dtype == DType::kI8;
  if (size_of(view.values.dtype) != 1) refuse("but must be floats, int8 or FP8");
  if (view.scales == nullptr && rows > 0 && view.scales_per_row() > 0) refuse("but has no scales");
  if (scaling.kind == Scaling::Kind::kPerGroup && int8) refuse("and cannot have scales per group");
  if (scaling.has_zeros() && !int8) refuse("and cannot have zero points");
  if (scaling.zero != 0 && scaling.kind != Scaling::Kind::kFixed) {
    refuse("with a fixed zero point, which needs a fixed scale");
  }
  if (rows > 0 && scaling.has_zeros() != (view.zeros != nullptr)) {
    refuse("and must have zero points if, and only if, its scaling has them");
  }
  if (scaling.kind == Scaling::Kind::kFixed &&
      !(std::isnormal(scaling.scale) && scaling.scale > 0)) {
    refuse("with a fixed scale that is not a positive number");
  }
}

void Checker::aligned(std::string_view name, const Matrix& matrix) const {
  const auto address = reinterpret_cast<std::uintptr_t>(matrix.data);
  const std::size_t stride_bytes = matrix.stride * size_of(matrix.dtype);
  if (matrix.bytes() > 0 && (address | stride_bytes | matrix.row_bytes()) % 16 != 0) {
    fail(fmt::format("the rows of {} ({} {} columns, stride {}) must start and end on 16 bytes",
                     name, matrix.cols, name_of(matrix.dtype), matrix.stride));
  }
}

}  // namespace weft
