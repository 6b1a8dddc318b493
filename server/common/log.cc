#include "weft/server/common/log.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <system_error>
#include <thread>

#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

// Its messages are JSON members already. It exists only while the format is JSON.
constexpr const char* kMembersLogger = "members";

std::string json_string(std::string_view bytes) {
  std::string rest(bytes);
  std::string text = take_text(rest);
  if (!rest.empty()) text += kReplacementChar;

  std::string json = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(letter));
      continue;
    }
    if (letter == '"' || letter == '\\') json += '\\';
    json += letter;
  }
  return json += '"';
}

class JsonMembers final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const std::string_view payload(entry.payload.data(), entry.payload.size());
    line.append(entry.logger_name == kMembersLogger ? std::string(payload)
                                                    : "\"message\":" + json_string(payload));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMembers>();
  }
};

void log_json_to(std::FILE* file) {
  using Sink = spdlog::sinks::stdout_sink_base<spdlog::details::console_mutex>;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMembers>('*').set_pattern(
      R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%*})");
  const auto sink = std::make_shared<Sink>(file);
  sink->set_formatter(std::move(formatter));
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("weft", sink));
  spdlog::register_logger(std::make_shared<spdlog::logger>(kMembersLogger, sink));
}

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot set up the log");
  return result;
}

}  // namespace

// Puts a pipe in the place of standard error, and logs what comes out of it.
class Log::Relay {
 public:
  Relay() : original_(fdopen(checked(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)), "w")) {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC));
    log_json_to(original_);
    checked(dup2(ends[1], STDERR_FILENO));
    close(ends[1]);
    thread_ = std::jthread([source = ends[0]] { relay(source); });
  }

  // The pipe ends once no child has it either. The original stays open for the logger.
  ~Relay() { dup2(fileno(original_), STDERR_FILENO); }

 private:
  static void relay(int source) {
    constexpr std::size_t kLongestLine = 64 << 10;
    std::string line;
    const auto flush = [&] {
      // An error must get past every --log-level, and nothing tells which lines are errors.
      const auto level = std::max(spdlog::get_level(), spdlog::level::info);
      if (!line.empty()) spdlog::log(level, "{}", std::exchange(line, {}));
    };
    std::array<char, 4096> piece{};
    for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(source, &piece, sizeof piece))) > 0;) {
      for (const char letter : std::span(piece).first(size)) {
        const bool ends_line = letter == '\n' || letter == '\r';
        if (!ends_line) line += letter;
        if (ends_line || line.size() == kLongestLine) flush();
      }
    }
    flush();
    close(source);
  }

  std::FILE* original_;
  std::jthread thread_;
};

Log::Log(const LogOptions& options) {
  if (options.format == LogFormat::kJson) {
    relay_ = std::make_unique<Relay>();
  } else {
    spdlog::set_default_logger(spdlog::stderr_logger_mt("weft"));
    spdlog::set_pattern("%H:%M:%S.%e %l: %v");
  }
  spdlog::set_level(spdlog::level::from_str(options.level));
}

Log::~Log() = default;

void Log::report_failure(std::string_view cause) const {
  relay_ ? spdlog::error("{}", cause) : fmt::print(stderr, "error: {}\n", cause);
}

void log_event(std::string_view message, std::span<const LogField> fields) {
  if (!spdlog::should_log(spdlog::level::info)) return;
  const std::shared_ptr<spdlog::logger> json = spdlog::get(kMembersLogger);
  std::string line = json ? "\"message\":" + json_string(message) : std::string(message);
  for (const auto& [name, value] : fields) {
    line += json ? fmt::format(",\"{}\":", name) : fmt::format(" {}=", name);
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      line += json ? json_string(*text) : std::string(*text);
    } else if (const auto* count = std::get_if<std::int64_t>(&value)) {
      line += std::to_string(*count);
    } else {
      line += fmt::format("{:.4f}", std::get<double>(value));
    }
  }
  (json ? json.get() : spdlog::default_logger_raw())->info("{}", line);
}

}  // namespace weft
