// Asserting on what an error says: EXPECT_THAT(error_of([&] { ... }), HasSubstr("cause")).
#pragma once

#include <gmock/gmock.h>

#include <exception>
#include <string>

namespace weft::test {

using ::testing::HasSubstr;

template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace weft::test
