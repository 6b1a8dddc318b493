// The int8 product of many rows: CUTLASS's persistent wgmma kernel, with both scales and the bias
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

#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/launch.cuh"

#if defined(__CUDA_ARCH__) && !defined(CUTLASS_GDC_ENABLED)
#error "this CUTLASS would not wait for the kernel before it"
#endif

namespace weft::cuda {
namespace tiled {

namespace fusion = cutlass::epilogue::fusion;
using cute::_0;
using cute::_1;
using cute::Int;

// The values of K in one stage of the pipeline: the widest swizzle of shared memory.
constexpr int kStageDepth = 128;

// x_scale * (w_scale * sum) + bias
template <typename Shape, typename Out>
struct Dequantize {
  static constexpr auto kRound = cutlass::FloatRoundStyle::round_to_nearest;
  // Alignment 1: a chunk of rows starts at any scale.
  using XScale = fusion::Sm90ColBroadcast<0, Shape, float, float, cute::Stride<_1, _0, _0>, 1>;
  using WScale = fusion::Sm90RowBroadcast<0, Shape, float, float, cute::Stride<_0, _1, _0>, 1>;
  using Bias = fusion::Sm90RowBroadcast<0, Shape, Out, float, cute::Stride<_0, _1, _0>, 1>;
  using Multiply = fusion::Sm90Compute<cutlass::multiplies, float, float, kRound>;
  using MultiplyAdd = fusion::Sm90Compute<cutlass::homogeneous_multiply_add, Out, float, kRound>;
  using Tree = fusion::Sm90EVT<MultiplyAdd, XScale,
                               fusion::Sm90EVT<Multiply, WScale, fusion::Sm90AccFetch>, Bias>;

  static typename Tree::Arguments arguments(const Gemm& op) {
    return {{op.x.scales}, {{op.w.scales}, {}, {}}, {static_cast<const Out*>(op.bias.data)}, {}};
  }
};

// Two warpgroups take tiles in turns, so that the epilogue of one hides behind the sums of the
// other.
template <typename Shape, typename Cluster, typename Out>
struct Builder {
  using Arch = cutlass::arch::Sm90;
  using TensorOp = cutlass::arch::OpClassTensorOp;
  using RowMajor = cutlass::layout::RowMajor;
  using ColumnMajor = cutlass::layout::ColumnMajor;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, TensorOp, Shape, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, std::int32_t,
      float, void, RowMajor, 8, Out, RowMajor, 8, cutlass::epilogue::TmaWarpSpecialized,
      typename Dequantize<Shape, Out>::Tree>::CollectiveOp;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, TensorOp, std::int8_t, RowMajor, 16, std::int8_t, ColumnMajor, 16, std::int32_t, Shape,
      Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      cutlass::gemm::KernelTmaWarpSpecializedPingpong>::CollectiveOp;

  // A type of its own keeps the name that a profiler shows short.
  struct Kernel
      : cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue> {
  };
};

inline auto stride_of(const Matrix& matrix) {
  return cute::make_stride(matrix.stride, _1{}, std::int64_t{0});
}

}  // namespace tiled

template <Tile kTile, DType kOut>
void run_tiled(const Gemm& op, const Tiling& tiling, const Launcher& launcher) {
  using namespace tiled;
  using Out = std::conditional_t<kOut == DType::kBF16, cutlass::bfloat16_t, cutlass::half_t>;
  using Shape = cute::Shape<Int<kTile.rows>, Int<kTile.cols>, Int<kStageDepth>>;
  using Cluster = cute::Shape<Int<kTile.cluster_size>, _1, _1>;
  using Kernel = typename Builder<Shape, Cluster, Out>::Kernel;

  const Matrix& x = op.x.values;
  const Matrix& w = op.w.values;
  typename Kernel::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {x.rows, w.rows, x.cols, 1},
      {static_cast<const std::int8_t*>(x.data), stride_of(x),
       static_cast<const std::int8_t*>(w.data), stride_of(w)},
      {Dequantize<Shape, Out>::arguments(op), nullptr, stride_of(op.out),
       static_cast<Out*>(op.out.data), stride_of(op.out)}};
  using Order = decltype(arguments.scheduler.raster_order);
  arguments.scheduler.raster_order = tiling.rows_first ? Order::AlongM : Order::AlongN;
  arguments.scheduler.max_swizzle_size = tiling.swizzle;
  arguments.hw_info.sm_count = tiling.sm_count;

  const auto params = Kernel::to_underlying_arguments(arguments, nullptr);
  launch("multiplying int8 matrices", cutlass::device_kernel<Kernel>,
         {.blocks = Kernel::get_grid_shape(params),
          .threads = Kernel::get_block_shape(),
          .shared_bytes = Kernel::SharedStorageSize,
          .cluster_size = kTile.cluster_size},
         launcher, params);
}

}  // namespace weft::cuda
