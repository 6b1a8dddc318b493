// A JSON schema, read and checked. Each keyword is either understood here or refused.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/grammar/numbers.h"

namespace weft::grammar {

using Types = unsigned;
inline constexpr Types kNull = 1;
inline constexpr Types kBoolean = 2;
inline constexpr Types kInteger = 4;
inline constexpr Types kFraction = 8;  // A number that is no integer.
inline constexpr Types kString = 16;
inline constexpr Types kArray = 32;
inline constexpr Types kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kAnyType = 127;

// A value of `enum` or `const`.
struct Constant {
  Types type = 0;
  std::string json{};
  std::string string{};
  Decimal number{};
};

// By a key that is the same for equal scalars, such as 1 and 1.0.
using Constants = std::map<std::string, Constant>;

struct Count {
  int min = 0;
  int max = kUnbounded;
};

using SubschemaId = int;

struct Subschema {
  std::string path{};  // A JSON pointer, for messages.

  std::vector<SubschemaId> all_of{};  // With the target of $ref.
  // An anyOf or oneOf is a subschema of its own, with nothing else.
  std::vector<SubschemaId> branches{};
  bool is_one_of = false;

  bool constrains = false;  // Whether any of the rest is set.
  std::optional<Types> types{};
  Types types_of_keywords = 0;
  std::vector<Constants> choices{};  // A value is in each of these.

  NumberRange range{};

  Count length{};
  std::optional<std::string> pattern{};
  std::string_view format_pattern{};

  Count item_count{};
  std::vector<SubschemaId> prefix_items{};
  std::optional<SubschemaId> items{};

  Count property_count{};
  bool lists_properties = false;
  std::vector<std::string> property_order{};
  std::map<std::string, SubschemaId> properties{};
  std::vector<std::string> required{};
  std::optional<SubschemaId> additional_properties{};
  std::vector<SubschemaId> property_names{};      // With the one pattern of patternProperties.
  std::optional<SubschemaId> pattern_property{};  // That pattern's schema.
};

// The root is the first. It has what the root leads to, and no chain of $ref, allOf, anyOf and
// oneOf in it is a circle or longer than kMaxDepth.
using Schema = std::vector<Subschema>;
// Subschemas that each schema has: {"type": "string"} and {"type": "object"}.
inline constexpr SubschemaId kAnyString = 1;
inline constexpr SubschemaId kOnlyObjects = 2;

// Throws Refusal, naming the keyword and its place.
Schema read_schema(std::string_view json, Effort& effort);

class PlacedRefusal : public Refusal {
 public:
  using Refusal::Refusal;
};

[[noreturn]] void refuse_at(std::string_view path, std::string_view problem);

}  // namespace weft::grammar
