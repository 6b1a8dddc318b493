// `weft quantize`, `weft perplexity` and `weft bench kernels`, which use a device without a server.
#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/engine/bench/kernel_bench.h"
#include "weft/engine/executor/options.h"
#include "weft/engine/hub/hub.h"
#include "weft/engine/quantize/settings.h"
#include "weft/server/launcher/placement.h"

namespace weft {

class Device;

struct QuantizeOptions {
  std::string out{};
  bool overwrite = false;
  std::string eval_text{};
  int calibration_windows = 64;
  quantize::Settings settings{};
};

struct OfflineCommand {
  std::vector<std::string> arguments{};  // As typed, for the CUDA program to read again.
  ModelSource model{};
  PlacementOptions placement{};
  ExecutorOptions executor{};  // Only its two dtypes.
  std::string quantization{};  // As in ServeOptions.
  std::string text{};
  std::optional<int> window{};
  std::optional<int> eval_windows{};
  bool json = false;
  // With neither, it is `weft perplexity`.
  std::optional<QuantizeOptions> quantize{};
  std::optional<bench::KernelOptions> kernels{};
};

using OpenDevice = std::function<std::unique_ptr<Device>(int threads)>;

// SIGINT and SIGTERM end the process, once it has removed what it had begun to write.
void run_offline(const OfflineCommand& command, const OpenDevice& open_device, std::ostream& out);

}  // namespace weft
