// What `weft bench kernels` can time: each kernel of a model's step, in each form.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "weft/engine/bench/workbench.h"
#include "weft/engine/model/spec.h"

namespace weft::bench {

// Of a GEMM's weights, of the KV cache, of what a row kernel writes, or of sampling.
struct Form {
  std::string_view name;
  std::optional<RowFormat> rows{};  // Empty is the model's dtype.
  std::optional<Coding> coding{};   // Of packed weights, which the next three describe.
  int group = 0;
  bool zeros = false;
  bool shuffled = false;
  float temperature = 0;
  float top_p = 1;
};

struct Problem {
  const ModelSpec& model;
  DType dtype = DType::kBF16;
  Form form;
  int rows = 0;
  int context = 0;  // Of attention.
  GemmEngine engine = GemmEngine::kAuto;

  RowFormat format() const { return form.rows.value_or(dtype); }
};

struct Kernel {
  enum class Kind : std::uint8_t { kGemm, kExperts, kAttention, kRows };

  std::string_view name;
  Kind kind;
  std::span<const Form> forms;
  Workload (*workload)(const Problem&);
  bool (*is_in)(const ModelSpec&) = [](const ModelSpec&) { return true; };
};

std::span<const Kernel> all_kernels();

// The form with a plain scale per row, or none, whose operands are of this dtype.
const Form& plain_form(DType dtype);

// A product of the problem's rows by weights of any shape.
Workload product(const Problem& problem, int outputs, int inputs);

}  // namespace weft::bench
