#include "weft/engine/model/quantized_upload.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace weft {
namespace {

// Every layout can be cut at multiples of these.
constexpr int kOutputUnit = 64;
constexpr int kInputUnit = 32;

struct Block {
  Range rows;
  Range cols;
};

Range widened(Range range, int unit) {
  return {range.begin / unit * unit, round_up(range.end, unit)};
}

// Where these outputs and inputs are stored. It may reach past the stored matrix.
Block stored_block(const StoredCodes& codes, Range outputs, Range inputs) {
  const auto scaled = [](Range range, int times, int over) {
    return Range{range.begin * times / over, range.end * times / over};
  };
  switch (codes.layout) {
    case CodeLayout::kAlongRows:
      return {outputs, scaled(inputs, codes.bits, 32)};
    case CodeLayout::kAlongColumns:
      return {scaled(inputs, codes.bits, 32), outputs};
    case CodeLayout::kAwq:
      return {inputs, scaled(outputs, 1, 8)};
    case CodeLayout::kMarlin:
      return {scaled(inputs, 1, 16), scaled(outputs, 2, 1)};
    case CodeLayout::kBytes:
      break;
  }
  return {outputs, inputs};
}

// Into the top left of `to`, whose rest is zeroed.
void copy_codes(Uploader& upload, const StoredLayer& layer, Block block, const Matrix& to) {
  const Matrix& all = layer.codes.data;
  const auto clipped = [](Range range, int end) {
    return Range{std::min(range.begin, end), std::min(range.end, end)};
  };
  const Matrix from =
      all.slice_rows(clipped(block.rows, all.rows)).slice_cols(clipped(block.cols, all.cols));
  if (from.bytes() < to.bytes()) std::memset(to.data, 0, to.bytes());
  std::atomic<bool> holds_nan = false;
  upload.fill_rows(from, [&](Range rows) {
    for (int r = rows.begin; r < rows.end; ++r) {
      std::memcpy(to.row(r), from.row(r), from.row_bytes());
      const auto holds = [&](int byte) {
        return std::memchr(to.row(r), byte, from.row_bytes()) != nullptr;
      };
      if (to.dtype == DType::kF8 && (holds(0x7F) || holds(0xFF))) holds_nan = true;
    }
  });
  if (holds_nan) {
    throw std::runtime_error(fmt::format(
        "the tensor {} holds NaN\n  download or quantize the model again", layer.codes_tensor));
  }
}

// [rows, sources], with zeros for the rows past `outputs`.
void expand(const Grid& grid, int block, Range outputs, int rows, std::span<const int> sources,
            float* to) {
  for (int output = outputs.begin; output < outputs.end; ++output) {
    const float* row = &grid.values[block == 0 ? 0 : output / block * grid.block_step];
    for (const int source : sources) *to++ = row[source * grid.group_step];
  }
  std::fill_n(to, (rows - outputs.size()) * sources.size(), 0);
}

void check_fits_float16(const StoredLayer& layer) {
  constexpr float kLargestFloat16 = 65504;
  const Scheme& scheme = layer.scheme;
  auto reach = static_cast<float>(1 << (scheme.bits - 1));
  if (layer.zeros.present()) reach = 2 * reach - 1;
  if (scheme.numbers == Scheme::Numbers::kFp8) reach = quantized_peak(DType::kF8);
  if (scheme.numbers == Scheme::Numbers::kTable) reach = 1;
  for (const float scale : layer.scales.values) {
    if (std::abs(scale) * reach <= kLargestFloat16) continue;
    throw std::runtime_error(
        fmt::format("the tensor {} holds {}, which makes weights too large for float16\n"
                    "  try --dtype bfloat16",
                    layer.scales.tensor, scale));
  }
}

// Gives a shape its arrays.
PackedWeights allocate(Uploader& upload, PackedWeights w, bool zeros,
                       std::span<const std::int32_t> order) {
  w.depth = order.empty() ? w.inputs : static_cast<int>(order.size());
  const auto words = static_cast<int>(w.panel_words());
  const auto scales = static_cast<int>(w.panel_scales());
  const auto places = static_cast<int>(order.size());
  Arena& arena = upload.allocate(Arena::bytes_for(DType::kI32, w.panels(), words) +
                                 Arena::bytes_for(w.dtype, w.panels(), scales) * (zeros ? 2 : 1) +
                                 Arena::bytes_for(DType::kI32, 1, places));
  w.codes = static_cast<std::uint32_t*>(arena.matrix(DType::kI32, w.panels(), words).data);
  w.scales = arena.matrix(w.dtype, w.panels(), scales).data;
  if (zeros) w.zeros = arena.matrix(w.dtype, w.panels(), scales).data;
  if (!order.empty()) {
    void* memory = arena.matrix(DType::kI32, 1, places).data;
    upload.send(memory, std::as_bytes(order));
    w.order = static_cast<const std::int32_t*>(memory);
  }
  return w;
}

// Sends each band's stored words, scales and zeros in one copy, and has the device pack them.
void repack(Uploader& upload, const StoredShard& shard, const PackedWeights& to) {
  const StoredLayer& layer = *shard.layer;
  if (to.dtype == DType::kF16) check_fits_float16(layer);
  std::vector<int> sources = shard.grouping.sources;
  if (to.coding == Coding::kTable4) {
    sources.resize(kTableEntries);
    std::iota(sources.begin(), sources.end(), 0);
  }
  const Grid symmetric{.values = {static_cast<float>(1 << (layer.codes.bits - 1))}};
  const Grid& zeros = layer.zeros.present() ? layer.zeros : symmetric;
  const int first_input = shard.inputs.range.begin;
  const Range inputs = widened({first_input, first_input + to.inputs}, kInputUnit);
  const std::size_t row_bytes =
      inputs.size() / 8 * layer.codes.bits + 2 * sources.size() * sizeof(float);

  for (const Range band :
       Uploader::bands(layer.codes_tensor, to.outputs, row_bytes, 2 * kOutputUnit)) {
    const int first_output = shard.outputs.range.begin + band.begin;
    const Range outputs = widened({first_output, first_output + band.size()}, kOutputUnit);
    const Block block = stored_block(layer.codes, outputs, inputs);
    Repack op{.codes = layer.codes,
              .first_output = first_output - outputs.begin,
              .first_input = first_input - inputs.begin,
              .to = to.slice(band)};
    // Lays the operands out in host or device memory, and returns their end.
    const auto place = [&](std::byte* memory) {
      Matrix& codes = op.codes.data;
      codes = Matrix::dense(memory, codes.dtype, block.rows.size(), block.cols.size());
      op.scales = Matrix::dense(memory + codes.bytes(), DType::kF32, band.size(), sources.size());
      if (to.zeros == nullptr) return op.scales.row(band.size());
      op.zeros = op.scales.slice_rows({band.size(), 2 * band.size()});
      return op.zeros.row(band.size());
    };
    const auto fill = [&](const Grid& grid, const Matrix& matrix) {
      expand(grid, layer.scheme.block, shard.outputs.content_of(band), matrix.rows, sources,
             static_cast<float*>(matrix.data));
    };
    upload.send(upload.landing(), place(upload.landing()) - upload.landing(),
                [&](std::byte* staged) {
                  place(staged);
                  copy_codes(upload, layer, block, op.codes.data);
                  // Rows of padding get the scale 0, whatever codes lie there.
                  fill(layer.scales, op.scales);
                  if (op.zeros.present()) fill(zeros, op.zeros);
                });
    place(upload.landing());
    upload.stream().launch(op);
  }
}

int padded_outputs(std::span<const StoredShard> shards) {
  int outputs = 0;
  for (const StoredShard& shard : shards) outputs += shard.outputs.padded;
  return outputs;
}

}  // namespace

