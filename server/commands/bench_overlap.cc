#include "weft/server/commands/bench_overlap.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "weft/server/commands/overlap_report.h"
#include "weft/server/commands/tuning.h"

namespace weft {
namespace {

constexpr int kDefaultLinkGbPerS = 360;  // Four fifths of an H100's NVLink, in one direction.
constexpr int kRounds = 3;
constexpr double kRoundSeconds = 0.02;

double slowest_rank(WorkerGroup& group, const Trial& trial) {
  return std::ranges::max(group.measure(trial).seconds);
}

// The trials take turns, so that a GPU whose clock drifts with its heat treats them alike.
std::vector<double> median_seconds(WorkerGroup& group, std::vector<Trial> trials) {
  const int repeats = repeats_for(kRoundSeconds, slowest_rank(group, trials.front()));
  std::vector<std::array<double, kRounds>> rounds(trials.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < trials.size(); ++i) {
      trials[i].repeats = repeats;
      rounds[i][round] = slowest_rank(group, trials[i]);
    }
  }
  std::vector<double> medians;
  for (auto& samples : rounds) {
    std::ranges::sort(samples);
    medians.push_back(samples[kRounds / 2]);
  }
  return medians;
}

std::vector<OverlapRow> measure_rows(WorkerGroup& group, int tokens, std::vector<Tactic> field,
                                     const Tactic& chosen, bool trace) {
  // First what the others are compared with: each seam uncut, without its collectives and with.
  std::vector<Trial> trials;
  for (const bool collectives : {false, true}) {
    for (const Reduce reduce : {Reduce::kNccl, Reduce::kScatter}) {
      trials.push_back(
          {.tokens = tokens, .tactic = {.reduce = reduce}, .collectives = collectives});
      std::erase(field, trials.back().tactic);
    }
  }
  const std::size_t baseline = trials.size() / 2;
  for (const Tactic& tactic : field) trials.push_back({tokens, tactic});
  const std::vector<double> seconds = median_seconds(group, trials);

  std::vector<OverlapRow> rows;
  for (std::size_t i = baseline; i < trials.size(); ++i) {
    const Tactic& tactic = trials[i].tactic;
    const auto seam = static_cast<std::size_t>(tactic.reduce);
    rows.push_back({tokens, tactic, tactic == chosen, seconds[i], seconds[baseline],
                    seconds[baseline + seam], seconds[seam]});
    if (trace && (i == baseline || tactic == chosen)) {
      rows.back().timeline =
          group.measure({.tokens = tokens, .tactic = tactic, .trace = true}).timeline;
    }
  }
  return rows;
}

std::optional<ModelledLink> link_for(const OverlapBenchOptions& options, const Machine& machine) {
  const PlacementOptions& placement = options.server.placement;
  const int ranks = placement.ranks.value_or(static_cast<int>(placement.gpus.size()));
  if (ranks < 2) throw std::invalid_argument("one rank has nothing to hide\n  try --tp 2");
  const bool too_few_gpus = placement.gpus.empty() && machine.gpus > 0 && machine.gpus < ranks;
  if (!options.link_gb_per_s && !too_few_gpus) return std::nullopt;
  return ModelledLink{ranks, 1e9 * options.link_gb_per_s.value_or(kDefaultLinkGbPerS)};
}

}  // namespace

void run_bench_overlap(const OverlapBenchOptions& options, std::ostream& out) {
  std::ofstream trace;
  if (!options.trace.empty()) trace.open(options.trace);
  if (!trace) throw std::runtime_error("cannot write " + options.trace);

  const Machine machine = inspect_machine(options.server.placement.device);
  const std::optional<ModelledLink> modelled = link_for(options, machine);
  ServeOptions server = options.server;
  server.max_num_batched_tokens = std::ranges::max(options.tokens);
  if (modelled) server.placement.ranks = 1;
  if (modelled && !server.placement.gpus.empty()) server.placement.gpus.resize(1);
  const RankPlan plan = plan_ranks(server, machine);
  if (plan.executor.most_step_tokens() < *server.max_num_batched_tokens) {
    throw std::invalid_argument(
        "--tokens is more than --max-num-seqs prompts of the model's length");
  }
  const OverlapOptions& overlap = plan.executor.overlap;

  OverlapReport report{.model = server.model.name,
                       .ranks = modelled ? modelled->ranks : plan.placement.ranks,
                       .modelled = modelled.has_value(),
                       .link = modelled
                                   ? fmt::format("MODELLED, {} GB/s on {} SMs",
                                                 modelled->bytes_per_second / 1e9, overlap.comm_sms)
                                   : "real"};
  const Hardware hardware{report.ranks, plan.placement.on_cuda()};
  LocalRanks ranks(plan.placement);
  WorkerGroup& group = ranks.group();
  try {
    ranks.launch();
    const LoadReport loaded = group.load(plan.executor, server.kv_budget, modelled);
    report.device = group.describe().front().device_name;
    report.format =
        fmt::format("{}, quantization {}", loaded.dtype, name_of(plan.executor.quantization));
    spdlog::info("the link is {}", report.link);
    const Tactics tactics = measure_tactics(plan.executor, hardware, group);
    for (const int tokens : options.tokens) {
      spdlog::info("timing {} tokens", tokens);
      const auto rows = measure_rows(group, tokens, candidates(overlap, tokens, hardware),
                                     tactic_for(tactics, tokens), trace.is_open());
      report.rows.insert(report.rows.end(), rows.begin(), rows.end());
    }
  } catch (const GroupEnded& end) {
    throw std::runtime_error(ranks.explain(end));
  }

  options.json ? print_json(report, out) : print_text(report, out);
  if (!trace.is_open()) return;
  print_trace(report, trace);
  if (!trace.flush()) throw std::runtime_error("cannot write " + options.trace);
}

}  // namespace weft
