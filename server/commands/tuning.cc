#include "weft/server/commands/tuning.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "weft/engine/weights/mapped_file.h"
#include "weft/server/common/version.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLastLine = "end";

fs::path default_cache_root() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return fs::path(cache) / "weft";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : "/nonexistent") / ".cache" / "weft";
}

// All that the timings depend on, as one line. The GPUs' own ids, in order, stand for the topology.
std::string key_of(const RankPlan& plan, const std::vector<RankInfo>& ranks) {
  const ExecutorOptions& executor = plan.executor;
  const auto& [schedule, reduce, chunks, ratio, min_tokens, streams, sms] = executor.overlap;
  const MappedFile config(executor.model_folder / "config.json");
  const auto named = [](const auto& choice) { return choice ? name_of(*choice) : "auto"; };
  std::string key = fmt::format(
      "weft {}; config {:x}; {} {}; {} tokens of {}; {} {} {} {} {} {} {}", kVersion,
      std::hash<std::string_view>{}(config.text()), named(executor.dtype),
      name_of(executor.quantization), executor.most_step_tokens(), executor.max_model_len,
      named(schedule), named(reduce), chunks, ratio, min_tokens, streams, sms);
  for (const RankInfo& rank : ranks) key += fmt::format("; {} {}", rank.device_name, rank.uuid);
  return key;
}

// The key, a line "TOKENS TACTIC" for each entry, and kLastLine. Only a tactic that the tuner could
// have chosen is believed.
std::optional<Tactics> read_cache(const fs::path& file, const std::string& key,
                                  const OverlapOptions& options, Hardware hardware) {
  std::ifstream in(file);
  std::string line;
  if (!std::getline(in, line) || line != key) return std::nullopt;
  Tactics tactics;
  for (int tokens = 0; in >> tokens && std::getline(in >> std::ws, line);) {
    const std::vector<Tactic> field = candidates(options, std::max(tokens, 1), hardware);
    const auto tactic = std::ranges::find(field, line, describe);
    if (tokens < 1 || tactic == field.end()) return std::nullopt;
    tactics[tokens] = *tactic;
  }
  in.clear();
  if (!std::getline(in, line) || line != kLastLine || !tactics.contains(1)) return std::nullopt;
  return tactics;
}

void write_cache(const fs::path& file, const std::string& key, const Tactics& tactics) {
  // Renamed into place, since several servers may start at once.
  const fs::path draft = fmt::format("{}.{}", file.string(), getpid());
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  std::ofstream out(draft);
  out << key << '\n';
  for (const auto& [tokens, tactic] : tactics) out << tokens << ' ' << describe(tactic) << '\n';
  out << kLastLine << '\n';
  out.close();
  if (out) fs::rename(draft, file, error);
  if (out && !error) return;
  fs::remove(draft, error);
  spdlog::warn("cannot write {}, so the next start will tune again; try --cache-root",
               file.string());
}

}  // namespace

std::string describe(const Tactic& tactic) {
  return fmt::format("{}{}, {}{}", name_of(tactic.schedule),
                     tactic.chunks > 1 ? fmt::format(" in {} chunks", tactic.chunks) : "",
                     name_of(tactic.reduce), tactic.spare_sms ? ", SMs spared" : "");
}

Tactics measure_tactics(const ExecutorOptions& executor, Hardware hardware, WorkerGroup& group) {
  const TuningTask task{.options = executor.overlap,
                        .max_tokens = executor.most_step_tokens(),
                        .hardware = hardware,
                        .time = [&](const Trial& trial) { return group.measure(trial).seconds; },
                        .on_choice =
                            [](int tokens, const Tactic& choice, double speedup) {
                              spdlog::info("tuned {} tokens: {} ({:.2f}x)", tokens,
                                           describe(choice), speedup);
                            }};
  const auto start = std::chrono::steady_clock::now();
  Tactics tactics = tune(task);
  if (std::chrono::steady_clock::now() - start > task.time_limit) {
    spdlog::warn("tuning stopped at its limit of {} s, so smaller steps take the plainest way",
                 task.time_limit.count());
  }
  return tactics;
}

Tactics choose_tactics(const RankPlan& plan, WorkerGroup& group, const fs::path& cache_root) {
  const OverlapOptions& options = plan.executor.overlap;
  const Hardware hardware{plan.placement.ranks, plan.placement.on_cuda()};
  const bool has_choice =
      candidates(options, plan.executor.most_step_tokens(), hardware).size() > 1;
  if (plan.placement.ranks == 1 || !has_choice) return untuned_tactics(options, hardware);

  const std::string key = key_of(plan, group.describe());
  const fs::path file = (cache_root.empty() ? default_cache_root() : cache_root) / "tactics" /
                        fmt::format("{:016x}", std::hash<std::string>{}(key));
  if (const std::optional<Tactics> cached = read_cache(file, key, options, hardware)) {
    spdlog::info("using the tuning in {}", file.string());
    return *cached;
  }
  spdlog::info("tuning the overlap, once for this model and these devices");
  Tactics tactics = measure_tactics(plan.executor, hardware, group);
  write_cache(file, key, tactics);
  return tactics;
}

}  // namespace weft
