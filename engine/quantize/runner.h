// Runs a model over windows of text on one device, with the executor that serves it.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "weft/engine/executor/executor.h"
#include "weft/engine/quantize/corpus.h"
#include "weft/engine/quantize/progress.h"

namespace weft::quantize {

class Runner {
 public:
  // Loads the model. It sets the options' limits itself, for windows of at most `length` tokens.
  Runner(Device& device, const ExecutorOptions& options, int length, ShowProgress progress,
         const Executor::Adapt& adapt = nullptr);

  // exp of the mean negative log-probability of the predicted tokens. Throws unless it is finite.
  double perplexity(std::span<const Window> windows, std::string_view phase);
  // Runs the stages and not the head.
  void read(std::span<const Window> windows, std::string_view phase);

 private:
  // The sum of the log-probabilities, if `scored`.
  double run(std::span<const Window> windows, std::string_view phase, bool scored);

  ExecutorOptions options_;
  int vocab_size_;
  ShowProgress progress_;
  std::unique_ptr<Communicator> alone_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace weft::quantize
