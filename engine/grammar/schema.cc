#include "weft/engine/grammar/schema.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <utility>

#include "weft/engine/grammar/formats.h"
#include "weft/engine/grammar/regex_parser.h"

namespace weft::grammar {
namespace {

using Json = nlohmann::ordered_json;

// Whole numbers from here on are read as the nearest double.
constexpr double kInexact = 0x1p63;
constexpr int kMaxDivisor = 1000;

// They assert nothing. The later ones come from OpenAPI and from common generators.
constexpr std::string_view kAnnotations[] = {"$comment",
                                             "$defs",
                                             "$schema",
                                             "contentEncoding",
                                             "default",
                                             "contentSchema",
                                             "contentMediaType",
                                             "definitions",
                                             "deprecated",
                                             "description",
                                             "examples",
                                             "readOnly",
                                             "title",
                                             "writeOnly",
                                             "discriminator",
                                             "enumDescriptions",
                                             "enumNames",
                                             "example",
                                             "externalDocs",
                                             "markdownDescription",
                                             "optional",
                                             "propertyOrdering",
                                             "strict"};

constexpr std::pair<std::string_view, Types> kTypeNames[] = {
    {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
    {"string", kString}, {"array", kArray},     {"object", kObject}};

// Before parsing, since an object with many members takes quadratic time, and depth takes stack.
void check_shape(std::string_view json) {
  std::vector<int> members{0};
  bool is_in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char next = json[i];
    if (next == '\0') throw Refusal("it is not valid JSON: it has a NUL byte");
    if (next == '\\') ++i;
    if (next == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (next == '{' || next == '[') members.push_back(0);
    if ((next == '}' || next == ']') && members.size() > 1) members.pop_back();
    if (members.size() > kMaxDepth + 1) {
      throw Refusal(fmt::format("it is nested more than {} deep", kMaxDepth));
    }
    if (next == ':' && ++members.back() > kMaxMembers) {
      throw Refusal(fmt::format("it has an object of more than {} members", kMaxMembers));
    }
  }
}

Json parse(std::string_view json) {
  check_shape(json);
  Json parsed = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (parsed.is_discarded()) throw Refusal("it is not valid JSON");
  return parsed;
}

std::string below(const std::string& path, std::string_view name) {
  std::string longer = path + '/';
  for (const char next : excerpt(name)) {
    longer += next == '~' ? "~0" : next == '/' ? "~1" : std::string(1, next);
  }
  return longer;
}

std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (const char* next = text.begin(); next != text.end(); ++next) {
    unsigned char byte = *next;
    if (byte == '%' && text.end() - next > 2 &&
        std::from_chars(next + 1, next + 3, byte, 16).ptr == next + 3) {
      next += 2;
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

// One member of a subschema.
struct Keyword {
  const std::string& name;
  const Json& value;
  const Json& siblings;
  std::string path;

  void require(bool holds, std::string_view what) const {
    if (!holds) refuse_at(path, fmt::format("{} must be {}", name, what));
  }

  const std::string& text() const {
    require(value.is_string(), "a string");
    return value.get_ref<const std::string&>();
  }

  const Json& list() const {
    require(value.is_array() && !value.empty(), "a list that is not empty");
    return value;
  }

  const Json::object_t& members() const {
    require(value.is_object(), "an object");
    return value.get_ref<const Json::object_t&>();
  }

  // A maximum that no answer could reach is none.
  void read_into(Count& count) const {
    constexpr double kUnreachable = 1 << 30;
    const double number = value.is_number() ? value.get<double>() : -1;
    require(number >= 0 && number == std::floor(number), "a whole number, 0 or more");
    const bool is_max = name.starts_with("max");
    require(is_max || number < kUnreachable, "smaller");
    if (number < kUnreachable) (is_max ? count.max : count.min) = static_cast<int>(number);
  }

  Bound bound() const {
    require(value.is_number(), "a number");
    Bound bound{.is_upper = name.ends_with("aximum"), .is_exclusive = name.starts_with('e')};
    double number = value.get<double>();
    // It may have been rounded outwards.
    const double inwards = std::nextafter(number, bound.is_upper ? -HUGE_VAL : HUGE_VAL);
    if (std::abs(number) >= kInexact && std::isfinite(inwards)) number = inwards;
    bound.value = value.is_number_float() ? Decimal::of(number) : Decimal::parse(value.dump());
    return bound;
  }

  Types types() const {
    Types types = 0;
    for (const Json& one : value.is_array() ? list() : value) {
      const auto* type = one.get_ptr<const std::string*>();
      const auto* known = std::ranges::find_if(
          kTypeNames, [&](const auto& entry) { return type != nullptr && entry.first == *type; });
      if (known == std::end(kTypeNames) || value.is_object()) {
        types = 0;
        break;
      }
      types |= known->second;
    }
    require(types != 0,
            "null, boolean, integer, number, string, array or object, or a list of them");
    return types;
  }

  void require_exact(const Json& constant) const {
    require(!constant.is_number_float() || std::abs(constant.get<double>()) < kInexact,
            "without numbers of more than 64 bits");
    if (!constant.is_structured()) return;
    for (const Json& inner : constant) require_exact(inner);
  }

  void add_constant(const Json& json, Constants& constants) const {
    require_exact(json);
    Constant constant{.json = json.dump()};
    std::string key = constant.json;
    if (json.is_number()) {
      constant.number =
          json.is_number_float() ? Decimal::of(json.get<double>()) : Decimal::parse(constant.json);
      constant.type = constant.number.fraction.empty() ? kInteger : kFraction;
      key = constant.number.text();
    } else if (json.is_string()) {
      constant.type = kString;
      constant.string = json.get_ref<const std::string&>();
    } else if (json.is_structured()) {
      constant.type = json.is_array() ? kArray : kObject;
    } else {
      constant.type = json.is_null() ? kNull : kBoolean;
    }
    constants.emplace(std::move(key), std::move(constant));
  }
};

class SchemaReader {
 public:
  SchemaReader(std::string_view json, Effort& effort) : root_(parse(json)), effort_(effort) {}

  Schema read() && {
    id_of(root_, "#");
    add({.path = "#", .constrains = true, .types = kString});
    add({.path = "#", .constrains = true, .types = kObject});
    while (!unread_.empty()) {
      const auto [json, id] = unread_.front();
      unread_.pop_front();
      read(*json, subschemas_[id]);
    }
    heights_.resize(subschemas_.size());
    for (SubschemaId id = 0; id < std::ssize(subschemas_); ++id) height_of(id, 0);
    return {std::make_move_iterator(subschemas_.begin()),
            std::make_move_iterator(subschemas_.end())};
  }

 private:
  SubschemaId add(Subschema subschema) {
    if (subschemas_.size() >= kMaxSubschemas + kOnlyObjects) {
      throw Refusal(fmt::format("it is too large: it has more than {} subschemas", kMaxSubschemas));
    }
    effort_.spend(64 + subschema.path.size() / 16);
    subschemas_.push_back(std::move(subschema));
    return static_cast<SubschemaId>(subschemas_.size()) - 1;
  }

  SubschemaId id_of(const Json& json, std::string path) {
    const auto [entry, is_new] = ids_.try_emplace(&json);
    if (is_new) unread_.emplace_back(&json, entry->second = add({.path = std::move(path)}));
    return entry->second;
  }

  std::vector<SubschemaId> ids_of(const Keyword& keyword) {
    std::vector<SubschemaId> ids;
    for (const Json& one : keyword.list()) {
      ids.push_back(id_of(one, below(keyword.path, std::to_string(ids.size()))));
    }
    return ids;
  }

  void read(const Json& json, Subschema& into) {
    if (json.is_boolean()) {
      into.constrains = !json.get<bool>();
      if (into.constrains) into.types = 0;
      return;
    }
    if (!json.is_object()) refuse_at(into.path, "a schema must be an object or a boolean");
    for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
      const Keyword keyword{name, value, json, below(into.path, name)};
      const bool is_annotation =
          std::ranges::count(kAnnotations, name) > 0 || name.starts_with("x-") ||
          name == "nullable" || (name == "$id" && &json == &root_) ||
          (name == "uniqueItems" && value.is_boolean() && !value.get<bool>());
      if (is_annotation || read_combination(keyword, into)) continue;
      into.constrains = true;
      if (read_general(keyword, into)) continue;
      const Types type = read_for_numbers(keyword, into)   ? kNumber
                         : read_for_strings(keyword, into) ? kString
                         : read_for_arrays(keyword, into)  ? kArray
                         : read_for_objects(keyword, into) ? kObject
                                                           : 0;
      if (type == 0) {
        refuse_at(keyword.path, fmt::format("the keyword {} is not supported", excerpt(name)));
      }
      into.types_of_keywords |= type;
    }
    // As in OpenAPI 3.0, it adds to `type` and overrules no other keyword.
    if (into.types && json.contains("nullable") && json["nullable"] == true) *into.types |= kNull;
  }

  // This and the next five return whether the keyword is one of theirs.
  bool read_combination(const Keyword& keyword, Subschema& into) {
    if (keyword.name == "$ref") {
      into.all_of.push_back(target_of(keyword));
    } else if (keyword.name == "allOf") {
      for (const SubschemaId id : ids_of(keyword)) into.all_of.push_back(id);
    } else if (keyword.name == "anyOf" || keyword.name == "oneOf") {
      into.all_of.push_back(add({.path = keyword.path,
                                 .branches = ids_of(keyword),
                                 .is_one_of = keyword.name == "oneOf"}));
    } else if (keyword.name == "not" &&
               (keyword.value == Json::object() || keyword.value == true)) {
      into.all_of.push_back(add({.path = keyword.path, .constrains = true, .types = 0}));
    } else {
      return false;
    }
    return true;
  }

  bool read_general(const Keyword& keyword, Subschema& into) {
    if (keyword.name == "type") {
      into.types = keyword.types();
    } else if (keyword.name == "const") {
      keyword.add_constant(keyword.value, into.choices.emplace_back());
    } else if (keyword.name == "enum") {
      Constants& constants = into.choices.emplace_back();
      for (const Json& one : keyword.list()) {
        effort_.spend(32);
        keyword.add_constant(one, constants);
      }
    } else {
      return false;
    }
    return true;
  }

  static bool read_for_numbers(const Keyword& keyword, Subschema& into) {
    const std::string& name = keyword.name;
    if (name == "minimum" || name == "maximum" || name == "exclusiveMinimum" ||
        name == "exclusiveMaximum") {
      into.range.bounds.push_back(keyword.bound());
    } else if (name == "multipleOf") {
      const double divisor = keyword.value.is_number() ? keyword.value.get<double>() : 0;
      keyword.require(divisor >= 1 && divisor <= kMaxDivisor && divisor == std::floor(divisor),
                      fmt::format("a whole number from 1 to {} to be enforced", kMaxDivisor));
      into.range.divisors.push_back(static_cast<int>(divisor));
    } else {
      return false;
    }
    return true;
  }

  bool read_for_strings(const Keyword& keyword, Subschema& into) {
    if (keyword.name == "minLength" || keyword.name == "maxLength") {
      keyword.read_into(into.length);
    } else if (keyword.name == "pattern") {
      into.pattern = checked_pattern(keyword.text(), keyword.path);
    } else if (keyword.name == "format") {
      const std::optional<std::string_view> pattern = pattern_of_format(keyword.text());
      // Generators name a pattern with a format of their own, which asks for nothing more.
      const bool names_pattern =
          keyword.siblings.contains("pattern") && !is_standard_format(keyword.text());
      if (!pattern && !names_pattern) {
        refuse_at(keyword.path, "the format " + excerpt(keyword.text()) + " is not supported");
      }
      into.format_pattern = pattern.value_or("");
    } else {
      return false;
    }
    return true;
  }

  bool read_for_arrays(const Keyword& keyword, Subschema& into) {
    if (keyword.name == "minItems" || keyword.name == "maxItems") {
      keyword.read_into(into.item_count);
    } else if (keyword.name == "prefixItems") {
      into.prefix_items = ids_of(keyword);
    } else if (keyword.name == "items" && keyword.value.is_array()) {
      keyword.require(!keyword.siblings.contains("prefixItems"), "one schema beside prefixItems");
      if (!keyword.value.empty()) into.prefix_items = ids_of(keyword);
    } else if (keyword.name == "items") {
      into.items = id_of(keyword.value, keyword.path);
    } else if (keyword.name == "additionalItems") {
      keyword.require(keyword.siblings.contains("items") && keyword.siblings["items"].is_array(),
                      "beside a list of items");
      into.items = id_of(keyword.value, keyword.path);
    } else {
      return false;
    }
    return true;
  }

  bool read_for_objects(const Keyword& keyword, Subschema& into) {
    if (keyword.name == "minProperties" || keyword.name == "maxProperties") {
      keyword.read_into(into.property_count);
    } else if (keyword.name == "properties") {
      into.lists_properties = true;
      for (const auto& [name, value] : keyword.members()) {
        into.property_order.push_back(name);
        into.properties.emplace(name, id_of(value, below(keyword.path, name)));
      }
    } else if (keyword.name == "required") {
      keyword.require(keyword.value.is_array(), "a list of strings");
      for (const Json& name : keyword.value) {
        keyword.require(name.is_string(), "a list of strings");
        into.required.push_back(name.get_ref<const std::string&>());
      }
    } else if (keyword.name == "additionalProperties") {
      into.additional_properties = id_of(keyword.value, keyword.path);
    } else if (keyword.name == "propertyNames") {
      into.property_names.push_back(id_of(keyword.value, keyword.path));
    } else if (keyword.name == "patternProperties") {
      keyword.require(keyword.members().size() == 1, "a single pattern to be enforced");
      const auto& [pattern, value] = keyword.members().front();
      into.pattern_property = id_of(value, below(keyword.path, pattern));
      into.property_names.push_back(add({.path = keyword.path,
                                         .constrains = true,
                                         .pattern = checked_pattern(pattern, keyword.path)}));
    } else {
      return false;
    }
    return true;
  }

  std::string checked_pattern(const std::string& pattern, const std::string& path) {
    try {
      parse_regex(pattern, effort_);
    } catch (const Refusal& refusal) {
      refuse_at(path, refusal.what());
    }
    return pattern;
  }

  SubschemaId target_of(const Keyword& keyword) {
    const std::string& reference = keyword.text();
    keyword.require(reference == "#" || reference.starts_with("#/"),
                    "# or a pointer into this schema, such as #/$defs/Name");
    const std::string pointer = percent_decoded(std::string_view(reference).substr(1));
    const Json* target = nullptr;
    try {
      target = &root_.at(Json::json_pointer(pointer));
    } catch (const Json::exception&) {
      refuse_at(keyword.path, "$ref leads nowhere: " + excerpt(reference));
    }
    return id_of(*target, excerpt(reference));
  }

  // The longest chain of subschemas from here that all apply to one value.
  int height_of(SubschemaId id, int depth) {
    constexpr int kOnChain = -1;
    const Subschema& subschema = subschemas_[id];
    if (heights_[id] == kOnChain) {
      refuse_at(subschema.path, "$ref leads back here with no object or array in between");
    }
    if (depth + heights_[id] > kMaxDepth) {
      refuse_at(subschema.path,
                fmt::format("$ref, allOf, anyOf and oneOf nest more than {} deep", kMaxDepth));
    }
    if (heights_[id] > 0) return heights_[id];
    heights_[id] = kOnChain;
    int below = 0;
    for (const auto* inner : {&subschema.all_of, &subschema.branches}) {
      for (const SubschemaId next : *inner) below = std::max(below, height_of(next, depth + 1));
    }
    return heights_[id] = below + 1;
  }

  const Json root_;
  Effort& effort_;
  std::deque<Subschema> subschemas_;  // Adding one moves no other.
  std::map<const Json*, SubschemaId> ids_;
  std::deque<std::pair<const Json*, SubschemaId>> unread_;
  std::vector<int> heights_;
};

}  // namespace

Schema read_schema(std::string_view json, Effort& effort) {
  return SchemaReader(json, effort).read();
}

void refuse_at(std::string_view path, std::string_view problem) {
  throw PlacedRefusal(fmt::format("at {}, {}", path, problem));
}

}  // namespace weft::grammar
