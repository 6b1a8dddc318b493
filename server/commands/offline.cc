#include "weft/server/commands/offline.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "weft/engine/hub/progress.h"
#include "weft/engine/model/summary.h"
#include "weft/engine/quantize/quantize.h"
#include "weft/engine/quantize/runner.h"
#include "weft/server/commands/bench_kernels.h"
#include "weft/server/commands/progress_line.h"
#include "weft/server/commands/quantization_flag.h"
#include "weft/server/launcher/stop_signals.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace quantize;

constexpr int kDefaultWindow = 512;
constexpr int kQuantizeEvalWindows = 16;
// With fewer, most channels have not yet shown how large they get.
constexpr int kLeastCalibrationTokens = 256;

int thread_count(const OfflineCommand& command) {
  return command.placement.threads.value_or(inspect_machine(DeviceChoice::kCpu).cores);
}

Text read_enough(const OfflineCommand& command, const std::string& file,
                 std::optional<int> windows) {
  if (!windows) return read_text(file, std::nullopt);
  return read_text(file, std::int64_t{*windows} * command.window.value_or(kDefaultWindow));
}

// The text is judged by the config and the tokenizer before gigabytes are downloaded.
fs::path locate_without_weights(ModelSource source) {
  source.weights = false;
  return locate_model(source);
}

std::vector<Window> windows_of(const OfflineCommand& command, const Text& text,
                               const fs::path& model) {
  const int positions = summarize_model(model).max_positions;
  if (command.window > positions) {
    throw std::runtime_error(fmt::format("--window {} is more than the model's {} positions",
                                         *command.window, positions));
  }
  return cut_into_windows(text, model,
                          command.window.value_or(std::min(kDefaultWindow, positions)));
}

std::vector<Window> first(std::vector<Window> windows, std::optional<int> count) {
  if (count && *count < std::ssize(windows)) windows.resize(*count);
  return windows;
}

void run_perplexity(const OfflineCommand& command, const OpenDevice& open_device,
                    std::ostream& out) {
  const Text text = read_enough(command, command.text, command.eval_windows);
  const fs::path model = locate_without_weights(command.model);
  const std::vector<Window> windows = first(windows_of(command, text, model), command.eval_windows);
  ExecutorOptions options = command.executor;
  options.quantization = quantization_at_load(command.quantization, summarize_model(model));
  options.model_folder = locate_model(command.model);
  const std::unique_ptr<Device> device = open_device(thread_count(command));
  ProgressLine line;
  Runner runner(*device, options, static_cast<int>(windows.front().size()),
                std::bind_front(&ProgressLine::show, &line));
  const double perplexity = runner.perplexity(windows, "perplexity");
  const std::int64_t tokens = predicted_tokens(windows);
  out << (command.json ? fmt::format(R"({{"perplexity": {}, "tokens": {}}})", perplexity, tokens)
                       : fmt::format("perplexity {:.4f} on {} tokens", perplexity, tokens))
      << '\n';
}

// Reads the files before it looks for the model.
Corpus gather_corpus(const OfflineCommand& command) {
  const QuantizeOptions& options = *command.quantize;
  const int evaluated = command.eval_windows.value_or(kQuantizeEvalWindows);
  std::optional<Text> text;
  std::optional<Text> eval_text;
  if (!command.text.empty()) {
    text = read_enough(command, command.text, options.calibration_windows + evaluated);
  }
  if (!options.eval_text.empty() && options.eval_text != command.text) {
    eval_text = read_enough(command, options.eval_text, evaluated);
  }
  const fs::path model = locate_without_weights(command.model);
  check_quantizable(model, options.settings);

  Corpus corpus;
  if (text && calibrates(options.settings.scheme)) {
    std::vector<Window> windows = windows_of(command, *text, model);
    if (const std::int64_t tokens = predicted_tokens(windows); tokens < kLeastCalibrationTokens) {
      throw std::runtime_error(
          fmt::format("{} is too short to calibrate on: it gives {} tokens, and {} are the least",
                      text->name, tokens, kLeastCalibrationTokens));
    }
    corpus = hold_out(std::move(windows), eval_text ? 0 : evaluated);
    corpus.calibration = spread(corpus.calibration, options.calibration_windows);
  } else if (!eval_text) {
    eval_text = std::move(text);
  }
  if (eval_text) corpus.evaluation = first(windows_of(command, *eval_text, model), evaluated);
  return corpus;
}

std::string as_json(const Report& report, const Job& job) {
  std::string members = fmt::format(R"("scheme": "{}", "bytes": {}, "calibration_tokens": {})",
                                    name_of(job.settings.scheme), report.bytes,
                                    predicted_tokens(job.corpus.calibration));
  if (report.perplexity_after) {
    members += fmt::format(
        R"(, "perplexity_before": {}, "perplexity_after": {}, "tokens": {}, "held_out": {})",
        *report.perplexity_before, *report.perplexity_after,
        predicted_tokens(job.corpus.evaluation), job.corpus.held_out());
  }
  return "{" + members + "}\n";
}

std::string as_text(const Report& report, const Job& job, const std::string& out) {
  std::string text = fmt::format("wrote {}: {}, {}", out, name_of(job.settings.scheme),
                                 hub::format_size(static_cast<double>(report.bytes)));
  if (const std::int64_t tokens = predicted_tokens(job.corpus.calibration)) {
    text += fmt::format(", calibrated on {} tokens", tokens);
  }
  if (!report.perplexity_after) return text + "\nperplexity was not measured\n";
  const double before = *report.perplexity_before;
  const double after = *report.perplexity_after;
  return text +
         fmt::format("\nperplexity {:.4f} before, {:.4f} after ({:+.2f}%), on {} {}\n", before,
                     after, 100 * (after / before - 1), predicted_tokens(job.corpus.evaluation),
                     job.corpus.held_out() ? "held-out tokens" : "tokens that calibration saw too");
}

void run_quantize(const OfflineCommand& command, const OpenDevice& open_device, std::ostream& out) {
  const QuantizeOptions& options = *command.quantize;
  // A limit on the size of files is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const StopSignals signals;
  Staging staging(options.out, options.overwrite);
  // Loading, a step and a download can each take minutes, so nothing waits for them.
  const std::stop_callback on_signal(signals.token(), [&] {
    if (!staging.discard()) return;
    std::cerr << "\nerror: stopped by a signal; " + options.out + " is as it was\n";
    std::_Exit(EXIT_FAILURE);
  });

  ProgressLine line;
  const int threads = thread_count(command);
  Job job{.settings = options.settings,
          .corpus = gather_corpus(command),
          .open_device = [&] { return open_device(threads); },
          .threads = threads,
          .progress = std::bind_front(&ProgressLine::show, &line)};
  job.model = locate_model(command.model);
  const Report report = write_checkpoint(job, staging);
  out << (command.json ? as_json(report, job) : as_text(report, job, options.out));
}

}  // namespace

void run_offline(const OfflineCommand& command, const OpenDevice& open_device, std::ostream& out) {
  if (command.kernels) {
    return run_bench_kernels(*open_device(thread_count(command)), command.model, *command.kernels,
                             command.json, out);
  }
  (command.quantize ? run_quantize : run_perplexity)(command, open_device, out);
}

}  // namespace weft
