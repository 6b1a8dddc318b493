#include "weft/engine/backend/peer_rule.h"

#include <gtest/gtest.h>

namespace weft::test {
namespace {

constexpr std::size_t kKiB = 1 << 10;
constexpr std::size_t kMiB = 1 << 20;

TEST(PeerRule, TwoRanksGainNothingFromASecondShot) {
  for (const PeerLink link : {PeerLink::kNvLink, PeerLink::kPcie}) {
    for (std::size_t bytes = 1; bytes <= 1024 * kMiB; bytes *= 2) {
      EXPECT_EQ(faster_shots(bytes, 2, link), Shots::kOne) << bytes;
    }
  }
}

TEST(PeerRule, MoreRanksTakeTwoShotsSooner) {
  EXPECT_EQ(faster_shots(512 * kKiB, 4, PeerLink::kNvLink), Shots::kOne);
  EXPECT_EQ(faster_shots(1 * kMiB, 4, PeerLink::kNvLink), Shots::kTwo);
  EXPECT_EQ(faster_shots(128 * kKiB, 8, PeerLink::kNvLink), Shots::kOne);
  EXPECT_EQ(faster_shots(256 * kKiB, 8, PeerLink::kNvLink), Shots::kTwo);
}

TEST(PeerRule, OnNvLinkItWinsDecodeStepsAndLosesLongPrefills) {
  for (int ranks = 2; ranks <= 8; ++ranks) {
    for (std::size_t bytes = 1; bytes <= 2 * kMiB; bytes *= 2) {
      EXPECT_TRUE(peer_beats_ring(bytes, ranks, PeerLink::kNvLink)) << ranks << ", " << bytes;
    }
    EXPECT_FALSE(peer_beats_ring(8 * kMiB, ranks, PeerLink::kNvLink)) << ranks;
  }
}

TEST(PeerRule, OnPcieOnlyAPairWinsAndOnlyWithFewRows) {
  EXPECT_TRUE(peer_beats_ring(128 * kKiB, 2, PeerLink::kPcie));
  EXPECT_FALSE(peer_beats_ring(256 * kKiB, 2, PeerLink::kPcie));
  EXPECT_FALSE(peer_beats_ring(kKiB, 3, PeerLink::kPcie));
}

TEST(PeerRule, ALoneRankHasNothingToWin) {
  EXPECT_FALSE(peer_beats_ring(kKiB, 1, PeerLink::kNvLink));
}

}  // namespace
}  // namespace weft::test
