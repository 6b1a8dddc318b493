// `weft bench latency`: prefill and decode speed of an otherwise idle server, as a client sees it.
#pragma once

#include <iosfwd>

namespace weft {

class Client;

struct LatencyOptions {
  int input_len = 4096;      // Tokens in each prompt.
  int output_len = 128;      // Tokens in each answer. With 1, only prefill is measured.
  int batch_size = 1;        // Requests sent at once.
  int num_iters_warmup = 2;  // Batches that are not measured.
  int num_iters = 5;         // Batches that are.
  bool json = false;
};

// Throws std::invalid_argument if an option is out of range or the lengths do not fit the model.
void run_bench_latency(const Client& client, const LatencyOptions& options, std::ostream& out);

}  // namespace weft
