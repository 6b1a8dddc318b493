#include "weft/engine/overlap/options.h"

#include "weft/kernels/core/check.h"

namespace weft {

void check(const OverlapOptions& options) {
  const Checker checker("overlap");
  checker.within("--overlap-chunks", options.chunks, 2, kMaxChunks);
  checker.within("--compute-streams", options.compute_streams, 1, kMaxChunks);
  checker.within("--comm-sms", options.comm_sms, 0, kMaxCommSms);
  checker.that(options.split_ratio >= 0 && options.split_ratio < 1,
               "--overlap-split-ratio is not from 0 to below 1");
}

}  // namespace weft
