// What the tiled kernel does with its sums: x_scale * (w_scale * (sum - x_zero * w_sum)) + bias,
// rounded to 16 bits. To CUTLASS the bias and the output are mere bits, so one instance writes
// bfloat16 and float16.
#pragma once

#include <cute/tensor.hpp>
// After CuTe, which the header below uses without including it.
#include <cutlass/epilogue/collective/collective_builder.hpp>

#include "weft/kernels/core/gemm.h"

namespace weft::cuda::tiled {

namespace fusion = cutlass::epilogue::fusion;
using cute::_0;
using cute::_1;
using HalfBits = std::uint16_t;

// The root of the epilogue's tree. Its members are those that CUTLASS asks of a node.
struct ScaleAndRound : fusion::Sm90VisitorImpl<> {
  struct Arguments {
    DType out;
  };
  using Params = Arguments;

  static Params to_underlying_arguments(const auto&, const Arguments& arguments, void*) {
    return arguments;
  }
  static std::size_t get_workspace_size(const auto&, const Arguments&) { return 0; }

  ScaleAndRound() = default;
  __host__ __device__ ScaleAndRound(const Params& params, const SharedStorage&) : out(params.out) {}

  struct Callbacks : fusion::EmptyConsumerStoreCallbacks {
    template <int kCount>
    using Floats = cutlass::Array<float, kCount>;
    template <int kCount>
    using Bits = cutlass::Array<HalfBits, kCount>;

    template <int kCount>
    using Integers = cutlass::Array<std::int32_t, kCount>;

    template <int kCount>
    CUTLASS_DEVICE Bits<kCount> visit(Integers<kCount> sums, int, int, int,
                                      const Floats<kCount>& x_scales,
                                      const Floats<kCount>& w_scales, const Bits<kCount>& biases,
                                      const Integers<kCount>& x_zeros,
                                      const Integers<kCount>& w_sums) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] -= x_zeros[i] * w_sums[i];
      return visit(sums, 0, 0, 0, x_scales, w_scales, biases);
    }

    template <typename Sum, int kCount>
    CUTLASS_DEVICE Bits<kCount> visit(const cutlass::Array<Sum, kCount>& sums, int, int, int,
                                      const Floats<kCount>& x_scales,
                                      const Floats<kCount>& w_scales, const Bits<kCount>& biases) {
      Floats<kCount> products;
#pragma unroll
      for (int i = 0; i < kCount; ++i) products[i] = w_scales[i] * static_cast<float>(sums[i]);
      if (out == DType::kF16) return finish<cutlass::half_t>(products, x_scales, biases);
      return finish<cutlass::bfloat16_t>(products, x_scales, biases);
    }

    template <typename Half, int kCount>
    CUTLASS_DEVICE static Bits<kCount> finish(Floats<kCount> values, const Floats<kCount>& x_scales,
                                              const Bits<kCount>& biases) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        values[i] = fmaf(x_scales[i], values[i], static_cast<float>(Half::bitcast(biases[i])));
      }
      const auto halves = cutlass::NumericArrayConverter<Half, float, kCount>()(values);
      return reinterpret_cast<const Bits<kCount>&>(halves);
    }

    DType out;
  };

  template <bool, typename Context>
  CUTLASS_DEVICE Callbacks get_consumer_store_callbacks(const Context&) {
    return {{}, out};
  }

  DType out;
};

template <typename Shape, bool kZeroPoints>
struct Finish {
  // Alignment 1: a chunk of rows starts at any scale.
  template <typename T>
  using PerRow = fusion::Sm90ColBroadcast<0, Shape, T, T, cute::Stride<_1, _0, _0>, 1>;
  template <typename T>
  using PerColumn = fusion::Sm90RowBroadcast<0, Shape, T, T, cute::Stride<_0, _1, _0>, 1>;
  template <typename... More>
  using TreeWith =
      fusion::Sm90EVT<ScaleAndRound, PerRow<float>, PerColumn<float>, PerColumn<HalfBits>, More...>;
  using Tree =
      std::conditional_t<kZeroPoints, TreeWith<PerRow<std::int32_t>, PerColumn<std::int32_t>>,
                         TreeWith<>>;

  // Each vector comes with the value that stands in when it is absent.
  static typename Tree::Arguments arguments(const Gemm& op) {
    const bool scaled = op.x.quantized();
    const typename PerRow<float>::Arguments x_scales{scaled ? op.x.scales : nullptr, 1};
    const typename PerColumn<float>::Arguments w_scales{scaled ? op.w.scales : nullptr, 1};
    const typename PerColumn<HalfBits>::Arguments bias{static_cast<const HalfBits*>(op.bias.data),
                                                       0};
    if constexpr (kZeroPoints) {
      return {x_scales,
              w_scales,
              bias,
              typename PerRow<std::int32_t>::Arguments{op.x.zeros},
              typename PerColumn<std::int32_t>::Arguments{op.w_sums},
              ScaleAndRound::Arguments{op.out.dtype}};
    } else {
      return {x_scales, w_scales, bias, {op.out.dtype}};
    }
  }
};

}  // namespace weft::cuda::tiled
