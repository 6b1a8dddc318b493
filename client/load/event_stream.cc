#include "weft/client/load/event_stream.h"

#include <stdexcept>
#include <utility>

namespace weft::load {
namespace {

constexpr size_t kMaxEventMiB = 16;

}  // namespace

std::vector<std::string> EventStream::add(std::string_view bytes) {
  std::vector<std::string> events;
  for (const char byte : bytes) {
    const bool ends_pair = std::exchange(after_carriage_return_, byte == '\r') && byte == '\n';
    if (byte != '\r' && byte != '\n') {
      line_ += byte;
    } else if (!ends_pair) {
      end_line(events);
    }
  }
  if (line_.size() + (data_ ? data_->size() : 0) > kMaxEventMiB << 20) {
    throw std::runtime_error("an event is longer than " + std::to_string(kMaxEventMiB) + " MiB");
  }
  return events;
}

void EventStream::end_line(std::vector<std::string>& events) {
  constexpr std::string_view kField = "data:";
  if (line_.empty() && data_) {
    events.push_back(*std::exchange(data_, std::nullopt));
  } else if (line_.starts_with(kField)) {
    std::string_view value = std::string_view(line_).substr(kField.size());
    if (value.starts_with(' ')) value.remove_prefix(1);
    (data_ ? * data_ += '\n' : data_.emplace()) += value;
  }
  line_.clear();
}

}  // namespace weft::load
