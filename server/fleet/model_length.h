// Settles --max-model-len against the model's positions and the KV pool.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/engine/executor/options.h"

namespace weft {

// Both throw std::runtime_error, naming the way out, if what the user asked for cannot be had.
int length_within_model(std::optional<int> asked, int max_positions);
// Lowers a length that the user did not ask for.
int length_within_pool(int length, bool asked, std::int64_t pool_tokens, KvCacheDType dtype);

}  // namespace weft
