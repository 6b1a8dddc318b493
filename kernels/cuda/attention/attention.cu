#include <cstdint>

#include "weft/kernels/cuda/attention/kernels.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {

void run(const Attention& op, Launcher& launcher) {
  if (op.out.bytes() == 0) return;
  const Checker checker("Attention");
  checker.aligned("queries", op.queries);
  checker.aligned("out", op.out);
  for (const void* array : {op.cache.keys, op.cache.values}) {
    checker.that(reinterpret_cast<std::uintptr_t>(array) % 16 == 0,
                 "the cache must start on 16 bytes");
  }
  // A token that is computed again, after a preemption, must come out as when it was decoded. So
  // all rows then take the kernel for prefill.
  if (launcher.limits().batch_invariant) {
#if WEFT_HAS_HOPPER_CODE
    if (launcher.limits().is_hopper()) return attention::launch_hopper_invariant(op, launcher);
#endif
    Attention as_prefill = op;
    as_prefill.batch.decode_count = 0;
    return attention::launch_prefill(as_prefill, launcher);
  }
  if (op.batch.decode_count > 0) attention::launch_decode(op, launcher);
  if (op.batch.count == op.batch.decode_count) return;
#if WEFT_HAS_HOPPER_CODE
  if (launcher.limits().is_hopper()) return attention::launch_hopper_prefill(op, launcher);
#endif
  attention::launch_prefill(op, launcher);
}

}  // namespace weft::cuda
