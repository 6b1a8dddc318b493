// The operators on the CPU. Each takes checked arguments and returns when its result is written.
// A row's result never depends on the other rows or on the number of threads.
#pragma once

#include "weft/kernels/core/op.h"
#include "weft/kernels/cpu/thread_pool.h"

namespace weft::cpu {

void run(const Activate& op, ThreadPool& pool);
void run(const AddNorm& op, ThreadPool& pool);
void run(const Attention& op, ThreadPool& pool);
void run(const CapLogits& op, ThreadPool& pool);
void run(const CombineRows& op, ThreadPool& pool);
void run(const CopyBlocks& op, ThreadPool& pool);
void run(const Dequantize& op, ThreadPool& pool);
void run(const DispatchRows& op, ThreadPool& pool);
void run(const Embed& op, ThreadPool& pool);
void run(const GatedGemm& op, ThreadPool& pool);
void run(const GatherRows& op, ThreadPool& pool);
void run(const Gemm& op, ThreadPool& pool);
void run(const PackedGemm& op, ThreadPool& pool);
void run(const QuantizeGroups& op, ThreadPool& pool);
void run(const Repack& op, ThreadPool& pool);
void run(const RotateAndCache& op, ThreadPool& pool);
void run(const RouteTokens& op, ThreadPool& pool);
void run(const SampleTokens& op, ThreadPool& pool);
void run(const Transpose& op, ThreadPool& pool);
void run(const WriteRecords& op, ThreadPool& pool);

}  // namespace weft::cpu
