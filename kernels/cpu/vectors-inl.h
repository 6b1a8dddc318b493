// Vector operations that Highway lacks. Included once per instruction set.
#if defined(WEFT_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_VECTORS_INL_H
#undef WEFT_VECTORS_INL_H
#else
#define WEFT_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Float8 = std::uint8_t;  // Highway has no such type, so its bits stand in.

// The bits of e4m3, moved to their places in a float16, are 1/256 of its value, subnormals too.
inline constexpr float kFloat8Shrinkage = 256;

template <typename Floats>
HWY_INLINE hn::Vec<Floats> widen_f8_shrunk(Floats floats,
                                           hn::Vec<hn::Rebind<Float8, Floats>> bytes) {
  const hn::Rebind<std::int16_t, Floats> words;
  const auto codes = hn::BitCast(hn::Rebind<std::int8_t, Floats>(), bytes);
  const auto bits = hn::ShiftLeft<7>(hn::PromoteTo(words, codes));
  // The exponent's highest bit now repeats the sign. Only NaN, all ones, carries into it.
  const auto flip = hn::And(hn::Add(bits, hn::Set(words, 0x80)), hn::Set(words, 0x4000));
  return hn::PromoteTo(floats,
                       hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), hn::Xor(bits, flip)));
}

template <typename Floats>
HWY_INLINE hn::Vec<Floats> widen_f8(Floats floats, hn::Vec<hn::Rebind<Float8, Floats>> bytes) {
  return hn::Mul(widen_f8_shrunk(floats, bytes), hn::Set(floats, kFloat8Shrinkage));
}

// Vectors whose lanes are added up together, which takes half the work of one at a time.
inline constexpr int kQuad = 4;

#if HWY_TARGET != HWY_SCALAR
template <typename Tag>
HWY_INLINE auto add_128_bit_blocks(Tag /*tag*/, hn::Vec<Tag> values) {
  if constexpr (hn::MaxLanes(Tag()) == kQuad) {
    return values;
  } else {
    const hn::Half<Tag> half;
    const auto sums = hn::Add(hn::LowerHalf(half, values), hn::UpperHalf(half, values));
    return add_128_bit_blocks(half, sums);
  }
}
#endif

// Writes the sum of the 32-bit lanes of each of kQuad vectors, all added in the same order.
template <typename Tag>
HWY_INLINE void store_totals([[maybe_unused]] Tag tag, const hn::Vec<Tag>* vectors,
                             hn::TFromD<Tag>* totals) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < kQuad; ++i) totals[i] = hn::GetLane(vectors[i]);
#else
  const hn::Repartition<std::uint64_t, Tag> pairs;
  const auto ab = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(tag, vectors[0], vectors[1]),
                                             hn::InterleaveUpper(tag, vectors[0], vectors[1])));
  const auto cd = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(tag, vectors[2], vectors[3]),
                                             hn::InterleaveUpper(tag, vectors[2], vectors[3])));
  const auto abcd = hn::Add(hn::BitCast(tag, hn::InterleaveLower(pairs, ab, cd)),
                            hn::BitCast(tag, hn::InterleaveUpper(pairs, ab, cd)));
  hn::StoreU(add_128_bit_blocks(tag, abcd), hn::Full128<hn::TFromD<Tag>>(), totals);
#endif
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
