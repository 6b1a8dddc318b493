#include <cmath>
#include <cstring>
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

void rotate(std::span<const Turn> turns, std::span<float> head) {
  for (std::size_t i = 0; i < turns.size(); ++i) {
    const float x = head[i];
    const float y = head[i + turns.size()];
    head[i] = x * turns[i].cos - y * turns[i].sin;
    head[i + turns.size()] = y * turns[i].cos + x * turns[i].sin;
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

void rotate_rows(const RotateAndCache& op, Range rows) {
  const HeadMap& map = op.heads;
  const Normalizer query_norm(op.query_norm);
  const Normalizer key_norm(op.key_norm);
  std::vector<Turn> turns(op.rotary.pairs);
  std::vector<float> head(map.head_size);

  for (int row = rows.begin; row < rows.end; ++row) {
    for (int i = 0; i < op.rotary.pairs; ++i) {
      const float angle = static_cast<float>(op.positions[row]) * op.rotary.frequencies[i];
      turns[i] = {std::cos(angle), std::sin(angle)};
    }
    const Matrix heads = Matrix::dense(op.qkv.row(row), op.qkv.dtype,
                                       map.query_heads + 2 * map.kv_heads, map.head_size);
    const auto transformed = [&](int index, const Normalizer& norm) {
      load_row(heads, index, head.data());
      norm.apply(head);
      rotate(turns, head);
      return head.data();
    };
    for (int h = 0; h < map.query_heads; ++h) store_row(transformed(h, query_norm), heads, h);

    if (op.cache_slots[row] < 0) continue;
    const Matrix keys = slot_of(op.cache.keys, op.cache_slots[row], op);
    const Matrix values = slot_of(op.cache.values, op.cache_slots[row], op);
    for (int h = 0; h < map.kv_heads; ++h) {
      store_row(transformed(map.query_heads + h, key_norm), keys, h);
      std::memcpy(values.row(h), heads.row(map.query_heads + map.kv_heads + h), heads.row_bytes());
    }
  }
}

}  // namespace

void run(const RotateAndCache& op, ThreadPool& pool) {
  if (op.qkv.bytes() == 0) return;
  for_each_row_range(pool, op.qkv, [&](Range rows) { rotate_rows(op, rows); });
}

}  // namespace weft::cpu
