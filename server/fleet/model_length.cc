#include "weft/server/fleet/model_length.h"

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace weft {
namespace {

constexpr const char* kMoreMemory =
    "more ranks, a lower --max-num-seqs, or a higher --gpu-memory-utilization or "
    "--kv-cache-memory-bytes";

std::string with_commas(std::int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, 1, ',');
  return text;
}

}  // namespace

int length_within_model(std::optional<int> asked, int max_positions) {
  if (asked.value_or(0) > max_positions) {
    throw std::runtime_error(
        fmt::format("--max-model-len {} is more than the model's {} positions\n"
                    "  try --max-model-len {}",
                    *asked, max_positions, max_positions));
  }
  return asked.value_or(max_positions);
}

int length_within_pool(int length, bool asked, std::int64_t pool_tokens, KvCacheDType dtype) {
  if (length <= pool_tokens) return length;
  if (pool_tokens <= 0) {
    throw std::runtime_error(fmt::format(
        "no memory is left for the KV cache, whatever --max-model-len is\n  try {}", kMoreMemory));
  }
  if (asked) {
    throw std::runtime_error(
        fmt::format("the KV cache holds {} tokens, less than one request of --max-model-len {}\n"
                    "  try --max-model-len {}, {}{}",
                    with_commas(pool_tokens), length, pool_tokens,
                    dtype == KvCacheDType::kFp8 ? "" : "--kv-cache-dtype fp8, ", kMoreMemory));
  }
  return static_cast<int>(pool_tokens);
}

}  // namespace weft
