#include "weft/engine/text/tokenizer_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engine/text/growth_limit.h"
#include "weft/engine/text/json_file.h"
#include "weft/engine/text/token_decoder.h"

namespace weft {
namespace {

using Json = nlohmann::json;

// These keep a damaged file from exhausting memory, time or the stack. The largest published
// vocabularies have about 2^18 tokens, and the longest sequences under 10 components.
constexpr int32_t kMaxTokens = 1 << 22;
constexpr size_t kMaxUnusedIds = 1 << 16;
constexpr size_t kMaxComponents = 64;
constexpr size_t kMaxFrameTokens = 256;
// A search for added tokens may read this far from each byte of a text.
constexpr size_t kMaxAddedTokenBytes = 1024;

[[noreturn]] void refuse(std::string_view kind, std::string_view name) {
  throw std::runtime_error(fmt::format("the {} '{}' is not supported", kind, name));
}

std::string string_at(const Json& object, const char* key) {
  return object.at(key).get<std::string>();
}

template <typename T>
T member_or(const Json& object, const char* key, T fallback) {
  const Json* member = find_member(object, key);
  return member != nullptr ? member->get<T>() : std::move(fallback);
}

int32_t read_id(const Json& json) {
  if (!json.is_number_integer()) throw std::runtime_error("a token id is not a whole number");
  const auto id = json.get<int64_t>();
  if (id < 0 || id >= kMaxTokens) {
    throw std::runtime_error(fmt::format("the token id {} is out of range", id));
  }
  return static_cast<int32_t>(id);
}

// The components of root[key] in order, with each Sequence replaced by its `list`.
std::vector<const Json*> components(const Json& root, const char* key, const char* list) {
  std::vector<const Json*> result;
  if (const Json* top = find_member(root, key)) result.push_back(top);
  for (auto at = result.begin(); at != result.end();) {
    if (string_at(**at, "type") != "Sequence") {
      ++at;
      continue;
    }
    std::vector<const Json*> members;
    for (const Json& member : (*at)->at(list)) members.push_back(&member);
    at = result.insert(result.erase(at), members.begin(), members.end());
    if (result.size() > kMaxComponents) throw std::runtime_error(fmt::format("too many {}", list));
  }
  return result;
}

Pattern read_pattern(const Json& component) {
  const Json& pattern = component.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(string_at(pattern, "Regex"))
                                   : Pattern::literal(string_at(pattern, "String"));
}

Normalizer read_one_normalizer(const Json& json) {
  const std::string type = string_at(json, "type");
  if (type == "NFC") return unicode_normalizer({.composed = true});
  if (type == "NFD") return unicode_normalizer({});
  if (type == "NFKC") return unicode_normalizer({.composed = true, .compatibility = true});
  if (type == "NFKD") return unicode_normalizer({.compatibility = true});
  if (type == "Prepend") return prepend_normalizer(string_at(json, "prepend"));
  if (type == "Replace") return replace_normalizer(read_pattern(json), string_at(json, "content"));
  refuse("normalizer", type);
}

Normalizer read_normalizer(const Json& root) {
  std::vector<Normalizer> steps;
  for (const Json* json : components(root, "normalizer", "normalizers")) {
    steps.push_back(read_one_normalizer(*json));
  }
  return [steps = std::move(steps)](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) {
      result = step(result);
      GrowthLimit(text.size()).add(result.size());
    }
    return result;
  };
}

SplitBehavior read_behavior(const Json& split) {
  const std::string name = string_at(split, "behavior");
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  refuse("Split behavior", name);
}

MetaspaceOptions read_metaspace(const Json& json) {
  using enum MetaspaceOptions::Prepend;
  // Older files have add_prefix_space instead of a scheme.
  const auto scheme = member_or<std::string>(
      json, "prepend_scheme", member_or(json, "add_prefix_space", true) ? "always" : "never");
  MetaspaceOptions options{.replacement = string_at(json, "replacement"),
                           .split = member_or(json, "split", true)};
  if (options.replacement.empty()) refuse("Metaspace replacement", "");
  if (scheme == "first") {
    options.prepend = kFirst;
  } else if (scheme == "never") {
    options.prepend = kNever;
  } else if (scheme != "always") {
    refuse("Metaspace prepend_scheme", scheme);
  }
  return options;
}

PreTokenizer read_one_pre_tokenizer(const Json& json) {
  const std::string type = string_at(json, "type");
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizer({.add_prefix_space = member_or(json, "add_prefix_space", true),
                                     .use_regex = member_or(json, "use_regex", true)});
  }
  if (type == "Split") {
    return split_pre_tokenizer(read_pattern(json), read_behavior(json),
                               member_or(json, "invert", false));
  }
  if (type == "Digits") return digits_pre_tokenizer(member_or(json, "individual_digits", false));
  if (type == "Metaspace") return metaspace_pre_tokenizer(read_metaspace(json));
  refuse("pre-tokenizer", type);
}

