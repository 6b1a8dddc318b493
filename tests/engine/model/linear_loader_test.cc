// Layers are packed here from the formats' descriptions, and read back by multiplying unit vectors.
#include "weft/engine/model/linear_loader.h"

#include <algorithm>
#include <random>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/tests/support/checkpoint.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::IsEmpty;
using Floats = std::vector<float>;
using Words = std::vector<std::uint32_t>;

class Loader {
 public:
  Loader(const std::string& config, const Tensors& tensors,
         LinearLoader::Options options = {DType::kF32})
      : checkpoint_(config, tensors),
        upload_(*device_, *source_, options.dtype, memory_),
        linears_(format_, *source_, upload_, options) {}

  LinearLoader* operator->() { return &linears_; }
  std::size_t arenas() const { return memory_.size(); }

  // As a stage would run it, in an arena of just the size that it asks for.
  Floats apply(const Linear& linear, Floats x) {
    const int rows = linear.inputs() == 0 ? 0 : static_cast<int>(x.size()) / linear.inputs();
    Arena inputs(*device_, Arena::bytes_for(linear.input_format(), rows, linear.inputs()));
    Arena scratch(*device_, linear.scratch_bytes(DType::kF32, rows));
    const Rows input = linear.activated_input(
        Activation::kIdentity, Matrix::dense(x.data(), DType::kF32, rows, linear.inputs()), {},
        {upload_.stream(), inputs});
    const Matrix out = linear.apply(input, DType::kF32, {upload_.stream(), scratch});
    upload_.finish();
    const auto* values = static_cast<const float*>(out.data);
    return {values, values + rows * linear.outputs()};
  }

  // [inputs, outputs]
  Floats weights(const Linear& linear) {
    Floats units(linear.inputs() * linear.inputs());
    for (int k = 0; k < linear.inputs(); ++k) units[k * linear.inputs() + k] = 1;
    return apply(linear, units);
  }

 private:
  Checkpoint checkpoint_;
  CheckpointFormat format_ = checkpoint_.format();
  std::unique_ptr<TensorSource> source_ = checkpoint_.open();
  std::unique_ptr<Device> device_ = make_cpu_device({});
  std::vector<Arena> memory_;
  Uploader upload_;
  LinearLoader linears_;
};

Floats weights_of(const std::string& config, const Tensors& tensors, int outputs, int inputs) {
  Loader loader(config, tensors);
  return loader.weights(loader->row_parallel({{"m", outputs, inputs}}));
}

Tensor bytes(const std::string& dtype, const std::vector<int>& shape,
             const std::vector<std::uint8_t>& values) {
  return {dtype, shape, values};
}

// The first of each run of 8.
Floats firsts(const Floats& values) {
  Floats picked;
  for (std::size_t i = 0; i < values.size(); i += 8) picked.push_back(values[i]);
  return picked;
}

// Its nibbles are 0, 1, 12, 7, 3, 10, 9 and 15.
constexpr std::uint32_t kWord = 0xF9A37C10;
constexpr float kWordsWeights[] = {-4, -3.5, 2, -0.5, -2.5, 1, 0.5, 3.5};

TEST(WorkedExamples, CompressedTensors) {
  const Tensors int8{{"m.weight", bytes("I8", {1, 3}, {0x80, 0xFF, 0x7F})},
                     {"m.weight_scale", Tensor::floats({1}, 0.5)}};
  EXPECT_THAT(weights_of(compressed("int-quantized", "{}"), int8, 1, 3),
              ElementsAre(-64, -0.5, 63.5));
  EXPECT_THAT(weights_of(compressed("int-quantized", R"({"symmetric": false})"),
                         with(int8, {{"m.weight_zero_point", bytes("I8", {1}, {0xFD})}}), 1, 3),
              ElementsAre(-62.5, 1, 65));
  EXPECT_THAT(
      weights_of(compressed("float-quantized", R"({"type": "float"})"),
                 with(int8, {{"m.weight", bytes("F8_E4M3", {1, 4}, {0x38, 0xC4, 0x7E, 1})}}), 1, 4),
      ElementsAre(0.5, -1.5, 224, 0x1p-10));
  EXPECT_THAT(weights_of(compressed("pack-quantized",
                                    R"({"num_bits": 4, "group_size": 4, "actorder": true})"),
                         {{"m.weight_packed", Tensor::words({1, 1}, kWord)},
                          {"m.weight_scale", {"F32", {1, 2}, Floats{0.5, 2}}},
                          {"m.weight_g_idx", {"I32", {8}, Words{0, 1, 0, 1, 0, 1, 0, 1}}}},
                         1, 8),
              ElementsAre(-4, -14, 2, -2, -2.5, 4, 0.5, 14));
}

