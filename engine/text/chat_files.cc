#include "weft/engine/text/chat_files.h"

#include <fmt/core.h>

#include <stdexcept>
#include <system_error>

#include "weft/engine/text/json_file.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Texts = std::map<std::string, std::string>;

// Published templates have up to some tens of kilobytes.
constexpr size_t kLargestTemplate = size_t{1} << 20;

std::string within_limit(std::string source) {
  if (source.size() <= kLargestTemplate) return source;
  throw std::runtime_error(
      fmt::format("the template is longer than the limit of {} bytes", kLargestTemplate));
}

std::string read_template(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string source(kLargestTemplate + 1, '\0');
  stream.read(source.data(), std::ssize(source));
  if (stream.fail() && !stream.eof()) {
    throw std::runtime_error(
        fmt::format("cannot read {}: {}", file.string(), std::strerror(errno)));
  }
  return within_limit(source.substr(0, stream.gcount()));
}

// Unlike --chat-template, which may be a pipe of the shell's.
std::string read_checkpoint_template(const fs::path& file) {
  if (!fs::is_other(file)) return read_template(file);
  throw std::runtime_error(fmt::format("cannot use {}: {}", file.string(), kNotAFile));
}

Texts templates_in(const Json& root) {
  const Json* entry = find_member(root, "chat_template");
  if (entry == nullptr) return {};
  if (entry->is_string()) return {{"default", within_limit(entry->get<std::string>())}};
  if (!entry->is_array()) throw std::runtime_error("chat_template must be a string or a list");
  Texts templates;
  for (const Json& named : *entry) {
    templates[named.at("name").get<std::string>()] =
        within_limit(named.at("template").get<std::string>());
  }
  return templates;
}

void add_tokens(const Json& object, Texts& tokens) {
  for (const auto& [name, value] : object.items()) {
    const Json* text = value.is_object() ? find_member(value, "content") : &value;
    if (name.ends_with("_token") && text != nullptr && text->is_string()) {
      tokens.emplace(name, text->get<std::string>());
    }
  }
}

}  // namespace

Texts read_chat_templates(const fs::path& folder) {
  Texts templates;
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    templates["default"] = read_checkpoint_template(file);
  }
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".jinja") templates[file.stem()] = read_checkpoint_template(file);
  }
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    if (templates.contains("default") || !fs::exists(folder / name)) continue;
    templates.merge(interpret_json_file(folder / name, templates_in));
  }
  return templates;
}

Texts read_special_tokens(const fs::path& folder) {
  Texts tokens;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!fs::exists(folder / name)) continue;
    interpret_json_file(folder / name, [&](const Json& root) {
      add_tokens(root, tokens);
      const Json* extra = find_member(root, "extra_special_tokens");
      if (extra != nullptr && extra->is_object()) add_tokens(*extra, tokens);
    });
  }
  return tokens;
}

std::string read_template_argument(std::string_view argument) {
  std::error_code not_a_name;
  const bool is_text =
      argument.find_first_of("{}\n") != std::string_view::npos && !fs::exists(argument, not_a_name);
  return is_text ? within_limit(std::string(argument)) : read_template(argument);
}

}  // namespace weft
