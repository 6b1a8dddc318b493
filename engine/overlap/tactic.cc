#include "weft/engine/overlap/tactic.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "weft/engine/overlap/plan.h"

namespace weft {
namespace {

std::vector<Reduce> seams(const OverlapOptions& options, int tokens, Hardware hardware) {
  if (options.reduce) return {*options.reduce};
  if (tokens > hardware.peer_tokens) return {Reduce::kNccl, Reduce::kScatter};
  return {Reduce::kNccl, Reduce::kPeer, Reduce::kScatter};
}

}  // namespace

std::string describe(const Tactic& tactic) {
  std::string text(name_of(tactic.schedule));
  if (tactic.chunks > 1) text += fmt::format(" in {} chunks", tactic.chunks);
  text += fmt::format(", {}", name_of(tactic.reduce));
  if (tactic.gemm != GemmEngine::kAuto) {
    text += fmt::format(", {} GEMM", name_of(tactic.gemm));
  } else if (tactic.gemm_sms > 0) {
    text += ", GEMM";
  }
  if (tactic.gemm_sms > 0) text += fmt::format(" on {} SMs", tactic.gemm_sms);
  if (tactic.tail_sms > 0) text += fmt::format(", MLP tail on {}", tactic.tail_sms);
  return text;
}

const Tactic& Tactics::of(int tokens, bool in_graph) const {
  const Table& table = in_graph && !graph.empty() ? graph : eager;
  return std::prev(table.upper_bound(tokens))->second;
}

std::vector<Tactic> candidates(const OverlapOptions& options, int tokens, Hardware hardware) {
  const int all_sms = hardware.sm_count;
  const int spared_sms = all_sms > options.comm_sms ? all_sms - options.comm_sms : all_sms;
  const bool uncut = tokens < options.min_tokens || options.schedule == Schedule::kOff;

  std::vector<Tactic> tactics;
  for (const Reduce reduce : seams(options, tokens, hardware)) {
    const auto add = [&](Schedule schedule, int chunks, int sms) {
      tactics.push_back({.schedule = schedule,
                         .chunks = chunks,
                         .reduce = reduce,
                         .gemm_sms = sms,
                         .first_share = options.split_ratio,
                         .compute_streams = options.compute_streams});
    };
    if (options.schedule && !uncut) {
      add(*options.schedule, options.chunks, hardware.ranks > 1 ? spared_sms : all_sms);
      continue;
    }
    tactics.push_back({.reduce = reduce});
    if (uncut) continue;
    for (const Schedule schedule : {Schedule::kInterleave, Schedule::kSplit}) {
      for (const int chunks : std::set{2, 4, options.chunks}) {
        for (const int sms : std::set{spared_sms, all_sms}) add(schedule, chunks, sms);
        if (schedule == Schedule::kSplit || spared_sms == all_sms) continue;
        add(schedule, chunks, spared_sms);
        tactics.back().tail_sms = all_sms;
      }
    }
  }
  const auto altered = [&](const Tactic& tactic) {
    return plan_cuts({.rows = tokens, .ranks = hardware.ranks}, tactic).tactic != tactic;
  };
  tactics.erase(std::remove_if(tactics.begin() + 1, tactics.end(), altered), tactics.end());
  return tactics;
}

std::vector<Tactic> gemm_variants(const Tactic& tactic, Hardware hardware) {
  if (hardware.sm_count == 0) return {};
  std::vector<Tactic> variants;
  for (const GemmEngine gemm : {GemmEngine::kOwn, GemmEngine::kBlas}) {
    variants.emplace_back(tactic).gemm = gemm;
  }
  return variants;
}

}  // namespace weft
