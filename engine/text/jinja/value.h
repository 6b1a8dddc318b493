// A Python value as a template sees it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace weft::jinja {

class Value;
struct Arguments;
struct Loop;

using Items = std::span<const Value>;
using Function = std::function<Value(const Arguments&)>;

// A value owns nothing: it points into the template, the caller's input or a Sandbox. So copies
// and slices are free, and neither a cycle nor deep nesting makes it hard to destroy.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    kIterator,  // What `map` and `select` give: always true, and without a length or indices.
    kDict,
    kNamespace,
    kLoop,
    kFunction,
  };

  Value() = default;
  // `name` is what was looked for in vain.
  static Value undefined(std::string_view name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  // An integer of 2^63 or more, as JSON schemas have for bounds. It prints exactly, and is a float
  // in all else.
  static Value huge(uint64_t value);
  // `text` is valid UTF-8.
  static Value string(std::string_view text);
  // A string marked by `safe`, which escapes the HTML in what is added to it.
  static Value markup(std::string_view text);
  // A list, tuple or iterator; or a dict, whose keys and values alternate.
  static Value collection(Kind kind, Items items);
  static Value attributes(std::vector<Value>& names_and_values);
  static Value loop(Loop& loop);
  static Value function(Function& function);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_defined() const { return !is(Kind::kUndefined); }
  // What an optional argument is unless it was left out.
  bool is_given() const { return is_defined() && !is(Kind::kNone); }
  bool is_integral() const { return is(Kind::kInt) || is(Kind::kBool); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_array() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_markup() const { return is(Kind::kString) && marked_; }
  bool is_huge() const { return is(Kind::kFloat) && marked_; }

  bool truthy() const;
  std::string_view type_name() const;

  // These three throw Error for a value of another kind.
  int64_t as_integer() const;
  double as_real() const;
  std::string_view as_string() const;

  // These take the kind on trust.
  uint64_t as_huge() const { return size_; }
  Items items() const { return {items_, size_}; }
  std::vector<Value>& as_attributes() const { return *attributes_; }
  Loop& as_loop() const { return *loop_; }
  const Function& as_function() const { return *function_; }

  // Python's `is`.
  bool same_as(const Value& other) const;

  // Throws Error: this is undefined, or else is not what was `expected`.
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  explicit Value(Kind kind) : kind_(kind) {}

  Kind kind_ = Kind::kUndefined;
  bool marked_ = false;
  size_t size_ = 0;
  union {
    const char* chars_ = nullptr;
    int64_t integer_;
    double real_;
    const Value* items_;
    std::vector<Value>* attributes_;
    Loop* loop_;
    Function* function_;
  };
};

using Kind = Value::Kind;

// The `loop` variable.
struct Loop {
  Items items{};
  size_t index = 0;
  // Adds one more to `items`, if there is one. A loop's `if` runs no earlier than needed, since the
  // body may change its outcome.
  std::function<bool()> fetch{};

  bool has(size_t position) const;
  size_t length() const;
};

}  // namespace weft::jinja
