#include "weft/kernels/cpu/row_io.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/row_io.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "weft/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
template <typename T>
using As = hn::Rebind<T, Floats>;

// Without F16C, Highway's float16 truncates and knows no infinity.
constexpr bool kExactF16 = HWY_TARGET <= HWY_AVX2;

int lanes() {
  return static_cast<int>(hn::Lanes(Floats()));
}

int whole_vectors(int count) {
  return count - count % lanes();
}

// Highway's own demotion truncates.
void store_bf16(hn::Vec<Floats> values, std::byte* to) {
  const As<std::uint32_t> words;
  const auto bits = hn::BitCast(words, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7FFF)));
  const auto is_nan = hn::RebindMask(words, hn::IsNaN(values));
  const auto result = hn::IfThenElse(is_nan, hn::Set(words, 0x7FC0), rounded);
  hn::StoreU(hn::DemoteTo(As<std::uint16_t>(), hn::BitCast(As<std::int32_t>(), result)),
             As<std::uint16_t>(), reinterpret_cast<std::uint16_t*>(to));
}

template <typename Stored>
int widen_vectors(const std::byte* from, int count, float* to) {
  const int done = whole_vectors(count);
#pragma GCC unroll 4
  for (std::ptrdiff_t i = 0; i < done; i += lanes()) {
    const auto stored = hn::LoadU(As<Stored>(), reinterpret_cast<const Stored*>(from) + i);
    if constexpr (std::is_same_v<Stored, Float8>) {
      hn::StoreU(widen_f8(Floats(), stored), Floats(), to + i);
    } else {
      hn::StoreU(hn::PromoteTo(Floats(), stored), Floats(), to + i);
    }
  }
  return done;
}

// This and narrow() return how many elements they converted, and leave the rest to the caller.
int widen(DType dtype, const std::byte* from, int count, float* to) {
  if (dtype == DType::kBF16) return widen_vectors<hwy::bfloat16_t>(from, count, to);
  if (dtype == DType::kF16 && kExactF16) return widen_vectors<hwy::float16_t>(from, count, to);
  if (dtype == DType::kF8 && kExactF16) return widen_vectors<Float8>(from, count, to);
  return 0;
}

int narrow(const float* from, int count, DType dtype, std::byte* to) {
  if (dtype != DType::kBF16 && !(dtype == DType::kF16 && kExactF16)) return 0;
  const As<hwy::float16_t> halves;
  for (int i = 0; i < whole_vectors(count); i += lanes()) {
    const auto values = hn::LoadU(Floats(), from + i);
    if (dtype == DType::kBF16) {
      store_bf16(values, to + 2 * i);
    } else {
      hn::StoreU(hn::DemoteTo(halves, values), halves, reinterpret_cast<hwy::float16_t*>(to) + i);
    }
  }
  return whole_vectors(count);
}

void store_f8(hn::Vec<Floats> values, std::byte* to) {
  const Floats floats;
  const As<std::int32_t> words;
  const auto bits_of = [&](auto vector) { return hn::BitCast(words, vector); };
  const auto magnitude = hn::Min(hn::Abs(values), hn::Set(floats, quantized_peak(DType::kF8)));
  const auto least_normal = bits_of(hn::Set(floats, 0x1p-6F));
  const auto power = hn::Max(hn::And(bits_of(magnitude), hn::Set(words, 0x7F800000)), least_normal);
  // The last place of this is an eighth of the power, so adding it rounds as e4m3 does.
  const auto rounder = hn::Mul(hn::BitCast(floats, power), hn::Set(floats, 0x1p20F));
  const auto eighths = hn::Sub(bits_of(hn::Add(magnitude, rounder)), bits_of(rounder));
  const auto sign = hn::And(hn::ShiftRight<24>(bits_of(values)), hn::Set(words, 0x80));
  const auto code = hn::Add(hn::ShiftRight<20>(hn::Sub(power, least_normal)), eighths);
  const auto is_nan = hn::RebindMask(words, hn::IsNaN(values));
  const auto result = hn::IfThenElse(is_nan, hn::Set(words, 0x7F), hn::Or(sign, code));
  hn::StoreU(hn::DemoteTo(As<std::uint8_t>(), result), As<std::uint8_t>(),
             reinterpret_cast<std::uint8_t*>(to));
}

void store_int8(hn::Vec<Floats> values, int zero, std::byte* to) {
  const auto bounded = hn::Clamp(values, hn::Set(Floats(), -255), hn::Set(Floats(), 255));
  const auto sums = hn::Add(hn::NearestInt(bounded), hn::Set(As<std::int32_t>(), zero));
  hn::StoreU(hn::DemoteTo(As<std::int8_t>(), sums), As<std::int8_t>(),
             reinterpret_cast<std::int8_t*>(to));
}