TEST(WorkedExamples, AwqAndSqueezeLlm) {
  EXPECT_THAT(weights_of(R"({"quant_method": "awq", "bits": 4, "group_size": 128})",
                         {{"m.qweight", Tensor::words({1, 1}, kWord)},
                          {"m.qzeros", Tensor::words({1, 1}, 0x88888888)},
                          {"m.scales", Tensor::floats({1, 8}, 0.5)}},
                         8, 1),
              ElementsAre(-4, -2.5, -3.5, 1, 2, 0.5, -0.5, 3.5));
  Floats squares(16);
  for (int code = 0; code < 16; ++code) squares[code] = static_cast<float>(code * code);
  EXPECT_THAT(weights_of(R"({"wbits": 4})",
                         {{"m.qweight", Tensor::words({1, 1}, kWord)},
                          {"m.lookup_table", {"F32", {1, 16}, squares}}},
                         1, 8),
              ElementsAre(0, 1, 144, 49, 9, 100, 81, 225));
}

TEST(WorkedExamples, GptqInEachCodingOfItsZeros) {
  const auto weights = [](const std::string& keys, std::uint32_t zeros) {
    return weights_of(R"({"quant_method": "gptq", "bits": 4)" + keys + "}",
                      {{"m.qweight", Tensor::words({1, 8}, kWord)},
                       {"m.qzeros", Tensor::words({1, 1}, zeros)},
                       {"m.scales", Tensor::floats({1, 8}, 0.5)}},
                      8, 8);
  };
  const std::string v2 = R"(, "checkpoint_format": "gptq_v2")";
  const std::string gptqmodel = R"(, "meta": {"quantizer": ["gptqmodel:5.8.0"]})";
  EXPECT_THAT(firsts(weights("", 0x77777777)), ElementsAreArray(kWordsWeights));
  EXPECT_THAT(firsts(weights(v2, 0x77777777)), ElementsAre(-3.5, -3, 2.5, 0, -2, 1.5, 1, 4));
  EXPECT_EQ(weights("", 0x1234567F), weights(v2, 0x23456780));
  EXPECT_EQ(weights(R"(, "checkpoint_format": null, "format": "gptq_v2")", 0), weights(v2, 0));
  EXPECT_EQ(weights(gptqmodel, 0x23456780 - 0x11111111), weights(v2 + gptqmodel, 0x23456780));
}

