// The log, on standard error, as text or as one JSON object a line.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace weft {

enum class LogFormat : std::uint8_t { kText, kJson };

struct LogOptions {
  std::string level = "info";
  LogFormat format = LogFormat::kText;
};

// Sets up spdlog for the process. With JSON, and until this ends, whatever else is written to
// standard error, by a library or a child, is logged line by line too.
class Log {
 public:
  explicit Log(const LogOptions& options);
  ~Log();

  // The cause that the program ends with.
  void report_failure(std::string_view cause) const;

 private:
  class Relay;

  std::unique_ptr<Relay> relay_;
};

struct LogField {
  std::string_view name;
  std::variant<std::string_view, std::int64_t, double> value;
};

// At level info. Fields are `name=value` in text, and members of their own in JSON.
void log_event(std::string_view message, std::span<const LogField> fields);

}  // namespace weft
