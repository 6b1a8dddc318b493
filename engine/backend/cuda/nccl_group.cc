#include "weft/engine/backend/cuda/nccl_group.h"

#include <fmt/core.h>
#include <nccl.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

#include "weft/engine/backend/cuda/cuda_stream.h"
#include "weft/kernels/cuda/ordered_sum.h"

namespace weft::cuda {
namespace {

constexpr std::string_view kSharedMemoryRemedy =
    "give it 1 GiB in /dev/shm: start a container with --shm-size 1g or --ipc host";

void ensure_nccl(ncclResult_t status, std::string_view what) {
  if (status == ncclSuccess) return;
  const std::string_view cause = ncclGetLastError(nullptr);
  // No setting keeps NCCL out of /dev/shm: even with NCCL_SHM_DISABLE its proxies live there.
  const bool lacks_room =
      cause.find("/dev/shm") != cause.npos && cause.find(std::strerror(ENOSPC)) != cause.npos;
  throw std::runtime_error(
      fmt::format("NCCL failed {}: {} {}\n  {}", what, ncclGetErrorString(status), cause,
                  lacks_room ? kSharedMemoryRemedy : "NCCL_DEBUG=WARN tells more"));
}

ncclDataType_t nccl_type(DType dtype) {
  if (dtype == DType::kBF16) return ncclBfloat16;
  return dtype == DType::kF16 ? ncclFloat16 : ncclFloat32;
}

template <typename Part, typename Call>
void in_one_launch(std::string_view what, std::span<const Part> parts, Call call) {
  ensure_nccl(ncclGroupStart(), what);
  for (const Part& part : parts) ensure_nccl(call(part), what);
  ensure_nccl(ncclGroupEnd(), what);
}

class NcclGroup final : public Communicator {
 public:
  NcclGroup(const GroupOptions& options, const DeviceLimits& limits) : Communicator(options) {
    ncclUniqueId id{};
    if (options.id.size() != sizeof(id)) throw std::invalid_argument("the group id is not NCCL's");
    std::memcpy(&id, options.id.data(), sizeof(id));
    if (options.avoid_peer_access) setenv("NCCL_P2P_DISABLE", "1", 1);  // It has no other switch.
    // NCCL would connect at the first collective of each kind, and if a graph captures that one,
    // its replay can wait for ever (seen with 2.28).
    setenv("NCCL_RUNTIME_CONNECT", "0", 1);
    ncclComm_t comm = nullptr;
    ensure_nccl(ncclCommInitRank(&comm, size(), id, rank()), "joining the group");
    unlimited_.reset(comm);
    if (options.max_sms == 0) return;

    // The limit belongs to a communicator, and a collective that nothing runs beside should have
    // none.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = options.max_sms;
    config.cgaClusterSize = limits.is_hopper() ? kCollectiveClusterSize : 0;
    ensure_nccl(ncclCommSplit(unlimited_.get(), 0, rank(), &comm, &config), "limiting its SMs");
    limited_.reset(comm);
  }

  void throw_if_failed() const override {
    for (ncclComm_t comm : {unlimited_.get(), limited_.get()}) {
      ncclResult_t status = ncclSuccess;
      if (comm != nullptr) ensure_nccl(ncclCommGetAsyncError(comm, &status), "reading its state");
      if (status != ncclInProgress) ensure_nccl(status, "on a link");
    }
  }

 private:
  void enqueue_all_reduce(const Matrix& rows, Stream& stream) override {
    if (must_order_sums(stream)) {
      const std::vector<Rooted> shares = shares_of(rows);
      reduce_in_order(shares, stream);
      return broadcast(shares, stream);
    }
    ensure_nccl(ncclAllReduce(rows.data, rows.data, rows.bytes() / size_of(rows.dtype),
                              nccl_type(rows.dtype), ncclSum, comm_for(stream), handle_of(stream)),
                "in an all-reduce");
  }

  void enqueue_reduce_scatter(const Matrix& rows, Stream& stream) override {
    if (must_order_sums(stream)) return reduce_in_order(shares_of(rows), stream);
    const Matrix own = own_share(rows);
    ensure_nccl(
        ncclReduceScatter(rows.data, own.data, own.bytes() / size_of(own.dtype),
                          nccl_type(own.dtype), ncclSum, comm_for(stream), handle_of(stream)),
        "in a reduce-scatter");
  }

  void enqueue_all_gather(std::span<const Matrix> parts, Stream& stream) override {
    in_one_launch("in an all-gather", parts, [&](const Matrix& rows) {
      const Matrix own = own_share(rows);
      return ncclAllGather(own.data, rows.data, own.bytes(), ncclUint8, comm_for(stream),
                           handle_of(stream));
    });
  }

  void enqueue_broadcast(std::span<const Rooted> parts, Stream& stream) override {
    in_one_launch("in a broadcast", parts, [&](const Rooted& part) {
      return ncclBroadcast(part.rows.data, part.rows.data, part.rows.bytes(), ncclUint8, part.root,
                           comm_for(stream), handle_of(stream));
    });
  }

