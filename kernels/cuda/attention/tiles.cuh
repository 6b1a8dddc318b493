// Bringing queries, keys and values into shared memory.
#pragma once

#include "weft/kernels/core/attention.h"
#include "weft/kernels/cuda/attention/format.cuh"
#include "weft/kernels/cuda/attention/score_rule.cuh"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda::attention {

// Heads of 16-bit or FP8 elements as rows in shared memory. A chunk's place in its row is XORed
// with the row's low bits, so that the same chunk of eight rows covers all banks.
template <int kHeadSize, int kElementBytes = 2>
struct SharedHeads {
  // Fragments of FP8 are widened in the lane that loads them, which gets four neighbouring columns
  // where an mma expects two and two. So of every 16 columns, the keys come in the order 0, 1, 4,
  // 5, ..., 2, 3, 6, 7, ..., which the queries must follow, and the values even ones first.
  static constexpr bool kInterleaved = kElementBytes == 1;
  static constexpr int kHeadBytes = kHeadSize * kElementBytes;
  static constexpr int kChunks = kHeadBytes / kChunkBytes;
  static constexpr int kRowBytes = (kChunks == 4 ? 4 : round_up(kChunks, 8)) * kChunkBytes;

  std::uint32_t address;

  __device__ static SharedHeads at(void* memory) { return {shared_address(memory)}; }
  __device__ static int offset_of(int row, int chunk) {
    return row * kRowBytes + (chunk ^ (row % 8 / (kChunks == 4 ? 2 : 1))) * kChunkBytes;
  }

  // `row` is a multiple of 8.
  __device__ SharedHeads from_row(int row) const { return {address + row * kRowBytes}; }

  // The 16 x 16 elements at (16 * i, 16 * j), as the operands of q * transpose(K) and of p * V.
  __device__ Fragment query_fragment(int i, int j) const {
    return load_fragment(fragment_address(i, j));
  }
  template <typename T>
  __device__ Fragment key_fragment(int i, int j) const {
    const int lane = lane_index();
    if constexpr (kInterleaved) {
      const auto [upper, lower] = load_words<false>(lane_address(i, j, lane % 16, 0));
      return {{widen_pair<T, 0, 1>(upper), widen_pair<T, 2, 3>(upper), widen_pair<T, 0, 1>(lower),
               widen_pair<T, 2, 3>(lower)}};
    } else {
      return load_fragment(lane_address(i, j, lane / 16 * 8 + lane % 8, lane / 8 % 2));
    }
  }
  template <typename T>
  __device__ Fragment value_fragment(int i, int j) const {
    const int lane = lane_index();
    if constexpr (kInterleaved) {
      const auto [upper, lower] = load_words<true>(lane_address(i, j, lane % 16, 0));
      return {{widen_pair<T, 0, 2>(upper), widen_pair<T, 0, 2>(lower), widen_pair<T, 1, 3>(upper),
               widen_pair<T, 1, 3>(lower)}};
    } else {
      return load_fragment_transposed(lane_address(i, j, lane % 16, lane / 16));
    }
  }

  // The lane's address in loading or storing a fragment of queries.
  __device__ std::uint32_t fragment_address(int i, int j) const {
    return lane_address(i, j, lane_index() % 16, lane_index() / 16);
  }

 private:
  // Equals offset_of(16 * i + row, kElementBytes * j + chunk), arranged so that unrolled callers
  // need a few registers and otherwise constants.
  __device__ std::uint32_t lane_address(int i, int j, int row, int chunk) const {
    const int first = kElementBytes * j;
    return address + (offset_of(row, chunk) ^ (first % 8 * kChunkBytes)) +
           (i * 16 * kRowBytes + first / 8 * 8 * kChunkBytes);
  }
};

// One thread's part in moving rows of heads, among kThreads consecutive threads: the same chunk of
// every few rows.
template <typename Shared, int kThreads>
struct ChunkShare {
  static constexpr int kThreadsPerRow = Shared::kRowBytes / kChunkBytes;
  static constexpr int kRowsPerPass = kThreads / kThreadsPerRow;

  int first_row = threadIdx.x % kThreads / kThreadsPerRow;
  int chunk = threadIdx.x % kThreadsPerRow;

  __device__ int byte() const { return chunk * kChunkBytes; }

  // Calls visit(rows past first_row, offset in shared memory) for its chunks of kRows rows.
  template <int kRows, int kUnroll = kRows, typename Visit>
  __device__ void for_each(Visit visit) const {
    if (chunk >= Shared::kChunks) return;
#pragma unroll kUnroll
    for (int rows = 0; rows < kRows; rows += kRowsPerPass) {
      if (kRows % kRowsPerPass != 0 && first_row + rows >= kRows) return;
      visit(rows,
            Shared::offset_of(first_row + rows % 8, chunk) + rows / 8 * 8 * Shared::kRowBytes);
    }
  }
};

// The queries of one segment that share one KV head, numbered as plan.h says.
template <int kHeadSize>
class QueryGroup {
 public:
  using Shared = SharedHeads<kHeadSize>;

  __device__ QueryGroup(const Attention& op, const Segment& segment, int kv_head)
      : segment_(segment), heads_(op.heads.query_heads_of(kv_head)), window_(op.window) {}

  __device__ int size() const { return segment_.rows * heads_.size(); }

