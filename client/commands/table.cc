#include "weft/client/commands/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

namespace weft {

void print_table(const TextTable& rows, std::ostream& out) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      out << (i + 1 == row.size() ? row[i] : fmt::format("{:<{}}  ", row[i], widths[i]));
    }
    out << '\n';
  }
}

}  // namespace weft