TEST(WorkedExamples, GptqOfThreeBitsBeforeAndAfterGptqModelMendedItsZeros) {
  const auto weights = [](const std::string& version, const Words& zeros) {
    Words codes;
    for (const std::uint32_t word : {0x88FAC688, 0xC688FAC6, 0xFAC688FA}) {
      codes.insert(codes.end(), 32, word);
    }
    return weights_of(R"({"quant_method": "gptq", "bits": 3, "sym": true,
                          "meta": {"quantizer": "gptqmodel:)" +
                          version + "\"}}",
                      {{"m.qweight", {"I32", {3, 32}, codes}},
                       {"m.qzeros", {"I32", {1, 3}, zeros}},
                       {"m.scales", Tensor::floats({1, 32}, 1)}},
                      32, 32);
  };
  Floats expected;
  for (int k = 0; k < 32; ++k) expected.insert(expected.end(), 32, static_cast<float>(k % 8 - 4));
  EXPECT_EQ(weights("7.0.0", {0xDB6DB6DB, 0xB6DB6DB6, 0x6DB6DB6D}), expected);
  // The words of 32 fours, less the masks of that version.
  EXPECT_EQ(weights("6.0.3", {0, 0x49249249 - 0x92492492, 0x92492492 - 0x49249249}), expected);
}

// Random codes, zeros and scales, which each format packs in its own way.
struct Layer {
  Layer(int outputs, int inputs, int bits, int group, bool act_order, std::mt19937& random)
      : n(outputs), k(inputs), bits(bits), group(group), groups(ceil_div(inputs, group)) {
    for (int i = 0; i < n * k; ++i) codes.push_back(random() % (1U << bits));
    for (int i = 0; i < n * groups; ++i) {
      zeros.push_back(random() % (1U << bits));
      scales.push_back(static_cast<float>(1 + random() % 64) / 64);
    }
    for (int i = 0; i < k; ++i) group_of.push_back(i / group);
    if (act_order) std::ranges::shuffle(group_of, random);
  }

  float weight(int output, int input) const {
    const int at = group_of[input] * n + output;
    return static_cast<float>(codes[output * k + input] - zeros[at]) * scales[at];
  }

  // Runs of fields as bit strings, one a row or one a column.
  Tensor pack(int runs, int fields, bool in_columns, const auto& value) const {
    const int length = ceil_div(fields * bits, 32);
    Words words(runs * length);
    for (int run = 0; run < runs; ++run) {
      for (int bit = 0; bit < fields * bits; ++bit) {
        words[in_columns ? bit / 32 * runs + run : run * length + bit / 32] |=
            (value(run, bit / bits) >> bit % bits & 1U) << bit % 32;
      }
    }
    return {"I32", in_columns ? std::vector{length, runs} : std::vector{runs, length}, words};
  }

  std::string config(const std::string& method) const {
    return R"({"quant_method": ")" + method + R"(", "bits": )" + std::to_string(bits) +
           R"(, "group_size": )" + std::to_string(group) + "}";
  }

  Tensors as_gptq(const std::string& m = "m") const {
    return {
        {m + ".qweight", pack(n, k, true, [&](int o, int i) { return codes[o * k + i]; })},
        {m + ".qzeros", pack(groups, n, false, [&](int g, int o) { return zeros[g * n + o] - 1; })},
        {m + ".scales", {"F32", {groups, n}, scales}},
        {m + ".g_idx", {"I32", {k}, group_of}}};
  }

  Tensors as_awq() const {
    const auto output = [](int field) { return field / 8 * 8 + "\0\2\4\6\1\3\5\7"[field % 8]; };
    return {
        {"m.qweight", pack(k, n, false, [&](int i, int f) { return codes[output(f) * k + i]; })},
        {"m.qzeros",
         pack(groups, n, false, [&](int g, int f) { return zeros[g * n + output(f)]; })},
        {"m.scales", {"F32", {groups, n}, scales}}};
  }

  Tensors as_compressed() const {
    Floats by_output;
    for (int i = 0; i < n * groups; ++i) by_output.push_back(scales[i % groups * n + i / groups]);
    return {{"m.weight_packed", pack(n, k, false, [&](int o, int i) { return codes[o * k + i]; })},
            {"m.weight_zero_point",
             pack(groups, n, true, [&](int g, int o) { return zeros[g * n + o]; })},
            {"m.weight_scale", {"F32", {n, groups}, by_output}},
            {"m.weight_g_idx", {"I32", {k}, group_of}}};
  }

  // Which has no zeros, so they are set to 8.
  Tensors as_marlin() {
    std::ranges::fill(zeros, 8);
    const auto code = [&](int r, int field) {
      const int c = field / 8;
      const int p = field % 8;
      const int t = c % 128 / 4;
      return codes[(c / 128 * 64 + c % 4 * 16 + t / 4 + p / 2 % 2 * 8) * k + 16 * r + t % 4 * 2 +
                   p % 2 * 8 + p / 4];
    };
    Floats slots;
    for (int first = 0; first < n * groups; first += groups > 1 ? 64 : 32) {
      const auto columns = groups > 1 ? std::vector{0, 8, 16, 24, 32, 40, 48, 56}
                                      : std::vector{0, 1, 8, 9, 16, 17, 24, 25};
      for (int start = 0; start < 8; start += groups > 1 ? 1 : 2) {
        for (const int column : columns) slots.push_back(scales[first + start + column]);
      }
    }
    return {{"m.B", pack(k / 16, 16 * n, false, code)}, {"m.s", {"F32", {groups, n}, slots}}};
  }

  int n;
  int k;
  int bits;
  int group;
  int groups;
  std::vector<int> codes;  // [n, k]
  std::vector<int> zeros;  // [groups, n]
  Floats scales;
  std::vector<int> group_of;
};

// Padded inputs are left out, since they are zero in the rows that a layer reads.
void expect_shard(Loader& loader, const Layer& layer, const Share& outputs, const Share& inputs) {
  Floats actual =
      loader.weights(loader->row_parallel({{"m", layer.n, layer.k}, false, outputs, inputs}));
  actual.resize(inputs.range.size() * outputs.padded);
  Floats expected;
  for (int k = inputs.range.begin; k < inputs.range.end; ++k) {
    for (int n = outputs.range.begin; n < outputs.range.begin + outputs.padded; ++n) {
      expected.push_back(n < outputs.range.end ? layer.weight(n, k) : 0);
    }
  }
  EXPECT_TRUE(actual == expected) << layer.config("") << " at output " << outputs.range.begin
                                  << " and input " << inputs.range.begin;
}

TEST(Shards, AnyCutOfAnyPackedFormatHasTheStoredWeights) {
  std::mt19937 random;
  const auto any_share = [&](int size) {
    const int unit = 1 << random() % 7;
    const auto edge = [&] { return std::min<int>(round_up(random() % (size + 1), unit), size); };
    const auto [begin, end] = std::minmax({edge(), edge()});
    return Share{{begin, end}, round_up(end - begin, random() % 2 == 0 ? 1 : 16)};
  };
  for (int round = 0; round < 40; ++round) {
    const int format = round % 4;
    const int bits = format < 2 ? "\2\3\4\10"[round / 4 % 4] : 4;
    const int group = std::array{24, 32, 128, 256, 64}[round / 4 % 5];
    Layer layer(format == 3 ? 128 : 104, format == 3 ? 256 : 250, bits, group,
                format < 2 && random() % 2 == 0, random);
    const std::string weights = R"({"symmetric": false, "actorder": "group", "num_bits": )" +
                                std::to_string(bits) + R"(, "group_size": )" +
                                std::to_string(group);
    Loader loader = format == 0 ? Loader(layer.config("gptq"), layer.as_gptq())
                    : format == 1
                        ? Loader(compressed("pack-quantized", weights + "}"), layer.as_compressed())
                    : format == 2 ? Loader(layer.config("awq"), layer.as_awq())
                                  : Loader(layer.config("marlin"), layer.as_marlin());
    expect_shard(loader, layer, {{0, layer.n}}, {{0, layer.k}});
    for (int cut = 0; cut < 6; ++cut) {
      expect_shard(loader, layer, any_share(layer.n), any_share(layer.k));
    }
  }
}

TEST(Shards, ALayerLargerThanTheStagingBuffersArrivesWhole) {
  constexpr int kOutputs = 4200;
  constexpr int kInputs = 4096;
  Words codes(kInputs / 8 * kOutputs);
  Floats scales(kOutputs);
  for (int n = 0; n < kOutputs; ++n) {
    codes[(kInputs / 8 - 1) * kOutputs + n] = (n % 13U) << 28;
    scales[n] = static_cast<float>(n);
  }
  Loader loader(R"({"quant_method": "gptq", "bits": 4})",
                {{"m.qweight", {"I32", {kInputs / 8, kOutputs}, codes}},
                 {"m.qzeros", Tensor::words({1, kOutputs / 8}, 0)},
                 {"m.scales", {"F32", {1, kOutputs}, scales}}});
  Floats last(kInputs);
  last.back() = 1;
  Floats expected;
  for (int n = 5; n < kOutputs; ++n) expected.push_back(static_cast<float>((n % 13 - 1) * n));
  EXPECT_EQ(
      loader.apply(loader->row_parallel({{"m", kOutputs, kInputs}, false, {{5, kOutputs}}}), last),
      expected);
}

TEST(Projections, AreOneMatrixUnlessTheirOrdersDifferOrOneEndsInsideAPanel) {
  std::mt19937 random;
  const Layer a(32, 64, 4, 32, true, random);
  Layer like_a(32, 64, 4, 32, true, random);
  const Layer unlike_a = like_a;
  like_a.group_of = a.group_of;
  const auto matrices = [&](const Layer& b, int outputs) {
    Loader loader(a.config("gptq"), with(a.as_gptq("a"), b.as_gptq("b")));
    const Projection both[] = {{{"a", 32, 64}, false, {{0, outputs}}}, {{"b", 32, 64}}};
    Floats expected;
    for (int k = 0; k < 64; ++k) {
      for (int n = 0; n < outputs; ++n) expected.push_back(a.weight(n, k));
      for (int n = 0; n < 32; ++n) expected.push_back(b.weight(n, k));
    }
    EXPECT_EQ(loader.weights(loader->column_parallel(both)), expected);
    return loader.arenas();
  };
  EXPECT_EQ(matrices(like_a, 16), 1);
  EXPECT_EQ(matrices(like_a, 24), 2);
  EXPECT_EQ(matrices(unlike_a, 16), 2);
}

// One output, whose weights are 1 and 2 times `scale`.
Tensors fp8_layer(const std::string& m, float scale, float input_scale) {
  return {{m + ".weight", bytes("F8_E4M3", {1, 2}, {0x38, 0x40})},
          {m + ".weight_scale", Tensor::floats({}, scale)},
          {m + ".input_scale", Tensor::floats({}, input_scale)},
          {m + ".bias", Tensor::floats({1}, scale)}};
}

constexpr const char* kStaticFp8 =
    R"({"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["plain"]})";

