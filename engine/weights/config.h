// Typed access to a checkpoint's JSON files, with errors that name the file and the key.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// A JSON object. Values are bool, int, double, std::string, or a vector of int64, of doubles, of
// strings or of vectors of strings.
class Config {
 public:
  static constexpr int kLargestSize = 1 << 24;

  static Config read(const std::filesystem::path& file);
  // `origin` names the text in errors.
  static Config parse(std::string_view text, const std::string& origin);

  // `defaults` is a JSON object, whose values stand in for keys that are neither written nor
  // given by earlier defaults. Sections and lists of keys do not have them.
  Config with_defaults(std::string_view defaults) const;

  // Whether the key is there, even as null.
  bool mentions(const std::string& key) const;
  // For a key that may have values of several types.
  template <typename T>
  bool holds(const std::string& key) const;
  // Sorted.
  std::vector<std::string> keys() const;
  // In the order of the text, which it parses again.
  std::vector<std::string> keys_as_written() const;

  // These take null for absent.
  template <typename T>
  std::optional<T> find(const std::string& key) const;
  std::optional<Config> section(const std::string& key) const;
  template <typename T>
  T get(const std::string& key, std::optional<T> fallback = {}) const {
    std::optional<T> value = find<T>(key);
    if (!value && !fallback) refuse(key, "is missing");
    return value ? *std::move(value) : *std::move(fallback);
  }
  // A count or a width, from 1 to kLargestSize.
  int size(const std::string& key, std::optional<int> fallback = {}) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;

  // Throws std::runtime_error: "FILE: KEY PROBLEM".
  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;

 private:
  struct Document;

  Config(std::shared_ptr<const Document> document, const nlohmann::json& object,
         std::vector<std::string> path);

  // Null if the key is not there.
  const nlohmann::json* value_of(const std::string& key) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* object_;
  std::vector<std::string> path_;  // The keys that lead to the object.
  std::vector<std::shared_ptr<const Document>> defaults_;
};

}  // namespace weft