  // None for padding.
  __device__ Range keys_of(int query) const {
    return visible_keys(max(segment_.context - segment_.rows + row_of(query), -1), window_);
  }

  __device__ int head_of(int query) const {
    return heads_.begin + query - row_of(query) * heads_.size();
  }

  __device__ Bias bias_of(const Alibi& alibi, int query, int first_key) const {
    return {alibi.slopes[head_of(query)], keys_of(query).end - 1 - first_key};
  }

  // The query's head in the queries or in the output.
  __device__ std::byte* head_in(const Matrix& matrix, int query) const {
    return static_cast<std::byte*>(matrix.data) +
           ((segment_.first_row + row_of(query)) * matrix.stride + head_of(query) * kHeadSize) * 2;
  }

  // Starts copying kRows queries, with zeros past the group's end.
  template <int kRows, int kThreads>
  __device__ void load(const Matrix& queries, int first, Shared to) const {
    const ChunkShare<Shared, kThreads> share;
    share.template for_each<kRows, kUnroll>([&](int rows, int offset) {
      const int query = first + share.first_row + rows;
      copy_chunk_async(to.address + offset, head_in(queries, min(query, size() - 1)) + share.byte(),
                       query < size());
    });
  }

  // Writes out those of a warp's kRows results that belong to the group.
  template <int kRows>
  __device__ void store(const std::byte* shared, int first, const Matrix& out) const {
    const ChunkShare<Shared, kWarpSize> share;
    share.template for_each<kRows, kUnroll>([&](int rows, int offset) {
      const int query = first + share.first_row + rows;
      if (query >= size()) return;
      *reinterpret_cast<uint4*>(head_in(out, query) + share.byte()) =
          *reinterpret_cast<const uint4*>(shared + offset);
    });
  }

 private:
  // Unrolled fully, load() keeps its addresses alive for store(), and prefill spills registers.
  static constexpr int kUnroll = 4;

  __device__ int row_of(int query) const { return static_cast<unsigned>(query) / heads_.size(); }

  Segment segment_;
  Range heads_;
  int window_;
};

enum class Reuse : std::uint8_t { kNone, kByOtherBlocks };

// Reads one KV head of a sequence in pieces of kKeys keys that start at `first_key` and lie
// `stride` keys apart. Keys outside `keys` arrive as zeros: a mask cannot undo a stale NaN in V.
template <typename Shared, int kKeys, Reuse kReuse = Reuse::kByOtherBlocks>
class KvReader {
  static_assert(kKvBlockTokens % kKeys == 0, "a piece lies within one cache block");

 public:
  __device__ KvReader(const Attention& op, const Segment& segment, int kv_head, Range keys,
                      int first_key, int stride = kKeys)
      : op_(op),
        first_block_(segment.first_block),
        kv_head_(kv_head),
        keys_(keys),
        first_key_(first_key),
        stride_(stride) {
    look_up(0);
  }

  // Starts copying a piece, with kThreads consecutive threads, which are whole warps. Pieces must
  // be taken in order.
  template <int kThreads>
  __device__ void load(int piece, Shared keys, Shared values) {
    if (piece % kWarpSize == 0 && piece > 0) look_up(piece);
    const int first = key_of(piece);
    const ChunkShare<Shared, kThreads> share;
    const int block = __shfl_sync(kAllLanes, lane_block_, piece % kWarpSize);
    const std::int64_t at = byte_of(block, first + share.first_row) + share.byte();
    const std::byte* from_keys = static_cast<std::byte*>(op_.cache.keys) + at;
    const std::byte* from_values = static_cast<std::byte*>(op_.cache.values) + at;
    const auto copy_rows = [&](auto wanted) {
      share.template for_each<kKeys>([&](int rows, int offset) {
        const bool present = wanted(first + share.first_row + rows);
        copy(keys.address + offset, from_keys + rows * Shared::kHeadBytes, present);
        copy(values.address + offset, from_values + rows * Shared::kHeadBytes, present);
      });
    };
    if (first >= keys_.begin && first + kKeys <= keys_.end) {
      copy_rows([](int) { return true; });
    } else {
      copy_rows([&](int key) { return key >= keys_.begin && key < keys_.end; });
    }
  }

  __device__ int key_of(int piece) const { return first_key_ + piece * stride_; }

 private:
  __device__ static void copy(std::uint32_t to, const void* from, bool present) {
    if constexpr (kReuse == Reuse::kNone) {
      stream_chunk_async(to, from, present);
    } else {
      copy_chunk_async(to, from, present);
    }
  }

  __device__ int block_of(unsigned key) const {
    return op_.batch.block_table[first_block_ + key / kKvBlockTokens];
  }
  __device__ std::int64_t byte_of(std::int64_t block, unsigned key) const {
    const std::int64_t page = block * op_.heads.kv_heads + kv_head_;
    return (page * kKvBlockTokens + key % kKvBlockTokens) * Shared::kHeadBytes;
  }

  // Each lane fetches the block of one of the next pieces, so copies seldom wait for the table.
  __device__ void look_up(int piece) {
    const unsigned key = key_of(piece + lane_index());
    lane_block_ = key < keys_.end ? block_of(key) : 0;
  }

  const Attention& op_;
  int first_block_;
  int kv_head_;
  Range keys_;
  int first_key_;
  int stride_;
  int lane_block_ = 0;
};

}  // namespace weft::cuda::attention
