#include "weft/client/commands/bench_serve.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <memory>
#include <ostream>
#include <random>
#include <stdexcept>

#include "weft/client/commands/table.h"
#include "weft/client/load/grpc_target.h"
#include "weft/client/load/run.h"
#include "weft/client/load/summary.h"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kCausesInTable = 5;

struct Report {
  const ServeBenchOptions& options;
  const load::Target& target;
  uint64_t seed;
  load::Summary summary;

  const char* backend() const {
    if (options.backend == BenchBackend::kGrpc) return "grpc";
    return options.backend == BenchBackend::kOpenAiChat ? "openai-chat" : "openai";
  }
  double per_second(double count) const { return count / summary.seconds; }
};

struct Timing {
  const char* key;
  const char* label;
  load::Samples load::Summary::* samples;
};

constexpr Timing kTimings[] = {
    {"ttft", "time to first token", &load::Summary::first_token_ms},
    {"itl", "time between tokens", &load::Summary::between_tokens_ms},
    {"tpot", "time per output token", &load::Summary::per_token_ms},
    {"e2el", "latency", &load::Summary::latency_ms},
};

struct Statistic {
  std::string name;
  std::optional<double> value;
};

std::vector<Statistic> statistics(const load::Samples& samples, const ServeBenchOptions& options) {
  std::vector<Statistic> all = {{"mean", samples.mean()}, {"median", samples.percentile(50)}};
  for (const double percent : options.percentiles) {
    all.push_back({fmt::format("p{}", percent), samples.percentile(percent)});
  }
  return all;
}

Json json_of_unbounded(double value) {
  return std::isinf(value) ? Json("inf") : Json(value);
}

