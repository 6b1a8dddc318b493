#include "weft/kernels/cpu/row_io.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/row_io.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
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

template <typename Half>
int widen_vectors(const std::byte* from, int count, float* to) {
  for (int i = 0; i < whole_vectors(count); i += lanes()) {
    const auto halves = hn::LoadU(As<Half>(), reinterpret_cast<const Half*>(from) + i);
    hn::StoreU(hn::PromoteTo(Floats(), halves), Floats(), to + i);
  }
  return whole_vectors(count);
}

// This and narrow() return how many elements they converted, and leave the rest to the caller.
int widen(DType dtype, const std::byte* from, int count, float* to) {
  if (dtype == DType::kBF16) return widen_vectors<hwy::bfloat16_t>(from, count, to);
  if (dtype == DType::kF16 && kExactF16) return widen_vectors<hwy::float16_t>(from, count, to);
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

// Returns the scale.
float quantize(const float* from, int count, DType dtype, std::byte* to) {
  const Floats floats;
  const int whole = whole_vectors(count);
  auto peaks = hn::Zero(floats);
  for (int i = 0; i < whole; i += lanes()) {
    peaks = hn::Max(hn::Abs(hn::LoadU(floats, from + i)), peaks);
  }
  float peak = hn::GetLane(hn::MaxOfLanes(floats, peaks));
  for (int i = whole; i < count; ++i) peak = std::max(peak, std::abs(from[i]));

  const float scale = peak / quantized_peak(dtype);
  const float divisor = scale > 0 ? scale : 1;
  const int done = dtype == DType::kI8 ? whole : 0;
  for (int i = 0; i < done; i += lanes()) {
    const auto steps = hn::Div(hn::LoadU(floats, from + i), hn::Set(floats, divisor));
    hn::StoreU(hn::DemoteTo(As<std::int8_t>(), hn::NearestInt(steps)), As<std::int8_t>(),
               reinterpret_cast<std::int8_t*>(to) + i);
  }
  for (int i = done; i < count; ++i) {
    const float steps = from[i] / divisor;
    from_floats({&steps, 1}, dtype, to + i);
  }
  return scale;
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
  to_floats(from.dtype, from.row(row) + done * size_of(from.dtype), {to + done, to + from.cols});
}

void store_row(const float* from, const Matrix& to, int row) {
  if (to.cols == 0) return;
  if (to.dtype == DType::kF32) {
    std::memcpy(to.row(row), from, to.row_bytes());
    return;
  }
  const int done = HWY_DYNAMIC_DISPATCH(narrow)(from, to.cols, to.dtype, to.row(row));
  from_floats({from + done, from + to.cols}, to.dtype, to.row(row) + done * size_of(to.dtype));
}

void store_row(const float* from, const Rows& to, int row) {
  if (!to.quantized()) return store_row(from, to.values, row);
  const Matrix& values = to.values;
  to.scales[row] = HWY_DYNAMIC_DISPATCH(quantize)(from, values.cols, values.dtype, values.row(row));
}

}  // namespace weft::cpu
#endif
