#include "weft/engine/weights/sharding.h"

#include <gtest/gtest.h>

namespace weft::test {
namespace {

TEST(Sharding, EveryQueryHeadIsOnOneRankBesideItsOwnKvHead) {
  constexpr int kSize = 64;
  for (const auto& [heads, kv_heads] : {std::pair(9, 3), {28, 4}, {32, 8}, {2, 2}, {7, 1}}) {
    for (int ranks = 1; ranks <= 10; ++ranks) {
      int head = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const auto [map, query, kv] = share_heads(heads, kv_heads, kSize, {rank, ranks});
        ASSERT_EQ(query.range, (Range{head * kSize, (head + map.query_heads) * kSize}));
        ASSERT_EQ(kv.range.size(), map.kv_heads * kSize);
        ASSERT_LE(map.query_heads, ceil_div(heads, ranks));
        ASSERT_EQ(map.kv_heads, map.query_heads > 0 ? map.kv_head_of(map.query_heads - 1) + 1 : 0);
        for (int local = 0; local < map.query_heads; ++local, ++head) {
          ASSERT_EQ(kv.range.begin / kSize + map.kv_head_of(local), head / (heads / kv_heads));
        }
      }
      ASSERT_EQ(head, heads);
    }
  }
}

TEST(Sharding, ColumnsGoOutInUnitsAndTheLastShareIsPadded) {
  EXPECT_EQ(share_columns(650, {0, 4}).range, (Range{0, 256}));
  EXPECT_EQ(share_columns(650, {2, 4}).range, (Range{512, 640}));
  EXPECT_EQ(share_columns(650, {3, 4}).range, (Range{640, 650}));
  EXPECT_EQ(share_columns(650, {3, 4}).padded, 16);
  EXPECT_EQ(share_columns(200, {2, 3}).padded, 0);
}

TEST(Sharding, ATokensRankIsItsIdOverThePaddedShare) {
  for (const int size : {5, 101, 50257}) {
    for (int ranks = 1; ranks <= 8; ++ranks) {
      int covered = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const Share share = share_vocabulary(size, {rank, ranks});
        ASSERT_EQ(share.padded, share_vocabulary(size, {0, ranks}).padded);
        ASSERT_EQ(share.range.begin, std::min(rank * share.padded, size));
        covered += share.range.size();
      }
      ASSERT_EQ(covered, size);
    }
  }
}

}  // namespace
}  // namespace weft::test
