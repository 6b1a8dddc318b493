// Turning a packet's float32 values into int8 or FP8.
#pragma once

#include <cfloat>
#include <cstdint>

#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {

// Rounds to the nearest even value and adds `zero`; the sums must fit int8. It uses no conversion,
// which runs at an eighth of the rate of an addition.
__device__ inline uint2 to_int8(const Floats& floats, int zero) {
  constexpr float kUnitInLastPlace = 0x1.8p23F;  // Adding it leaves the integer in the low bits.
  const auto bits = [&](int i) { return __float_as_uint(floats[i] + kUnitInLastPlace) + zero; };
  const auto two = [&](int i) { return __byte_perm(bits(i), bits(i + 1), 0x40); };
  return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
}

#if __CUDA_ARCH__ >= 890
__device__ inline unsigned to_fp8(float low, float high) {
  std::uint16_t pair = 0;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#else
// The toolkit's fallback branches over the bits of a double.
// Adding 2^20 times the value's power of two, or that of FP8's subnormals, rounds it to 3 bits.
// Scaled by 2^-120, float32's exponent field is FP8's. NaN keeps all its bits set.
__device__ inline unsigned to_fp8(float value) {
  const float magnitude = fabsf(value) > 448 ? 448 : fabsf(value);
  const float power = __uint_as_float(__float_as_uint(fmaxf(magnitude, 0x1p-6F)) & 0x7F800000);
  const float rounded = fmaf(power, -0x1p20F, fmaf(power, 0x1p20F, magnitude));
  return (__float_as_uint(rounded * 0x1p-120F) >> 20 & 0x7F) |
         (__float_as_uint(value) >> 24 & 0x80);
}

__device__ inline unsigned to_fp8(float low, float high) {
  return to_fp8(low) | to_fp8(high) << 8;
}
#endif

// Rounds to the nearest even value, and saturates.
__device__ inline uint2 to_fp8(const Floats& floats) {
  const auto two = [&](int i) { return to_fp8(floats[i], floats[i + 1]); };
  return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
}

class Quantizer {
 public:
  __device__ Quantizer(DType dtype, float scale, int zero = 0)
      : fp8_(dtype == DType::kF8),
        scale_(scale),
        inverse_(scale >= FLT_MIN ? 1 / scale : 0),
        zero_(zero) {}

  __device__ static Quantizer symmetric(DType dtype, float peak) {
    return {dtype, peak / quantized_peak(dtype)};
  }
  __device__ static Quantizer asymmetric(float low, float high) {
    const float scale = (high - low) / 255;
    return {DType::kI8, scale, scale >= FLT_MIN ? __float2int_rn(-128 - low / scale) : 0};
  }

  __device__ float scale() const { return scale_; }
  __device__ int zero() const { return zero_; }

  // For values that are known to fit.
  __device__ uint2 operator()(const Floats& floats) const {
    const Floats steps = map([&](float value) { return quotient(value); }, floats);
    return fp8_ ? to_fp8(steps) : to_int8(steps, zero_);
  }

  // Makes values fit, before a quotient could overflow. NaN stays NaN.
  __device__ Floats saturated(const Floats& floats) const {
    const float peak = quantized_peak(DType::kF8);
    const float low = (fp8_ ? -peak : INT8_MIN - zero_) * scale_;
    const float high = (fp8_ ? peak : INT8_MAX - zero_) * scale_;
    return map(
        [=](float value) {
          asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(low));
          asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(high));
          return value;
        },
        floats);
  }

 private:
  // value / scale without a division, which is as slow as a conversion. One Newton step makes it
  // exact enough for ties to fall as a division's do.
  __device__ float quotient(float value) const {
    const float rough = value * inverse_;
    return fmaf(fmaf(-rough, scale_, value), inverse_, rough);
  }

  bool fp8_;
  float scale_;
  float inverse_;
  int zero_;
};

}  // namespace weft::cuda
