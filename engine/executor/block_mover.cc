#include "weft/engine/executor/block_mover.h"

#include <stdexcept>
#include <string>

namespace weft {
namespace {

Buffer allocate_swap_space(Device& device, std::size_t bytes) {
  if (bytes == 0) return {};
  try {
    return device.allocate_host(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot reserve " + std::to_string(bytes >> 20) +
                             " MiB of swap space: " + error.what() +
                             "\n  try a smaller --swap-space, or 0");
  }
}

}  // namespace

BlockMover::BlockMover(Device& device, const KvPool& pool, const StepLimits& limits)
    : pool_(pool),
      swap_space_(allocate_swap_space(device, pool.shape().block_bytes() * limits.swap_blocks)),
      mailbox_(device,
               Mailbox::bytes_for<CopyBlocks::Copy>(limits.kv_blocks + limits.swap_blocks)) {}

void BlockMover::enqueue(const Forward& step, Stream& stream) {
  const KvShape& shape = pool_.shape();
  if (shape.block_bytes() == 0) return;
  std::vector<CopyBlocks::Copy> copies;
  copies.reserve(step.copies.size() + step.swap_outs.size() + step.swap_ins.size());
  for (const auto& [from, to] : step.copies) copies.push_back({pool_.block(from), pool_.block(to)});
  for (const auto& [from, to] : step.swap_outs) copies.push_back({pool_.block(from), on_host(to)});
  for (const auto& [from, to] : step.swap_ins) copies.push_back({on_host(from), pool_.block(to)});
  if (copies.empty()) return;

  const CopyBlocks op{.copies = mailbox_.put(copies),
                      .count = static_cast<int>(copies.size()),
                      .pages = shape.pages(),
                      .page_bytes = shape.page_bytes()};
  mailbox_.send(stream);
  stream.launch(op);
}

BlockPages BlockMover::on_host(BlockId block) const {
  return {swap_space_.get() + block * pool_.shape().block_bytes(), pool_.shape().page_bytes()};
}

}  // namespace weft
