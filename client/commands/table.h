// Plain-text tables for the commands.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace weft {

using TextTable = std::vector<std::vector<std::string>>;

// Pads each column to its widest cell.
void print_table(const TextTable& rows, std::ostream& out);

}  // namespace weft