// With the keys of vLLM's result file, where that has the figure.
void print_json(const Report& report, std::ostream& out) {
  const ServeBenchOptions& options = report.options;
  const load::WorkloadOptions& workload = options.workload;
  const load::Summary& summary = report.summary;
  Json json = {
      {"backend", report.backend()},
      {"server", report.target.address()},
      {"model_id", report.target.model()},
      {"num_prompts", workload.num_prompts},
      {"random_input_len", workload.input_len},
      {"random_output_len", workload.output_len},
      {"random_range_ratio", workload.range_ratio},
      {"random_prefix_len", workload.prefix_len},
      {"request_rate", json_of_unbounded(workload.request_rate)},
      {"burstiness", json_of_unbounded(workload.burstiness)},
      {"max_concurrency", options.max_concurrency ? Json(*options.max_concurrency) : Json()},
      {"seed", report.seed},
      {"duration", summary.seconds},
      {"completed", summary.completed},
      {"failed", summary.failed},
      {"failures", Json::array()},
      {"completed_with_other_length", summary.other_length},
      {"completed_without_usage", summary.without_usage},
      {"max_concurrent_requests", summary.most_open},
      {"total_input_tokens", summary.tokens.input},
      {"total_cached_tokens", summary.tokens.cached},
      {"total_output_tokens", summary.tokens.output},
      {"request_throughput", report.per_second(summary.completed)},
      {"output_throughput", report.per_second(summary.tokens.output)},
      {"total_token_throughput", report.per_second(summary.tokens.input + summary.tokens.output)}};
  for (const auto& [cause, count] : summary.failures) {
    json["failures"].push_back({{"cause", cause}, {"count", count}});
  }
  for (const Timing& timing : kTimings) {
    for (const auto& [name, value] : statistics(summary.*timing.samples, options)) {
      json[fmt::format("{}_{}_ms", name, timing.key)] = value ? Json(*value) : Json();
    }
  }
  out << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

TextTable totals_of(const Report& report) {
  const load::Summary& summary = report.summary;
  const load::TokenCounts& tokens = summary.tokens;
  TextTable table = {
      {"server", fmt::format("{} ({})", report.target.address(), report.backend())},
      {"model", report.target.model()},
      {"seed", std::to_string(report.seed)},
      {"requests", fmt::format("{} completed, {} failed, up to {} at once", summary.completed,
                               summary.failed, summary.most_open)},
      {"duration", fmt::format("{:.2f} s", summary.seconds)},
      {"tokens", fmt::format("{} in, of which {} cached; {} out", tokens.input, tokens.cached,
                             tokens.output)},
      {"throughput",
       fmt::format("{:.2f} requests/s, {:.1f} output tokens/s, {:.1f} total tokens/s",
                   report.per_second(summary.completed), report.per_second(tokens.output),
                   report.per_second(tokens.input + tokens.output))}};
  for (size_t i = 0; i < std::min(summary.failures.size(), kCausesInTable); ++i) {
    const auto& [cause, count] = summary.failures[i];
    table.push_back({"failed", fmt::format("{} with: {}", count, cause)});
  }
  if (summary.failures.size() > kCausesInTable) {
    table.push_back({"failed", "others with rarer causes, which --json lists"});
  }
  if (summary.other_length > 0) {
    table.push_back({"warning", fmt::format("{} answers do not have the length that was asked for",
                                            summary.other_length)});
  }
  if (summary.without_usage > 0) {
    table.push_back({"warning", fmt::format("{} answers came without usage, so their token counts "
                                            "are estimates",
                                            summary.without_usage)});
  }
  return table;
}

void print_text(const Report& report, std::ostream& out) {
  print_table(totals_of(report), out);
  TextTable table = {{}, {"ms"}};
  for (const Statistic& column : statistics({}, report.options))
    table.back().push_back(column.name);
  for (const Timing& timing : kTimings) {
    table.push_back({timing.label});
    for (const Statistic& cell : statistics(report.summary.*timing.samples, report.options)) {
      table.back().push_back(cell.value ? fmt::format("{:.2f}", *cell.value) : "-");
    }
  }
  print_table(table, out);
}

std::unique_ptr<load::Target> open_target(const std::string& grpc_address,
                                          const ServeBenchOptions& options, int concurrency) {
  load::RequestOptions request = options.request;
  if (!options.served_model_name.empty()) request.model = options.served_model_name;
  if (options.backend == BenchBackend::kGrpc) return open_grpc_target(grpc_address, request);
  const bool is_chat = options.backend == BenchBackend::kOpenAiChat;
  return open_openai_target(options.http, is_chat ? load::Route::kChat : load::Route::kCompletions,
                            request, concurrency);
}

void warm_up(load::Target& target, const ServeBenchOptions& options, int concurrency,
             std::mt19937_64& random) {
  load::WorkloadOptions workload = options.workload;
  workload.num_prompts = options.num_warmups;
  workload.request_rate = load::kInfinity;
  for (const load::Outcome& outcome :
       run_load(target, plan_requests(workload, random), concurrency).outcomes) {
    if (outcome.failed()) throw std::runtime_error("a warm-up request failed: " + outcome.error);
  }
}

}  // namespace

void check_options(const ServeBenchOptions& options) {
  load::check_options(options.http);
  for (const double percent : options.percentiles) {
    if (percent >= 0 && percent <= 100) continue;
    throw std::invalid_argument(
        fmt::format("--metric-percentiles: {} is not from 0 to 100", percent));
  }
}

void run_bench_serve(const std::string& grpc_address, const ServeBenchOptions& options,
                     std::ostream& out, std::ostream* progress) {
  const int count = options.workload.num_prompts;
  const int most = std::max(count, options.num_warmups);
  const int concurrency = std::min(options.max_concurrency.value_or(most), most);
  const auto target = open_target(grpc_address, options, concurrency);

  const uint64_t seed = options.seed.value_or(std::random_device{}());
  std::mt19937_64 random(seed);
  const std::vector<load::PlannedRequest> plan = plan_requests(options.workload, random);
  warm_up(*target, options, concurrency, random);
  const load::Run run = run_load(*target, plan, concurrency, [&](int ended) {
    if (progress == nullptr) return;
    *progress << fmt::format("\r{} of {} requests{}", ended, count, ended == count ? "\n" : "");
  });

  const Report report{options, *target, seed, summarize(plan, run)};
  (options.json ? print_json : print_text)(report, out);
  if (!out.flush())
    throw std::runtime_error("cannot write the report: the output is closed or full");
  if (report.summary.failed > 0) {
    throw std::runtime_error(fmt::format("{} of {} requests failed, most often with: {}",
                                         report.summary.failed, count,
                                         report.summary.failures.front().cause));
  }
}

}  // namespace weft
