// The CPU time of one scheduler step, which is schedule() and complete(), by running sequences.
#include <benchmark/benchmark.h>

#include <deque>
#include <random>

#include "weft/engine/scheduler/scheduler.h"

namespace weft {
namespace {

constexpr int kBlockTokens = 32;
constexpr int kPromptTokens = 512;
constexpr int kAnswerTokens = 512;

// Keeps two steps in flight, and answers them with random tokens.
class Load {
 public:
  explicit Load(int sequences)
      : scheduler({.max_model_len = kPromptTokens + kAnswerTokens,
                   .max_num_seqs = sequences,
                   .max_num_batched_tokens = sequences * kPromptTokens,
                   .kv_blocks = sequences * ((kPromptTokens + kAnswerTokens) / kBlockTokens + 2),
                   .kv_block_tokens = kBlockTokens}) {}

  void add(int max_tokens) {
    Job job{.id = jobs++, .max_tokens = max_tokens, .stop_tokens = {-1}};
    job.prompt.resize(kPromptTokens);
    for (TokenId& token : job.prompt) token = static_cast<TokenId>(random_());
    scheduler.add(std::move(job));
  }

  // Returns how many jobs finished.
  int step() {
    while (const std::optional<Forward> step = scheduler.schedule()) {
      StepResult& result = in_flight_.emplace_back(StepResult{.id = step->id});
      result.tokens.reserve(step->spans.size());
      for (const Span& span : step->spans) {
        if (span.sample) result.tokens.push_back({span.slot, {static_cast<TokenId>(random_())}});
      }
    }
    int finished = 0;
    for (const JobOutput& output : scheduler.complete(std::move(in_flight_.front()))) {
      finished += output.finish.has_value();
    }
    in_flight_.pop_front();
    return finished;
  }

  Scheduler scheduler;
  JobId jobs = 0;

 private:
  std::minstd_rand random_;
  std::deque<StepResult> in_flight_;
};

// A new job takes the place of each that finishes. The prefix cache is full and never hits.
void steady_traffic(benchmark::State& state) {
  const int sequences = static_cast<int>(state.range());
  Load load(sequences);
  for (int i = 0; i < sequences; ++i) load.add(1 + i % kAnswerTokens);
  const auto step = [&] {
    for (int finished = load.step(); finished > 0; --finished) load.add(kAnswerTokens);
  };
  for (int i = 0; i < kAnswerTokens; ++i) step();
  while (state.KeepRunning()) step();
  state.counters["running"] = load.scheduler.stats().running;
}

// The step in which all sequences end at once.
void all_end(benchmark::State& state, bool cancelled) {
  const int sequences = static_cast<int>(state.range());
  std::optional<Load> load;
  while (state.KeepRunning()) {
    state.PauseTiming();
    load.emplace(sequences);
    for (int i = 0; i < sequences; ++i) load->add(2);
    load->step();
    state.ResumeTiming();
    for (JobId id = 0; cancelled && id < load->jobs; ++id) load->scheduler.cancel(id);
    load->step();
  }
  state.counters["blocks_left"] = load->scheduler.stats().kv_blocks_in_use;
}

void sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(1024)->Arg(3072)->Arg(10240)->Unit(benchmark::kMicrosecond);
}

BENCHMARK(steady_traffic)->Apply(sizes)->Iterations(1000);
BENCHMARK_CAPTURE(all_end, finished, false)->Apply(sizes)->Iterations(10);
BENCHMARK_CAPTURE(all_end, cancelled, true)->Apply(sizes)->Iterations(10);

}  // namespace
}  // namespace weft
