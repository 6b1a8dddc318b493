#include "weft/engine/answer/scanners.h"

#include <utility>

namespace weft {

bool MarkerScanner::take(char byte, std::string& passed) {
  if (matched_ > 0 && byte != marker_[matched_]) passed += release();
  held_ += byte;
  if (byte == marker_[matched_]) return ++matched_ == marker_.size();
  if (!is_blank(byte)) passed += release();
  return false;
}

std::string MarkerScanner::release() {
  matched_ = 0;
  return std::exchange(held_, {});
}

ValueScanner::Step ValueScanner::take(char byte) {
  if (in_string_) {
    if (std::exchange(escaped_, false)) return Step::kInside;
    escaped_ = byte == '\\';
    in_string_ = byte != '"';
    return in_string_ || depth_ > 0 ? Step::kInside : Step::kLast;
  }
  if (byte == '}' || byte == ']') {
    if (depth_ == 0) return Step::kPast;
    return --depth_ == 0 ? Step::kLast : Step::kInside;
  }
  if (byte == '{' || byte == '[') ++depth_;
  in_string_ = byte == '"';
  return byte == '<' || (byte == ',' && depth_ == 0) ? Step::kPast : Step::kInside;
}

}  // namespace weft
