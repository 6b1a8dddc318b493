#include "weft/kernels/cpu/panel_decoder.h"

#include <bit>

#include "weft/kernels/cpu/panel_order.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/panel_decoder.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file once per instruction set.
#include "weft/kernels/cpu/dot_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

using Math = Arithmetic<float>;
using Floats = Math::Sums;
constexpr Math::SumTag kFloats;
constexpr hn::RebindToUnsigned<Math::SumTag> kWords;
constexpr hn::RebindToSigned<Math::SumTag> kInts;
using Words = hn::Vec<decltype(kWords)>;
constexpr int kLanes = Math::kLanes;
static_assert(kPairWords % kLanes == 0);
// A whole tile, but on the old CPUs with short vectors, which are not worth the code.
constexpr int kUnrolledVectors = kLanes >= 8 ? 8 : 1;

// A float32 is rounded to a dtype of d fewer bits by adding 2^d times its size and taking that off
// again. This is 2^d, or 0 for float32. It leaves room for weights of up to 2^110.
float rounding_factor(DType dtype) {
  if (dtype == DType::kF32) return 0;
  return dtype == DType::kF16 ? 0x1p13F : 0x1p16F;
}

// Decodes at most kDecodedDepth positions of a panel. With kSplit, a tile holds several groups.
template <Coding kCoding, bool kSplit>
class Decoder {
 public:
  static constexpr int kTileDepth = tile_depth(kCoding);

  Decoder(const PackedWeights& w, int panel, Range depth)
      : codes_(w.codes + panel * w.panel_words() + depth.begin / kTileDepth * kTileWords),
        group_shift_(std::countr_zero<unsigned>(w.group == 0 ? kDecodedDepth : w.group)),
        factor_(rounding_factor(w.dtype)),
        least_normal_(w.dtype == DType::kF16 ? 0x1p-14F : 0x1p-126F) {
    const int groups = w.group == 0 ? 1 : depth.size() / w.group;
    const int count = (kCoding == Coding::kTable4 ? kTableEntries : groups) * kPanelRows;
    const std::int64_t first = w.scale_index(panel * kPanelRows, w.group_of(depth.begin));
    const auto widen = [&](void* array, float* to) {
      std::byte* data = static_cast<std::byte*>(array) + first * size_of(w.dtype);
      load_row(Matrix::dense(data, w.dtype, 1, count), 0, to);
    };
    widen(w.scales, scales_);
    if constexpr (kInteger) {
      if (w.zeros != nullptr) {
        widen(w.zeros, zeros_);
      } else {
        std::fill_n(zeros_, count, w.default_zero());
      }
    }
  }

