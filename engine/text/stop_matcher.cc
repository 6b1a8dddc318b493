#include "weft/engine/text/stop_matcher.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "weft/engine/text/utf8.h"

namespace weft {

// How much of the stop string is matched once `next` follows its first `length` bytes.
size_t StopMatcher::Stop::after(size_t length, char next) const {
  while (length > 0 && text[length] != next) length = borders[length];
  return text[length] == next ? length + 1 : 0;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) : matched_(stops.size()) {
  std::vector<Stop> automata;
  for (const std::string& text : stops) {
    if (text.empty()) throw std::invalid_argument("a stop string must not be empty");
    // A match of valid UTF-8 starts where a character does, so no cut falls inside one.
    require_utf8(text, "a stop string");
    Stop stop{.text = text, .borders = std::vector<size_t>(text.size())};
    for (size_t n = 2; n < text.size(); ++n) {
      stop.borders[n] = stop.after(stop.borders[n - 1], text[n - 1]);
    }
    automata.push_back(std::move(stop));
  }
  stops_ = std::make_shared<const std::vector<Stop>>(std::move(automata));
}

std::string StopMatcher::push(std::string_view piece) {
  if (stopped_) return {};
  size_t keep = held_.size();
  for (const char byte : piece) {
    held_ += byte;
    keep = 0;
    size_t complete = 0;
    for (size_t i = 0; const Stop& stop : *stops_) {
      size_t& matched = matched_[i++];
      matched = stop.after(matched, byte);
      keep = std::max(keep, matched);
      if (matched == stop.text.size()) complete = std::max(complete, matched);
    }
    if (complete > 0) {
      stopped_ = true;
      held_.resize(held_.size() - complete);
      return std::exchange(held_, {});
    }
  }
  std::string released = held_.substr(0, held_.size() - keep);
  held_.erase(0, released.size());
  return released;
}

std::string StopMatcher::finish() {
  std::ranges::fill(matched_, 0);
  return std::exchange(held_, {});
}

}  // namespace weft
