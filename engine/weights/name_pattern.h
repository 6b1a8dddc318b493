// The regular expressions with which quantization configs name modules.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "weft/engine/weights/config.h"

struct pcre2_real_code_8;

namespace weft {

class NamePattern {
 public:
  // Errors name `key` of `config`.
  NamePattern(std::string expression, Config config, std::string key);

  // As Python's re.match: at the start of the name. Throws rather than search for long.
  bool matches(std::string_view name) const;

 private:
  [[noreturn]] void refuse(int error) const;

  std::string expression_;
  Config config_;
  std::string key_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace weft