Rows upload_bytes(Uploader& upload, std::span<const StoredShard> shards) {
  const Share& inputs = shards.front().inputs;
  const StoredLayer& model = *shards.front().layer;
  const bool grouped = model.scheme.group > 0;
  const RowFormat format{model.codes.data.dtype,
                         {grouped ? Scaling::Kind::kPerGroup : Scaling::Kind::kPerRow}};
  const int outputs = padded_outputs(shards);
  const Rows whole = upload.allocate(Arena::bytes_for(format, outputs, inputs.padded))
                         .rows(format, outputs, inputs.padded);
  std::vector<int> sources(whole.scales_per_row());
  std::iota(sources.begin(), sources.end(), grouped ? inputs.range.begin / kScaleGroup : 0);

  for (int first = 0; const StoredShard& shard : shards) {
    const StoredLayer& layer = *shard.layer;
    for (const Range band :
         Uploader::bands(layer.codes_tensor, shard.outputs.padded, inputs.padded)) {
      const Rows to = whole.slice({first + band.begin, first + band.end});
      const Range content = shard.outputs.content_of(band);
      upload.send(to.values.data, to.values.bytes(), [&](std::byte* staged) {
        copy_codes(upload, layer, {content, inputs.range},
                   Matrix::dense(staged, format.dtype, band.size(), inputs.padded));
      });
      std::vector<float> scales(band.size() * sources.size());
      expand(layer.scales, layer.scheme.block, content, band.size(), sources, scales.data());
      upload.send(to.scales, std::as_bytes(std::span(scales)));
    }
    first += shard.outputs.padded;
  }
  return whole;
}

