#include "weft/engine/overlap/group.h"

#include <algorithm>
#include <span>
#include <stdexcept>

namespace weft {

void verify_communicator(Device& device, Communicator& communicator) {
  constexpr int kColumns = 1024;
  constexpr std::size_t kBytes = kColumns * sizeof(float);
  const Buffer on_device = device.allocate(kBytes);
  const Buffer on_host = device.allocate_host(kBytes);
  const std::span values(reinterpret_cast<float*>(on_host.get()), kColumns);
  const int ranks = communicator.size();
  const int sum = ranks * (ranks + 1) / 2;

  for (const StreamRole role : {StreamRole::kCompute, StreamRole::kCollective}) {
    const std::unique_ptr<Stream> stream = device.make_stream(role);
    std::ranges::fill(values, static_cast<float>(communicator.rank() + 1));
    stream->copy(on_device.get(), on_host.get(), kBytes);
    communicator.all_reduce(Matrix::dense(on_device.get(), DType::kF32, 1, kColumns), *stream);
    stream->copy(on_host.get(), on_device.get(), kBytes);
    stream->synchronize();
    if (std::ranges::count(values, static_cast<float>(sum)) != kColumns) {
      throw std::runtime_error(
          "the first all-reduce gave wrong sums\n"
          "  try NCCL_P2P_DISABLE=1, or turn off ACS and the IOMMU between the GPUs");
    }
  }
}

}  // namespace weft
