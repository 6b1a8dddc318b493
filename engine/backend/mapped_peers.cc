#include "weft/engine/backend/mapped_peers.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

namespace weft {
namespace {

std::span<const std::byte> extent_of(const Matrix& matrix) {
  if (matrix.bytes() == 0) return {};
  return {matrix.row(0), matrix.row(matrix.rows - 1) + matrix.row_bytes()};
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return std::less()(a.data(), b.data() + b.size()) && std::less()(b.data(), a.data() + a.size());
}

AddNorm slice(AddNorm op, Range rows) {
  for (Matrix* matrix : {&op.branch, &op.residual_in, &op.residual}) {
    if (matrix->present()) *matrix = matrix->slice_rows(rows);
  }
  if (op.branch_scale.per_row != nullptr) op.branch_scale.per_row += rows.begin;
  for (int i = 0; i < op.output_count; ++i) op.outputs[i].rows = op.outputs[i].rows.slice(rows);
  return op;
}

// Integers, so that the sum is exact. No two ranks or nearby places agree.
float probe_value(int rank, int index) {
  return static_cast<float>((rank + 1) * (index % 65'521 + 1));
}

}  // namespace

std::unique_ptr<PeerGroup> Device::make_peer_group(const PeerOptions& options) {
  const Checker checker("making a peer group");
  checker.that(options.rank >= 0 && options.rank < options.size, "the rank is outside the group");
  checker.that(options.max_sms >= 0, "max_sms is negative");
  checker.that(options.patience.count() > 0, "the patience must be positive");
  checker.that(options.registered_bytes <= memory().total_bytes,
               "registered_bytes is more than the device has");
  std::unique_ptr<PeerGroup> group = make_unconnected_peer(options);
  if (options.size == 1) group->connect(std::array{group->handle()});
  return group;
}

std::size_t MappedPeers::memory_bytes(const PeerOptions& options) {
  return kRegisteredOffset + options.registered_bytes;
}

MappedPeers::MappedPeers(Device& device, const PeerOptions& options, PeerMemory memory)
    : own_(std::move(memory)),
      own_handle_(PeerHandle::offer(own_, options)),
      host_probe_(device.allocate_host(kProbeBytes)) {}

std::span<std::byte> MappedPeers::registered() const {
  return {own_memory() + kRegisteredOffset, options().registered_bytes};
}

std::string MappedPeers::handle() const {
  PeerHandle handle = own_handle_;
  handle.address = address();
  return handle.text();
}

PeerHandle MappedPeers::checked_handle(const std::string& text, int rank) const {
  const std::string what = fmt::format("connecting to rank {}", rank);
  const Checker checker(what);
  const std::optional<PeerHandle> peer = PeerHandle::parse(text);
  checker.that(peer.has_value(), "its handle is not a peer group's");
  checker.that(peer->options.rank == rank, "the handles are not in rank order");
  checker.that(rank != options().rank || peer->memory == own_handle_.memory,
               "the handles are another group's");
  checker.that(peer->options.size == options().size, "its group has another size");
  checker.that(peer->options.registered_bytes == options().registered_bytes,
               "it has another amount of registered memory");
  checker.that(peer->options.max_sms == options().max_sms, "it has another limit of SMs");
  checker.that(peer->host == own_handle_.host, "it is on another host");
  return *peer;
}

void MappedPeers::connect(std::span<const std::string> handles) {
  const Checker checker("connecting a peer group");
  checker.within("the number of ranks", options().size, 1, kMaxRanks);
  checker.that(std::ssize(handles) == options().size, "there must be one handle for each rank");
  std::vector<PeerHandle> peers(handles.size());
  for (int rank = 0; rank < options().size; ++rank) {
    peers[rank] = checked_handle(handles[rank], rank);
  }
  link_ = survey(peers);

  std::vector<PeerMemory> all;
  for (const PeerHandle& peer : peers) {
    all.push_back(peer.process == own_handle_.process ? peer.local_memory() : map(peer));
    if (!all.back()) checker.fail(fmt::format("rank {} has left the group", peer.options.rank));
  }
  all_ = std::move(all);
}

void MappedPeers::verify(Stream& stream, std::chrono::milliseconds patience) {
  constexpr int kValues = kProbeBytes / sizeof(float);
  constexpr int kWays = 4;
  const Checker checker("verifying a peer group");
  checker.that(!all_.empty(), "the group is not connected");
  checker.that(patience.count() > 0, "the patience must be positive");

  const Matrix probe =
      Matrix::dense(own_memory() + kProbeOffset, DType::kF32, kWays, kValues / kWays);
  auto* const values = reinterpret_cast<float*>(host_probe_.get());
  for (int i = 0; i < kValues; ++i) values[i] = probe_value(options().rank, i);
  stream.copy(probe.data, values, kProbeBytes);
  for (int way = 0; way < kWays; ++way) {
    const Matrix row = probe.slice_rows({way, way + 1});
    enqueue({row, row, way % 2 == 1, way / 2 == 0 ? Shots::kOne : Shots::kTwo, patience}, stream);
  }
  // Ranks in one process share the copy engines, where a waiting copy can hold up another's.
  stream.synchronize();
  throw_if_failed();
  stream.copy(values, probe.data, kProbeBytes);
  stream.synchronize();

  for (int i = 0; i < kValues; ++i) {
    float expected = 0;
    for (int rank = 0; rank < options().size; ++rank) expected += probe_value(rank, i);
    if (values[i] == expected) continue;
    throw std::runtime_error(
        fmt::format("peer access is broken: a trial all-reduce gave rank {} the sum {}, not {}",
                    options().rank, values[i], expected));
  }
}

MappedPeers::Piece MappedPeers::plan(const Checker& checker, const Matrix& in, Shots shots) const {
  checker.that(!all_.empty(), "the group is not connected");
  const std::span<const std::byte> input = extent_of(in);
  const std::span<const std::byte> shared = registered();
  const bool staged = !overlap(input, shared);
  checker.that(staged || (input.data() >= shared.data() &&
                          input.data() + input.size() <= shared.data() + shared.size()),
               "the input lies partly outside the registered memory");
  if (shots == Shots::kAuto) shots = faster_shots(in.bytes(), options().size, link_);
  return {.in = in, .staged = staged, .shots = shots, .patience = options().patience};
}

void MappedPeers::all_reduce(const Matrix& in, const Matrix& out, Shots shots, Stream& stream) {
  const Checker checker("peer all-reduce");
  checker.floats("in", in);
  checker.matrix("out", out, in.dtype, in.rows, in.cols);
  checker.that(in.contiguous() && out.contiguous(), "the rows are not contiguous");
  checker.that(in.data == out.data || !overlap(extent_of(in), extent_of(out)),
               "in and out overlap, but are not the same");
  Piece piece = plan(checker, in, shots);
  for (std::size_t done = 0; done < in.bytes(); done += kAreaBytes) {
    const int count = std::min(kAreaBytes, in.bytes() - done) / size_of(in.dtype);
    piece.in = Matrix::dense(in.row(0) + done, in.dtype, 1, count);
    piece.then = Matrix::dense(out.row(0) + done, in.dtype, 1, count);
    enqueue(piece, stream);
  }
}

void MappedPeers::all_reduce(const AddNorm& op, Shots shots, Stream& stream) {
  const Checker checker("peer all-reduce");
  check(op);
  checker.floats("branch", op.branch);
  checker.within("the width", op.branch.cols, 1, kAreaBytes / size_of(op.branch.dtype));
  Piece piece = plan(checker, op.branch, shots);
  const int rows_per_piece = kAreaBytes / op.branch.row_bytes();
  for (int row = 0; row < op.branch.rows; row += rows_per_piece) {
    const AddNorm part = slice(op, {row, std::min(row + rows_per_piece, op.branch.rows)});
    piece.in = part.branch;
    piece.then = part;
    enqueue(piece, stream);
  }
}

void MappedPeers::throw_if_failed() const {
  if (const std::optional<int> rank = missing_rank()) {
    throw std::runtime_error(fmt::format(
        "the peer all-reduce gave up waiting for rank {}: it has stalled, or cannot be reached",
        *rank));
  }
}

bool MappedPeers::beats_communicator(std::size_t bytes) const {
  return !all_.empty() && peer_beats_ring(bytes, options().size, link_);
}

}  // namespace weft
