// The operators around the grouped products of a mixture of experts. None involves the host.
#pragma once

#include <cstdint>

#include "weft/kernels/core/expert_blocks.h"
#include "weft/kernels/core/matrix.h"

namespace weft {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxExpertsPerToken = 32;

// Where the tokens went. Both arrays are dense [tokens][per_token], the likeliest expert first.
struct Routes {
  std::int32_t* places = nullptr;  // A row among the sorted ones, or -1 for another rank's expert.
  float* weights = nullptr;
  int per_token = 0;

  Routes from_token(int token) const {
    const std::ptrdiff_t skipped = std::ptrdiff_t{token} * per_token;
    return {places + skipped, weights + skipped, per_token};
  }
};

// Gives each token the experts of its highest logits, a tie to the lower index, and weighs them by
// the softmax of all its logits. It then sorts the choices of `own` experts by expert, in any order
// within one, and pads each expert to whole blocks. Even NaN logits choose distinct experts.
struct RouteTokens {
  Matrix logits;             // float32 [tokens, all experts].
  bool renormalize = false;  // Whether the weights of the chosen experts add up to 1.
  Range own;
  Routes routes;
  ExpertBlocks blocks;  // Their experts count from own.begin. See blocks_for().
};

// out[places[r][j]] = x[r], with its scales and zero point. Padding rows keep what they held.
struct DispatchRows {
  Rows x;  // [tokens, width]
  Routes routes;
  Rows out;  // The sorted rows, in x's format.
};

// out[r] = sum over j of weights[r][j] * x[places[r][j]], in float32 and in the order of j.
struct CombineRows {
  Matrix x;  // The sorted rows.
  Routes routes;
  Matrix out;  // [tokens, width], of x's dtype.
};

// The shape of blocks that hold any routing of `tokens`; the caller supplies the array. Its rows()
// never shrink as the tokens grow.
ExpertBlocks blocks_for(int tokens, int per_token, int all_experts, int own_experts);

void check(const RouteTokens& op);
void check(const DispatchRows& op);
void check(const CombineRows& op);

}  // namespace weft
