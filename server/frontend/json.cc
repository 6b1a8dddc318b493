#include "weft/server/frontend/json.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>

#include "weft/server/frontend/limits.h"
#include "weft/server/frontend/request.h"

namespace weft {
namespace {

// The library's own builder has no limit on depth, and searches an object for each key that it
// adds.
class Builder {
 public:
  explicit Builder(std::string_view name) : name_(name) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }

  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_array() { return add(std::move(close().values)); }

  bool start_object(std::size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_object() {
    Container members = close();
    std::vector<std::string_view> sorted(members.keys.begin(), members.keys.end());
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
      throw InvalidField(
          excerpt(open_.size() == 1 ? *twice : outermost_key()),
          fmt::format("the key \"{}\" is given twice in {}", excerpt(*twice), name_));
    }
    Json::object_t object;
    object.reserve(members.keys.size());
    for (std::size_t i = 0; i < members.keys.size(); ++i) {
      object.emplace_back(std::move(members.keys[i]), std::move(members.values[i]));
    }
    return add(std::move(object));
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) const {
    // "[json.exception.NAME] CAUSE; last read: 'TEXT'", where the text can be the whole body.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    cause = cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 300));
    throw std::invalid_argument(fmt::format("{} is not valid JSON in UTF-8: {}", name_, cause));
  }

  Json result() && { return std::move(open_.front().values.front()); }

 private:
  struct Container {
    std::vector<std::string> keys{};
    Json::array_t values{};
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxJsonDepth) {
      throw InvalidField(excerpt(outermost_key()),
                         fmt::format("{} is nested more than {} deep", name_, kMaxJsonDepth));
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container innermost = std::move(open_.back());
    open_.pop_back();
    return innermost;
  }

  std::string_view outermost_key() const {
    return open_[1].keys.empty() ? std::string_view() : open_[1].keys.back();
  }

  std::string_view name_;
  std::vector<Container> open_{1};  // The first takes the result.
};

}  // namespace

Json parse_json(std::string_view text, std::string_view name) {
  // The library would take it for the end, and pass over the rest.
  if (const std::size_t offset = text.find('\0'); offset != std::string_view::npos) {
    throw std::invalid_argument(
        fmt::format("{} is not valid JSON: it has a NUL byte at offset {}", name, offset));
  }
  Builder builder(name);
  Json::sax_parse(text, &builder);
  return std::move(builder).result();
}

Json parse_field(std::string_view field, std::string_view text, std::string_view name) {
  try {
    return parse_json(text, name.empty() ? field : name);
  } catch (const std::invalid_argument& error) {
    throw InvalidField(field, error.what());
  }
}

std::string quote(std::string_view bytes) {
  // Python's splitlines, on which some clients read events, also ends a line at these.
  constexpr std::string_view kLineEnds[] = {"\u0085", "\u2028", "\u2029"};
  const bool escape_all =
      std::ranges::any_of(kLineEnds, [&](auto end) { return bytes.find(end) != bytes.npos; });
  return Json(bytes).dump(-1, ' ', escape_all, Json::error_handler_t::replace);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMost = 200;
  return std::string(text.substr(0, kMost)) + (text.size() > kMost ? "..." : "");
}

}  // namespace weft
