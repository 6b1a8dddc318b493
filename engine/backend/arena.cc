#include "weft/engine/backend/arena.h"

#include <fmt/core.h>

#include <stdexcept>

namespace weft {
namespace {

std::size_t aligned_bytes(DType dtype, int rows, int cols) {
  const std::size_t bytes = Matrix::dense(nullptr, dtype, rows, cols).bytes();
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

}  // namespace

std::size_t Arena::bytes_for(DType dtype, int rows, int cols) {
  const std::size_t scales = is_float(dtype) ? 0 : aligned_bytes(DType::kF32, 1, rows);
  return aligned_bytes(dtype, rows, cols) + scales;
}

Matrix Arena::matrix(DType dtype, int rows, int cols) {
  const std::size_t bytes = aligned_bytes(dtype, rows, cols);
  if (bytes > capacity_ - used_) {
    throw std::logic_error(fmt::format("an arena of {} bytes, {} in use, cannot hold {} [{}, {}]",
                                       capacity_, used_, name_of(dtype), rows, cols));
  }
  const Matrix matrix = Matrix::dense(memory_.get() + used_, dtype, rows, cols);
  used_ += bytes;
  return matrix;
}

Rows Arena::rows(DType dtype, int rows, int cols) {
  const Matrix values = matrix(dtype, rows, cols);
  if (is_float(dtype)) return {values};
  return {values, static_cast<float*>(matrix(DType::kF32, 1, rows).data)};
}

}  // namespace weft