TEST(Projections, EachKeepsItsOwnScalesAndTheInputFormatIsTheSameForAnEmptyShare) {
  const Tensors plain{{"plain.weight", Tensor::floats({1, 2}, 1)},
                      {"plain.bias", Tensor::floats({1}, 7)}};
  Loader loader(kStaticFp8, with(with(fp8_layer("a", 2, 1), fp8_layer("b", 3, 1)),
                                 with(fp8_layer("c", 5, 2), plain)));
  const auto expect = [&](const char* other, RowFormat format, float output) {
    Projection both[] = {{{"a", 1, 2}, true}, {{other, 1, 2}, true}};
    const Linear linear = loader->column_parallel(both);
    EXPECT_EQ(linear.input_format(), format);
    // With the scale 1, 512 saturates at 448.
    EXPECT_THAT(loader.apply(linear, {512, 4}), ElementsAre(2 * (448 + 8) + 2, output));
    both[1].outputs = {};
    EXPECT_EQ(loader->column_parallel(both).input_format(), format);
  };
  expect("b", {DType::kF8, {Scaling::Kind::kFixed, 0, 1}}, 3 * (448 + 8) + 3);
  expect("c", DType::kF32, 5 * (512 + 8) + 5);
  expect("plain", DType::kF32, 512 + 4 + 7);
}

