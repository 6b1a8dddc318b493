#include "weft/engine/executor/layout.h"

#include <gtest/gtest.h>

namespace weft {
namespace {

TEST(StepLayout, TheLastRowOfACutSequenceDoesNotCountAsDecoding) {
  const StepLayout layout{.segments = {{.first_row = 0, .rows = 1, .context = 9},
                                       {.first_row = 1, .rows = 1, .context = 5},
                                       {.first_row = 2, .rows = 3, .context = 3}}};
  EXPECT_EQ(layout.decode_count_in({0, 5}), 2);
  EXPECT_EQ(layout.decode_count_in({1, 4}), 1);
  EXPECT_EQ(layout.decode_count_in({0, 3}), 3);
  EXPECT_EQ(layout.decode_count_in({4, 5}), 0);
}

}  // namespace
}  // namespace weft