PreTokenizer read_pre_tokenizer(const Json& root) {
  PreTokenizer result = [](Word word, const WordSink& sink) { sink(word); };
  for (const Json* json : components(root, "pre_tokenizer", "pretokenizers")) {
    result = chain(std::move(result), read_one_pre_tokenizer(*json));
  }
  return result;
}

// "a b" in older files, ["a", "b"] in newer ones.
std::pair<std::string, std::string> read_merge(const Json& json) {
  if (!json.is_string()) return {json.at(0).get<std::string>(), json.at(1).get<std::string>()};
  const auto& line = json.get_ref<const std::string&>();
  const size_t space = line.find(' ');
  if (space == std::string::npos) {
    throw std::runtime_error(fmt::format("the merge '{}' is not a pair", line));
  }
  return {line.substr(0, space), line.substr(space + 1)};
}

BpeOptions read_model(const Json& json) {
  // The oldest files, GPT-2's among them, name no type.
  const auto type = member_or<std::string>(json, "type", json.contains("merges") ? "BPE" : "?");
  if (type != "BPE") refuse("model", type);
  if (member_or(json, "dropout", 0.0) != 0) refuse("BPE option", "dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member_or<std::string>(json, affix, "").empty()) refuse("BPE option", affix);
  }
  BpeOptions options{.byte_fallback = member_or(json, "byte_fallback", false),
                     .fuse_unk = member_or(json, "fuse_unk", false),
                     .ignore_merges = member_or(json, "ignore_merges", false)};
  if (const Json* unk = find_member(json, "unk_token")) options.unk_token = unk->get<std::string>();
  for (const auto& [token, id] : json.at("vocab").get_ref<const Json::object_t&>()) {
    options.vocab.emplace_back(token, read_id(id));
  }
  for (const Json& merge : json.at("merges")) options.merges.push_back(read_merge(merge));
  return options;
}

