// Descriptions of arrays for Hopper's copy engine (TMA), which reads zeros outside of them.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/cuda/lines.h"

namespace weft::cuda {

// Copies one swizzled line of `box_rows` rows. Coordinates are a byte and a row.
// A line may also be half as long.
CUtensorMap map_lines(const Matrix& matrix, int box_rows, int line_bytes = kLineBytes);

// Likewise, but takes 8 rows of a part's upper half and 8 of its lower half in turn. The matrix is
// a stack of parts with a multiple of 16 rows each. Coordinates are a byte, 0, 0, the number of
// turns that it skips, and the part.
CUtensorMap map_halves_in_turn(const Matrix& matrix, int part_rows, int box_rows);

// A dense array [panels][units][unit_bytes].
struct UnitArray {
  const void* data = nullptr;
  int panels = 0;
  int units = 0;
  int unit_bytes = 0;  // A multiple of 16, up to 2,048.
};

// Copies whole units. Coordinates are 0, a unit and a panel.
CUtensorMap map_units(const UnitArray& array, int box_panels, int box_units);

}  // namespace weft::cuda
