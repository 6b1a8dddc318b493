// The time, depth and memory of one rendering. Whatever does work in proportion to a value's size
// pays for it here first, so no template and no input gets past the limits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "weft/engine/text/jinja/value.h"

namespace weft::jinja {

struct Limits {
  // A step is an expression evaluated, an item visited or a few bytes read.
  uint64_t steps = 50'000'000;
  // Of statements, expressions, macro calls and values, all counted together.
  int depth = 512;
  // All that a rendering makes, since nothing is freed before its end.
  size_t memory_bytes = size_t{256} << 20;
  // Of any one string, and so of the output.
  size_t text_bytes = size_t{64} << 20;
};

// Each method throws Error past a limit.
class Sandbox {
 public:
  explicit Sandbox(const Limits& limits = {}) : limits_(limits) {}
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  void step(uint64_t count = 1) {
    if (count > limits_.steps - steps_) out_of_time();
    steps_ += count;
  }
  void read(size_t bytes) { step(1 + bytes / kBytesPerStep); }
  void allocate(size_t bytes);
  void require_text_fits(size_t bytes) const;

  // One level of recursion, for as long as it lives.
  class Level {
   public:
    explicit Level(Sandbox& sandbox);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --sandbox_.depth_; }

   private:
    Sandbox& sandbox_;
  };

  Value string(std::string_view text);
  // Extends `left` in place where it can, since templates build long strings piece by piece.
  Value concatenate(std::string_view left, std::string_view right);
  Value collection(Kind kind, std::vector<Value> items);
  // Empty, with room for `capacity` items.
  std::vector<Value>& storage(size_t capacity);
  Value function(Function function);
  Loop& loop();

 private:
  friend class TextBuilder;
  friend class ListBuilder;

  static constexpr size_t kBytesPerStep = 8;

  [[noreturn]] void out_of_time() const;
  std::string& keep(std::string text);
  std::vector<Value>& keep(std::vector<Value> items);

  Limits limits_;
  uint64_t steps_ = 0;
  size_t memory_ = 0;
  int depth_ = 0;
  std::deque<std::string> strings_;
  std::deque<std::vector<Value>> vectors_;
  std::deque<Function> functions_;
  std::deque<Loop> loops_;
  // Strings with room to grow, by where they end.
  std::unordered_map<const char*, std::string*> extensible_;
};

// A string that pays as it grows.
class TextBuilder {
 public:
  explicit TextBuilder(Sandbox& sandbox) : sandbox_(sandbox) {}

  void add(std::string_view text);
  void repeat(std::string_view text, int64_t count);
  Sandbox& sandbox() const { return sandbox_; }

  Value finish() { return Value::string(sandbox_.keep(std::move(text_))); }
  std::string release() { return std::move(text_); }

 private:
  Sandbox& sandbox_;
  std::string text_;
};

// A collection that pays as it grows.
class ListBuilder {
 public:
  explicit ListBuilder(Sandbox& sandbox) : sandbox_(sandbox) {}

  void add(const Value& item);
  void add(Items items);
  std::vector<Value>& items() { return items_; }

  Value finish(Kind kind = Kind::kList) {
    return Value::collection(kind, sandbox_.keep(std::move(items_)));
  }

 private:
  Sandbox& sandbox_;
  std::vector<Value> items_;
};

}  // namespace weft::jinja
