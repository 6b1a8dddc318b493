// Reading a JSON file so that every error names the file.
#pragma once

#include <nlohmann/json.hpp>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

namespace weft {

// Opening a pipe would block.
inline constexpr const char* kNotAFile = "it is a pipe, a socket or a device";

// Returns interpret(the file's object). Throws std::runtime_error.
template <typename Interpret>
auto interpret_json_file(const std::filesystem::path& file, Interpret interpret) {
  try {
    if (std::filesystem::is_other(file)) throw std::runtime_error(kNotAFile);
    std::ifstream stream(file, std::ios::binary);
    if (!stream) throw std::runtime_error(std::strerror(errno));
    const auto root = nlohmann::json::parse(stream);
    if (!root.is_object()) throw std::runtime_error("it holds no JSON object");
    return interpret(root);
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(file.string() + " is damaged; fetch it again: " + error.what());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot use " + file.string() + ": " + error.what());
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error("cannot use " + file.string() + ": " + error.what());
  }
}

// Null if `object` lacks the key or has null for it.
inline const nlohmann::json* find_member(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace weft
