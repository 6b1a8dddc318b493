#include "weft/server/commands/bench_kernels.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <ostream>

#include "weft/client/commands/table.h"
#include "weft/server/commands/progress_line.h"

namespace weft {
namespace {

using bench::KernelReport;
using bench::KernelTiming;
using Json = nlohmann::ordered_json;

const char* bound_of(const KernelTiming& timing) {
  return timing.bound_by_memory ? "memory" : "compute";
}

std::string in_tera(double rate) {
  return fmt::format("{:.{}f}", rate / 1e12, rate < 1e13 ? 3 : 0);
}

std::vector<std::string> cells_of(const KernelTiming& timing) {
  std::vector<std::string> cells{
      timing.kernel,
      timing.form,
      std::to_string(timing.rows),
      timing.context ? std::to_string(*timing.context) : "",
      fmt::format("{:.1f}", 1e6 * timing.seconds),
      in_tera(timing.bytes / timing.seconds),
      timing.flops > 0 ? in_tera(timing.flops / timing.seconds) : "",
      fmt::format("{:.0f}% {}", 100 * timing.roofline_seconds / timing.seconds, bound_of(timing))};
  if (const auto& blas = timing.blas) {
    cells.push_back(fmt::format("{:.1f}", 1e6 * blas->seconds));
    cells.push_back(fmt::format("{:.2f}x{}", blas->seconds / timing.seconds,
                                blas->form == timing.form ? "" : " over " + blas->form));
  }
  return cells;
}

void print_text(const std::string& model, const KernelReport& report, std::ostream& out) {
  const auto describe = [](const bench::Ceiling& ceiling, const char* unit) {
    return fmt::format("{} {}, measured on {}", in_tera(ceiling.per_second), unit, ceiling.origin);
  };
  TextTable facts{{"model", fmt::format("{}, {}", model, name_of(report.dtype))},
                  {"device", report.device},
                  {"memory", describe(report.bytes, "TB/s")}};
  for (const auto& [dtype, ceiling] : report.flops) {
    facts.push_back({std::string(name_of(dtype)), describe(ceiling, "TFLOP/s")});
  }
  if (report.left_out > 0) {
    facts.push_back(
        {"left out", fmt::format("{} cases that no server could run here", report.left_out)});
  }
  print_table(facts, out);

  TextTable table{{}, {"kernel", "form", "rows", "context", "us", "TB/s", "TFLOP/s", "roofline"}};
  if (report.timings.front().blas) {
    table.back().insert(table.back().end(), {"cuBLASLt us", "speed-up"});
  }
  for (const KernelTiming& timing : report.timings) table.push_back(cells_of(timing));
  print_table(table, out);
}

void print_json(const std::string& model, const KernelReport& report, std::ostream& out) {
  Json json{{"model", model}, {"dtype", name_of(report.dtype)}, {"device", report.device}};
  json["ceilings"]["memory"] = {{"bytes_per_s", report.bytes.per_second},
                                {"origin", report.bytes.origin}};
  for (const auto& [dtype, ceiling] : report.flops) {
    json["ceilings"][std::string(name_of(dtype))] = {{"flops_per_s", ceiling.per_second},
                                                     {"origin", ceiling.origin}};
  }
  json["left_out"] = report.left_out;
  for (const KernelTiming& timing : report.timings) {
    json["timings"].push_back(
        {{"kernel", timing.kernel},
         {"form", timing.form},
         {"rows", timing.rows},
         {"context", timing.context ? Json(*timing.context) : Json()},
         {"bytes", timing.bytes},
         {"flops", timing.flops},
         {"us", 1e6 * timing.seconds},
         {"roofline_us", 1e6 * timing.roofline_seconds},
         {"bound", bound_of(timing)},
         {"cublaslt_us", timing.blas ? Json(1e6 * timing.blas->seconds) : Json()},
         {"cublaslt_form", timing.blas ? Json(timing.blas->form) : Json()}});
  }
  out << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace

void run_bench_kernels(Device& device, ModelSource model, const bench::KernelOptions& options,
                       bool json, std::ostream& out) {
  model.weights = false;
  const auto folder = model.name.empty() ? std::nullopt : std::optional(locate_model(model));
  const KernelReport report = [&] {
    ProgressLine line;
    return bench::time_kernels(device, folder, options,
                               [&](double share) { line.show("timing", share); });
  }();
  (json ? print_json : print_text)(folder ? model.name : "the Llama-3.1-8B shape", report, out);
}

}  // namespace weft
