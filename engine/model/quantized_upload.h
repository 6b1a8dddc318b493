// Makes the two quantized forms in memory, from a checkpoint's codes or from its floats.
#pragma once

#include <span>

#include "weft/engine/model/uploader.h"
#include "weft/engine/weights/grouping.h"

namespace weft {

struct StoredShard {
  const StoredLayer* layer = nullptr;
  Share outputs;
  Share inputs;
  const Grouping& grouping;  // Of those inputs, for packed weights.
};

// Each puts shards of equal inputs one below the other. For packed weights, all but the last are
// whole panels.

// Bytes without zero points or an order. Scales are per output, or per kScaleGroup inputs.
Rows upload_bytes(Uploader& upload, std::span<const StoredShard> shards);
// The sum of each row of int8 weights.
const std::int32_t* sum_rows(Uploader& upload, const Rows& weights);

Coding coding_of(const StoredLayer& layer);
// Shards of one coding, whose groupings have the same layout.
PackedWeights upload_packed(Uploader& upload, std::span<const StoredShard> shards, DType dtype);

// Quantizes floats: to kUint4 in groups, or to kFp8 with a scale per output.
PackedWeights quantize_packed(Uploader& upload, std::span<const Slice> slices, Coding coding,
                              int group, DType dtype);

}  // namespace weft