  // Calls visit(position, weights of row `pair`, weights of row pair + 8) along the tile that
  // starts at `first`. Positions count from the start of the range.
  template <typename Visit>
  HWY_INLINE void read(int first, int pair, Visit& visit) const {
    const std::uint32_t* codes = codes_ + first / kTileDepth * kTileWords + pair * kPairWords;
    hwy::Prefetch(codes + kPrefetchWords);
    Group groups[2][kPatterns];
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kPatterns; ++i) {
      groups[i % 2][i / 2] = group_at(first, pair, i % 2, i / 2);
    }
#pragma GCC unroll kUnrolledVectors
    for (int i = 0; i < kTileDepth; i += kLanes) {
      const Words words = hn::LoadU(kWords, codes + i % kPairWords);
      const int shift = i / kPairWords * 2 * kBits;
      visit(first + i, weights(hn::ShiftRightSame(words, shift), groups[0][i % kPatterns]),
            weights(hn::ShiftRightSame(words, shift + kBits), groups[1][i % kPatterns]));
    }
  }

 private:
  static constexpr int kBits = bits_of(kCoding);
  static constexpr bool kInteger = kCoding == Coding::kUint4 || kCoding == Coding::kUint8;
  static constexpr int kMostScales = kDecodedDepth / 16 * kPanelRows;
  static constexpr int kPrefetchWords = 4 * kTileWords;
  // Word i lies in quarter i % 4 of its tile's columns, so whole vectors all have the same groups.
  static constexpr int kPatterns = kSplit && kLanes == 1 ? 4 : 1;

  struct Group {
    Floats zero;
    Floats scale;  // For integer codes, plus `excess`, which float32 just holds.
    Floats excess;
    const float* table;
  };

  // The scale or zero of each lane, for the vector that starts at `word`.
  HWY_INLINE Floats lanes_of(const float* values, int first, int word) const {
    const auto in_quarter = [&](int quarter) {
      return values[((first + quarter * kTileDepth / 4) >> group_shift_) * kPanelRows];
    };
    Floats lanes = hn::Set(kFloats, in_quarter(0));
    if constexpr (kSplit) {
      const auto quarters = hn::And(hn::Iota(kInts, word), hn::Set(kInts, 3));
#pragma GCC unroll 4
      for (int quarter = 1; quarter < 4; ++quarter) {
        const auto here = hn::RebindMask(kFloats, hn::Eq(quarters, hn::Set(kInts, quarter)));
        lanes = hn::IfThenElse(here, hn::Set(kFloats, in_quarter(quarter)), lanes);
      }
    }
    return lanes;
  }

  HWY_INLINE Group group_at(int first, int pair, int half, int word) const {
    Group group{hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats), nullptr};
    if constexpr (kCoding == Coding::kTable4) {
      group.table = scales_ + (pair + half * kRowPairs) * kTableEntries;
    } else {
      group.scale = lanes_of(scales_ + pair * 2 + half, first, word);
    }
    if constexpr (kInteger) {
      group.zero = lanes_of(zeros_ + pair * 2 + half, first, word);
      group.excess = hn::Mul(group.scale, hn::Set(kFloats, factor_));
      group.scale = hn::Add(group.scale, group.excess);
    }
    return group;
  }

  // Of the codes in the lowest bits.
  HWY_INLINE Floats weights(Words words, const Group& group) const {
    const auto codes = hn::BitCast(kInts, hn::And(words, hn::Set(kWords, (1 << kBits) - 1)));
    if constexpr (kInteger) {
      // The product has too few bits to disturb a tie, and is never between two subnormals.
      const Floats steps = hn::Sub(hn::ConvertTo(kFloats, codes), group.zero);
      return hn::NegMulAdd(steps, group.excess, hn::Mul(steps, group.scale));
    } else if constexpr (kCoding == Coding::kFp8) {
      const auto bytes = hn::TruncateTo(hn::Rebind<Float8, Math::SumTag>(), words);
      return rounded(hn::Mul(widen_f8(kFloats, bytes), group.scale));
    } else {
      return look_up(group.table, codes);
    }
  }

  HWY_INLINE Floats rounded(Floats values) const {
    const Floats exponent = hn::BitCast(kFloats, hn::Set(kWords, 0x7F800000));
    const Floats power = hn::Max(hn::And(values, exponent), hn::Set(kFloats, least_normal_));
    const Floats factor = hn::Set(kFloats, 1.5F * factor_);  // One binade for either sign.
    return hn::NegMulAdd(power, factor, hn::MulAdd(power, factor, values));
  }

  static HWY_INLINE Floats look_up(const float* table, hn::Vec<decltype(kInts)> codes) {
    if constexpr (2 * kLanes < kTableEntries) {
      return hn::GatherIndex(kFloats, table, codes);
    } else {
      const auto last = hn::Set(kInts, kLanes - 1);
      const auto lanes = hn::IndicesFromVec(kFloats, hn::And(codes, last));
      return hn::IfThenElse(
          hn::RebindMask(kFloats, hn::Gt(codes, last)),
          hn::TableLookupLanes(hn::LoadU(kFloats, table + kTableEntries - kLanes), lanes),
          hn::TableLookupLanes(hn::LoadU(kFloats, table), lanes));
    }
  }

  const std::uint32_t* codes_;
  int group_shift_;
  float factor_;
  float least_normal_;
  float scales_[kMostScales];
  float zeros_[kMostScales];
};

