#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::cpu {
namespace {

// Leaves the token's experts where their places will be.
void choose_experts(const RouteTokens& op, int token) {
  std::vector<float> logits(op.logits.cols);
  load_row(op.logits, token, logits.data());
  std::ranges::replace_if(
      logits, [](float x) { return std::isnan(x); }, -std::numeric_limits<float>::infinity());
  std::vector<int> experts(logits.size());
  std::iota(experts.begin(), experts.end(), 0);
  const Routes routes = op.routes.from_token(token);
  std::ranges::partial_sort(experts, experts.begin() + routes.per_token, [&](int a, int b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });

  const auto odds = [&](int expert) { return std::exp(logits[expert] - logits[experts.front()]); };
  float total = 0;
  for (int i = 0; i < (op.renormalize ? routes.per_token : op.logits.cols); ++i) {
    total += odds(experts[i]);
  }
  for (int i = 0; i < routes.per_token; ++i) {
    routes.places[i] = experts[i];
    routes.weights[i] = odds(experts[i]) / total;
  }
}

void sort_choices(const RouteTokens& op) {
  const std::span choices(op.routes.places, op.routes.from_token(op.logits.rows).places);
  const auto is_own = [&](int expert) { return expert >= op.own.begin && expert < op.own.end; };
  std::vector<int> counts(op.own.size());
  for (const int expert : choices) {
    if (is_own(expert)) ++counts[expert - op.own.begin];
  }

  const ExpertBlocks& blocks = op.blocks;
  std::vector<int> next_row(op.own.size());
  int used = 0;
  for (int expert = 0; expert < op.own.size(); ++expert) {
    next_row[expert] = used * blocks.block_rows;
    for (int left = counts[expert]; left > 0; left -= blocks.block_rows) {
      blocks.blocks[used++] = {expert, std::min(left, blocks.block_rows)};
    }
  }
  std::fill(blocks.blocks + used, blocks.blocks + blocks.count, ExpertBlock{});
  for (int& choice : choices) choice = is_own(choice) ? next_row[choice - op.own.begin]++ : -1;
}

void copy_row(const Rows& from, const Rows& to) {
  std::copy_n(from.values.row(0), from.values.row_bytes(), to.values.row(0));
  if (from.quantized()) std::copy_n(from.scales, from.scales_per_row(), to.scales);
  if (from.zeros != nullptr) *to.zeros = *from.zeros;
}

}  // namespace

void run(const RouteTokens& op, ThreadPool& pool) {
  for_each_row_range(pool, op.logits, [&](Range tokens) {
    for (int token = tokens.begin; token < tokens.end; ++token) choose_experts(op, token);
  });
  sort_choices(op);
}

void run(const DispatchRows& op, ThreadPool& pool) {
  for_each_row_range(pool, op.x.values, [&](Range tokens) {
    for (int token = tokens.begin; token < tokens.end; ++token) {
      for (const int place : std::span(op.routes.from_token(token).places, op.routes.per_token)) {
        if (place >= 0) copy_row(op.x.slice({token, token + 1}), op.out.slice({place, place + 1}));
      }
    }
  });
}

void run(const CombineRows& op, ThreadPool& pool) {
  for_each_row_range(pool, op.out, [&](Range tokens) {
    std::vector<float> part(op.out.cols);
    std::vector<float> sum(op.out.cols);
    for (int token = tokens.begin; token < tokens.end; ++token) {
      const Routes routes = op.routes.from_token(token);
      std::ranges::fill(sum, 0);
      for (int i = 0; i < routes.per_token; ++i) {
        if (routes.places[i] < 0) continue;
        load_row(op.x, routes.places[i], part.data());
        std::ranges::transform(
            sum, part, sum.begin(),
            [weight = routes.weights[i]](float y, float x) { return y + weight * x; });
      }
      store_row(sum.data(), op.out, token);
    }
  });
}

}  // namespace weft::cpu
