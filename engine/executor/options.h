// What a rank loads and how large its steps may be. Equal on all ranks of a group.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>

#include "weft/engine/overlap/options.h"
#include "weft/kernels/core/attention.h"
#include "weft/kernels/core/dtype.h"

namespace weft {

enum class Quantization : std::uint8_t { kAuto, kInt8, kFp8, kInt4 };

constexpr std::string_view name_of(Quantization quantization) {
  constexpr std::string_view kNames[] = {"none", "int8", "fp8", "int4"};
  return kNames[static_cast<int>(quantization)];
}

enum class KvCacheDType : std::uint8_t { kAuto, kFp8 };

constexpr std::string_view name_of(KvCacheDType dtype) {
  return dtype == KvCacheDType::kFp8 ? "fp8" : "auto";
}

enum class LoadFormat : std::uint8_t { kAuto, kDummy };

struct ExecutorOptions {
  std::filesystem::path model_folder;
  LoadFormat load_format = LoadFormat::kAuto;
  std::optional<DType> dtype{};  // Empty is the checkpoint's, or bfloat16 for float32 on a GPU.
  Quantization quantization = Quantization::kAuto;
  KvCacheDType kv_cache_dtype = KvCacheDType::kAuto;  // kAuto is the model's dtype.
  int max_model_len = 0;
  int max_num_seqs = 0;  // Slots.
  int max_num_batched_tokens = 0;
  int max_logprobs = 20;
  std::optional<bool> graphs{};  // Whether decode steps replay graphs. Empty is: on a GPU.
  OverlapOptions overlap{};
  bool deterministic = false;  // See Device::make_batch_invariant.

  bool uses_graphs(bool on_gpu) const { return graphs.value_or(on_gpu); }
  int most_step_tokens() const {
    return static_cast<int>(
        std::min<std::int64_t>(max_num_batched_tokens, std::int64_t{max_num_seqs} * max_model_len));
  }
  // With so many KV blocks no sequence is ever preempted.
  std::int64_t most_kv_blocks() const {
    return std::int64_t{max_num_seqs} * ceil_div(max_model_len, kKvBlockTokens);
  }
};

struct KvBudget {
  double gpu_memory_utilization = 0.9;
  int ranks_on_device = 1;             // Ranks that share a GPU share its memory evenly.
  std::optional<std::size_t> bytes{};  // Overrides both. On the CPU, empty is 4 GiB.
  double swap_gib = 4;                 // Host memory for the blocks of preempted sequences.
};

// In blocks of kKvBlockTokens.
struct KvCapacity {
  int blocks = 0;
  int swap_blocks = 0;

  bool operator==(const KvCapacity&) const = default;
};

}  // namespace weft
