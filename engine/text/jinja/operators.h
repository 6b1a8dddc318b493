// Python's operators.
#pragma once

#include <cstdint>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

// Integers have 64 bits, and a result that needs more is an Error.
Value operate(Operator op, const Value& left, const Value& right, Sandbox& sandbox);

bool equal(const Value& left, const Value& right, Sandbox& sandbox);
bool less(const Value& left, const Value& right, Sandbox& sandbox);

// int() of a number.
int64_t truncate(const Value& number);

}  // namespace weft::jinja
