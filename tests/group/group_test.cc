#include "weft/tests/group/group_test.h"

#include <algorithm>
#include <cstring>

#include "weft/tests/support/exchange.h"

namespace weft::test {
namespace {

constexpr int kArenaBytes = 2 << 20;

}  // namespace

Table Table::slice(Range range) const {
  const auto start = [&](std::ptrdiff_t row) { return values.begin() + row * cols; };
  return {range.size(),
          cols,
          {start(range.begin), start(range.end)},
          {scales.begin() + range.begin, scales.begin() + range.end}};
}

void add_product(const Table& x, const Table& w, Table& sum) {
  for (int m = 0; m < x.rows; ++m) {
    for (int n = 0; n < w.rows; ++n) {
      double dot = 0;
      for (int k = 0; k < x.cols; ++k) dot += x.values[m * x.cols + k] * w.values[n * x.cols + k];
      sum.at(m, n) += dot * x.scales[m] * w.scales[n];
    }
  }
}

RankContext::RankContext(const Group& group, Stream& stream)
    : group(group),
      stream(stream),
      arena(group.device, kArenaBytes),
      random_(ranks),
      host_(group.device.allocate_host(2 * kArenaBytes)) {
  std::memset(host_.get(), 0xFF, kArenaBytes);
}

Table RankContext::small_integers(int rows, int cols, DType format) {
  Table table{rows, cols};
  for (double& value : table.values) value = below(3) - 1;
  for (double& scale : table.scales) scale = is_float(format) ? 1 : 1 + below(2);
  return table;
}

void RankContext::reset() {
  arena.reset();
  stream.copy(arena.matrix(DType::kI8, 1, kArenaBytes).data, host_.get(), kArenaBytes);
  stream.synchronize();
  arena.reset();
  host_used_ = kArenaBytes;
}

void RankContext::send(const std::vector<float>& values, DType dtype, void* to) {
  std::byte* staged = host_.get() + host_used_;
  host_used_ += values.size() * size_of(dtype);
  from_floats(values, dtype, staged);
  stream.copy(to, staged, values.size() * size_of(dtype));
}

Rows RankContext::upload(const Table& table, RowFormat format, bool transposed) {
  using enum Scaling::Kind;
  const Scaling scaling = format.scaling;
  Rows rows = arena.rows(format, table.rows, table.cols);
  const int groups = rows.scales_per_row();
  std::vector<float> values(table.values.size());
  std::vector<float> scales;
  std::vector<float> zeros;
  for (int r = 0; r < table.rows; ++r) {
    for (int g = 0; g < groups; ++g) {
      const int steps = rows.has_groups() ? 1 << (r + g + rank) % 3 : 1;
      scales.push_back(scaling.kind == kFixed ? scaling.scale : table.scales[r] / steps);
    }
    zeros.push_back(scaling.kind == kAsymmetric ? (37 * r + 11 * rank) % 201 - 100 : scaling.zero);
    for (int c = 0; c < table.cols; ++c) {
      const float scale = scales[r * groups + (rows.has_groups() ? c / kScaleGroup : 0)];
      values[transposed ? c * table.rows + r : r * table.cols + c] =
          table.scaled(r, c) / scale + zeros[r];
    }
  }
  if (transposed)
    rows.values = Matrix::dense(rows.values.data, format.dtype, table.cols, table.rows);
  send(values, format.dtype, rows.values.data);
  if (rows.scales != nullptr) send(scales, DType::kF32, rows.scales);
  if (scaling.has_zeros()) send(zeros, DType::kI32, rows.zeros);
  return rows;
}

std::vector<double> RankContext::read(const Rows& rows) {
  std::vector<std::vector<float>> parts;
  for (const Matrix& matrix : matrices_of(rows)) {
    std::vector<std::byte> bytes(matrix.bytes());
    stream.copy(bytes.data(), matrix.data, bytes.size());
    stream.synchronize();
    to_floats(matrix.dtype, bytes.data(), parts.emplace_back(bytes.size() / size_of(matrix.dtype)));
  }
  std::vector<double> values(parts[0].begin(), parts[0].end());
  for (std::size_t i = 0; rows.quantized() && i < values.size(); ++i) {
    const std::size_t row = i / rows.values.cols;
    const std::size_t group = rows.has_groups() ? i % rows.values.cols / kScaleGroup : 0;
    if (rows.scaling.has_zeros()) values[i] -= parts[2][row];
    values[i] *= parts[1][row * rows.scales_per_row() + group];
  }
  return values;
}

void GroupTest::on_every_rank(const std::function<void(RankContext&)>& body) {
  const int ranks = GetParam();
  Exchange exchange(ranks);
  const auto run_rank = [&](int rank) {
    const auto device = open_device(rank);
    const std::string id = exchange.all_gather(rank, rank == 0 ? device->new_group_id() : "")[0];
    const auto communicator = device->join({.id = id, .rank = rank, .size = ranks, .max_sms = 4});
    const auto peers = device->make_peer_group(
        {.rank = rank, .size = ranks, .registered_bytes = kArenaBytes, .max_sms = 4});
    peers->connect(exchange.all_gather(rank, peers->handle()));
    exchange.wait_for_all();
    const auto stream = device->make_stream(StreamRole::kCompute);
    RankContext context({*device, *communicator, peers.get()}, *stream);
    body(context);
    stream->synchronize();
    peers->throw_if_failed();
    exchange.wait_for_all();
  };
  if (!launch_ranks(ranks, run_rank)) GTEST_SKIP() << "no GPU";
}

}  // namespace weft::test
