#include "weft/engine/backend/cpu/shared_memory_group.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "weft/engine/backend/cpu/cpu_stream.h"
#include "weft/engine/backend/cpu/ordered_sum.h"
#include "weft/engine/backend/cpu/shared_barrier.h"
#include "weft/engine/backend/cpu/shared_memory.h"

namespace weft::cpu {
namespace {

// Rows pass through the shared memory in pieces that fit in a core's L2 cache.
constexpr std::size_t kPieceBytes = 256 << 10;

class SharedMemoryGroup final : public Communicator {
 public:
  explicit SharedMemoryGroup(const GroupOptions& options)
      : Communicator(options),
        memory_(options.id, sizeof(SharedBarrier) + 2 * size() * kPieceBytes) {
    publish(nullptr, 0);
  }

 private:
  void enqueue_all_reduce(const Matrix& rows, Stream& stream) override {
    static_cast<CpuStream&>(stream).submit([this, rows] { sum(rows, rows); });
  }

  void enqueue_reduce_scatter(const Matrix& rows, Stream& stream) override {
    static_cast<CpuStream&>(stream).submit([this, rows] { sum(rows, own_share(rows)); });
  }

  void enqueue_all_gather(std::span<const Matrix> parts, Stream& stream) override {
    for (const Matrix& rows : parts) {
      static_cast<CpuStream&>(stream).submit([this, rows] { gather(rows); });
    }
  }

  void enqueue_broadcast(std::span<const Rooted> parts, Stream& stream) override {
    for (const Rooted& part : parts) {
      static_cast<CpuStream&>(stream).submit([this, part] { spread(part); });
    }
  }

  void enqueue_reduce(std::span<const Rooted> parts, Stream& stream) override {
    for (const auto& [rows, root] : parts) {
      const Matrix wanted = root == rank() ? rows : rows.slice_rows({});
      static_cast<CpuStream&>(stream).submit([this, rows, wanted] { sum(rows, wanted); });
    }
  }

  // Offers all of `rows`, and sums those of them that are `wanted`.
  void sum(const Matrix& rows, const Matrix& wanted) {
    const int element = size_of(rows.dtype);
    for (std::size_t done = 0; done < rows.bytes(); done += kPieceBytes) {
      std::byte* const first = rows.row(0) + done;
      const auto bytes = static_cast<std::ptrdiff_t>(std::min(kPieceBytes, rows.bytes() - done));
      publish(first, bytes);
      const auto index_of = [&](const std::byte* place) {
        return static_cast<int>(std::clamp<std::ptrdiff_t>(place - first, 0, bytes) / element);
      };
      sum_pieces(Matrix::dense(first, rows.dtype, 1, bytes / element),
                 {index_of(wanted.row(0)), index_of(wanted.row(0) + wanted.bytes())});
    }
  }

  void gather(const Matrix& rows) {
    const std::size_t share = rows.bytes() / size();
    for (std::size_t done = 0; done < share; done += kPieceBytes) {
      const std::size_t bytes = std::min(kPieceBytes, share - done);
      publish(rows.row(0) + rank() * share + done, bytes);
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank()) std::memcpy(rows.row(0) + peer * share + done, piece(peer), bytes);
      }
    }
  }

  void spread(const Rooted& part) {
    for (std::size_t done = 0; done < part.rows.bytes(); done += kPieceBytes) {
      std::byte* const first = part.rows.row(0) + done;
      const std::size_t bytes = std::min(kPieceBytes, part.rows.bytes() - done);
      publish(first, part.root == rank() ? bytes : 0);
      if (part.root != rank()) std::memcpy(first, piece(part.root), bytes);
    }
  }

  // Returns once every rank's piece can be read. Rounds alternate between two sets of pieces, so
  // one barrier is enough: no rank is two rounds ahead of another.
  void publish(const std::byte* data, std::size_t bytes) {
    ++round_;
    std::copy_n(data, bytes, piece(rank()));
    barrier().arrive_and_wait(round_ * size());
  }

  void sum_pieces(const Matrix& out, Range cols) const {
    std::vector<Matrix> terms(size());
    for (int peer = 0; peer < size(); ++peer) {
      terms[peer] = Matrix::dense(piece(peer), out.dtype, 1, out.cols).slice_cols(cols);
    }
    sum_in_order(terms, out.slice_cols(cols));
  }

  SharedBarrier& barrier() const { return *reinterpret_cast<SharedBarrier*>(memory_.data()); }
  std::byte* piece(int peer) const {
    return memory_.data() + sizeof(SharedBarrier) + (round_ % 2 * size() + peer) * kPieceBytes;
  }

  SharedMapping memory_;
  std::uint32_t round_ = 0;
};

}  // namespace

std::unique_ptr<Communicator> join_shared_memory_group(const GroupOptions& options) {
  return std::make_unique<SharedMemoryGroup>(options);
}

}  // namespace weft::cpu
