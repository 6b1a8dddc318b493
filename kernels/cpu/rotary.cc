#include <cmath>
#include <span>
#include <vector>

#include "weft/kernels/cpu/normalizer.h"
#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::cpu {
namespace {

struct Turn {
  float cos = 1;
  float sin = 0;
};

void rotate(std::span<const Turn> turns, Rotary::Pairing pairing, std::span<float> head) {
  const bool halves = pairing == Rotary::Pairing::kHalves;
  for (std::size_t i = 0; i < turns.size(); ++i) {
    const std::size_t first = halves ? i : 2 * i;
    const std::size_t second = first + (halves ? turns.size() : 1);
    const float x = head[first];
    const float y = head[second];
    head[first] = x * turns[i].cos - y * turns[i].sin;
    head[second] = y * turns[i].cos + x * turns[i].sin;
  }
}

// One slot of the keys or the values, with a row for each KV head.
Matrix slot_of(void* cache, int slot, const RotateAndCache& op) {
  const int size = op.heads.head_size;
  const Matrix heads{cache, op.cache.dtype, op.cache.blocks * op.heads.kv_heads,
                     kKvBlockTokens * size, kKvBlockTokens * size};
  const int first = slot / kKvBlockTokens * op.heads.kv_heads;
  const int offset = slot % kKvBlockTokens * size;
  return heads.slice_rows({first, first + op.heads.kv_heads}).slice_cols({offset, offset + size});
}

// `index` counts through the heads of queries, keys and values.
void load_head(const RotateAndCache& op, int row, int index, std::span<float> head) {
  const HeadMap& map = op.heads;
  const Range columns{index * map.head_size, (index + 1) * map.head_size};
  if (!op.sums.present()) return load_row(op.qkv.slice_cols(columns), row, head.data());
  const int part = index < map.query_heads ? 0 : 1 + (index - map.query_heads) / map.kv_heads;
  load_row(op.sums.slice_cols(columns), op.sum_scales[part], row, head.data());
}

void cache_head(std::span<float> head, const float* scales, const Matrix& slot, int kv_head) {
  if (scales != nullptr) {
    for (float& x : head) x /= scales[kv_head];
  }
  store_row(head.data(), slot, kv_head);
}

void rotate_rows(const RotateAndCache& op, Range rows) {
  const HeadMap& map = op.heads;
  const Normalizer query_norm(op.query_norm);
  const Normalizer key_norm(op.key_norm);
  std::vector<Turn> turns(op.rotary.pairs);
  std::vector<float> head(map.head_size);

  for (int row = rows.begin; row < rows.end; ++row) {
    for (int i = 0; i < op.rotary.pairs; ++i) {
      const float angle = static_cast<float>(op.positions[row]) * op.rotary.frequencies[i];
      turns[i] = {op.rotary.magnitude * std::cos(angle), op.rotary.magnitude * std::sin(angle)};
    }
    const auto transform = [&](int index, const Normalizer& norm) {
      load_head(op, row, index, head);
      norm.apply(head);
      rotate(turns, op.rotary.pairing, head);
    };
    const Matrix queries =
        Matrix::dense(op.qkv.row(row), op.qkv.dtype, map.query_heads, map.head_size);
    for (int h = 0; h < map.query_heads; ++h) {
      transform(h, query_norm);
      store_row(head.data(), queries, h);
    }

    if (op.cache_slots[row] < 0) continue;
    const Matrix keys = slot_of(op.cache.keys, op.cache_slots[row], op);
    const Matrix values = slot_of(op.cache.values, op.cache_slots[row], op);
    for (int h = 0; h < map.kv_heads; ++h) {
      transform(map.query_heads + h, key_norm);
      cache_head(head, op.cache.key_scales, keys, h);
      load_head(op, row, map.query_heads + map.kv_heads + h, head);
      cache_head(head, op.cache.value_scales, values, h);
    }
  }
}

}  // namespace

void run(const RotateAndCache& op, ThreadPool& pool) {
  if (op.qkv.bytes() == 0) return;
  for_each_row_range(pool, op.qkv, [&](Range rows) { rotate_rows(op, rows); });
}

}  // namespace weft::cpu
