#include <algorithm>
#include <bit>
#include <optional>
#include <random>
#include <vector>

#include "targets.h"
#include "weft/engine/grammar/compiler.h"
#include "weft/engine/text/utf8.h"

namespace weft::fuzz {
namespace {

// The tokenizer has a token for each byte, so no walk may meet a dead end.
void walk(const CompiledGrammar& grammar, TokenId end) {
  Job job{.stop_tokens = {end}};
  grammar.constrain(job, {});
  const std::unique_ptr<Matcher> matcher = job.grammar->start();
  std::minstd_rand random;
  for (std::vector<TokenId> output; output.size() < 64;) {
    const std::span<const std::uint32_t> mask = matcher->allowed_after(output);
    std::size_t word = random() % mask.size();
    while (mask[word] == 0) word = (word + 1) % mask.size();
    if (output.emplace_back(word * 32 + std::countr_zero(mask[word])) == end) return;
  }
}

}  // namespace

std::string grammar(std::string_view input) {
  static const Tokenizer tokenizer(WEFT_TEST_DATA "/tokenizers/qwen");
  static const GrammarCompiler compiler(tokenizer, tokenizer.vocab_size() + 1);
  const std::string text(input);
  std::string outcomes;
  for (const GrammarSpec::Format& format :
       {GrammarSpec::Format(GrammarSpec::JsonSchema{text}), {GrammarSpec::Regex{text}}}) {
    std::optional<Translation> translation;
    outcomes += outcome_of<GrammarError>([&] { translation = compiler.translate({format}); });
    if (!translation || translation->is_slow_to_compile) continue;
    walk(*compiler.compile(*translation), tokenizer.vocab_size());
  }
  require_utf8(outcomes, "the errors");
  return outcomes;
}

}  // namespace weft::fuzz
