#include "weft/server/fleet/tuning.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "weft/engine/weights/mapped_file.h"
#include "weft/engine/weights/quantization.h"
#include "weft/server/common/version.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEager = "eager";
constexpr std::string_view kGraph = "graph";
constexpr std::string_view kLastLine = "end";
constexpr std::string_view kLastLineIfCutShort = "cut short";

fs::path default_cache_root() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return fs::path(cache) / "weft";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : "/nonexistent") / ".cache" / "weft";
}

int most_graph_tokens(const ExecutorOptions& executor, Hardware hardware) {
  const bool graphs = executor.uses_graphs(hardware.sm_count > 0);
  return graphs ? std::min(executor.max_num_seqs, executor.most_step_tokens()) : 0;
}

// All that the timings depend on, as one line. The GPUs' own ids, in order, stand for the topology.
std::string key_of(const ExecutorOptions& executor, Hardware hardware,
                   const std::vector<RankInfo>& ranks) {
  const auto& [schedule, reduce, chunks, ratio, min_tokens, streams, sms] = executor.overlap;
  std::string config(MappedFile(executor.model_folder / "config.json").text());
  for (const std::string_view name : kQuantizationFiles) {
    const fs::path file = executor.model_folder / name;
    if (fs::is_regular_file(file)) config += MappedFile(file).text();
  }
  const auto named = [](const auto& choice) { return choice ? name_of(*choice) : "auto"; };
  std::string key = fmt::format(
      "weft {}; config {:x}; {} {}, KV {}; {} tokens of {}, {} in graphs; {} {} {} {} {} {} {}; "
      "{} SMs, peer seam to {}",
      kVersion, std::hash<std::string>{}(config), named(executor.dtype),
      name_of(executor.quantization), name_of(executor.kv_cache_dtype), executor.most_step_tokens(),
      executor.max_model_len, most_graph_tokens(executor, hardware), named(schedule), named(reduce),
      chunks, ratio, min_tokens, streams, sms, hardware.sm_count, hardware.peer_tokens);
  if (executor.deterministic) key += "; deterministic";
  for (const RankInfo& rank : ranks) key += fmt::format("; {} {}", rank.device_name, rank.uuid);
  return key;
}

// Only a tactic that the tuner could have chosen is believed.
std::optional<Tactic> parse_tactic(const std::string& text, int tokens,
                                   const OverlapOptions& options, Hardware hardware) {
  for (const Tactic& tactic : candidates(options, tokens, hardware)) {
    if (describe(tactic) == text) return tactic;
    for (const Tactic& variant : gemm_variants(tactic, hardware)) {
      if (describe(variant) == text) return variant;
    }
  }
  return std::nullopt;
}

// The key, a line "TABLE TOKENS TACTIC" for each entry, and a last line.
std::optional<Tuning> read_cache(const fs::path& file, const std::string& key,
                                 const ExecutorOptions& executor, Hardware hardware) {
  std::ifstream in(file);
  std::string line;
  if (!std::getline(in, line) || line != key) return std::nullopt;
  Tactics tactics{.eager = {}};
  const auto is_last = [&] { return line == kLastLine || line == kLastLineIfCutShort; };
  while (std::getline(in, line) && !is_last()) {
    std::istringstream words(line);
    std::string table;
    std::string text;
    int tokens = 0;
    std::getline(words >> table >> tokens >> std::ws, text);
    const bool fits = tokens >= 1 && tokens <= executor.most_step_tokens();
    if (!fits || (table != kEager && table != kGraph)) return std::nullopt;
    const std::optional<Tactic> tactic = parse_tactic(text, tokens, executor.overlap, hardware);
    if (!tactic) return std::nullopt;
    (table == kEager ? tactics.eager : tactics.graph)[tokens] = *tactic;
  }
  const bool graphs = most_graph_tokens(executor, hardware) > 0;
  const bool whole = is_last() && tactics.eager.contains(1) &&
                     (graphs ? tactics.graph.contains(1) : tactics.graph.empty());
  return whole ? std::optional(Tuning{tactics, line == kLastLine}) : std::nullopt;
}

void write_cache(const fs::path& file, const std::string& key, const Tuning& tuning) {
  const Tactics& tactics = tuning.tactics;
  // Renamed into place, since several servers and replicas may start at once.
  const fs::path draft = fmt::format("{}.{}", file.string(), gettid());
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  std::ofstream out(draft);
  out << key << '\n';
  for (const auto& [name, table] : {std::pair(kEager, tactics.eager), {kGraph, tactics.graph}}) {
    for (const auto& [tokens, tactic] : table) {
      out << fmt::format("{} {} {}\n", name, tokens, describe(tactic));
    }
  }
  out << (tuning.complete ? kLastLine : kLastLineIfCutShort) << '\n';
  out.close();
  if (out) fs::rename(draft, file, error);
  if (out && !error) return;
  fs::remove(draft, error);
  spdlog::warn("cannot write {}, so the next start will tune again; try --cache-root",
               file.string());
}

}  // namespace

Tuning measure_tactics(const ExecutorOptions& executor, Hardware hardware, WorkerGroup& group) {
  const auto log = [](const Trial& choice, double speedup) {
    spdlog::info("tuned {} tokens{}: {} ({:.2f}x)", choice.tokens,
                 choice.graph ? " in a graph" : "", describe(choice.tactic), speedup);
  };
  const TuningTask task{.options = executor.overlap,
                        .max_tokens = executor.most_step_tokens(),
                        .max_graph_tokens = most_graph_tokens(executor, hardware),
                        .hardware = hardware,
                        .time = [&](const Trial& trial) { return group.measure(trial).seconds; },
                        .on_choice = log};
  const auto start = std::chrono::steady_clock::now();
  Tuning tuning = tune(task);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  spdlog::info("tuning took {:.1f} s", elapsed.count());
  if (!tuning.complete) {
    spdlog::warn("tuning met its limit of {} s, so smaller steps take the plainest way",
                 task.time_limit.count());
  }
  return tuning;
}

Tactics choose_tactics(const ExecutorOptions& executor, Hardware hardware, WorkerGroup& group,
                       const fs::path& cache_root) {
  const OverlapOptions& options = executor.overlap;
  const bool has_choice = !options.schedule || !options.reduce;
  if (hardware.ranks == 1 || !has_choice) return untuned_tactics(options, hardware);

  const std::string key = key_of(executor, hardware, group.describe());
  const fs::path file = (cache_root.empty() ? default_cache_root() : cache_root) / "tactics" /
                        fmt::format("{:016x}", std::hash<std::string>{}(key));
  if (const std::optional<Tuning> cached = read_cache(file, key, executor, hardware)) {
    spdlog::info("using the tuning in {}", file.string());
    if (!cached->complete) {
      spdlog::warn("the tuning met its time limit; to tune again, delete {}", file.string());
    }
    return cached->tactics;
  }
  spdlog::info("tuning the overlap, once for this model and these devices");
  const Tuning tuning = measure_tactics(executor, hardware, group);
  write_cache(file, key, tuning);
  return tuning.tactics;
}

}  // namespace weft