TEST(EightBits, AStaticZeroPointOfTheInputsIsTakenOffAgain) {
  Loader loader(compressed("int-quantized", "{}", R"({"symmetric": false})"),
                {{"m.weight", bytes("I8", {1, 3}, {100, 3, 0xFE})},
                 {"m.weight_scale", Tensor::floats({1}, 0.5)},
                 {"m.input_scale", Tensor::floats({1}, 2)},
                 {"m.input_zero_point", bytes("I8", {1}, {0x9C})}});
  const Linear shard = loader->row_parallel({.module = {"m", 1, 3}, .inputs = {{1, 3}}});
  // From the zero point -100 there are 28 steps down.
  EXPECT_THAT(loader.apply(shard, {400, -100}), ElementsAre(0.5 * (3 * 400 - 2 * -56)));
}

TEST(EightBits, AConv1DIsTransposed) {
  Loader loader(R"({"quant_method": "fp8"})",
                {{"m.weight", bytes("F8_E4M3", {2, 2}, {0x38, 0x40, 0x44, 0x48})},
                 {"m.weight_scale", Tensor::floats({}, 1)}});
  EXPECT_THAT(loader.apply(loader->row_parallel({{"m", 2, 2, true}}), {448, 0}),
              ElementsAre(448, 2 * 448));
}

