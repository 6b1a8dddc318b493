#include "weft/client/commands/bench_latency.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <chrono>
#include <future>
#include <ostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "weft/client/client.h"
#include "weft/client/commands/latency.h"
#include "weft/client/commands/table.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

// Each request of a batch has a thread.
constexpr int kMaxBatchSize = 4096;

struct Metric {
  const char* key;
  const char* label;
  std::vector<double> samples{};
};

void check(const LatencyOptions& options) {
  const auto at_least = [](const char* flag, int value, int least) {
    if (value >= least) return;
    throw std::invalid_argument(fmt::format("{} must be at least {}, not {}", flag, least, value));
  };
  at_least("--input-len", options.input_len, 1);
  at_least("--output-len", options.output_len, 1);
  at_least("--batch-size", options.batch_size, 1);
  at_least("--num-iters-warmup", options.num_iters_warmup, 0);
  at_least("--num-iters", options.num_iters, 1);
  if (options.batch_size > kMaxBatchSize) {
    throw std::invalid_argument(fmt::format("--batch-size must be at most {}", kMaxBatchSize));
  }
}

void check_fit(const LatencyOptions& options, const v1::GetStatusResponse& status) {
  if (!status.ready() || status.model().vocab_size() < 1 || status.replicas().empty() ||
      status.replicas(0).ranks().empty()) {
    throw std::runtime_error("the server is not ready; try again when `weft status` says it is");
  }
  if (int64_t{options.input_len} + options.output_len > status.model().max_model_len()) {
    throw std::invalid_argument(
        fmt::format("--input-len {} and --output-len {} exceed the server's {} tokens\n"
                    "  lower them, or raise --max-model-len",
                    options.input_len, options.output_len, status.model().max_model_len()));
  }
}

v1::GenerateRequest random_request(const LatencyOptions& options, int vocab_size,
                                   std::mt19937& random) {
  v1::GenerateRequest request;
  std::uniform_int_distribution<int> any_token(0, vocab_size - 1);
  for (int i = 0; i < options.input_len; ++i) {
    request.mutable_token_ids()->add_ids(any_token(random));
  }
  // Greedy, so that the figures do not depend on the checkpoint's sampling defaults.
  request.mutable_sampling()->set_temperature(0);
  request.mutable_stopping()->set_max_tokens(options.output_len);
  request.mutable_stopping()->set_ignore_eos(true);
  return request;
}

Arrivals time_answer(const Client& client, const v1::GenerateRequest& request,
                     Clock::time_point start) {
  Arrivals arrivals;
  int total = 0;
  client.generate_stream(request, [&](const v1::GenerateResponse& message) {
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    const int tokens = message.choices().empty() ? 0 : message.choices(0).token_ids_size();
    if (tokens > 0) arrivals.push_back({elapsed.count(), tokens});
    total += tokens;
    return true;
  });
  if (total != request.stopping().max_tokens()) {
    throw std::runtime_error(fmt::format("the server sent {} tokens instead of {}", total,
                                         request.stopping().max_tokens()));
  }
  return arrivals;
}

std::vector<Arrivals> time_batch(const Client& client,
                                 const std::vector<v1::GenerateRequest>& requests) {
  const Clock::time_point start = Clock::now();
  std::vector<std::future<Arrivals>> running;
  running.reserve(requests.size());
  for (const v1::GenerateRequest& request : requests) {
    running.push_back(
        std::async(std::launch::async, time_answer, std::cref(client), std::cref(request), start));
  }
  std::vector<Arrivals> answers;
  answers.reserve(requests.size());
  for (auto& answer : running) answers.push_back(answer.get());
  return answers;
}

std::vector<Metric> measure(const Client& client, const LatencyOptions& options, int vocab_size) {
  Metric prefill{"prefill_tokens_per_s", "prefill, tokens/s"};
  Metric decode{"decode_tokens_per_s", "decode, tokens/s"};
  Metric first_token{"first_token_ms", "first token, ms"};
  // No fixed seed: a server must never have seen a prompt before, not even in an earlier run.
  std::mt19937 random(std::random_device{}());
  for (int iteration = -options.num_iters_warmup; iteration < options.num_iters; ++iteration) {
    std::vector<v1::GenerateRequest> requests(options.batch_size);
    for (auto& request : requests) request = random_request(options, vocab_size, random);
    const BatchRates rates = batch_rates(time_batch(client, requests), options.input_len);
    if (iteration < 0) continue;
    prefill.samples.push_back(rates.prefill_tokens_per_second);
    if (rates.decode_tokens_per_second) decode.samples.push_back(*rates.decode_tokens_per_second);
    first_token.samples.push_back(1e3 * rates.first_token_seconds);
  }
  return {prefill, decode, first_token};
}

void print_json(const v1::GetStatusResponse& status, const LatencyOptions& options,
                const std::vector<Metric>& metrics, std::ostream& out) {
  const auto& ranks = status.replicas(0).ranks();
  nlohmann::ordered_json json;
  json["model"] = status.model().name();
  json["device"] = ranks[0].device();
  json["device_name"] = ranks[0].device_name();
  json["dtype"] = status.model().dtype();
  json["quantization"] = status.model().quantization();
  json["kv_cache_dtype"] = status.model().kv_cache_dtype();
  json["ranks"] = ranks.size();
  json["input_len"] = options.input_len;
  json["output_len"] = options.output_len;
  json["batch_size"] = options.batch_size;
  json["num_iters"] = options.num_iters;
  for (const Metric& metric : metrics) {
    auto& entry = json[metric.key];
    if (const auto spread = spread_of(metric.samples)) {
      entry["median"] = spread->median;
      entry["min"] = spread->min;
      entry["max"] = spread->max;
    }
  }
  out << json.dump(2) << '\n';
}

void print_text(const v1::GetStatusResponse& status, const LatencyOptions& options,
                const std::vector<Metric>& metrics, std::ostream& out) {
  const auto& ranks = status.replicas(0).ranks();
  print_table({{"model", status.model().name()},
               {"device", fmt::format("{} ({})", ranks[0].device(), ranks[0].device_name())},
               {"dtype", status.model().dtype()},
               {"quantization", status.model().quantization()},
               {"KV dtype", status.model().kv_cache_dtype()},
               {"ranks", std::to_string(ranks.size())},
               {"batch", fmt::format("{} x ({} tokens in, {} out)", options.batch_size,
                                     options.input_len, options.output_len)},
               {"iterations", std::to_string(options.num_iters)},
               {}},
              out);
  const auto figure = [](double value) { return fmt::format("{:.1f}", value); };
  TextTable table = {{"", "median", "min", "max"}};
  for (const Metric& metric : metrics) {
    if (const auto spread = spread_of(metric.samples)) {
      table.push_back(
          {metric.label, figure(spread->median), figure(spread->min), figure(spread->max)});
    }
  }
  print_table(table, out);
}

}  // namespace

void run_bench_latency(const Client& client, const LatencyOptions& options, std::ostream& out) {
  check(options);
  const v1::GetStatusResponse status = client.status();
  check_fit(options, status);
  const std::vector<Metric> metrics = measure(client, options, status.model().vocab_size());
  (options.json ? print_json : print_text)(status, options, metrics, out);
}

}  // namespace weft
