// Takes random walks through grammars' masks, for test_grammar_walks.py to judge.
//
// Usage: walk_grammars TOKENIZER_FOLDER. Each line of the input is a JSON object with `walks`, and
// with `schema` (as text) or `regex`. Each line of the output has `refusal`, or else the `texts`
// that ended, in hexadecimal, and the times taken.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <ctime>
#include <iostream>
#include <random>

#include "weft/engine/grammar/compiler.h"
#include "weft/engine/text/vocabulary.h"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr int kMaxTokens = 400;

double processor_seconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

class Walker {
 public:
  explicit Walker(const char* folder) : tokenizer_(folder), compiler_(tokenizer_, end() + 1) {
    for (TokenId id = 0; id < end(); ++id) {
      const std::string_view bytes = bytes_of(id);
      if (bytes.find_first_of("\"]},\\") < 2) marks_.push_back(id);
      if (bytes.size() == 1) bytes_.push_back(id);
    }
  }

  Json run(const Json& task) {
    GrammarSpec spec;
    if (task.contains("regex")) spec.format = GrammarSpec::Regex{task["regex"]};
    if (task.contains("schema")) spec.format = GrammarSpec::JsonSchema{task["schema"]};
    Job job{.prompt = {bytes_.back()}, .stop_tokens = {end()}};
    const double start = processor_seconds();
    Json result{{"texts", Json::array()}};
    try {
      const auto grammar = compiler_.compile(compiler_.translate(spec));
      grammar->constrain(job, std::vector{end()});
      result["bytes"] = grammar->bytes();
    } catch (const GrammarError& error) {
      result["refusal"] = error.what();
    }
    result["compile_s"] = processor_seconds() - start;
    masks_ = 0;
    mask_seconds_ = 0;
    for (int i = 0; job.grammar && i < task["walks"]; ++i) {
      if (const auto text = walk(*job.grammar->start())) result["texts"].push_back(*text);
    }
    result["mask_s"] = mask_seconds_ / std::max(masks_, 1);
    return result;
  }

 private:
  // Past the tokenizer's, as in a model with a wider output.
  TokenId end() const { return tokenizer_.vocab_size() + 2; }

  std::string_view bytes_of(TokenId id) const {
    const Vocabulary::Token* token = tokenizer_.vocabulary().find(id);
    return token == nullptr ? std::string_view() : token->bytes;
  }

  std::optional<std::string> walk(Matcher& matcher) {
    std::vector<TokenId> output;
    std::string hexadecimal;
    const double haste = std::uniform_real_distribution(0.02, 0.6)(random_);
    while (output.size() < kMaxTokens) {
      const double start = processor_seconds();
      const std::span<const std::uint32_t> mask = matcher.allowed_after(output);
      mask_seconds_ += processor_seconds() - start;
      ++masks_;
      const TokenId token = output.emplace_back(pick(mask, haste));
      if (token == end()) return hexadecimal;
      if (bytes_of(token).empty() || tokenizer_.vocabulary().find(token)->special) {
        throw std::logic_error("a token that is no text was allowed");
      }
      for (const unsigned char byte : bytes_of(token)) {
        for (const int digit : {byte / 16, byte % 16}) hexadecimal += "0123456789abcdef"[digit];
      }
    }
    return std::nullopt;
  }

  // Marks and single bytes are few, and lead to the ends and the edge cases.
  TokenId pick(std::span<const std::uint32_t> mask, double haste) {
    const auto is_allowed = [&](TokenId id) { return (mask[id / 32] >> (id % 32) & 1) != 0; };
    const auto happens = [&](double odds) { return std::bernoulli_distribution(odds)(random_); };
    if (is_allowed(end()) && happens(haste)) return end();
    std::vector<TokenId> ids;
    if (happens(haste)) {
      std::ranges::copy_if(marks_, std::back_inserter(ids), is_allowed);
    } else if (happens(0.3)) {
      std::ranges::copy_if(bytes_, std::back_inserter(ids), is_allowed);
    }
    for (std::size_t word = ids.empty() ? 0 : mask.size(); word < mask.size(); ++word) {
      for (std::uint32_t rest = mask[word]; rest != 0; rest &= rest - 1) {
        ids.push_back(static_cast<TokenId>(word * 32 + std::countr_zero(rest)));
      }
    }
    return ids.at(random_() % ids.size());
  }

  Tokenizer tokenizer_;
  GrammarCompiler compiler_;
  std::vector<TokenId> marks_;
  std::vector<TokenId> bytes_;
  std::mt19937 random_{1};
  int masks_ = 0;
  double mask_seconds_ = 0;
};

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: walk_grammars TOKENIZER_FOLDER\n";
    return 2;
  }
  std::string line;
  try {
    weft::Walker walker(argv[1]);
    while (std::getline(std::cin, line)) std::cout << walker.run(weft::Json::parse(line)) << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << ", with " << line.substr(0, 2000) << '\n';
    return 1;
  }
}
