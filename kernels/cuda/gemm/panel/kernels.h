// The instances of the panel kernel, in files by the GPUs that they are compiled for. Each takes
// checked, aligned operands, an output that is not empty, and the plan that plan_for() made.
#pragma once

#include "weft/kernels/cuda/gemm/panel/plan.h"

namespace weft::cuda::panel {

void run_hopper_nibbles(const PackedGemm& op, const Plan& plan, const Launcher& launcher);
void run_hopper_bytes(const PackedGemm& op, const Plan& plan, const Launcher& launcher);
void run_hopper_fp8(const Gemm& op, const Plan& plan, const Launcher& launcher);
void run_ada_fp8(const Gemm& op, const Plan& plan, const Launcher& launcher);
void run_ampere_packed(const PackedGemm& op, const Plan& plan, const Launcher& launcher);
void run_ampere_floats(const Gemm& op, const Plan& plan, const Launcher& launcher);
void run_ampere_int8(const Gemm& op, const Plan& plan, const Launcher& launcher);

}  // namespace weft::cuda::panel
