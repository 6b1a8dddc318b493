#include "weft/server/http/exchange.h"

#include <algorithm>
#include <charconv>

namespace weft::http {

std::string_view HttpRequest::header(std::string_view name) const {
  const auto found = std::ranges::find(headers, name, &Headers::value_type::first);
  return found == headers.end() ? std::string_view() : found->second;
}

Responder::~Responder() {
  if (!ended_) deliver_(std::nullopt);
}

void Responder::send(Piece piece) {
  if (ended_) return;
  ended_ = piece.last;
  deliver_(std::move(piece));
}

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (const auto scheme = target.find("://"); !target.starts_with('/') && scheme != target.npos) {
    target.remove_prefix(std::min(target.find('/', scheme + 3), target.size()));
  }
  std::string path;
  for (std::size_t at = 0; at < target.size(); ++at) {
    const char* digits = target.data() + at + 1;
    unsigned char byte = 0;
    if (target[at] == '%' && at + 2 < target.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      path += static_cast<char>(byte);
      at += 2;
    } else {
      path += target[at];
    }
  }
  return path;
}

}  // namespace weft::http
