#include "weft/kernels/core/weight_only.h"

#include <bit>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

bool is_integer(Coding coding) {
  return coding == Coding::kUint4 || coding == Coding::kUint8;
}

void check_weights(const Checker& checker, const PackedWeights& w) {
  constexpr int kLongest = 1 << 24;
  checker.that(is_float(w.dtype), "the weights' dtype is not a float type of 16 or 32 bits");
  checker.within("the weights' outputs", w.outputs, 0, kLongest);
  checker.within("the weights' inputs", w.inputs, 0, kLongest);
  checker.within("the weights' depth", w.depth, w.inputs, w.order != nullptr ? kLongest : w.inputs);
  checker.that(w.group == 0 || (std::has_single_bit<unsigned>(w.group) && w.group >= 16 &&
                                w.group <= kPanelDepthUnit),
               "the weights' group is not 16, 32, 64 or 128, or 0 for whole rows");
  checker.that(w.coding != Coding::kTable4 || w.group == 0, "lookup tables take no group");
  checker.that(is_integer(w.coding) || w.zeros == nullptr, "only integer codes take zeros");
  checker.that(w.codes != nullptr || w.code_bytes() == 0, "the weights have no codes");
  checker.that(w.scales != nullptr || w.scale_bytes() == 0, "the weights have no scales");
  for (const void* array : {static_cast<void*>(w.codes), w.scales, w.zeros}) {
    checker.that(reinterpret_cast<std::uintptr_t>(array) % 16 == 0,
                 "the weights' codes, scales and zeros must start on 16 bytes");
  }
}

void check_codes(const Checker& checker, const StoredCodes& codes, Coding coding) {
  const bool bytes = codes.layout == CodeLayout::kBytes;
  const DType byte = coding == Coding::kFp8 ? DType::kF8 : DType::kI8;
  checker.matrix("codes", codes.data, bytes ? byte : DType::kI32, codes.data.rows, codes.data.cols);
  checker.that(bytes || coding != Coding::kFp8, "FP8 codes come as bytes");
  checker.that(reinterpret_cast<std::uintptr_t>(codes.data.data) % size_of(codes.data.dtype) == 0,
               "codes is not aligned to its words");
  const bool nibbles = codes.layout == CodeLayout::kAwq || codes.layout == CodeLayout::kMarlin;
  const bool known = codes.bits == 8 || (codes.bits >= 2 && codes.bits <= 4);
  checker.that(known && (!bytes || codes.bits == 8) && (!nibbles || codes.bits == 4),
               "the layout of codes does not have that many bits");
  checker.that(codes.bits <= bits_of(coding), "codes has more bits than the packed weights");
}

}  // namespace

void check(const Repack& op) {
  const Checker checker("Repack");
  const PackedWeights& to = op.to;
  check_weights(checker, to);
  check_codes(checker, op.codes, to.coding);
  checker.that(op.first_output >= 0 && to.outputs <= op.codes.outputs() - op.first_output &&
                   op.first_input >= 0 && to.inputs <= op.codes.inputs() - op.first_input,
               "the block lies outside of codes");
  const int groups = to.group == 0 ? 1 : ceil_div(to.depth, to.group);
  checker.floats("scales", op.scales);
  checker.matrix("scales", op.scales, op.scales.dtype, to.outputs,
                 to.coding == Coding::kTable4 ? kTableEntries : groups);
  if (to.zeros == nullptr) {
    checker.that(!op.zeros.present() || op.zeros.bytes() == 0, "the packed weights have no zeros");
  } else {
    checker.floats("zeros", op.zeros);
    checker.matrix("zeros", op.zeros, op.zeros.dtype, to.outputs, groups);
  }
}

void check(const QuantizeGroups& op) {
  const Checker checker("QuantizeGroups");
  check_weights(checker, op.to);
  checker.that(op.to.coding == Coding::kUint4 && op.to.group > 0 && op.to.zeros == nullptr &&
                   op.to.order == nullptr,
               "it writes 4-bit codes in groups, without zeros or an order");
  checker.matrix("w", op.w, op.to.dtype, op.to.outputs, op.to.inputs);
}

void check(const Dequantize& op) {
  const Checker checker("Dequantize");
  check_weights(checker, op.w);
  checker.matrix("out", op.out, op.w.dtype, op.w.outputs, op.w.inputs);
}

void check(const PackedGemm& op) {
  const Checker checker("PackedGemm");
  check_weights(checker, op.w);
  checker.matrix("x", op.x, op.w.dtype, op.x.rows, op.w.inputs);
  const int outputs =
      check_grouped_product(checker, op.by_expert, op.x.rows, op.w.outputs, op.bias);
  checker.that(!op.by_expert.present() || (outputs % kPanelRows == 0 && op.w.order == nullptr),
               "each expert needs a multiple of 16 outputs, and weights without an order");
  checker.matrix("out", op.out, op.out.dtype == DType::kF32 ? DType::kF32 : op.w.dtype, op.x.rows,
                 outputs);
  checker.optional("bias", op.bias, op.out.dtype, 1, op.w.outputs);
}

}  // namespace weft