TEST(EightBits, BlocksRunWeightOnlyWhereACutOrTheDeviceRulesTheirGemmOut) {
  const auto expect = [](Range inputs, bool multiplies_fp8, RowFormat format,
                         const auto& fallbacks) {
    Loader loader(R"({"quant_method": "fp8", "weight_block_size": [128, 128]})",
                  {{"m.weight", Tensor::full("F8_E4M3", {130, 320}, '\x38')},
                   {"m.weight_scale_inv", {"F32", {2, 3}, Floats{1, 2, 3, 4, 5, 6}}}},
                  {.dtype = DType::kF32, .multiplies_fp8 = multiplies_fp8});
    const Linear linear = loader->row_parallel({{"m", 130, 320}, false, {{127, 129}}, {inputs}});
    EXPECT_EQ(linear.input_format(), format);
    EXPECT_THAT(loader->report().fallbacks, fallbacks);
    const int middle = 256 - inputs.begin;
    EXPECT_THAT(loader.apply(linear, Floats(inputs.size(), 448)),
                ElementsAre(448 * (2 * middle + 3 * 64), 448 * (5 * middle + 6 * 64)));
  };
  expect({128, 320}, true, {DType::kF8, {Scaling::Kind::kPerGroup}}, IsEmpty());
  expect({192, 320}, true, DType::kF32, ElementsAre(HasSubstr("inside a block")));
  expect({128, 320}, false, DType::kF32, ElementsAre(HasSubstr("does not multiply FP8")));
}

TEST(EightBits, WeightsThatAreNotNumbersOrOverflowTheDtypeAreRefused) {
  const auto refusal = [](const Tensors& tensors, const LinearLoader::Options& options) {
    return error_of(
        [&] { Loader(kStaticFp8, tensors, options)->row_parallel({{"m", 1, 2}, true}); });
  };
  const Tensors nan =
      with(fp8_layer("m", 1, 1), {{"m.weight", bytes("F8_E4M3", {1, 2}, {0, 0xFF})}});
  EXPECT_THAT(refusal(nan, {}), HasSubstr("m.weight holds NaN"));
  EXPECT_THAT(refusal(nan, {.multiplies_fp8 = false}), HasSubstr("m.weight holds NaN"));
  EXPECT_THAT(refusal(fp8_layer("m", 1e5, 1), {.dtype = DType::kF16, .multiplies_fp8 = false}),
              HasSubstr("m.weight_scale holds 100000, which makes weights too large for float16"));
}

TEST(ZeroPoints, CountTowardsAnOverflowOfFloat16) {
  // The code 15 is 7 steps from the symmetric zero point, and 15 from 0.
  const auto refusal = [](std::uint32_t zeros) {
    Loader loader(R"({"quant_method": "awq", "bits": 4, "group_size": 128})",
                  {{"m.qweight", Tensor::words({1, 1}, kWord)},
                   {"m.qzeros", Tensor::words({1, 1}, zeros)},
                   {"m.scales", Tensor::floats({1, 8}, 8000)}},
                  {DType::kF16});
    return error_of([&] { loader->row_parallel({{"m", 8, 1}}); });
  };
  EXPECT_EQ(refusal(0x88888888), "(no error)");
  EXPECT_THAT(refusal(0), HasSubstr("m.scales holds 8000"));
}

TEST(QuantizingAtLoad, Int4GivesTheSameWeightsWhereverHeadsAreCutAndFp8OnAnyDevice) {
  std::mt19937 random;
  Floats stored(4 * 384);
  for (float& value : stored) value = std::normal_distribution<float>()(random);
  const auto weights = [&](const LinearLoader::Options& options, Range inputs) {
    Loader loader("null", {{"m.weight", {"F32", {4, 384}, stored}}}, options);
    return loader.weights(
        loader->row_parallel({.module = {"m", 4, 384}, .inputs = {inputs}, .input_unit = 96}));
  };
  const Floats whole = weights({DType::kF32, Coding::kUint4}, {0, 384});
  EXPECT_EQ(weights({DType::kF32, Coding::kUint4}, {96, 384}),
            Floats(whole.begin() + 4 * 96, whole.end()));

  const Floats fp8 = weights({DType::kF32, Coding::kFp8}, {0, 384});
  EXPECT_THAT(weights({DType::kF32, Coding::kFp8, false}, {0, 384}),
              testing::Pointwise(testing::FloatEq(), fp8));
  for (int i = 0; i < 4 * 384; ++i) {
    const float exact = stored[i % 4 * 384 + i / 4];
    ASSERT_NEAR(fp8[i], exact, std::abs(exact) / 16 + 1e-4);
    ASSERT_NEAR(whole[i], exact, 4.5 / 15);  // Half a step, for a peak of 4.5.
  }
}

}  // namespace
}  // namespace weft::test
