// The product of many rows: CUTLASS's persistent wgmma kernel, with both scales and the bias
// applied in its epilogue.
#pragma once

// Compiles in the kernel's await_previous_kernel() and admit_next_kernel(). Only its loading warps
// wait; the others touch the scales and the output after they have received a loaded tile.
#define CUTLASS_ENABLE_GDC_FOR_SM90

#include <cute/tensor.hpp>
// After CuTe, which the headers below use without including it.
#include <cutlass/device_kernel.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include <type_traits>

#include "weft/kernels/cuda/gemm/epilogue.cuh"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/launch.cuh"

#if defined(__CUDA_ARCH__) && !defined(CUTLASS_GDC_ENABLED)
#error "this CUTLASS would not wait for the kernel before it"
#endif

namespace weft::cuda {
namespace tiled {

using cute::Int;

// The part of a row in one stage of the pipeline: the widest swizzle of shared memory.
constexpr int kStageBytes = 128;
constexpr int kFp8MmaDepth = 32;

template <DType kOperands>
using ElementOf = std::conditional_t<
    is_float(kOperands),
    std::conditional_t<kOperands == DType::kF16, cutlass::half_t, cutlass::bfloat16_t>,
    std::conditional_t<kOperands == DType::kF8, cutlass::float_e4m3_t, std::int8_t>>;

template <DType kOperands, int kRows, int kCols, int kClusterSize, bool kZeroPoints>
struct Builder {
  using Arch = cutlass::arch::Sm90;
  using TensorOp = cutlass::arch::OpClassTensorOp;
  using RowMajor = cutlass::layout::RowMajor;
  using ColumnMajor = cutlass::layout::ColumnMajor;
  using Element = ElementOf<kOperands>;
  using Sum = std::conditional_t<kOperands == DType::kI8, std::int32_t, float>;
  using Shape = cute::Shape<Int<kRows>, Int<kCols>, Int<kStageBytes / size_of(kOperands)>>;
  using Cluster = cute::Shape<Int<kClusterSize>, _1, _1>;
  using Finisher = Finish<Shape, kZeroPoints>;
  static constexpr int kAlignment = 16 / size_of(kOperands);

  // Two warpgroups take tiles in turns, so that the epilogue of one hides behind the sums of the
  // other. FP8 holds each sum twice (see Tiling::fp8_run), so they must share a large tile.
  static constexpr bool kShared = kOperands == DType::kF8 && kRows == kLargeTile.rows;
  using Schedule = std::conditional_t<kShared, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                                      cutlass::gemm::KernelTmaWarpSpecializedPingpong>;
  using EpilogueSchedule =
      std::conditional_t<kShared, cutlass::epilogue::TmaWarpSpecializedCooperative,
                         cutlass::epilogue::TmaWarpSpecialized>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, TensorOp, Shape, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, Sum, float,
      void, RowMajor, 8, HalfBits, RowMajor, 8, EpilogueSchedule,
      typename Finisher::Tree>::CollectiveOp;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, TensorOp, Element, RowMajor, kAlignment, Element, ColumnMajor, kAlignment, Sum, Shape,
      Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      Schedule>::CollectiveOp;

  // A type of its own keeps the name that a profiler shows short.
  struct Kernel
      : cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue> {
  };
};

inline auto stride_of(const Matrix& matrix) {
  return cute::make_stride(matrix.stride, _1{}, std::int64_t{0});
}

}  // namespace tiled

template <DType kOperands, Tile kTile, bool kZeroPoints>
void run_tiled(const Gemm& op, const Tiling& tiling, const Launcher& launcher) {
  using namespace tiled;
  using Built = Builder<kOperands, kTile.rows, kTile.cols, kTile.cluster_size, kZeroPoints>;
  using Kernel = typename Built::Kernel;
  using Element = ElementOf<kOperands>;

  const Matrix& x = op.x.values;
  const Matrix& w = op.w.values;
  typename Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                       {x.rows, w.rows, x.cols, 1},
                                       {static_cast<const Element*>(x.data), stride_of(x),
                                        static_cast<const Element*>(w.data), stride_of(w)},
                                       {Built::Finisher::arguments(op), nullptr, stride_of(op.out),
                                        static_cast<HalfBits*>(op.out.data), stride_of(op.out)}};
  if constexpr (kOperands == DType::kF8) {
    arguments.mainloop.mma_promotion_interval = tiling.fp8_run / kFp8MmaDepth;
  }
  using Order = decltype(arguments.scheduler.raster_order);
  arguments.scheduler.raster_order = tiling.rows_first ? Order::AlongM : Order::AlongN;
  arguments.scheduler.max_swizzle_size = tiling.swizzle;
  arguments.hw_info.sm_count = tiling.sm_count;

  const auto params = Kernel::to_underlying_arguments(arguments, nullptr);
  launch("multiplying many rows", cutlass::device_kernel<Kernel>,
         {.blocks = Kernel::get_grid_shape(params),
          .threads = Kernel::get_block_shape(),
          .shared_bytes = Kernel::SharedStorageSize,
          .cluster_size = kTile.cluster_size},
         launcher, params);
}

}  // namespace weft::cuda