// Runs the job with the decoder that suits the weights.
template <typename Job>
void with_decoder(const PackedWeights& w, const Job& job) {
  const bool split = w.group != 0 && w.group < tile_depth(w.coding);
  switch (w.coding) {
    case Coding::kUint4:
      if (split) return job.template run<Decoder<Coding::kUint4, true>>();
      return job.template run<Decoder<Coding::kUint4, false>>();
    case Coding::kUint8:
      if (split) return job.template run<Decoder<Coding::kUint8, true>>();
      return job.template run<Decoder<Coding::kUint8, false>>();
    case Coding::kFp8:
      if (split) return job.template run<Decoder<Coding::kFp8, true>>();
      return job.template run<Decoder<Coding::kFp8, false>>();
    case Coding::kTable4:
      return job.template run<Decoder<Coding::kTable4, false>>();
  }
}

struct Decode {
  struct Store {
    HWY_INLINE void operator()(int position, Floats upper, Floats lower) const {
      hn::StoreU(upper, kFloats, row + position);
      hn::StoreU(lower, kFloats, row + kRowPairs * stride + position);
    }

    float* row;
    std::int64_t stride;
  };

  template <typename Reader>
  void run() const {
    const Reader reader(w, panel, depth);
    for (int first = 0; first < depth.size(); first += Reader::kTileDepth) {
      for (int pair = 0; pair < kRowPairs; ++pair) {
        Store store{to + pair * stride, stride};
        reader.read(first, pair, store);
      }
    }
  }

  const PackedWeights& w;
  int panel;
  Range depth;
  float* to;
  std::int64_t stride;
};

struct Multiply {
  struct Accumulate {
    HWY_INLINE void operator()(int position, Floats upper, Floats lower) {
      const Floats values = hn::Load(kFloats, x + position);
      upper_sums = Math::accumulate(values, upper, upper_sums);
      lower_sums = Math::accumulate(values, lower, lower_sums);
    }

    const float* x;
    Floats upper_sums;
    Floats lower_sums;
  };

  template <typename Reader>
  void run() const {
    Floats sums[kPanelRows];
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for (int block = 0; block * kDecodedDepth < w.depth; ++block) {
      const Range depth = block_of(block, kDecodedDepth, w.padded_depth());
      const Reader reader(w, panel, depth);
      for (int first = 0; first < depth.size(); first += Reader::kTileDepth) {
        for (int pair = 0; pair < kRowPairs; ++pair) {
          Accumulate visit{x + depth.begin, sums[pair], sums[pair + kRowPairs]};
          reader.read(first, pair, visit);
          sums[pair] = visit.upper_sums;
          sums[pair + kRowPairs] = visit.lower_sums;
        }
      }
    }
    for (int row = 0; row < kPanelRows; ++row) totals[row] = Math::total(sums[row]);
  }

  const PackedWeights& w;
  int panel;
  const float* x;
  float* totals;
};

void decode(const PackedWeights& w, int panel, Range depth, float* to, std::int64_t stride) {
  with_decoder(w, Decode{w, panel, depth, to, stride});
}

void multiply(const PackedWeights& w, int panel, const float* x, float* sums) {
  with_decoder(w, Multiply{w, panel, x, sums});
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(decode);
HWY_EXPORT(multiply);

void decode_panel(const PackedWeights& w, int panel, Range depth, float* to, std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(decode)(w, panel, depth, to, stride);
}

void multiply_panel(const PackedWeights& w, int panel, const float* x, float* sums) {
  HWY_DYNAMIC_DISPATCH(multiply)(w, panel, x, sums);
}

}  // namespace weft::cpu
#endif
