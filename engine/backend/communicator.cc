#include "weft/engine/backend/communicator.h"

#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

class SoleRank final : public Communicator {
 public:
  SoleRank() : Communicator({}) {}

 private:
  void enqueue_all_reduce(const Matrix& /*rows*/, Stream& /*stream*/) override {}
  void enqueue_reduce_scatter(const Matrix& /*rows*/, Stream& /*stream*/) override {}
  void enqueue_all_gather(std::span<const Matrix> /*parts*/, Stream& /*stream*/) override {}
  void enqueue_broadcast(std::span<const Rooted> /*parts*/, Stream& /*stream*/) override {}
  void enqueue_reduce(std::span<const Rooted> /*parts*/, Stream& /*stream*/) override {}
};

void check_rows(const Checker& checker, const Matrix& rows, int shares) {
  checker.matrix("rows", rows, rows.dtype, rows.rows, rows.cols);
  checker.that(rows.contiguous(), "the rows are not contiguous");
  checker.that(rows.rows % shares == 0, "the rows are not a multiple of the ranks");
}

std::vector<Rooted> filled_parts(const Checker& checker, std::span<const Rooted> parts, int ranks) {
  std::vector<Rooted> filled;
  for (const Rooted& part : parts) {
    checker.within("the root", part.root, 0, ranks - 1);
    check_rows(checker, part.rows, 1);
    if (part.rows.bytes() > 0) filled.push_back(part);
  }
  return filled;
}

}  // namespace

Matrix Communicator::own_share(const Matrix& rows) const {
  const int share = rows.rows / size_;
  return rows.slice_rows({rank_ * share, (rank_ + 1) * share});
}

void Communicator::all_reduce(const Matrix& rows, Stream& stream) {
  const Checker checker("all-reduce");
  checker.floats("rows", rows);
  check_rows(checker, rows, 1);
  if (rows.bytes() > 0) enqueue_all_reduce(rows, stream);
}

void Communicator::reduce_scatter(const Matrix& rows, Stream& stream) {
  const Checker checker("reduce-scatter");
  checker.floats("rows", rows);
  check_rows(checker, rows, size_);
  if (rows.bytes() > 0) enqueue_reduce_scatter(rows, stream);
}

void Communicator::all_gather(std::span<const Matrix> parts, Stream& stream) {
  std::vector<Matrix> filled;
  for (const Matrix& rows : parts) {
    check_rows(Checker("all-gather"), rows, size_);
    if (rows.bytes() > 0) filled.push_back(rows);
  }
  if (!filled.empty()) enqueue_all_gather(filled, stream);
}

void Communicator::broadcast(std::span<const Rooted> parts, Stream& stream) {
  const std::vector<Rooted> filled = filled_parts(Checker("broadcast"), parts, size_);
  if (!filled.empty()) enqueue_broadcast(filled, stream);
}

void Communicator::reduce(std::span<const Rooted> parts, Stream& stream) {
  const Checker checker("reduce");
  for (const Rooted& part : parts) checker.floats("rows", part.rows);
  const std::vector<Rooted> filled = filled_parts(checker, parts, size_);
  if (!filled.empty()) enqueue_reduce(filled, stream);
}

std::unique_ptr<Communicator> Device::join(const GroupOptions& options) {
  Checker("joining a group")
      .that(options.rank >= 0 && options.rank < options.size, "the rank is outside the group");
  if (options.size == 1) return std::make_unique<SoleRank>();
  return join_peers(options);
}

}  // namespace weft
