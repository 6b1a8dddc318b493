// Makes a compressed-tensors checkpoint of an unquantized one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "weft/engine/backend/device.h"
#include "weft/engine/quantize/corpus.h"
#include "weft/engine/quantize/progress.h"
#include "weft/engine/quantize/settings.h"
#include "weft/engine/quantize/staging.h"

namespace weft::quantize {

// Throws, naming the cause, if the model is already quantized or the scheme cannot hold it. Needs
// no weights.
void check_quantizable(const std::filesystem::path& model, const Settings& settings);

struct Job {
  std::filesystem::path model;
  Settings settings;
  Corpus corpus;
  // Called only if the corpus has text. The whole model must fit on the device then; rounding and
  // writing take a few rows at a time, on the host.
  std::function<std::unique_ptr<Device>()> open_device;
  int threads = 1;
  ShowProgress progress;
};

struct Report {
  std::uint64_t bytes = 0;  // Of the tensors.
  // If there was text to evaluate on. The second is of the written files, loaded anew.
  std::optional<double> perplexity_before{};
  std::optional<double> perplexity_after{};
};

// Commits the staging folder, or throws.
Report write_checkpoint(const Job& job, Staging& staging);

}  // namespace weft::quantize