  void enqueue_reduce(std::span<const Rooted> parts, Stream& stream) override {
    in_one_launch("in a reduce", parts, [&](const Rooted& part) {
      const Matrix& rows = part.rows;
      return ncclReduce(rows.data, rows.data, rows.bytes() / size_of(rows.dtype),
                        nccl_type(rows.dtype), ncclSum, part.root, comm_for(stream),
                        handle_of(stream));
    });
  }

  // NCCL's order of adding depends on where an element lies in the message. Two terms have no
  // order.
  bool must_order_sums(Stream& stream) const {
    return size() > 2 && static_cast<CudaStream&>(stream).limits().batch_invariant;
  }

  // Each rank's elements, as one row.
  std::vector<Rooted> shares_of(const Matrix& rows) const {
    const std::int64_t count = rows.bytes() / size_of(rows.dtype);
    std::vector<Rooted> shares;
    for (int rank = 0; rank < size(); ++rank) {
      const std::int64_t first = count * rank / size();
      shares.push_back({Matrix::dense(rows.row(0) + first * size_of(rows.dtype), rows.dtype, 1,
                                      static_cast<int>(count * (rank + 1) / size() - first)),
                        rank});
    }
    return shares;
  }

  // Every rank collects the terms of its own share in its scratch, and adds them itself. That moves
  // as many bytes as a ring does.
  void reduce_in_order(std::span<const Rooted> shares, Stream& stream) {
    const Launcher& launcher = static_cast<CudaStream&>(stream).launcher();
    const DType dtype = shares.front().rows.dtype;
    constexpr int kUnit = 128;
    const int most =
        static_cast<int>(Launcher::kScratchBytes) / size() / size_of(dtype) / kUnit * kUnit;
    const Matrix terms = Matrix::dense(launcher.scratch().data(), dtype, size(), most);
    connect_pairs(terms, stream);
    // The last share is a longest one.
    for (int first = 0; first < shares.back().rows.cols; first += most) {
      std::vector<Rooted> pieces;
      for (const auto& [row, root] : shares) {
        pieces.push_back({row.slice_cols({first, std::min(first + most, row.cols)}), root});
      }
      exchange(pieces, terms, comm_for(stream), stream);
      sum_in_order(terms, pieces[rank()].rows, launcher);
    }
  }

  // Sends each piece to its root. Row r of `terms` gets what rank r sends here.
  void exchange(std::span<const Rooted> pieces, const Matrix& terms, ncclComm_t comm,
                Stream& stream) const {
    const std::size_t own_bytes = pieces[rank()].rows.bytes();
    in_one_launch("in an exchange", pieces, [&](const Rooted& piece) {
      const auto& [rows, peer] = piece;
      const ncclResult_t sent =
          ncclSend(rows.data, rows.bytes(), ncclUint8, peer, comm, handle_of(stream));
      if (sent != ncclSuccess) return sent;
      return ncclRecv(terms.row(peer), own_bytes, ncclUint8, peer, comm, handle_of(stream));
    });
  }

  // NCCL connects two ranks at their first exchange, whatever NCCL_RUNTIME_CONNECT says, so that
  // must not wait until a graph captures one.
  void connect_pairs(const Matrix& terms, Stream& stream) {
    if (std::exchange(pairs_connected_, true)) return;
    std::vector<Rooted> pieces;
    pieces.reserve(size());
    for (int peer = 0; peer < size(); ++peer) {
      pieces.push_back({terms.slice_rows({peer, peer + 1}).slice_cols({1, 2}), peer});
    }
    for (ncclComm_t comm : {unlimited_.get(), limited_.get()}) {
      if (comm != nullptr) exchange(pieces, terms, comm, stream);
    }
  }

  static cudaStream_t handle_of(Stream& stream) {
    return static_cast<CudaStream&>(stream).handle();
  }

  ncclComm_t comm_for(Stream& stream) const {
    const bool beside_compute = static_cast<CudaStream&>(stream).role() == StreamRole::kCollective;
    return beside_compute && limited_ ? limited_.get() : unlimited_.get();
  }

  // An orderly ncclCommDestroy would wait for peers, which may be gone.
  Owned<ncclComm_t, ncclCommAbort> unlimited_;
  Owned<ncclComm_t, ncclCommAbort> limited_;
  bool pairs_connected_ = false;
};

}  // namespace

std::string nccl_version() {
  int version = 0;
  ensure_nccl(ncclGetVersion(&version), "telling its version");
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string new_nccl_id() {
  ncclUniqueId id{};
  ensure_nccl(ncclGetUniqueId(&id), "creating a group id");
  return {id.internal, sizeof(id.internal)};
}

std::unique_ptr<Communicator> join_nccl_group(const GroupOptions& options,
                                              const DeviceLimits& limits) {
  return std::make_unique<NcclGroup>(options, limits);
}

}  // namespace weft::cuda
