#include "weft/kernels/cuda/tensor_map.h"

#include <cudaTypedefs.h>

#include <span>

#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {
namespace {

constexpr std::string_view kDescribing = "describing an operand for the copy engine";

// Looked up, because a program that links the driver does not start without one.
auto find_encoder() {
  constexpr int kVersion = 12000;
  void* function = nullptr;
  ensure(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kVersion,
                                          cudaEnableDefault),
         kDescribing);
  if (function == nullptr) ensure(cudaErrorSymbolNotFound, kDescribing);
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

CUtensorMap encode(const void* data, CUtensorMapDataType type, std::span<const cuuint64_t> sizes,
                   const cuuint64_t* stride_bytes, const cuuint32_t* box,
                   CUtensorMapSwizzle swizzle) {
  static const auto encoder = find_encoder();
  constexpr cuuint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  CUtensorMap map{};
  const CUresult result =
      encoder(&map, type, sizes.size(), const_cast<void*>(data), sizes.data(), stride_bytes, box,
              kEveryElement, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) ensure(cudaErrorInvalidValue, kDescribing);
  return map;
}

}  // namespace

CUtensorMap map_lines(const Matrix& matrix, int box_rows, int line_bytes) {
  const cuuint64_t sizes[] = {matrix.row_bytes(), static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t stride_bytes = matrix.stride * size_of(matrix.dtype);
  const cuuint32_t box[] = {static_cast<cuuint32_t>(line_bytes), static_cast<cuuint32_t>(box_rows)};
  return encode(matrix.data, CU_TENSOR_MAP_DATA_TYPE_UINT8, sizes, &stride_bytes, box,
                line_bytes == kLineBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B);
}

CUtensorMap map_halves_in_turn(const Matrix& matrix, int part_rows, int box_rows) {
  constexpr cuuint32_t kTurn = 8;
  const cuuint64_t half = part_rows / 2;
  const cuuint64_t pitch = matrix.stride * size_of(matrix.dtype);
  const cuuint64_t sizes[] = {matrix.row_bytes(), kTurn, 2, half / kTurn, matrix.rows / (2 * half)};
  const cuuint64_t stride_bytes[] = {pitch, half * pitch, kTurn * pitch, 2 * half * pitch};
  const cuuint32_t box[] = {kLineBytes, kTurn, 2, box_rows / (2 * kTurn), 1};
  return encode(matrix.data, CU_TENSOR_MAP_DATA_TYPE_UINT8, sizes, stride_bytes, box,
                CU_TENSOR_MAP_SWIZZLE_128B);
}

// In the widest elements, since a box has at most 256 along a side.
CUtensorMap map_units(const UnitArray& array, int box_panels, int box_units) {
  const cuuint32_t unit_bytes = array.unit_bytes;
  const cuuint32_t unit = unit_bytes / sizeof(std::uint64_t);
  const cuuint64_t sizes[] = {unit, static_cast<cuuint64_t>(array.units),
                              static_cast<cuuint64_t>(array.panels)};
  const cuuint64_t stride_bytes[] = {unit_bytes, unit_bytes * sizes[1]};
  const cuuint32_t box[] = {unit, static_cast<cuuint32_t>(box_units),
                            static_cast<cuuint32_t>(box_panels)};
  return encode(array.data, CU_TENSOR_MAP_DATA_TYPE_UINT64, sizes, stride_bytes, box,
                CU_TENSOR_MAP_SWIZZLE_NONE);
}

}  // namespace weft::cuda
