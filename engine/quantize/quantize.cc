#include "weft/engine/quantize/quantize.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "weft/engine/quantize/checkpoint_files.h"
#include "weft/engine/quantize/metadata.h"
#include "weft/engine/quantize/observer.h"
#include "weft/engine/quantize/rounding.h"
#include "weft/engine/quantize/runner.h"
#include "weft/engine/quantize/safetensors_writer.h"
#include "weft/engine/quantize/smoothing.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::quantize {
namespace {

constexpr int kBandElements = 1 << 22;
constexpr int kNibblesPerWord = 8;
// Of the mean. Without it a channel that the calibration text left quiet could be clipped at will.
constexpr double kLeastImportance = 0.01;

// 0 is a scale per output.
int group_for(int inputs, const Settings& settings) {
  if (settings.scheme != Scheme::kInt4) return 0;
  for (int group = settings.group_size; group >= kSmallestInt4Group; group /= 2) {
    if (inputs % group == 0) return group;
  }
  throw std::runtime_error(
      fmt::format("the model has layers of {} inputs, and compressed-tensors holds only whole int4 "
                  "groups, of at least {}\n  try another --scheme, or `weft serve --quantization "
                  "int4`",
                  inputs, kSmallestInt4Group));
}

PlannedTensor planned(const std::string& name, DType dtype, std::vector<int> shape) {
  constexpr std::string_view kNames[] = {"F32", "F16", "BF16", "I8", "F8_E4M3", "I32"};
  return {name, kNames[static_cast<int>(dtype)], size_of(dtype), std::move(shape)};
}

std::string_view obstacle_in(const ModelSpec& spec) {
  if (spec.transposed_weights) return "whose layers are Conv1D: compressed-tensors holds Linear";
  if (spec.has_other_parts) return "which has more parts than its text model";
  if (std::ranges::any_of(spec.layers, &LayerSpec::has_experts)) return "which has experts";
  if (!spec.gated_mlp || spec.norm != NormKind::kRms || spec.wiring != Wiring::kSequential) {
    return "since it smooths only gated MLPs after RMS norms";
  }
  return {};
}

class Quantizer {
 public:
  Quantizer(const Job& job, Staging& staging)
      : job_(job),
        settings_(job.settings),
        staging_(staging),
        spec_(read_model_spec(job.model)),
        dtype_(settings_.dtype.value_or(spec_.dtype.value_or(DType::kF32))),
        source_(open_safetensors(job.model)),
        inventory_(take_inventory(spec_, *source_)),
        pool_(job.threads) {
    for (const Part& part : inventory_.parts) {
      // Reads nothing, but fails for a tensor that is missing or has another shape.
      source_->open(part.source);
      bundles_.push_back(bundle_for(part));
      elements_ += part.elements();
    }
    for (const GemmInput& input : inventory_.inputs) {
      weights_.emplace_back(input.width);
      activations_.emplace_back(input.width);
      factors_.emplace_back(input.sources(), 1);
      importance_.emplace_back(input.width, 1);
    }
  }

  Report run() {
    const auto& [calibration, evaluation] = job_.corpus;
    const std::string config = quantized_config(job_.model, description());
    copy_companions(job_.model, staging_);
    SafetensorsWriter writer(staging_, bundles_, settings_.max_shard_bytes);
    Report report{.bytes = writer.bytes()};
    survey_weights();

    std::unique_ptr<Device> device;
    if (!calibration.empty() || !evaluation.empty()) {
      device = job_.open_device();
      Observer observer(*device, pool_, activations_);
      Runner runner(*device, running(job_.model), longest_window(), job_.progress,
                    [&](Pipeline& pipeline) { observer.attach(pipeline); });
      if (!evaluation.empty()) {
        report.perplexity_before = runner.perplexity(evaluation, "perplexity before");
      }
      observer.start();
      if (!calibration.empty()) runner.read(calibration, "calibrating");
    }
    if (!calibration.empty()) smooth();
    write_weights(writer);
    // Last, so that nothing takes the folder for a checkpoint before it is one.
    staging_.create(kConfigFile, config);

    if (!evaluation.empty()) {
      Runner runner(*device, running(staging_.folder()), longest_window(), job_.progress);
      report.perplexity_after = runner.perplexity(evaluation, "perplexity after");
    }
    staging_.commit();
    return report;
  }

