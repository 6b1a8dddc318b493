#include "weft/engine/bench/kernel_bench.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <tuple>

#include "weft/engine/bench/cases.h"
#include "weft/engine/model/families/families.h"

namespace weft::bench {
namespace {

ModelSpec llama_8b() {
  constexpr int kHeadSize = 128;
  ModelSpec spec{.vocab_size = 128256,
                 .width = 4096,
                 .mlp_width = 14336,
                 .query_heads = 32,
                 .kv_heads = 8,
                 .head_size = kHeadSize,
                 .layers = std::vector(32, LayerSpec{1 / std::sqrt(float{kHeadSize})}),
                 .norm_epsilon = 1e-5F};
  spec.ropes = {families::plain_rope(kHeadSize, 500000)};
  return spec;
}

bool is_chosen(const std::vector<std::string>& chosen, std::string_view name) {
  return chosen.empty() || std::ranges::count(chosen, name) > 0;
}

class Run {
 public:
  Run(Device& device, ModelSpec model, KernelOptions options)
      : device_(device),
        on_gpu_(device.info().kind == DeviceKind::kCuda),
        model_(std::move(model)),
        options_(std::move(options)),
        bench_(device, options_.duration),
        report_{.device = device.info().name, .dtype = options_.dtype.value_or(DType::kBF16)} {
    if (on_gpu_ && report_.dtype == DType::kF32) {
      throw std::invalid_argument(
          "--dtype float32 runs on the CPU only\n  try --dtype bfloat16 or --device cpu");
    }
    if (options_.rows.empty()) {
      options_.rows = on_gpu_ ? std::vector{1, 8, 16, 32, 64, 128, 512, 4096} : std::vector{1, 64};
    }
    if (options_.contexts.empty()) {
      options_.contexts = on_gpu_ ? std::vector{128, 1024, 4096, 32000} : std::vector{128, 1024};
    }
  }

  KernelReport report(const std::function<void(double)>& progress) && {
    for (const Kernel& kernel : all_kernels()) {
      if (!is_chosen(options_.kernels, kernel.name)) continue;
      if (!kernel.is_in(model_)) {
        if (options_.kernels.empty()) continue;
        throw std::invalid_argument(
            fmt::format("the model has no {} to time\n  name one that has", kernel.name));
      }
      for (const Form& form : kernel.forms) {
        if (is_chosen(options_.forms, form.name)) add_cases(kernel, form);
      }
    }
    if (cases_.empty()) {
      throw std::invalid_argument(report_.left_out > 0
                                      ? "no server could run any of those cases on this device\n"
                                        "  try other --forms, or fewer --rows or --contexts"
                                      : "none of those --kernels has any of those --forms");
    }
    progress(0);
    measure_bandwidth();
    for (const Case& each : cases_) {
      report_.timings.push_back(time(each));
      progress(static_cast<double>(report_.timings.size()) / static_cast<double>(cases_.size()));
    }
    return std::move(report_);
  }

 private:
  struct Case {
    const Kernel& kernel;
    Problem problem;
  };

  // A batch-invariant stream never calls it.
  bool has_blas() const { return on_gpu_ && !options_.deterministic; }

  void add_cases(const Kernel& kernel, const Form& form) {
    const bool attends = kernel.kind == Kernel::Kind::kAttention;
    const auto memory = static_cast<double>(device_.memory().total_bytes);
    for (const int context : attends ? options_.contexts : std::vector{0}) {
      for (const int rows : options_.rows) {
        const Problem problem{model_, report_.dtype, form, rows, context};
        const Workload workload = kernel.workload(problem);
        // A server keeps a cache for each layer. The rest leaves room for scratch memory.
        const double needed =
            workload.bytes * std::max<double>(attends ? model_.layers.size() : 0, 4);
        if (needed > memory ||
            (workload.operands == DType::kF8 && !device_.info().multiplies_fp8)) {
          ++report_.left_out;
        } else {
          cases_.push_back({kernel, problem});
        }
      }
    }
  }

