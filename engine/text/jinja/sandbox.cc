#include "weft/engine/text/jinja/sandbox.h"

#include <utility>

#include "weft/engine/text/jinja/error.h"

namespace weft::jinja {
namespace {

// What a kept object costs besides its contents: its slot here and the allocator's header.
constexpr size_t kObjectBytes = 64;
// Below this, copying a string costs less than tracking it.
constexpr size_t kShortestExtensible = 256;

}  // namespace

void Sandbox::out_of_time() const {
  fail("rendering takes more than the limit of {} steps", limits_.steps);
}

void Sandbox::allocate(size_t bytes) {
  if (bytes > limits_.memory_bytes - memory_) {
    fail("rendering needs more than the limit of {} bytes of memory", limits_.memory_bytes);
  }
  memory_ += bytes;
  step();
}

void Sandbox::require_text_fits(size_t bytes) const {
  if (bytes > limits_.text_bytes) {
    fail("the text is longer than the limit of {} bytes", limits_.text_bytes);
  }
}

Sandbox::Level::Level(Sandbox& sandbox) : sandbox_(sandbox) {
  sandbox.step();
  if (sandbox.depth_ == sandbox.limits_.depth) {
    fail("calls or values are nested deeper than the limit of {} levels", sandbox.limits_.depth);
  }
  ++sandbox.depth_;
}

std::string& Sandbox::keep(std::string text) {
  allocate(kObjectBytes);
  return strings_.emplace_back(std::move(text));
}

std::vector<Value>& Sandbox::keep(std::vector<Value> items) {
  allocate(kObjectBytes);
  return vectors_.emplace_back(std::move(items));
}

Value Sandbox::string(std::string_view text) {
  TextBuilder copy(*this);
  copy.add(text);
  return copy.finish();
}

Value Sandbox::concatenate(std::string_view left, std::string_view right) {
  if (left.empty() || right.empty()) return Value::string(left.empty() ? right : left);
  const size_t size = left.size() + right.size();
  require_text_fits(size);

  std::string* text = nullptr;
  const auto found = extensible_.find(left.data() + left.size());
  if (found != extensible_.end() &&
      found->second->capacity() - found->second->size() >= right.size()) {
    text = found->second;
    extensible_.erase(found);
  } else {
    const size_t capacity = size < kShortestExtensible ? size : size + size / 2;
    allocate(capacity);
    text = &keep(std::string());
    text->reserve(capacity);
    text->append(left);
  }
  text->append(right);
  if (size >= kShortestExtensible) extensible_[text->data() + text->size()] = text;
  return Value::string(std::string_view(*text).substr(text->size() - size));
}

Value Sandbox::collection(Kind kind, std::vector<Value> items) {
  allocate(items.size() * sizeof(Value));
  return Value::collection(kind, keep(std::move(items)));
}

std::vector<Value>& Sandbox::storage(size_t capacity) {
  allocate(capacity * sizeof(Value));
  std::vector<Value>& items = keep(std::vector<Value>());
  items.reserve(capacity);
  return items;
}

Value Sandbox::function(Function function) {
  allocate(2 * kObjectBytes);
  return Value::function(functions_.emplace_back(std::move(function)));
}

Loop& Sandbox::loop() {
  allocate(kObjectBytes);
  return loops_.emplace_back();
}

void TextBuilder::add(std::string_view text) {
  sandbox_.require_text_fits(text_.size() + text.size());
  sandbox_.allocate(text.size());
  text_ += text;
}

void TextBuilder::repeat(std::string_view text, int64_t count) {
  for (int64_t i = 0; i < count && !text.empty(); ++i) add(text);
}

void ListBuilder::add(const Value& item) {
  sandbox_.allocate(sizeof(Value));
  items_.push_back(item);
}

void ListBuilder::add(Items items) {
  sandbox_.allocate(items.size_bytes());
  items_.insert(items_.end(), items.begin(), items.end());
}

}  // namespace weft::jinja
