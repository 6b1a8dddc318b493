// Makes a step's copies and swaps of KV blocks, in one launch, and owns the host's blocks.
#pragma once

#include "weft/engine/executor/kv_pool.h"
#include "weft/engine/executor/mailbox.h"
#include "weft/engine/executor/slots.h"

namespace weft {

class BlockMover {
 public:
  BlockMover(Device& device, const KvPool& pool, const StepLimits& limits);

  // The slots have applied the step.
  void enqueue(const Forward& step, Stream& stream);

 private:
  BlockPages on_host(BlockId block) const;

  const KvPool& pool_;
  Buffer swap_space_;
  Mailbox mailbox_;
};

}  // namespace weft
