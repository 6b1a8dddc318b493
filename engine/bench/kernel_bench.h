// Times a model's kernels against what the device could do at best, and against cuBLASLt.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/kernels/core/dtype.h"

namespace weft {
class Device;
}

namespace weft::bench {

struct KernelOptions {
  std::optional<DType> dtype{};  // Empty is bfloat16.
  // Empty lists stand for all names, and for sizes that suit the device.
  std::vector<std::string> kernels{};
  std::vector<std::string> forms{};
  std::vector<int> rows{};
  std::vector<int> contexts{};
  double duration = 0.02;      // Seconds, of each timing.
  bool deterministic = false;  // Times the batch-invariant kernels.
};

// The best rate that the run itself measured.
struct Ceiling {
  double per_second = 0;
  std::string origin{};
};

struct KernelTiming {
  struct Blas {
    std::string form;  // The nearest one that it takes.
    double seconds = 0;
  };

  std::string kernel;
  std::string form;
  int rows = 0;
  std::optional<int> context{};
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
  double roofline_seconds = 0;  // The longer of moving the bytes and doing the arithmetic.
  bool bound_by_memory = true;
  std::optional<Blas> blas{};
};

struct KernelReport {
  std::string device;
  DType dtype = DType::kBF16;
  Ceiling bytes{};
  std::map<DType, Ceiling> flops{};  // By the operands' dtype.
  std::vector<KernelTiming> timings{};
  int left_out = 0;  // Cases that no server could run on this device.
};

std::vector<std::string> kernel_names();
std::vector<std::string> form_names();

// `model` is a folder with a config.json. Without one, the shapes are those of Llama-3.1-8B.
// `progress` gets the share that is done. Throws if the options leave nothing to time.
KernelReport time_kernels(Device& device, const std::optional<std::filesystem::path>& model,
                          const KernelOptions& options,
                          const std::function<void(double)>& progress);

}  // namespace weft::bench
