// Random cases for the collective matmuls.
#pragma once

#include <fmt/core.h>

#include <optional>

#include "weft/engine/overlap/tactic.h"
#include "weft/engine/stage/linear.h"
#include "weft/tests/group/group_test.h"

namespace weft::test {

inline constexpr int kComputeStreams = 3;

// What the first cases of a test take in turn, so that none depends on luck.
inline constexpr std::array kRowCounts{0, 1, 2, 7, 17, 127, 128, 129, 255, 256, 257, 385};

struct Scheme {
  RowFormat format;  // Of x, and of weights that are not packed.
  std::optional<Coding> packed{};
};

inline constexpr Scheme kSchemes[] = {
    {DType::kBF16},
    {DType::kI8},
    {DType::kF16},
    {DType::kF8},
    {DType::kBF16, Coding::kUint4},
    {{DType::kI8, {Scaling::Kind::kAsymmetric}}},
    {{DType::kF8, {Scaling::Kind::kPerGroup}}},
    {DType::kF16, Coding::kUint8},
    {{DType::kI8, {Scaling::Kind::kFixed, -9, 0x1p-5F}}},
};

struct Case {
  int rows = 0;
  int width = 0;
  Scheme scheme{};
  DType dtype = DType::kBF16;  // Of the result.
  Tactic tactic{};
  bool bias = false;
  bool graph = false;

  DType operands() const { return scheme.format.dtype; }
  bool grouped() const { return scheme.format.scaling.kind == Scaling::Kind::kPerGroup; }
  RowFormat weight_format() const { return grouped() ? scheme.format : operands(); }

  // Cuts of a tactic without the scatter seam.
  int chunks(int ranks) const {
    const bool cut = ranks > 1 && tactic.schedule != Schedule::kOff;
    return cut ? std::clamp(rows, 1, tactic.chunks) : 1;
  }
};

inline void for_each_case(RankContext& on, std::initializer_list<Reduce> seams,
                          const std::function<void(const Case&)>& test) {
  // Ranks that share a card take milliseconds for each collective.
  const int count = std::ssize(kRowCounts) * (on.on_cuda && on.ranks == 2 ? 8
                                              : on.ranks <= 4             ? 4
                                                                          : 2);
  for (int i = 0; i < count; ++i) {
    const int scheme = (i + i / kRowCounts.size() + on.ranks) % std::size(kSchemes);
    Case c{.rows = kRowCounts[i % kRowCounts.size()],
           .width = on.one_of({16, 48, on.on_cuda ? 272 : 32}),
           .scheme = kSchemes[scheme]};
    if (c.operands() == DType::kF8 && !on.group.device.info().multiplies_fp8) continue;
    c.dtype = is_float(c.operands()) ? c.operands() : on.one_of({DType::kBF16, DType::kF16});
    c.tactic = {.schedule = on.one_of({Schedule::kOff, Schedule::kSplit, Schedule::kSplit,
                                       Schedule::kInterleave, Schedule::kInterleave}),
                .chunks = on.one_of({2, 2, 3, 4, kMaxChunks}),
                .reduce = on.one_of(seams),
                .gemm = on.one_of({GemmEngine::kAuto, GemmEngine::kOwn, GemmEngine::kBlas}),
                .gemm_sms = on.one_of({0, 4, 116}),
                .first_share = on.one_of({0.0, 0.0, 0.01, 0.3, 0.9}),
                .compute_streams = 1 + on.below(kComputeStreams)};
    c.bias = on.below(2) == 0;
    c.graph = on.below(4) == 0;
    SCOPED_TRACE(fmt::format("case {} on rank {}: {} x {}, scheme {}, {}", i, on.rank, c.rows,
                             c.width, scheme, describe(c.tactic)));
    on.reset();
    test(c);
  }
}

// Of a table of -1, 0 and 1 times `unit`, in groups of 16 whose scales and zeros differ.
inline PackedWeights packed(RankContext& on, const Table& w, double unit, const Scheme& scheme) {
  PackedWeights to{*scheme.packed, scheme.format.dtype, w.rows, w.cols, w.cols, 16};
  const auto array = [&](std::size_t bytes) { return on.arena.matrix(DType::kI8, 1, bytes).data; };
  to.codes = static_cast<std::uint32_t*>(array(to.code_bytes()));
  to.scales = array(to.scale_bytes());
  to.zeros = array(to.scale_bytes());

  const int bits = bits_of(to.coding);
  Table scales{w.rows, w.cols / to.group};
  Table zeros = scales;
  for (int i = 0; i < std::ssize(scales.values); ++i) {
    scales.values[i] = unit / (1 + i % 2);
    zeros.values[i] = 2 + i % 11;
  }
  std::vector<std::uint8_t> bytes(w.values.size() * bits / 8);
  for (int i = 0; i < std::ssize(w.values); ++i) {
    const double code = w.values[i] / scales.values[i / to.group] + zeros.values[i / to.group];
    bytes[i * bits / 8] |= static_cast<int>(code) << i * bits % 8;
  }
  Table stored{w.rows, w.cols * bits / 8};
  std::ranges::transform(bytes, stored.values.begin(),
                         [](std::uint8_t byte) { return static_cast<std::int8_t>(byte); });
  const Matrix words = Matrix::dense(on.upload(stored, DType::kI8).values.data, DType::kI32, w.rows,
                                     stored.cols / 4);
  on.stream.launch(Repack{.codes = {words, CodeLayout::kAlongRows, bits},
                          .scales = on.upload(scales, DType::kF32).values,
                          .zeros = on.upload(zeros, DType::kF32).values,
                          .to = to});
  return to;
}

// For inputs in the case's format. `unit` is as in packed().
inline Linear linear_of(RankContext& on, const Case& c, const Table& w, const Matrix& bias = {},
                        double unit = 1) {
  if (c.scheme.packed) return Linear(packed(on, w, unit, c.scheme), bias);
  Table sums{1, w.rows};
  for (int i = 0; i < w.rows * w.cols; ++i) sums.values[i / w.cols] += w.values[i];
  const Scaling scaling = c.scheme.format.scaling;
  void* w_sums = scaling.has_zeros() ? on.upload(sums, DType::kI32).values.data : nullptr;
  return {on.upload(w, c.weight_format()), scaling, static_cast<std::int32_t*>(w_sums), bias};
}

// Enqueues `work`, directly or through a graph.
inline void enqueue(RankContext& on, const Case& c, const std::function<void()>& work) {
  if (!c.graph) return work();
  const std::unique_ptr<Graph> graph = on.group.device.capture(on.stream, work);
  graph->replay();
  on.stream.synchronize();
}

}  // namespace weft::test
