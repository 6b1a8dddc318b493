#include "weft/server/frontend/metrics.h"

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

namespace weft {
namespace {

using prometheus::ClientMetric;
using prometheus::Histogram;
using prometheus::MetricType;

constexpr std::array<std::string_view, 9> kOutcomeNames = {
    "stop",       "length",   "cancelled",   "invalid", "unauthenticated",
    "overloaded", "deadline", "unavailable", "internal"};

// From a GPU's decode step to a long wait in the queue.
Histogram::BucketBoundaries latency_buckets() {
  return {0.001, 0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25,
          0.5,   0.75,  1,     1.5,   2.5,   5,    10,    20,   40,   80,   160,   320, 640,  1280};
}

// One scrape. Every series has the model's name.
class Page {
 public:
  explicit Page(const std::string& model_name) : model_{"model_name", model_name} {}

  void gauge(const char* name, double value, const char* help) {
    add(name, MetricType::Gauge, help).gauge.value = value;
  }

  ClientMetric& counter(const char* name, double value, const char* help) {
    ClientMetric& series = add(name, MetricType::Counter, help);
    series.counter.value = value;
    return series;
  }

  void histogram(const char* name, const Histogram& values, const char* help) {
    add(name, MetricType::Histogram, help).histogram = values.Collect().histogram;
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  ClientMetric& add(const char* name, MetricType type, const char* help) {
    if (families_.empty() || families_.back().name != name) {
      families_.push_back({.name = name, .help = help, .type = type, .metric = {}});
    }
    ClientMetric& series = families_.back().metric.emplace_back();
    series.label.push_back(model_);
    return series;
  }

  ClientMetric::Label model_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_load(Page& page, const RouterStatus& router, int preparing) {
  const auto sum = [&](const auto& value_of) {
    double total = 0;
    for (const ReplicaStatus& replica : router.replicas) total += std::invoke(value_of, replica);
    return total;
  };
  const auto load = [&](auto field) {
    return sum([&](const ReplicaStatus& replica) { return replica.load.*field; });
  };
  const auto limit = [&](auto field) {
    return sum([&](const ReplicaStatus& one) { return one.ranks.empty() ? 0 : one.limits.*field; });
  };
  using Stats = SchedulerStats;
  const double kv_blocks = limit(&SchedulerOptions::kv_blocks);
  // Inference gateways look for these three by vLLM's names.
  page.gauge("vllm:num_requests_waiting", load(&Stats::waiting) + router.held + preparing,
             "Requests that wait to run.");
  page.gauge("vllm:num_requests_running", load(&Stats::running), "Requests that are running.");
  page.gauge("vllm:kv_cache_usage_perc", load(&Stats::kv_blocks_in_use) / std::max(kv_blocks, 1.0),
             "The share of the KV cache that requests hold, from 0 to 1.");

  page.gauge("weft_requests_swapped", load(&Stats::swapped),
             "Waiting requests whose KV blocks are on the host.");
  page.gauge("weft_kv_blocks", kv_blocks, "Blocks of the KV cache.");
  page.gauge("weft_kv_blocks_cached", load(&Stats::kv_blocks_cached),
             "Free KV blocks that still hold a prefix.");
  page.gauge("weft_swap_blocks", limit(&SchedulerOptions::swap_blocks),
             "KV blocks that the host has room for.");
  page.gauge("weft_swap_blocks_in_use", load(&Stats::swap_blocks_in_use), "KV blocks on the host.");
  page.counter("weft_prefix_cache_queries_total", load(&Stats::prefix_query_tokens),
               "Prompt tokens that were looked up in the prefix cache.");
  page.counter("weft_prefix_cache_hits_total", load(&Stats::prefix_hit_tokens),
               "Prompt tokens that were found there.");
  page.counter("weft_preemptions_total", load(&Stats::preemptions),
               "Times that a running request gave way for lack of KV blocks.");
  page.counter("weft_swaps_total", load(&Stats::swaps),
               "Preemptions that kept their blocks on the host.");

  page.gauge("weft_replicas", router.replicas.size(), "Replicas that the server is meant to have.");
  page.gauge("weft_replicas_ready", sum([](auto& one) { return one.ranks.empty() ? 0 : 1; }),
             "Replicas that are up.");
  page.gauge("weft_ranks", sum([](auto& one) { return one.ranks.size(); }),
             "Ranks of the replicas that are up.");
  page.counter("weft_restarts_total", sum(&ReplicaStatus::restarts),
               "Times that a replica's ranks were started again.");
  page.counter("weft_requests_resumed_total", router.resumed,
               "Times that an open request outlived its ranks.");
}

}  // namespace

struct Metrics::Series {
  std::array<std::atomic<std::int64_t>, kOutcomeNames.size()> requests{};
  Histogram first_token{latency_buckets()};
  Histogram next_token{latency_buckets()};
  Histogram request{latency_buckets()};
};

std::string_view name_of(Outcome outcome) {
  return kOutcomeNames[static_cast<int>(outcome)];
}

Metrics::Metrics(std::string model_name)
    : model_name_(std::move(model_name)), series_(std::make_unique<Series>()) {}

Metrics::~Metrics() = default;

void Metrics::count_request(Outcome outcome) {
  ++series_->requests[static_cast<int>(outcome)];
}

void Metrics::time_first_token(Seconds time) {
  series_->first_token.Observe(time.count());
}

void Metrics::time_next_token(Seconds time) {
  series_->next_token.Observe(time.count());
}

void Metrics::time_request(Seconds time) {
  series_->request.Observe(time.count());
}

std::string Metrics::text(const RouterStatus& router, int preparing, int max_open) const {
  Page page(model_name_);
  add_load(page, router, preparing);
  page.gauge("weft_requests_limit", max_open, "The most requests that may wait and run at once.");
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) {
    page.counter("weft_requests_total", series_->requests[i], "Requests that ended, by how.")
        .label.push_back({"outcome", std::string(kOutcomeNames[i])});
  }
  page.counter("weft_prompt_tokens_total", prompt_tokens, "Tokens of the prompts that were read.");
  page.counter("weft_generation_tokens_total", generation_tokens, "Tokens that were generated.");
  page.histogram("weft_time_to_first_token_seconds", series_->first_token,
                 "From a request's arrival to its first token.");
  page.histogram("weft_inter_token_latency_seconds", series_->next_token,
                 "From one token of a choice to the next.");
  page.histogram("weft_e2e_request_latency_seconds", series_->request,
                 "From a request's arrival to the end of its whole answer.");
  return page.text();
}

}  // namespace weft
