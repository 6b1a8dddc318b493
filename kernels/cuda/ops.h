// The operators on CUDA, for float16 and bfloat16. Each takes checked arguments, refuses what only
// this device cannot do (float32, unaligned rows), and enqueues without allocating or waiting, so
// it can be captured in a graph.
#pragma once

#include "weft/kernels/core/op.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

void run(const Activate& op, Launcher& launcher);
void run(const AddNorm& op, Launcher& launcher);
void run(const Attention& op, Launcher& launcher);
void run(const CapLogits& op, Launcher& launcher);
void run(const CombineRows& op, Launcher& launcher);
void run(const CopyBlocks& op, Launcher& launcher);
void run(const Dequantize& op, Launcher& launcher);
void run(const DispatchRows& op, Launcher& launcher);
void run(const Embed& op, Launcher& launcher);
void run(const GatedGemm& op, Launcher& launcher);
void run(const GatherRows& op, Launcher& launcher);
void run(const Gemm& op, Launcher& launcher);
void run(const PackedGemm& op, Launcher& launcher);
void run(const QuantizeGroups& op, Launcher& launcher);
void run(const Repack& op, Launcher& launcher);
void run(const RotateAndCache& op, Launcher& launcher);
void run(const RouteTokens& op, Launcher& launcher);
void run(const SampleTokens& op, Launcher& launcher);
void run(const Transpose& op, Launcher& launcher);
void run(const WriteRecords& op, Launcher& launcher);

}  // namespace weft::cuda
