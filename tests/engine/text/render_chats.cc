// Weft's side of scripts/reference/compare_chat_templates.py. Renders the conversations on standard
// input with the template of the checkpoint in FOLDER, and prints each prompt or error.

#include <exception>
#include <iostream>
#include <stdexcept>

#include "chat_case.h"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: render_chats FOLDER < CONVERSATIONS.json");
  const weft::ChatTemplate chat(argv[1]);
  const auto conversations = nlohmann::ordered_json::parse(std::cin);
  nlohmann::ordered_json results;
  for (const auto& [name, arguments] : conversations.items()) {
    try {
      results[name]["prompt"] = weft::test::render_case(chat, arguments);
    } catch (const std::invalid_argument& error) {
      results[name]["error"] = error.what();
    }
  }
  std::cout << results << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
