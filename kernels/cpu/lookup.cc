#include <algorithm>
#include <functional>
#include <vector>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::cpu {
namespace {

void look_up(const TableShard& table, int index, std::vector<float>& to) {
  if (table.holds(index)) {
    load_row(table.rows, index - table.first, to.data());
  } else {
    std::ranges::fill(to, 0);
  }
}

}  // namespace

void run(const Embed& op, ThreadPool& pool) {
  for_each_row_range(pool, op.out, [&](Range rows) {
    std::vector<float> token(op.out.cols);
    std::vector<float> position(op.out.cols);
    for (int row = rows.begin; row < rows.end; ++row) {
      look_up(op.token_table, op.token_at(row), token);
      look_up(op.position_table, op.position_at(row), position);
      std::ranges::transform(token, position, token.begin(), std::plus());
      store_row(token.data(), op.out, row);
    }
  });
}

void run(const GatherRows& op, ThreadPool& pool) {
  for_each_row_range(pool, op.out, [&](Range rows) {
    for (int row = rows.begin; row < rows.end; ++row) {
      std::copy_n(op.x.row(op.indices[row]), op.out.row_bytes(), op.out.row(row));
    }
  });
}

}  // namespace weft::cpu
