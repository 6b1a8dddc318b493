#include "weft/engine/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

// U+FDFA, in the compatibility forms. Unicode promises that no character will exceed it.
constexpr int kLongestDecomposition = 18;

std::vector<int32_t> decompose(std::string_view text, utf8proc_option_t options) {
  std::vector<int32_t> result;
  result.reserve(text.size());
  while (!text.empty()) {
    int32_t code_point = 0;
    text.remove_prefix(utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                        std::ssize(text), &code_point));
    int32_t parts[kLongestDecomposition];
    const auto count =
        utf8proc_decompose_char(code_point, parts, kLongestDecomposition, options, nullptr);
    result.insert(result.end(), parts, parts + count);
  }
  return result;
}

// utf8proc_map would do this too, but in time quadratic in the length of a run of marks.
void order_marks(std::vector<int32_t>& code_points) {
  const auto class_of = [](int32_t c) { return utf8proc_get_property(c)->combining_class; };
  for (auto run = code_points.begin(); run != code_points.end();) {
    const auto end = std::ranges::find(run + 1, code_points.end(), 0, class_of);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, class_of);
    run = end;
  }
}

// Does nothing for the decomposed forms.
void compose(std::vector<int32_t>& code_points, utf8proc_option_t options) {
  // utf8proc 2.8 drops this vowel after a Hangul syllable. A surrogate, which no text holds, keeps
  // its place meanwhile.
  constexpr int32_t kVowel = 0x11A7;
  constexpr int32_t kStandIn = 0xD800;
  std::ranges::replace(code_points, kVowel, kStandIn);
  code_points.resize(
      utf8proc_normalize_utf32(code_points.data(), std::ssize(code_points), options));
  std::ranges::replace(code_points, kStandIn, kVowel);
}

}  // namespace

Normalizer unicode_normalizer(UnicodeForm form) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form.composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form.compatibility ? UTF8PROC_COMPAT : 0));
  return [options](std::string_view text) {
    if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) {
      return std::string(text);
    }
    std::vector<int32_t> code_points = decompose(text, options);
    order_marks(code_points);
    compose(code_points, options);
    std::string result;
    for (const int32_t code_point : code_points) result += to_utf8(code_point);
    return result;
  };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Normalizer replace_normalizer(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](
             std::string_view text) { return pattern.replace_all(text, replacement); };
}

}  // namespace weft
