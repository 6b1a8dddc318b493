#include "weft/kernels/core/lookup.h"

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

void check_table(const Checker& checker, std::string_view name, const TableShard& table,
                 const Matrix& out) {
  if (table.rows.rows == 0) return;
  checker.matrix(name, table.rows, out.dtype, table.rows.rows, out.cols);
  checker.that(table.first >= 0, "a table's first index is negative");
}

}  // namespace

void check(const Embed& op) {
  const Checker checker("Embed");
  checker.floats("out", op.out);
  check_table(checker, "token_table", op.token_table, op.out);
  check_table(checker, "position_table", op.position_table, op.out);
  if (op.out.rows == 0) return;
  checker.that(op.tokens != nullptr, "tokens is null");
  checker.that(op.positions != nullptr || op.position_table.rows.rows == 0,
               "position_table has rows, but positions is null");
}

void check(const GatherRows& op) {
  const Checker checker("GatherRows");
  checker.matrix("x", op.x, op.x.dtype, op.x.rows, op.x.cols);
  checker.matrix("out", op.out, op.x.dtype, op.out.rows, op.x.cols);
  if (op.out.rows == 0) return;
  checker.that(op.indices != nullptr, "indices is null");
  checker.that(op.x.rows > 0, "x has no rows to pick from");
}

}  // namespace weft
