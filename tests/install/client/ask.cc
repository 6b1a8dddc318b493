// Usage: ask HOST:PORT PROMPT. Streams the greedy continuation.
#include <iostream>

#include "weft/client/client.h"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: ask HOST:PORT PROMPT");
  weft::v1::GenerateRequest request;
  request.set_text(argv[2]);
  request.mutable_sampling()->set_temperature(0);
  request.mutable_stopping()->set_max_tokens(8);
  weft::Client(argv[1]).generate_stream(request, [](const weft::v1::GenerateResponse& message) {
    for (const auto& choice : message.choices()) std::cout << choice.text();
    return true;
  });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
