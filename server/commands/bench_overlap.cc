#include "weft/server/commands/bench_overlap.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "weft/server/commands/overlap_report.h"
#include "weft/server/commands/quantization_flag.h"
#include "weft/server/fleet/local_workers.h"
#include "weft/server/fleet/tuning.h"

namespace weft {
namespace {

constexpr int kDefaultLinkGbPerS = 360;  // Four fifths of an H100's NVLink, in one direction.
constexpr int kRounds = 5;
constexpr double kRoundSeconds = 0.02;

double slowest_rank(WorkerGroup& group, const Trial& trial) {
  return std::ranges::max(group.measure(trial).seconds);
}

// A GPU at its power limit sets its clock by the last tenths of a second. So the trials take turns,
// in a new order each round, and none always follows the hottest.
std::vector<double> median_seconds(WorkerGroup& group, std::vector<Trial> trials) {
  const int repeats = repeats_for(kRoundSeconds, slowest_rank(group, trials.front()));
  std::vector<std::array<double, kRounds>> rounds(trials.size());
  std::vector<std::size_t> order(trials.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random;
  for (int round = 0; round < kRounds; ++round) {
    std::ranges::shuffle(order, random);
    for (const std::size_t i : order) {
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

// How long the stages kept the compute streams busy.
double compute_seconds(const std::vector<Activity>& timeline) {
  double seconds = 0;
  for (const Activity& activity : timeline) {
    if (activity.kind == Activity::Kind::kSeam) continue;
    seconds += activity.end_seconds - activity.begin_seconds;
  }
  return seconds;
}

void trace_row(WorkerGroup& group, Trial trial, OverlapRow& row) {
  trial.trace = true;
  row.timeline = group.measure(trial).timeline;
  if (row.tactic.schedule == Schedule::kOff) return;
  trial.collectives = false;
  row.timeline_alone = group.measure(trial).timeline;
  row.pace = compute_seconds(row.timeline_alone) / compute_seconds(row.timeline);
}

// `shape` has the tokens, and says whether they decode.
std::vector<OverlapRow> measure_rows(WorkerGroup& group, const Trial& shape,
                                     const std::vector<Tactic>& field, const Tactic& chosen) {
  std::vector<Trial> trials;
  const auto place_of = [&](const Tactic& tactic, bool collectives = true) {
    Trial trial = shape;
    trial.tactic = tactic;
    trial.collectives = collectives;
    const std::size_t place = std::ranges::find(trials, trial) - trials.begin();
    if (place == trials.size()) trials.push_back(trial);
    return place;
  };
  // The baseline first. Each tactic is compared with its seam uncut, with collectives and without.
  std::vector<Tactic> tactics{Tactic{}};
  tactics.insert(tactics.end(), field.begin(), field.end());
  tactics.push_back(chosen);
  for (const Tactic& tactic : tactics) {
    place_of({.reduce = tactic.reduce});
    place_of({.reduce = tactic.reduce}, false);
    place_of(tactic);
  }
  const std::vector<double> seconds = median_seconds(group, trials);

  std::vector<OverlapRow> rows;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const Trial trial = trials[i];
    if (!trial.collectives) continue;
    const Tactic uncut{.reduce = trial.tactic.reduce};
    rows.push_back({trial.tokens, trial.tactic, trial.tactic == chosen, seconds[i], seconds.front(),
                    seconds[place_of(uncut)], seconds[place_of(uncut, false)]});
    if (i == 0 || rows.back().chosen) trace_row(group, trial, rows.back());
  }
  return rows;
}

std::optional<ModelledLink> link_for(const OverlapBenchOptions& options, const Machine& machine) {
  const PlacementOptions& placement = options.server.placement;
  const int ranks = placement.ranks.value_or(static_cast<int>(placement.gpus.size()));
  if (placement.replicas > 1) throw std::invalid_argument("weft bench overlap times one replica");
  if (ranks < 2) throw std::invalid_argument("one rank has nothing to hide\n  try --tp 2");
  const bool too_few_gpus = placement.gpus.empty() && machine.gpus > 0 && machine.gpus < ranks;
  if (!options.link_gb_per_s && !too_few_gpus) return std::nullopt;
  return ModelledLink{ranks, 1e9 * options.link_gb_per_s.value_or(kDefaultLinkGbPerS)};
}

std::string describe_link(const std::optional<ModelledLink>& modelled, const ServeOptions& server) {
  if (modelled) {
    return fmt::format("MODELLED, {} GB/s on {} SMs", modelled->bytes_per_second / 1e9,
                       server.executor.overlap.comm_sms);
  }
  const std::vector<int>& gpus = server.placement.gpus;
  const bool shared = std::set(gpus.begin(), gpus.end()).size() < gpus.size();
  return shared ? "none: ranks share a card, so the times say nothing of a link" : "real";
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
  if (options.decode) server.max_num_seqs = server.max_num_batched_tokens;
  if (options.decode) server.executor.graphs = true;
  if (modelled && server.executor.overlap.reduce == Reduce::kPeer) {
    throw std::invalid_argument("the modelled link has no peer memory\n  try --reduce auto");
  }
  if (modelled) server.placement.ranks = 1;
  if (modelled && !server.placement.gpus.empty()) server.placement.gpus.resize(1);
  const Placement placement = place_ranks(server.placement, machine);
  const ReplicaPlan plan = plan_replica(server);
  const OverlapOptions& overlap = plan.executor.overlap;

  OverlapReport report{.model = server.model.name,
                       .ranks = modelled ? modelled->ranks : placement.ranks,
                       .decode = options.decode,
                       .modelled = modelled.has_value(),
                       .link = describe_link(modelled, server)};
  LocalWorkers workers(placement, terms_for(plan, server));
  try {
    WorkerGroup group(workers.gather({}));
    const ExecutorOptions executor = plan.executor_for(group.workers());
    if (executor.most_step_tokens() < *server.max_num_batched_tokens) {
      throw std::invalid_argument(
          "--tokens is more than --max-num-seqs prompts of the model's length");
    }
    const LoadReport loaded = group.load(executor, server.kv_budget, modelled);
    report.device = group.describe().front().device_name;
    report.format = fmt::format("{}, quantization {}", loaded.dtype,
                                running_quantization(plan.executor.quantization, plan.model));
    spdlog::info("the link is {}", report.link);
    const Tactics tactics = measure_tactics(executor, loaded.hardware, group).tactics;
    for (const int tokens : options.tokens) {
      spdlog::info("timing {} tokens", tokens);
      const auto field =
          options.only_auto ? std::vector<Tactic>() : candidates(overlap, tokens, loaded.hardware);
      const auto rows = measure_rows(group, {.tokens = tokens, .graph = options.decode}, field,
                                     tactics.of(tokens, options.decode));
      report.rows.insert(report.rows.end(), rows.begin(), rows.end());
    }
  } catch (const GroupEnded& end) {
    throw std::runtime_error(workers.dismiss(end));
  }

  options.json ? print_json(report, out) : print_text(report, out);
  if (!trace.is_open()) return;
  print_trace(report, trace);
  if (!trace.flush()) throw std::runtime_error("cannot write " + options.trace);
}

}  // namespace weft
