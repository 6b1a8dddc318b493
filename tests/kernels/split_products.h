// Products whose K the tiled kernel splits on an H100, in small and in large tiles.
#pragma once

namespace weft::test {

struct SplitProduct {
  int rows;
  int cols;
  int row_bytes;
  int sm_budget;
};

inline constexpr SplitProduct kSplitProducts[] = {
    {11, 136, 8208, 0}, {100, 136, 8208, 0}, {380, 136, 16400, 8}, {250, 264, 16400, 4}};

}  // namespace weft::test
