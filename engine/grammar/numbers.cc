#include "weft/engine/grammar/numbers.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "weft/engine/grammar/regex.h"

namespace weft::grammar {
namespace {

// Enough for 64 bits. A limit also ends a model that would write digits for ever.
constexpr int kMaxWholeDigits = 20;
// No two decimals of so few digits round to one double, so none can round onto a bound.
constexpr int kMaxDigitsWithFraction = 15;

// Reads a number one character at a time.
struct Reader {
  StateKey start;
  std::function<std::optional<StateKey>(StateKey, char)> step;
  std::function<bool(const StateKey&)> accepts;

  bool holds(std::string_view text) const {
    std::optional<StateKey> key = start;
    for (const char next : text) key = key ? step(*key, next) : key;
    return key && accepts(*key);
  }

  Automaton texts(Effort& effort) const {
    return explore(start, effort, [&](const StateKey& key, const IndexOf& index_of) {
      Automaton::State state{.accepts = accepts(key)};
      for (const char next : std::string_view("-.0123456789")) {
        const std::optional<StateKey> after = step(key, next);
        if (after) state.edges.push_back({index_of(*after), CharSet::of(next)});
      }
      return state;
    });
  }
};

// Without exponents or -0.
Reader syntax(bool with_fractions, bool counts_digits) {
  enum { kPart, kDigits, kIsMinusZero };
  enum { kStart, kSign, kZero, kWhole, kPoint, kFraction };
  const auto step = [=](const StateKey& key, char next) -> std::optional<StateKey> {
    const int part = key[kPart];
    if (next == '-') return part == kStart ? std::optional(StateKey{kSign, 0, 1}) : std::nullopt;
    if (next == '.') {
      if (!with_fractions || (part != kZero && part != kWhole)) return std::nullopt;
      return StateKey{kPoint, key[kDigits], key[kIsMinusZero]};
    }
    if (part <= kSign && next == '0') return StateKey{kZero, 0, key[kIsMinusZero]};
    const bool is_fraction = part >= kPoint;
    const int most = is_fraction ? kMaxDigitsWithFraction : kMaxWholeDigits;
    if (part == kZero || key[kDigits] >= most) return std::nullopt;
    return StateKey{is_fraction ? kFraction : kWhole, key[kDigits] + counts_digits,
                    key[kIsMinusZero] && next == '0'};
  };
  return {{kStart, 0, 0}, step, [](const StateKey& key) {
            return key[kPart] > kSign && key[kPart] != kPoint && !key[kIsMinusZero];
          }};
}

// This and the next take the syntax for granted.
Reader within(const Bound& bound) {
  enum { kIsNegative, kIsFraction, kDigits, kOrder };
  const Decimal& limit = bound.value;
  // Of the magnitudes, if the number ended here.
  const auto order_of = [&limit](const StateKey& key) {
    if (!key[kIsFraction] && key[kDigits] < std::ssize(limit.whole)) return -1;
    const bool lacks_digits = (key[kIsFraction] ? key[kDigits] : 0) < std::ssize(limit.fraction);
    return key[kOrder] == 0 && lacks_digits ? -1 : key[kOrder];
  };
  const auto step = [&limit](StateKey key, char next) -> std::optional<StateKey> {
    const std::string& digits = key[kIsFraction] ? limit.fraction : limit.whole;
    const bool is_past = key[kDigits] == std::ssize(digits);
    if (next == '-') return StateKey{1, 0, 0, 0};
    if (next == '.') return StateKey{key[kIsNegative], 1, 0, is_past ? key[kOrder] : -1};
    if (is_past && !key[kIsFraction]) {
      key[kOrder] = 1;
    } else if (key[kOrder] == 0) {
      key[kOrder] = std::clamp(next - (is_past ? '0' : digits[key[kDigits]]), -1, 1);
    }
    key[kDigits] = key[kIsFraction] && key[kOrder] != 0 ? 0 : key[kDigits] + !is_past;
    return key;
  };
  return {{0, 0, 0, 0}, step, [&bound, order_of](const StateKey& key) {
            const int sign = key[kIsNegative] ? -1 : 1;
            const int order =
                sign * (key[kIsNegative] == bound.value.is_negative ? order_of(key) : 1);
            return order == 0 ? !bound.is_exclusive : (order < 0) == bound.is_upper;
          }};
}

Reader multiples_of(int divisor) {
  const auto step = [=](const StateKey& key, char next) -> std::optional<StateKey> {
    if (next == '.') return std::nullopt;
    return next == '-' ? key : StateKey{(key[0] * 10 + next - '0') % divisor};
  };
  return {{0}, step, [](const StateKey& key) { return key[0] == 0; }};
}

std::vector<Reader> readers_of(const NumberRange& range) {
  std::vector<Reader> readers;
  readers.reserve(range.bounds.size() + range.divisors.size());
  for (const Bound& bound : range.bounds) readers.push_back(within(bound));
  for (const int divisor : range.divisors) readers.push_back(multiples_of(divisor));
  return readers;
}

}  // namespace

Decimal Decimal::parse(std::string_view text) {
  const bool has_sign = text.starts_with('-');
  text.remove_prefix(has_sign);
  const std::size_t point = std::min(text.find('.'), text.size());
  Decimal number{.whole = std::string(text.substr(0, point)),
                 .fraction = std::string(text.substr(std::min(point + 1, text.size())))};
  number.fraction.erase(number.fraction.find_last_not_of('0') + 1);
  number.is_negative = has_sign && (number.whole != "0" || !number.fraction.empty());
  return number;
}

Decimal Decimal::of(double value) {
  char text[400];
  return parse({text, std::to_chars(text, std::end(text), value, std::chars_format::fixed).ptr});
}

std::string Decimal::text() const {
  return (is_negative ? "-" : "") + whole + (fraction.empty() ? "" : ".") + fraction;
}

bool NumberRange::holds(const Decimal& number) const {
  const std::string text = number.text();
  return std::ranges::all_of(readers_of(*this), [&](const Reader& one) { return one.holds(text); });
}

std::string NumberRange::key() const {
  std::string key;
  for (const auto& [value, is_upper, is_exclusive] : bounds) {
    key.append(is_upper ? "<" : ">").append(is_exclusive ? "" : "=").append(value.text());
  }
  for (const int divisor : divisors) key.append("%").append(std::to_string(divisor));
  return key;
}

Automaton NumberRange::texts(bool with_fractions, Effort& effort) const {
  if (with_fractions && is_open()) {
    return texts_matching(R"(-?(0|[1-9]\d{0,19})(\.\d{1,17})?([eE][+-]?\d{1,2})?)", effort);
  }
  // Counting digits as well as remainders would take too many states.
  Automaton texts = syntax(with_fractions && divisors.empty(), divisors.empty()).texts(effort);
  for (const Reader& one : readers_of(*this)) {
    texts = intersection(texts, one.texts(effort), effort);
  }
  return texts;
}

}  // namespace weft::grammar
