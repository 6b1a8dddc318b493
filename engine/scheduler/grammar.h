// Which tokens an answer may go on with. engine/grammar implements it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "weft/engine/step/step.h"

namespace weft {

// Follows one choice. One thread at a time may call.
class Matcher {
 public:
  virtual ~Matcher() = default;
  // `output` is all of the choice's tokens, and starts with those of the last call. Returns a bit
  // for each token of the vocabulary, with one set at least, until the next call. Throws
  // std::runtime_error if the choice cannot go on.
  virtual std::span<const std::uint32_t> allowed_after(std::span<const TokenId> output) = 0;
};

// Any thread may call.
class Grammar {
 public:
  virtual ~Grammar() = default;
  virtual std::unique_ptr<Matcher> start() const = 0;
};

}  // namespace weft