 private:
  DType code_dtype() const { return settings_.scheme == Scheme::kFp8 ? DType::kF8 : DType::kI8; }

  // The values or codes, then any scales, then any shape.
  std::vector<PlannedTensor> bundle_for(const Part& part) const {
    const auto& [name, rows, cols, kind] = part.tensor;
    if (kind != TensorSpec::Kind::kMatrix) return {planned(name, dtype_, {rows})};
    if (!part.reads) return {planned(name, dtype_, {rows, cols})};
    const int group = group_for(cols, settings_);
    if (group == 0) {
      return {planned(name, code_dtype(), {rows, cols}),
              planned(name + "_scale", dtype_, {rows, 1})};
    }
    return {planned(name + "_packed", DType::kI32, {rows, cols / kNibblesPerWord}),
            planned(name + "_scale", dtype_, {rows, cols / group}),
            {name + "_shape", "I64", sizeof(std::int64_t), {2}}};
  }

  Description description() const {
    Description description{settings_.scheme, dtype_, spec_.names.head};
    for (const Part& part : inventory_.parts) {
      if (part.reads) description.modules[group_for(part.tensor.cols, settings_)].insert(part.role);
    }
    return description;
  }

  ExecutorOptions running(const std::filesystem::path& model) const {
    return {.model_folder = model, .dtype = settings_.dtype};
  }

  int longest_window() const {
    std::size_t length = 0;
    for (const auto* windows : {&job_.corpus.calibration, &job_.corpus.evaluation}) {
      for (const Window& window : *windows) length = std::max(length, window.size());
    }
    return static_cast<int>(length);
  }

  // Calls visit(index of a part, first row, some of its rows) until it has seen all.
  void for_each_band(std::string_view phase,
                     const std::function<void(std::size_t, int, const Matrix&)>& visit) {
    std::vector<std::byte> memory;
    double done = 0;
    job_.progress(phase, 0);
    for (std::size_t index = 0; index < inventory_.parts.size(); ++index) {
      const Part& part = inventory_.parts[index];
      const TensorSpec& tensor = part.tensor;
      const int height = ceil_div(kBandElements, tensor.cols);
      for (int first = 0; first < tensor.rows; first += height) {
        const int rows = std::min(height, tensor.rows - first);
        const int begin = part.first_row + first;
        Matrix band = Matrix::dense(nullptr, dtype_, rows, tensor.cols);
        memory.resize(std::max(memory.size(), band.bytes()));
        band.data = memory.data();
        source_->open(part.source).read({begin, begin + rows}, {0, tensor.cols}, band);
        visit(index, first, band);
        done += static_cast<double>(band.rows) * band.cols;
        job_.progress(phase, done / elements_);
      }
    }
  }

  void survey_weights() {
    for_each_band("checking weights", [&](std::size_t index, int /*first*/, const Matrix& band) {
      const Part& part = inventory_.parts[index];
      ColumnStats unkept(band.cols);
      ColumnStats& stats = part.reads ? weights_[*part.reads] : unkept;
      stats.add(band, pool_);
      if (stats.finite()) return;
      throw std::runtime_error(fmt::format("{} in {} has a value that is NaN or infinite in {}",
                                           part.source.name, job_.model.string(), name_of(dtype_)));
    });
  }

  void smooth() {
    for (const Part& part : inventory_.parts) {
      if (!part.writes || part.tensor.kind == TensorSpec::Kind::kBias) continue;
      const int index = *part.writes;
      const GemmInput& input = inventory_.inputs[index];
      const ColumnStats& activations = activations_[index];
      if (!activations.finite()) {
        throw std::runtime_error(
            fmt::format("the activations after {} overflow\n  in float16, try --dtype bfloat16",
                        part.source.name));
      }
      std::vector<float>& factors = factors_[index];
      factors = smoothing_factors(input, activations, weights_[index], settings_);
      if (part.tensor.kind == TensorSpec::Kind::kGain) {
        fit_to_gains(factors, read_vector(part.source), part.offset, dtype_);
      }
      for (int channel = 0; channel < input.width; ++channel) {
        const double factor = factors[input.source_of(channel)];
        importance_[index][channel] = static_cast<float>(
            (activations.mean_square(channel) + kLeastImportance) / (factor * factor));
      }
    }
  }

