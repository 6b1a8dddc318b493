#include "weft/engine/quantize/runner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "weft/engine/model/summary.h"

namespace weft::quantize {
namespace {

// Keeps a GPU's tensor cores busy, and the activations of a long window small.
constexpr int kStepTokens = 2048;

ExecutorOptions limited(ExecutorOptions options, int length) {
  options.max_model_len = length;
  options.max_num_seqs = 1;
  options.max_num_batched_tokens = std::min(length, kStepTokens);
  options.graphs = false;
  return options;
}

// The sampler takes NaN for the lowest logit, so a row of them shows as one in which the likeliest
// token is no likelier than the others.
double logprob_of(const SampledToken& token, int vocab_size) {
  constexpr double kRounding = 1e-4;
  const bool flat = token.top.front().logprob < kRounding - std::log(vocab_size);
  return flat ? std::numeric_limits<double>::quiet_NaN() : token.chosen.logprob;
}

}  // namespace

Runner::Runner(Device& device, const ExecutorOptions& options, int length, ShowProgress progress,
               const Executor::Adapt& adapt)
    : options_(limited(options, length)),
      vocab_size_(summarize_model(options.model_folder).vocab_size),
      progress_(std::move(progress)),
      alone_(device.join({})) {
  progress_("loading", 0);
  executor_ = std::make_unique<Executor>(device, *alone_, options_, adapt);
  executor_->start({.blocks = static_cast<int>(options_.most_kv_blocks())}, {});
  progress_("loading", 1);
}

double Runner::perplexity(std::span<const Window> windows, std::string_view phase) {
  const double value = std::exp(-run(windows, phase, true) / predicted_tokens(windows));
  if (std::isfinite(value)) return value;
  throw std::runtime_error(
      "the model's log-probabilities are not finite\n"
      "  a weight is NaN or an activation overflows; in float16, try --dtype bfloat16");
}

void Runner::read(std::span<const Window> windows, std::string_view phase) {
  run(windows, phase, false);
}

double Runner::run(std::span<const Window> windows, std::string_view phase, bool scored) {
  const auto total = static_cast<double>(predicted_tokens(windows));
  double done = 0;
  double sum = 0;
  progress_(phase, 0);
  for (const Window& window : windows) {
    const int rows = static_cast<int>(window.size()) - 1;
    for (int begin = 0; begin < rows; begin += options_.max_num_batched_tokens) {
      const int end = std::min(begin + options_.max_num_batched_tokens, rows);
      Span span{.position = begin, .tokens = {&window[begin], &window[end]}};
      Forward step;
      if (begin == 0) {
        step.admissions.emplace_back();
        span.new_blocks.resize(options_.most_kv_blocks());
        std::iota(span.new_blocks.begin(), span.new_blocks.end(), 0);
      }
      step.spans.push_back(std::move(span));
      if (scored) {
        step.scorings.push_back({.position = begin,
                                 .following = {&window[begin] + 1, &window[end] + 1},
                                 .top_logprobs = 1});
      }
      executor_->forward(step);
      executor_->sample({});
      for (const SampledToken& token : executor_->collect().scores) {
        sum += logprob_of(token, vocab_size_);
      }
      done += end - begin;
      progress_(phase, done / total);
    }
  }
  return sum;
}

}  // namespace weft::quantize
