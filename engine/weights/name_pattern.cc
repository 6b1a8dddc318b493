#include "weft/engine/weights/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <new>
#include <utility>

namespace weft {
namespace {

// A name has some 50 characters, so this is enough to try three ".*" at every place.
constexpr unsigned kMaxSteps = 200'000;

PCRE2_SPTR as_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

}  // namespace

NamePattern::NamePattern(std::string expression, Config config, std::string key)
    : expression_(std::move(expression)), config_(std::move(config)), key_(std::move(key)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(as_units(expression_), expression_.size(), PCRE2_ANCHORED, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) refuse(error);
}

bool NamePattern::matches(std::string_view name) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) throw std::bad_alloc();
  pcre2_set_match_limit(context.get(), kMaxSteps);
  const int result =
      pcre2_match(code_.get(), as_units(name), name.size(), 0, 0, data.get(), context.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) refuse(result);
  return result >= 0;
}

void NamePattern::refuse(int error) const {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  config_.refuse(key_, fmt::format("has the pattern '{}', which fails: {}\n"
                                   "  simplify it, or list the modules by name",
                                   expression_, reinterpret_cast<const char*>(message)));
}

}  // namespace weft
