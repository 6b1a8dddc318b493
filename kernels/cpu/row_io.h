// The CPU operators compute on float32 rows. These move one row between that and a matrix.
#pragma once

#include "weft/kernels/core/matrix.h"

namespace weft::cpu {

// The float side has the matrix's `cols` elements. Narrowing rounds to the nearest even value.
void load_row(const Matrix& from, int row, float* to);
void load_row(const Matrix& from, const InputScale& scale, int row, float* to);
void store_row(const float* from, const Matrix& to, int row);
// Quantizes, and writes the row's scales and zero point, if the rows are int8 or FP8.
void store_row(const float* from, const Rows& to, int row);

}  // namespace weft::cpu
