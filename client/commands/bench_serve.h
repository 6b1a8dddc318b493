// `weft bench serve`: throughput and latency of a running server under a load of requests.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "weft/client/load/openai_target.h"
#include "weft/client/load/workload.h"

namespace weft {

enum class BenchBackend { kGrpc, kOpenAi, kOpenAiChat };

struct ServeBenchOptions {
  std::optional<BenchBackend> backend{};  // kOpenAi if unset.
  load::OpenAiOptions http{};
  load::RequestOptions request{};
  std::string served_model_name{};  // If set, takes the place of the request's model.
  std::string dataset_name = "random";
  load::WorkloadOptions workload{};
  std::optional<int> max_concurrency{};
  int num_warmups = 0;
  // Random if unset, so that a server's prefix cache holds nothing of an earlier run.
  std::optional<uint64_t> seed{};
  std::vector<double> percentiles = {90, 99};
  bool json = false;
};

// Throws std::invalid_argument for a malformed URL, header, extra body or percentile.
void check_options(const ServeBenchOptions& options);

// Prints the report, and then throws if any request failed. `progress` may be null.
void run_bench_serve(const std::string& grpc_address, const ServeBenchOptions& options,
                     std::ostream& out, std::ostream* progress);

}  // namespace weft
