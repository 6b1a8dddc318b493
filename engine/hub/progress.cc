#include "weft/engine/hub/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>
#include <utility>

namespace weft::hub {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kTerminalInterval = 100ms;
constexpr std::chrono::milliseconds kLogInterval = 10s;
// With these a line fits 80 columns. One that wraps cannot be redrawn.
constexpr size_t kNameColumns = 24;
constexpr size_t kBarColumns = 20;

}  // namespace

std::string format_size(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.1f} GB", bytes / 1e9);
  if (bytes >= 1e6) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.1f} kB", bytes / 1e3);
}

Progress::Progress(std::string name, uint64_t done, uint64_t total, const Settings& settings)
    : name_(std::move(name)), initial_(done), total_(total), settings_(settings) {
  if (settings_.log_is_terminal) {
    show(done);
  } else {
    *settings_.log << fmt::format("{} {} ({})\n", done > 0 ? "resuming" : "downloading", name_,
                                  format_size(total_));
  }
}

Progress::~Progress() {
  if (settings_.log_is_terminal) *settings_.log << '\n';
}

void Progress::update(uint64_t done) {
  const auto waited = Clock::now() - shown_;
  if (settings_.log_is_terminal ? waited >= kTerminalInterval || done == total_
                                : waited >= kLogInterval) {
    show(done);
  }
}

void Progress::show(uint64_t done) {
  shown_ = Clock::now();
  const double seconds = std::max(std::chrono::duration<double>(shown_ - started_).count(), 1e-3);
  const double share = total_ == 0 ? 1 : static_cast<double>(done) / total_;
  const std::string figures =
      fmt::format("{:3}% of {}, {}/s", static_cast<int>(100 * share), format_size(total_),
                  format_size((done - std::min(done, initial_)) / seconds));
  if (settings_.log_is_terminal) {
    const std::string bar(static_cast<size_t>(share * kBarColumns), '#');
    *settings_.log << fmt::format("\r{0:<{1}.{1}} [{2:<{3}}] {4}\033[K", name_, kNameColumns, bar,
                                  kBarColumns, figures);
  } else {
    *settings_.log << fmt::format("{}: {}\n", name_, figures);
  }
}

}  // namespace weft::hub