// The least range that holds the values and 0.
std::pair<float, float> range_of(const float* from, int count) {
  const Floats floats;
  auto lows = hn::Zero(floats);
  auto highs = hn::Zero(floats);
  for (int i = 0; i < whole_vectors(count); i += lanes()) {
    lows = hn::Min(hn::LoadU(floats, from + i), lows);
    highs = hn::Max(hn::LoadU(floats, from + i), highs);
  }
  float low = hn::GetLane(hn::MinOfLanes(floats, lows));
  float high = hn::GetLane(hn::MaxOfLanes(floats, highs));
  for (int i = whole_vectors(count); i < count; ++i) {
    low = std::min(low, from[i]);
    high = std::max(high, from[i]);
  }
  return {low, high};
}

std::pair<float, int> scale_and_zero(const float* from, int count, const RowFormat& format) {
  const Scaling& scaling = format.scaling;
  if (scaling.kind == Scaling::Kind::kFixed) return {scaling.scale, scaling.zero};
  const auto [low, high] = range_of(from, count);
  if (scaling.kind != Scaling::Kind::kAsymmetric) {
    return {std::max(high, std::abs(low)) / quantized_peak(format.dtype), 0};
  }
  const float scale = (high - low) / 255;
  return {scale, std::isnormal(scale) ? static_cast<int>(std::nearbyint(-128 - low / scale)) : 0};
}

// Values that share a scale. Returns that, and their zero point.
std::pair<float, int> quantize(const float* from, int count, const RowFormat& format,
                               std::byte* to) {
  const auto [scale, zero] = scale_and_zero(from, count, format);
  const float divisor = scale > 0 ? scale : 1;
  const bool int8 = format.dtype == DType::kI8;
  for (int i = 0; i < whole_vectors(count); i += lanes()) {
    const auto steps = hn::Div(hn::LoadU(Floats(), from + i), hn::Set(Floats(), divisor));
    int8 ? store_int8(steps, zero, to + i) : store_f8(steps, to + i);
  }
  for (int i = whole_vectors(count); i < count; ++i) {
    const float steps = from[i] / divisor;
    const float value = int8 ? std::nearbyint(steps) + static_cast<float>(zero) : steps;
    from_floats({&value, 1}, format.dtype, to + i);
  }
  return {scale, zero};
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(widen);
HWY_EXPORT(narrow);
HWY_EXPORT(quantize);

void load_row(const Matrix& from, int row, float* to) {
  if (from.cols == 0) return;
  if (from.dtype == DType::kF32) {
    std::memcpy(to, from.row(row), from.row_bytes());
    return;
  }
  const int done = HWY_DYNAMIC_DISPATCH(widen)(from.dtype, from.row(row), from.cols, to);
  if (done == from.cols) return;
  to_floats(from.dtype, from.row(row) + done * size_of(from.dtype), {to + done, to + from.cols});
}

void load_row(const Matrix& from, const InputScale& scale, int row, float* to) {
  load_row(from, row, to);
  const float factor = scale.per_row != nullptr ? scale.per_row[row] * scale.global : scale.global;
  if (factor == 1) return;
  for (float& value : std::span(to, from.cols)) value *= factor;
}

void store_row(const float* from, const Matrix& to, int row) {
  if (to.cols == 0) return;
  if (to.dtype == DType::kF32) {
    std::memcpy(to.row(row), from, to.row_bytes());
    return;
  }
  const int done = HWY_DYNAMIC_DISPATCH(narrow)(from, to.cols, to.dtype, to.row(row));
  if (done == to.cols) return;
  from_floats({from + done, from + to.cols}, to.dtype, to.row(row) + done * size_of(to.dtype));
}

void store_row(const float* from, const Rows& to, int row) {
  if (!to.quantized()) return store_row(from, to.values, row);
  const Rows one = to.slice({row, row + 1});
  const int group = to.has_groups() ? kScaleGroup : to.values.cols;
  for (int i = 0; i < to.scales_per_row(); ++i) {
    const int first = i * group;
    const auto [scale, zero] =
        HWY_DYNAMIC_DISPATCH(quantize)(from + first, std::min(group, to.values.cols - first),
                                       to.format(), one.values.row(0) + first);
    one.scales[i] = scale;
    if (one.zeros != nullptr) *one.zeros = zero;
  }
}

}  // namespace weft::cpu
#endif
