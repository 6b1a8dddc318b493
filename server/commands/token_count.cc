#include "weft/server/commands/token_count.h"

#include <charconv>
#include <cmath>
#include <limits>

namespace weft {

std::optional<int> parse_token_count(std::string_view text) {
  constexpr std::string_view kSuffixes = "kKmMgG";
  constexpr double kScales[] = {1e3, 1 << 10, 1e6, 1 << 20, 1e9, 1 << 30};
  constexpr double kRoundingError = 1e-6;

  double scale = 1;
  if (const std::size_t suffix =
          text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
      suffix != std::string_view::npos) {
    scale = kScales[suffix];
    text.remove_suffix(1);
  }
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const double count = std::round(number * scale);
  const bool valid = error == std::errc() && end == text.end() && count >= 0 &&
                     count <= std::numeric_limits<int>::max() &&
                     std::abs(count - number * scale) < kRoundingError;
  return valid ? std::optional(static_cast<int>(count)) : std::nullopt;
}

}  // namespace weft
