#include "weft/engine/backend/communicator.h"

#include "weft/engine/backend/device.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

class SoleRank final : public Communicator {
 public:
  SoleRank() : Communicator({}) {}

 private:
  void enqueue_all_reduce(const Matrix& /*rows*/, Stream& /*stream*/) override {}
  void enqueue_all_gather(const Matrix& /*rows*/, Stream& /*stream*/) override {}
};

}  // namespace

void Communicator::all_reduce(const Matrix& rows, Stream& stream) {
  const Checker checker("all-reduce");
  checker.floats("rows", rows);
  checker.that(rows.contiguous(), "the rows are not contiguous");
  if (rows.bytes() > 0) enqueue_all_reduce(rows, stream);
}

void Communicator::all_gather(const Matrix& rows, Stream& stream) {
  const Checker checker("all-gather");
  checker.matrix("rows", rows, rows.dtype, rows.rows, rows.cols);
  checker.that(rows.contiguous(), "the rows are not contiguous");
  checker.that(rows.rows % size_ == 0, "the rows are not a multiple of the ranks");
  if (rows.bytes() > 0) enqueue_all_gather(rows, stream);
}

std::unique_ptr<Communicator> Device::join(const GroupOptions& options) {
  Checker("joining a group")
      .that(options.rank >= 0 && options.rank < options.size, "the rank is outside the group");
  if (options.size == 1) return std::make_unique<SoleRank>();
  return join_peers(options);
}

}  // namespace weft