void wrap_in_template(const Json& json, TokenFrame& frame) {
  std::vector<int32_t> before;
  int texts = 0;
  for (const Json& item : json.at("single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = string_at(item.at("SpecialToken"), "id");
    for (const Json& id : json.at("special_tokens").at(name).at("ids")) {
      (texts == 0 ? before : frame.after).push_back(read_id(id));
    }
    if (before.size() + frame.before.size() + frame.after.size() > kMaxFrameTokens) {
      throw std::runtime_error(
          fmt::format("the post-processor adds more than {} tokens", kMaxFrameTokens));
    }
  }
  if (texts != 1) throw std::runtime_error("the post-processor's template must hold the text once");
  frame.before.insert(frame.before.begin(), before.begin(), before.end());
}

TokenFrame read_post_processor(const Json& root) {
  TokenFrame frame;
  for (const Json* json : components(root, "post_processor", "processors")) {
    const std::string type = string_at(*json, "type");
    if (type == "TemplateProcessing") {
      wrap_in_template(*json, frame);
    } else if (type != "ByteLevel") {  // Which changes offsets only.
      refuse("post-processor", type);
    }
  }
  return frame;
}

// The library's decoders see several tokens as one once an earlier decoder has joined them. Only
// the orders in which that makes no difference are taken.
std::vector<TokenDecoder> read_decoders(const Json& root) {
  enum class Joined { kNothing, kByteTokens, kAll } joined = Joined::kNothing;
  const std::vector<const Json*> all = components(root, "decoder", "decoders");
  if (all.empty()) refuse("decoder", "null");

  std::vector<TokenDecoder> decoders;
  for (const Json* json : all) {
    const std::string type = string_at(*json, "type");
    const bool apart = joined == Joined::kNothing;
    if (type == "Replace" && apart) {
      decoders.push_back(replace_decoder(read_pattern(*json), string_at(*json, "content")));
    } else if (type == "Metaspace" && apart) {
      decoders.push_back(metaspace_decoder(read_metaspace(*json)));
    } else if (type == "ByteFallback" && apart) {
      decoders.push_back(byte_fallback_decoder());
      joined = Joined::kByteTokens;
    } else if (type == "ByteLevel" && apart) {
      decoders.push_back(byte_level_decoder());
      joined = Joined::kAll;
    } else if (type == "Fuse") {
      joined = Joined::kAll;
    } else if (type == "Strip" && joined == Joined::kAll && member_or(*json, "start", 0.0) == 1 &&
               member_or(*json, "stop", 0.0) == 0) {
      decoders.push_back(strip_decoder(string_at(*json, "content")));
    } else {
      refuse("decoder", type);
    }
  }
  return decoders;
}

void apply_decoders(const Json& root, std::vector<Vocabulary::Token>& tokens) {
  size_t spelled_bytes = 0;
  for (const Vocabulary::Token& token : tokens) spelled_bytes += token.bytes.size();
  for (const TokenDecoder& decode : read_decoders(root)) {
    GrowthLimit limit(spelled_bytes);
    for (Vocabulary::Token& token : tokens) {
      decode(token);
      limit.add(std::max(token.bytes.size(), token.opening_bytes.size()));
    }
  }
}

AddedToken read_added_token(const Json& json, std::string content) {
  if (content.size() > kMaxAddedTokenBytes) {
    throw std::runtime_error(fmt::format("an added token has {} bytes, more than the limit of {}",
                                         content.size(), kMaxAddedTokenBytes));
  }
  return {.content = std::move(content),
          .id = read_id(json.at("id")),
          .single_word = member_or(json, "single_word", false),
          .lstrip = member_or(json, "lstrip", false),
          .rstrip = member_or(json, "rstrip", false)};
}

// "truncation" and "padding" are left out on purpose: a prompt is never cut or padded.
TokenizerStages read_stages(const Json& root) {
  const BpeOptions model = read_model(root.at("model"));
  Normalizer normalizer = read_normalizer(root);

  const Json* added = find_member(root, "added_tokens");
  const size_t count = model.vocab.size() + (added != nullptr ? added->size() : 0);
  std::vector<Vocabulary::Token> tokens;
  const auto define = [&](int32_t id, const std::string& spelling, bool special) {
    if (std::cmp_greater_equal(id, count + kMaxUnusedIds)) {
      throw std::runtime_error(
          fmt::format("the token id {} is out of range for a file of {} tokens", id, count));
    }
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    tokens[id] = {spelling, spelling, special};
  };
  for (const auto& [spelling, id] : model.vocab) define(id, spelling, false);

  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  if (added != nullptr) {
    for (const Json& json : *added) {
      const bool special = member_or(json, "special", false);
      const bool normalized = member_or(json, "normalized", !special);
      const std::string content = string_at(json, "content");
      AddedToken token = read_added_token(json, normalized ? normalizer(content) : content);
      define(token.id, token.content, special);
      (normalized ? normalized_tokens : raw_tokens).add(std::move(token));
    }
  }

  apply_decoders(root, tokens);
  return {.raw_tokens = std::move(raw_tokens),
          .normalizer = std::move(normalizer),
          .normalized_tokens = std::move(normalized_tokens),
          .pre_tokenizer = read_pre_tokenizer(root),
          .model = Bpe(model),
          .frame = read_post_processor(root),
          .vocabulary = Vocabulary(std::move(tokens))};
}

}  // namespace

TokenizerStages read_tokenizer_json(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) {
    throw std::runtime_error(
        fmt::format("{} is missing\n  transformers writes it: AutoTokenizer.from_pretrained(MODEL)"
                    ".save_pretrained(FOLDER)",
                    file.string()));
  }
  return interpret_json_file(file, read_stages);
}

}  // namespace weft