const std::int32_t* sum_rows(Uploader& upload, const Rows& weights) {
  const int outputs = weights.values.rows;
  const Matrix sums =
      upload.allocate(Arena::bytes_for(DType::kI32, 1, outputs)).matrix(DType::kI32, 1, outputs);
  // Raw sums read no scale, so any will do.
  const Rows ones{Matrix::dense(upload.landing(), DType::kI8, 1, weights.values.cols),
                  weights.scales};
  upload.send(ones.values.data, ones.values.bytes(),
              [&](std::byte* staged) { std::memset(staged, 1, ones.values.bytes()); });
  upload.finish();  // A Gemm fetches its weights early.
  upload.stream().launch(Gemm{.x = ones, .w = weights, .out = sums});
  return static_cast<const std::int32_t*>(sums.data);
}

Coding coding_of(const StoredLayer& layer) {
  if (layer.scheme.numbers == Scheme::Numbers::kFp8) return Coding::kFp8;
  if (layer.scheme.numbers == Scheme::Numbers::kTable) return Coding::kTable4;
  return layer.codes.bits <= 4 ? Coding::kUint4 : Coding::kUint8;
}

PackedWeights upload_packed(Uploader& upload, std::span<const StoredShard> shards, DType dtype) {
  const StoredShard& model = shards.front();
  const bool zeros = std::ranges::any_of(shards, [](const StoredShard& shard) {
    return shard.layer->zeros.present() || shard.layer->codes.bits < 4;
  });
  const PackedWeights whole = allocate(upload,
                                       {.coding = coding_of(*model.layer),
                                        .dtype = dtype,
                                        .outputs = padded_outputs(shards),
                                        .inputs = model.inputs.padded,
                                        .group = model.grouping.group},
                                       zeros, model.grouping.order);
  for (int first = 0; const StoredShard& shard : shards) {
    repack(upload, shard, whole.slice({first, first + shard.outputs.padded}));
    first += shard.outputs.padded;
  }
  return whole;
}

PackedWeights quantize_packed(Uploader& upload, std::span<const Slice> slices, Coding coding,
                              int group, DType dtype) {
  PackedWeights whole{
      .coding = coding, .dtype = dtype, .inputs = slices.front().cols.padded, .group = group};
  for (const Slice& slice : slices) {
    upload.check(slice.tensor);
    whole.outputs += slice.rows.padded;
  }
  whole = allocate(upload, whole, /*zeros=*/false, {});

  for (int first = 0; const Slice& slice : slices) {
    upload.for_each_band(slice, [&](Range band, const Matrix& floats) {
      const PackedWeights to = whole.slice({first + band.begin, first + band.end});
      if (coding == Coding::kUint4) return upload.stream().launch(QuantizeGroups{floats, to});
      const Rows bytes = upload.scratch(DType::kF8, floats.rows, floats.cols);
      upload.stream().launch(Activate{.x = floats, .out = bytes});
      upload.stream().launch(
          Repack{.codes = {bytes.values, CodeLayout::kBytes, 8},
                 .scales = Matrix::dense(bytes.scales, DType::kF32, floats.rows, 1),
                 .to = to});
    });
    first += slice.rows.padded;
  }
  return whole;
}

}  // namespace weft
