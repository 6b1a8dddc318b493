#include "weft/engine/backend/cuda/modelled_group.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "weft/engine/backend/cuda/cuda_stream.h"
#include "weft/engine/backend/cuda/nccl_group.h"
#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/link_stand_in.h"

namespace weft::cuda {
namespace {

constexpr double kLatencySeconds = 8e-6;

LinkStandIn::Copy copy(const Matrix& from, const Matrix& to) {
  return {from.row(0), from.bytes(), to.row(0), to.bytes()};
}

class ModelledGroup final : public Communicator {
 public:
  explicit ModelledGroup(const GroupOptions& options) : Communicator(options), options_(options) {
    Checker("the modelled link")
        .that(options.max_sms > 0 && options.max_sms % kCollectiveClusterSize == 0,
              "--comm-sms must be even and positive");
  }

 private:
  // In one pass round a ring, a rank sends all shares but one.
  double ring_bytes(const Matrix& rows) const { return (size() - 1.0) / size() * rows.bytes(); }

  // Every rank passes a part on, but for the one where its way ends. The busiest sets the time.
  double ring_bytes(std::span<const Rooted> parts) const {
    std::vector<double> by_root(size());
    for (const Rooted& part : parts) by_root[part.root] += part.rows.bytes();
    return std::reduce(by_root.begin(), by_root.end()) - std::ranges::min(by_root);
  }

  void enqueue_all_reduce(const Matrix& rows, Stream& stream) override {
    occupy({copy(rows, rows)}, 2 * ring_bytes(rows), stream);
  }

  void enqueue_reduce_scatter(const Matrix& rows, Stream& stream) override {
    occupy({copy(rows, rows)}, ring_bytes(rows), stream);
  }

  // The other shares become copies of this rank's: a GEMM would run faster on zeros.
  void enqueue_all_gather(std::span<const Matrix> parts, Stream& stream) override {
    std::vector<LinkStandIn::Copy> copies;
    double sent_bytes = 0;
    for (const Matrix& rows : parts) {
      copies.push_back(copy(own_share(rows), rows));
      sent_bytes += ring_bytes(rows);
    }
    occupy(copies, sent_bytes, stream);
  }

  // Likewise, where this rank is the root of such rows.
  void enqueue_broadcast(std::span<const Rooted> parts, Stream& stream) override {
    std::vector<LinkStandIn::Copy> copies;
    for (const Rooted& part : parts) {
      const auto own = std::ranges::find_if(parts, [&](const Rooted& other) {
        return other.root == rank() && other.rows.dtype == part.rows.dtype &&
               other.rows.cols == part.rows.cols;
      });
      const bool keeps = part.root == rank() || own == parts.end();
      copies.push_back(copy(keeps ? part.rows : own->rows, part.rows));
    }
    occupy(copies, ring_bytes(parts), stream);
  }

  void enqueue_reduce(std::span<const Rooted> parts, Stream& stream) override {
    std::vector<LinkStandIn::Copy> copies;
    for (const Rooted& part : parts) copies.push_back(copy(part.rows, part.rows));
    occupy(copies, ring_bytes(parts), stream);
  }

  void occupy(const std::vector<LinkStandIn::Copy>& copies, double sent_bytes,
              Stream& stream) const {
    const auto& on = static_cast<CudaStream&>(stream);
    run(LinkStandIn{copies, kLatencySeconds + sent_bytes / options_.modelled_link_bytes_per_second,
                    options_.max_sms, kCollectiveClusterSize},
        on.handle(), on.limits());
  }

  GroupOptions options_;
};

}  // namespace

std::unique_ptr<Communicator> make_modelled_group(const GroupOptions& options) {
  return std::make_unique<ModelledGroup>(options);
}

}  // namespace weft::cuda
