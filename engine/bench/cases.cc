#include "weft/engine/bench/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "weft/engine/model/experts_stage.h"
#include "weft/engine/stage/mlp_stage.h"
#include "weft/engine/weights/sharding.h"

namespace weft::bench {
namespace {

using enum Coding;

constexpr Form kFloat{"float"};
constexpr Form kInt8{"int8", DType::kI8};
constexpr Form kFp8Rows{"fp8", DType::kF8};
constexpr Form kAsymmetric{"int8_asymmetric", RowFormat{DType::kI8, {Scaling::Kind::kAsymmetric}}};
constexpr Form kBlocks{"fp8_blocks", RowFormat{DType::kF8, {Scaling::Kind::kPerGroup}}};
constexpr Form kInt4{.name = "int4", .coding = kUint4, .group = 128};

constexpr Form kWeightForms[] = {
    kFloat,
    kInt8,
    kAsymmetric,
    kFp8Rows,
    kBlocks,
    kInt4,
    {.name = "int4_zeros", .coding = kUint4, .group = 128, .zeros = true},
    {.name = "int4_zeros_groups_of_32", .coding = kUint4, .group = 32, .zeros = true},
    {.name = "int4_act_order", .coding = kUint4, .group = 128, .shuffled = true},
    {.name = "int4_tables", .coding = kTable4},
    {.name = "int8_weight_only", .coding = kUint8, .group = 128},
    {.name = "fp8_weight_only", .coding = kFp8},
};
constexpr Form kExpertForms[] = {kFloat, kInt8, kFp8Rows, kBlocks, kInt4};
constexpr Form kRowForms[] = {kFloat, kInt8, kAsymmetric, kFp8Rows, kBlocks};
constexpr Form kCacheForms[] = {kFloat, kFp8Rows};
constexpr Form kSamplingForms[] = {{"greedy"},
                                   {.name = "temperature", .temperature = 1},
                                   {.name = "top_p", .temperature = 1, .top_p = 0.9F}};

double bytes_of(RowFormat format, int rows, int cols) {
  const int scales = is_float(format.dtype) ? 0 : format.scaling.scales_per_row(cols);
  return static_cast<double>(rows) * (cols * size_of(format.dtype) + scales * size_of(DType::kF32));
}

std::vector<std::int32_t> shuffled_indices(int count) {
  std::vector<std::int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, std::minstd_rand());
  return indices;
}

int mlp_width(const ModelSpec& model) {
  return share_columns(model.mlp_width, {}).padded;
}

HeadMap heads_of(const ModelSpec& model) {
  return share_heads(model.query_heads, model.kv_heads, model.head_size, {}).map;
}

int qkv_width(const ModelSpec& model) {
  return (model.query_heads + 2 * model.kv_heads) * model.head_size;
}

// Without its arrays.
PackedWeights packed_shape(const Problem& p, int outputs, int inputs) {
  return {*p.form.coding, p.dtype, outputs, inputs, inputs, p.form.group};
}

double weight_bytes(const Problem& p, int outputs, int inputs) {
  if (!p.form.coding) return bytes_of(p.format(), outputs, inputs);
  const PackedWeights w = packed_shape(p, outputs, inputs);
  return static_cast<double>(w.code_bytes() + w.scale_bytes() * (p.form.zeros ? 2 : 1));
}

Linear random_layer(Workbench& bench, const Problem& p, int outputs, int inputs) {
  if (!p.form.coding) {
    const auto [dtype, scaling] = p.format();
    if (!scaling.has_zeros()) return Linear(bench.random(p.format(), outputs, inputs));
    return Linear(bench.random(dtype, outputs, inputs), scaling,
                  bench.upload(std::vector<std::int32_t>(outputs, 1)));
  }
  // Any bytes are codes, so these need no packing.
  PackedWeights w = packed_shape(p, outputs, inputs);
  w.codes = static_cast<std::uint32_t*>(
      bench.random(w.coding == kFp8 ? DType::kF8 : DType::kI8, w.code_bytes()));
  const std::size_t scales = w.scale_bytes() / size_of(w.dtype);
  w.scales = bench.random(w.dtype, scales);
  if (p.form.zeros) {
    std::vector<std::byte> zeros(w.scale_bytes());
    from_floats(std::vector<float>(scales, 7), w.dtype, zeros.data());
    w.zeros = bench.upload(zeros);
  }
  if (p.form.shuffled) w.order = bench.upload(shuffled_indices(inputs));
  return Linear(w);
}

Workload product(const Problem& p, int outputs, int inputs, DType result) {
  return {.flops = 2.0 * p.rows * outputs * inputs,
          .operands = p.format().dtype,
          .bytes = weight_bytes(p, outputs, inputs) + bytes_of(p.format(), p.rows, inputs) +
                   bytes_of(result, p.rows, outputs),
          .prepare = [=](Workbench& bench) -> Launch {
            return [&bench, engine = p.engine, layer = random_layer(bench, p, outputs, inputs),
                    x = bench.random(p.format(), p.rows, inputs),
                    out = bench.blank(result, p.rows, outputs).values] {
              layer.apply(x, out, bench.stream(), {engine});
            };
          }};
}

Workload qkv(const Problem& p) {
  return product(p, qkv_width(p.model), p.model.width, p.dtype);
}

Workload attention_out(const Problem& p) {
  return product(p, p.model.width, p.model.query_heads * p.model.head_size, p.dtype);
}

// The MLP up to what its last GEMM reads, in however many kernels the stage takes for that.
Workload mlp_up(const Problem& p) {
  const bool gated = p.model.gated_mlp;
  const int inputs = p.model.width;
  const int hidden = mlp_width(p.model);
  const int outputs = gated ? 2 * hidden : hidden;
  Workload workload = product(p, outputs, inputs, p.dtype);
  workload.bytes += bytes_of(p.format(), p.rows, hidden) - bytes_of(p.dtype, p.rows, outputs);
  workload.prepare = [=](Workbench& bench) -> Launch {
    const auto stage = std::make_shared<MlpStage>(
        MlpStage::Parts{.dtype = p.dtype,
                        .activation = p.model.activation,
                        .gated = gated,
                        .up = random_layer(bench, p, outputs, inputs),
                        .down = Linear({hidden, inputs, p.format()}, nullptr)});
    const auto arena = std::make_shared<Arena>(bench.device(), stage->scratch_bytes(p.rows));
    return [=, &bench, x = bench.random(p.format(), p.rows, inputs)] {
      arena->reset();
      stage->run({{.rows = p.rows}, {&x, 1}}, {bench.stream(), *arena, {p.engine}});
    };
  };
  return workload;
}

Workload mlp_down(const Problem& p) {
  return product(p, p.model.width, mlp_width(p.model), p.dtype);
}

// The whole stage, from the router to the combined rows. Random rows choose all experts alike.
Workload experts(const Problem& p) {
  const ExpertSpec spec = p.model.experts;
  const int width = p.model.width;
  const int hidden = share_columns(spec.width, {}).padded;
  const double in_use = spec.count * (1 - std::pow(1 - 1.0 * spec.per_token / spec.count, p.rows));
  const auto prepare = [=](Workbench& bench) -> Launch {
    const auto layer = [&](int outputs, int inputs) {
      return random_layer(bench, p, spec.count * outputs, inputs).per_expert(spec.count);
    };
    const auto stage = std::make_shared<ExpertsStage>(
        ExpertsStage::Parts{.dtype = p.dtype,
                            .activation = p.model.activation,
                            .spec = spec,
                            .own = {0, spec.count},
                            .router = Linear(bench.random(p.dtype, spec.count, width)),
                            .up = layer(2 * hidden, width),
                            .down = layer(width, hidden)});
    const auto arena = std::make_shared<Arena>(bench.device(), stage->scratch_bytes(p.rows));
    std::vector<Rows> inputs;
    for (const RowFormat& format : stage->input_formats()) {
      inputs.push_back(bench.random(format, p.rows, width));
    }
    return [=, &bench, out = bench.blank(p.dtype, p.rows, width).values] {
      arena->reset();
      const Context ctx{bench.stream(), *arena};
      stage->run({{.rows = p.rows}, inputs}, ctx)({0, p.rows}, out, ctx);
    };
  };
  return {.flops = 6.0 * p.rows * spec.per_token * hidden * width,
          .operands = p.format().dtype,
          .bytes = in_use * (weight_bytes(p, 2 * hidden, width) + weight_bytes(p, width, hidden)) +
                   bytes_of(p.dtype, spec.count + 2 * p.rows, width),
          .prepare = prepare};
}

Workload head(const Problem& p) {
  return product(p, share_vocabulary(p.model.vocab_size, {}).padded, p.model.width, DType::kF32);
}

Launch launch_of(Workbench& bench, const Op& op) {
  return [&bench, op] { bench.stream().launch(op); };
}

KvCache random_cache(Workbench& bench, const Problem& p, int blocks) {
  const DType dtype = p.format().dtype;
  const std::size_t count =
      static_cast<std::size_t>(blocks) * kKvBlockTokens * p.model.kv_heads * p.model.head_size;
  return {bench.random(dtype, count), bench.random(dtype, count), dtype, blocks};
}

// The newest `rows` tokens of each sequence, whose blocks are scattered.
Workload attention(const Problem& p, int sequences, int rows) {
  const HeadMap heads = heads_of(p.model);
  const int width = heads.query_heads * heads.head_size;
  const double keys_seen = static_cast<double>(sequences) * rows * (p.context - (rows - 1) / 2.0);
  const double token_bytes = 2 * heads.kv_heads * heads.head_size * size_of(p.format().dtype);
  const auto prepare = [=](Workbench& bench) {
    const int blocks = ceil_div(p.context, kKvBlockTokens);
    std::vector<Segment> segments(sequences);
    for (int i = 0; i < sequences; ++i) segments[i] = {i * rows, rows, p.context, i * blocks};
    const std::vector<float>& slopes = p.model.alibi_slopes;
    const Matrix qkv = bench.random(p.dtype, sequences * rows, qkv_width(p.model)).values;
    return launch_of(
        bench, Attention{.queries = qkv.slice_cols({0, width}),
                         .heads = heads,
                         .cache = random_cache(bench, p, sequences * blocks),
                         .batch = {bench.upload(segments), sequences, rows == 1 ? sequences : 0,
                                   bench.upload(shuffled_indices(sequences * blocks))},
                         .scale = p.model.layers.front().attention_scale,
                         .soft_cap = p.model.score_cap,
                         .alibi = {slopes.empty() ? nullptr : bench.upload(slopes)},
                         .out = bench.blank(p.dtype, qkv.rows, width).values});
  };
  return {
      .flops = 4 * keys_seen * width,
      .operands = p.dtype,
      .bytes = token_bytes * sequences * p.context + 2 * bytes_of(p.dtype, sequences * rows, width),
      .prepare = prepare};
}

// As many whole prompts as the rows hold, or else the end of one.
Workload prefill_attention(const Problem& p) {
  return attention(p, std::max(p.rows / p.context, 1), std::min(p.rows, p.context));
}

Workload decode_attention(const Problem& p) {
  return attention(p, p.rows, 1);
}

Rotary first_rotary(Workbench& bench, const ModelSpec& model) {
  if (model.ropes.empty()) return {};
  const RopeSpec& rope = model.ropes.front();
  const std::vector<float> frequencies = rope.frequencies(model.default_length());
  return {bench.upload(frequencies), static_cast<int>(frequencies.size()), rope.pairing,
          rope.magnitude};
}

Workload rotary(const Problem& p) {
  const int width = qkv_width(p.model);
  const int queries = p.model.query_heads * p.model.head_size;
  const auto prepare = [=](Workbench& bench) {
    std::vector<std::int32_t> positions(p.rows);
    std::iota(positions.begin(), positions.end(), 0);
    const std::int32_t* places = bench.upload(positions);
    return launch_of(
        bench, RotateAndCache{.qkv = bench.random(p.dtype, p.rows, width).values,
                              .heads = heads_of(p.model),
                              .rotary = first_rotary(bench, p.model),
                              .positions = places,
                              .cache_slots = places,
                              .cache = random_cache(bench, p, ceil_div(p.rows, kKvBlockTokens))});
  };
  return {.bytes = bytes_of(p.dtype, p.rows, width + queries) +
                   static_cast<double>(p.rows) * (width - queries) * size_of(p.format().dtype),
          .prepare = prepare};
}

Workload norm(const Problem& p) {
  const int width = p.model.width;
  const auto prepare = [=](Workbench& bench) {
    const Matrix residual = bench.random(p.dtype, p.rows, width).values;
    const Norm norm{.kind = p.model.norm,
                    .weight = bench.random(p.dtype, 1, width).values,
                    .epsilon = p.model.norm_epsilon,
                    .weight_offset = p.model.norm_weight_offset};
    return launch_of(bench, AddNorm{.branch = bench.random(p.dtype, p.rows, width).values,
                                    .residual_in = residual,
                                    .residual = residual,
                                    .outputs = {{{norm, bench.blank(p.format(), p.rows, width)}}},
                                    .output_count = 1});
  };
  return {.bytes = 3 * bytes_of(p.dtype, p.rows, width) + bytes_of(p.format(), p.rows, width),
          .prepare = prepare};
}

Workload activation(const Problem& p) {
  const int width = mlp_width(p.model);
  const int halves = p.model.gated_mlp ? 2 : 1;
  const auto prepare = [=](Workbench& bench) {
    const Matrix both = bench.random(p.dtype, p.rows, halves * width).values;
    return launch_of(bench,
                     Activate{.function = p.model.activation,
                              .x = both.slice_cols({0, width}),
                              .up = halves == 2 ? both.slice_cols({width, 2 * width}) : Matrix{},
                              .out = bench.blank(p.format(), p.rows, width)});
  };
  return {.bytes = halves * bytes_of(p.dtype, p.rows, width) + bytes_of(p.format(), p.rows, width),
          .prepare = prepare};
}

Workload sampling(const Problem& p) {
  const int width = share_vocabulary(p.model.vocab_size, {}).padded;
  const auto prepare = [=](Workbench& bench) {
    std::vector<SampleRow> settings(p.rows);
    for (int row = 0; row < p.rows; ++row) {
      settings[row] = {
          .position = row, .slot = row, .temperature = p.form.temperature, .top_p = p.form.top_p};
    }
    return launch_of(bench,
                     SampleTokens{.logits = bench.random(DType::kF32, p.rows, width).values,
                                  .rows = p.rows,
                                  .vocab = p.model.vocab_size,
                                  .settings = bench.upload(settings),
                                  .last_tokens = bench.upload(std::vector<std::int32_t>(p.rows)),
                                  .out = bench.upload(std::vector<ScoredToken>(p.rows))});
  };
  return {.bytes = bytes_of(DType::kF32, p.rows, width), .prepare = prepare};
}

bool has_mlp(const ModelSpec& model) {
  return !std::ranges::all_of(model.layers, &LayerSpec::has_experts);
}

bool has_experts(const ModelSpec& model) {
  return std::ranges::any_of(model.layers, &LayerSpec::has_experts);
}

using enum Kernel::Kind;

constexpr Kernel kKernels[] = {
    {"qkv", kGemm, kWeightForms, qkv},
    {"attention_out", kGemm, kWeightForms, attention_out},
    {"mlp_up", kGemm, kWeightForms, mlp_up, has_mlp},
    {"mlp_down", kGemm, kWeightForms, mlp_down, has_mlp},
    {"experts", kExperts, kExpertForms, experts, has_experts},
    {"head", kGemm, {&kFloat, 1}, head},
    {"prefill_attention", kAttention, kCacheForms, prefill_attention},
    {"decode_attention", kAttention, kCacheForms, decode_attention},
    {"rotary", kRows, kCacheForms, rotary},
    {"norm", kRows, kRowForms, norm},
    {"activation", kRows, kRowForms, activation, has_mlp},
    {"sampling", kRows, kSamplingForms, sampling},
};

}  // namespace

std::span<const Kernel> all_kernels() {
  return kKernels;
}

const Form& plain_form(DType dtype) {
  if (is_float(dtype)) return kFloat;
  return dtype == DType::kI8 ? kInt8 : kFp8Rows;
}

Workload product(const Problem& problem, int outputs, int inputs) {
  return product(problem, outputs, inputs, problem.dtype);
}

}  // namespace weft::bench