  std::vector<float> read_vector(const TensorSpec& tensor) {
    std::vector<float> values(tensor.rows);
    source_->open(tensor).read({0, tensor.rows}, {0, 1},
                               Matrix::dense(values.data(), DType::kF32, tensor.rows, 1));
    round_to(dtype_, values);
    return values;
  }

  void write_weights(SafetensorsWriter& writer) {
    for_each_band("writing", [&](std::size_t index, int first, const Matrix& band) {
      const Part& part = inventory_.parts[index];
      const std::vector<PlannedTensor>& bundle = bundles_[index];
      const std::size_t row_bytes = bundle.front().bytes() / part.tensor.rows;
      const std::size_t row_scales = part.reads ? bundle[1].shape.back() : 0;
      std::vector<std::byte> codes(band.rows * row_bytes);
      std::vector<float> scales(band.rows * row_scales);
      const std::vector<float> multipliers = column_factors(part);
      cpu::for_each_row_range(pool_, band, [&](Range rows) {
        std::vector<float> values(band.cols);
        for (int r = rows.begin; r < rows.end; ++r) {
          to_floats(dtype_, band.row(r), values);
          const int channel = first + r - part.first_written;
          const float divisor = part.writes && channel >= 0 ? factors_[*part.writes][channel] : 1;
          const float offset = divisor != 1 ? part.offset : 0;
          for (int c = 0; c < band.cols; ++c) {
            values[c] = values[c] * multipliers[c] / divisor;
            if (offset != 0) values[c] += offset / divisor - offset;
          }
          encode(part, values, &codes[r * row_bytes],
                 std::span(scales).subspan(r * row_scales, row_scales));
        }
      });
      writer.append(bundle.front().name, codes);
      if (!part.reads) return;
      std::vector<std::byte> narrow(scales.size() * size_of(dtype_));
      from_floats(scales, dtype_, narrow.data());
      writer.append(bundle[1].name, narrow);
      if (settings_.scheme != Scheme::kInt4 || first > 0) return;
      const std::array<std::int64_t, 2> shape{part.tensor.rows, part.tensor.cols};
      writer.append(bundle.back().name, std::as_bytes(std::span(shape)));
    });
  }

  std::vector<float> column_factors(const Part& part) const {
    std::vector<float> factors(part.tensor.cols, 1);
    for (int c = 0; part.reads && c < part.tensor.cols; ++c) {
      factors[c] = factors_[*part.reads][inventory_.inputs[*part.reads].source_of(c)];
    }
    return factors;
  }

  void encode(const Part& part, std::span<float> row, std::byte* codes,
              std::span<float> scales) const {
    if (!part.reads) {
      from_floats(row, dtype_, codes);
    } else if (settings_.scheme == Scheme::kInt4) {
      round_to_nibbles(row, importance_[*part.reads], dtype_, scales, codes);
    } else {
      scales.front() = round_to_bytes(row, code_dtype(), dtype_, codes);
    }
  }

  const Job& job_;
  const Settings& settings_;
  Staging& staging_;
  ModelSpec spec_;
  DType dtype_;
  std::unique_ptr<TensorSource> source_;
  Inventory inventory_;
  cpu::ThreadPool pool_;
  double elements_ = 0;
  std::vector<std::vector<PlannedTensor>> bundles_;  // By part.
  // By input.
  std::vector<ColumnStats> weights_;
  std::vector<ColumnStats> activations_;
  std::vector<std::vector<float>> factors_;
  std::vector<std::vector<float>> importance_;
};

}  // namespace

void check_quantizable(const std::filesystem::path& model, const Settings& settings) {
  const ModelSpec spec = read_model_spec(model);
  if (!spec.format.method.empty()) {
    throw std::runtime_error(
        fmt::format("{} is already quantized ({})\n  name the model that it was made from",
                    model.string(), spec.format.method));
  }
  if (const std::string_view obstacle = obstacle_in(spec); !obstacle.empty()) {
    throw std::runtime_error(
        fmt::format("weft quantize does not write this {} model, {}\n"
                    "  `weft serve --quantization {}` quantizes it while loading",
                    spec.family, obstacle, name_of(settings.scheme)));
  }
  for (const int inputs : {spec.width, spec.query_heads * spec.head_size, spec.mlp_width}) {
    group_for(inputs, settings);
  }
}

Report write_checkpoint(const Job& job, Staging& staging) {
  check_quantizable(job.model, job.settings);
  staging.protect(job.model);
  return Quantizer(job, staging).run();
}

}  // namespace weft::quantize
