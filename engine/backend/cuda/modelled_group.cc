#include "weft/engine/backend/cuda/modelled_group.h"

#include "weft/engine/backend/cuda/cuda_stream.h"
#include "weft/engine/backend/cuda/nccl_group.h"
#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/link_stand_in.h"

namespace weft::cuda {
namespace {

constexpr double kLatencySeconds = 8e-6;

class ModelledGroup final : public Communicator {
 public:
  explicit ModelledGroup(const GroupOptions& options) : Communicator(options), options_(options) {
    Checker("the modelled link")
        .that(options.max_sms > 0 && options.max_sms % kCollectiveClusterSize == 0,
              "--comm-sms must be even and positive");
  }

 private:
  void enqueue_all_reduce(const Matrix& rows, Stream& stream) override {
    occupy(rows, rows, 2, stream);
  }

  void enqueue_reduce_scatter(const Matrix& rows, Stream& stream) override {
    occupy(rows, rows, 1, stream);
  }

  // The other shares become copies of this rank's: a GEMM would run faster on zeros.
  void enqueue_all_gather(std::span<const Matrix> parts, Stream& stream) override {
    for (const Matrix& rows : parts) occupy(own_share(rows), rows, 1, stream);
  }

  // In one pass round a ring, a rank sends all shares but one.
  void occupy(const Matrix& from, const Matrix& to, int passes, Stream& stream) const {
    const double sent_bytes = passes * (size() - 1.0) / size() * to.bytes();
    run(LinkStandIn{from.row(0), from.bytes(), to.row(0), to.bytes(),
                    kLatencySeconds + sent_bytes / options_.modelled_link_bytes_per_second,
                    options_.max_sms, kCollectiveClusterSize},
        static_cast<CudaStream&>(stream).handle());
  }

  GroupOptions options_;
};

}  // namespace

std::unique_ptr<Communicator> make_modelled_group(const GroupOptions& options) {
  return std::make_unique<ModelledGroup>(options);
}

}  // namespace weft::cuda