  KernelTiming time(const Case& each) {
    const Problem& problem = each.problem;
    const Workload workload = each.kernel.workload(problem);
    const double moving = workload.bytes / report_.bytes.per_second;
    const double computing =
        workload.flops > 0 ? workload.flops / flops_per_second(workload.operands) : 0;
    KernelTiming timing{.kernel = std::string(each.kernel.name),
                        .form = std::string(problem.form.name),
                        .rows = problem.rows,
                        .flops = workload.flops,
                        .bytes = workload.bytes,
                        .seconds = bench_.seconds_of(workload),
                        .roofline_seconds = std::max(moving, computing),
                        .bound_by_memory = moving >= computing};
    if (problem.context > 0) timing.context = problem.context;
    if (has_blas() && each.kernel.kind == Kernel::Kind::kGemm) {
      const Form& form = plain_form(workload.operands);
      double& seconds = blas_seconds_[{each.kernel.name, form.name, problem.rows}];
      if (seconds == 0) {
        seconds = bench_.seconds_of(each.kernel.workload(
            {model_, report_.dtype, form, problem.rows, 0, GemmEngine::kBlas}));
      }
      timing.blas = {std::string(form.name), seconds};
    }
    return timing;
  }

  // A GPU reads faster than it copies, and a product of one row does little but read.
  void measure_bandwidth() {
    constexpr int kOutputs = 32768;
    constexpr int kInputs = 8192;
    constexpr std::size_t kCopied = 256 << 20;
    const auto prepare = [](Workbench& bench) -> Launch {
      return [&bench, from = bench.random(DType::kI8, kCopied),
              to = bench.random(DType::kI8, kCopied)] { bench.stream().copy(to, from, kCopied); };
    };
    raise(report_.bytes, &Workload::bytes, {.bytes = 2 * kCopied, .prepare = prepare},
          fmt::format("a copy of {} MiB, read and written", kCopied >> 20));
    raise_by_product(report_.bytes, &Workload::bytes, report_.dtype, 1, kOutputs, kInputs);
  }

  double flops_per_second(DType operands) {
    Ceiling& ceiling = report_.flops[operands];
    if (ceiling.per_second > 0) return ceiling.per_second;
    // A large product, and a deep one, in which writing the result takes the least share.
    const int unit = on_gpu_ ? 512 : 64;
    raise_by_product(ceiling, &Workload::flops, operands, 8 * unit, 16 * unit, 16 * unit);
    raise_by_product(ceiling, &Workload::flops, operands, unit, 8 * unit, 32 * unit);
    return ceiling.per_second;
  }

  void raise_by_product(Ceiling& ceiling, double Workload::* amount, DType operands, int rows,
                        int outputs, int inputs) {
    using enum GemmEngine;
    for (const GemmEngine engine : has_blas() ? std::vector{kOwn, kBlas} : std::vector{kOwn}) {
      raise(
          ceiling, amount,
          product({model_, report_.dtype, plain_form(operands), rows, 0, engine}, outputs, inputs),
          fmt::format("{} product of {} x {} x {}", engine == kOwn ? "Weft's" : "cuBLASLt's", rows,
                      outputs, inputs));
    }
  }

  void raise(Ceiling& ceiling, double Workload::* amount, Workload workload, std::string origin) {
    workload.may_be_cached = true;
    const double rate = workload.*amount / bench_.seconds_of(workload);
    if (rate > ceiling.per_second) ceiling = {rate, std::move(origin)};
  }

  Device& device_;
  bool on_gpu_;
  ModelSpec model_;
  KernelOptions options_;
  Workbench bench_;
  KernelReport report_;
  std::vector<Case> cases_;
  // By kernel, form and rows.
  std::map<std::tuple<std::string_view, std::string_view, int>, double> blas_seconds_;
};

}  // namespace

std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const Kernel& kernel : all_kernels()) names.emplace_back(kernel.name);
  return names;
}

std::vector<std::string> form_names() {
  std::vector<std::string> names;
  for (const Kernel& kernel : all_kernels()) {
    for (const Form& form : kernel.forms) {
      if (std::ranges::count(names, form.name) == 0) names.emplace_back(form.name);
    }
  }
  return names;
}

KernelReport time_kernels(Device& device, const std::optional<std::filesystem::path>& model,
                          const KernelOptions& options,
                          const std::function<void(double)>& progress) {
  if (options.deterministic) device.make_batch_invariant();
  return Run(device, model ? read_model_spec(*model) : llama_8b(), options).report(progress);
}

}  // namespace weft::bench
