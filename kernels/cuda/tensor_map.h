// Descriptions of arrays for Hopper's copy engine (TMA), which reads zeros outside of them.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/cuda/lines.h"

namespace weft::cuda {

// Copies one swizzled line of `box_rows` rows. Coordinates are a byte and a row.
CUtensorMap map_lines(const Matrix& matrix, int box_rows);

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
