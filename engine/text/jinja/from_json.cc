#include "weft/engine/text/jinja/from_json.h"

#include <nlohmann/json.hpp>

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

using Json = nlohmann::ordered_json;

Value unsigned_value(uint64_t number) {
  return std::in_range<int64_t>(number) ? Value::integer(static_cast<int64_t>(number))
                                        : Value::huge(number);
}

Value checked(const std::string& text, Sandbox& sandbox) {
  sandbox.read(text.size());
  require_utf8(text, "a string in the chat");
  return Value::string(text);
}

// Builds values straight from the parser's events, so that they count against the limits as they
// come.
class Reader final : public Json::json_sax_t {
 public:
  explicit Reader(Sandbox& sandbox) : sandbox_(sandbox) {}

  const Value& result() const { return result_; }

  bool null() override { return add(Value::none()); }
  bool boolean(bool value) override { return add(Value::boolean(value)); }
  bool number_integer(int64_t value) override { return add(Value::integer(value)); }
  bool number_unsigned(uint64_t value) override { return add(unsigned_value(value)); }
  bool number_float(double value, const std::string&) override { return add(Value::real(value)); }
  bool string(std::string& value) override { return add(sandbox_.string(value)); }
  bool binary(Json::binary_t&) override { return false; }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }
  bool end_object() override { return close(Kind::kDict); }
  bool end_array() override { return close(Kind::kList); }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }

  bool key(std::string& name) override {
    open_.back().key = sandbox_.string(name);
    return true;
  }

 private:
  struct Container {
    explicit Container(Sandbox& sandbox) : level(sandbox), items(sandbox.storage(0)) {}

    Sandbox::Level level;
    std::vector<Value>& items;
    Value key;  // Undefined in an array.
  };

  bool open() {
    open_.emplace_back(sandbox_);
    return true;
  }

  bool close(Kind kind) {
    const Value container = Value::collection(kind, open_.back().items);
    open_.pop_back();
    return add(container);
  }

  bool add(const Value& value) {
    if (open_.empty()) {
      result_ = value;
    } else if (open_.back().key.is_defined()) {
      set_entry(open_.back().items, open_.back().key, value, sandbox_);
    } else {
      sandbox_.allocate(sizeof(Value));
      open_.back().items.push_back(value);
    }
    return true;
  }

  Sandbox& sandbox_;
  std::deque<Container> open_;
  Value result_;
};

}  // namespace

Value from_json(const Json& json, Sandbox& sandbox) {
  const Sandbox::Level level(sandbox);
  if (json.is_string()) return checked(json.get_ref<const std::string&>(), sandbox);
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return unsigned_value(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number()) return Value::real(json.get<double>());
  if (!json.is_structured()) return Value::none();
  ListBuilder out(sandbox);
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_object()) out.add(checked(item.key(), sandbox));
    out.add(from_json(*item, sandbox));
  }
  return out.finish(json.is_object() ? Kind::kDict : Kind::kList);
}

std::optional<Value> parse_json(std::string_view text, Sandbox& sandbox) {
  sandbox.read(text.size());
  Reader reader(sandbox);
  return Json::sax_parse(text, &reader) ? std::optional(reader.result()) : std::nullopt;
}

}  // namespace weft::jinja
