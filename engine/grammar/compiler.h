// Makes grammars that a job can carry. Beside place.cc, the only code that sees xgrammar.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "weft/engine/grammar/limits.h"
#include "weft/engine/grammar/mask_cache.h"
#include "weft/engine/grammar/translate.h"
#include "weft/engine/scheduler/job.h"
#include "weft/engine/text/tokenizer.h"

namespace weft {

// Jobs and threads may share one.
class CompiledGrammar {
 public:
  virtual ~CompiledGrammar() = default;

  virtual std::size_t bytes() const = 0;
  // What a matcher takes if it enters every rule, besides a little for each token.
  virtual std::size_t bytes_per_choice() const = 0;
  // Call it once the job has its prompt and its settings. A stop token is then sampled only where
  // the answer may end, and after min_tokens. Where nothing else can follow, the answer ends even
  // before that, and by one of `end_tokens` if need be: the model's own, which ignore_eos leaves
  // out.
  virtual void constrain(Job& job, std::span<const TokenId> end_tokens) const = 0;
};

// Any thread may call. It reads the vocabulary at its first use.
class GrammarCompiler {
 public:
  // `vocab_size` is the model's.
  GrammarCompiler(Tokenizer tokenizer, int vocab_size,
                  std::size_t mask_cache_bytes = grammar::kMaskCacheBytes);

  // Throws GrammarError.
  Translation translate(const GrammarSpec& spec) const;
  // Cannot be interrupted.
  std::shared_ptr<const CompiledGrammar> compile(const Translation& translation,
                                                 int threads = 1) const;

  // That of all its grammars.
  const grammar::MaskCache& masks() const { return *masks_; }

 private:
  class Tables;
  std::shared_ptr<Tables> tables_;
  std::shared_ptr<grammar::MaskCache> masks_;
};

}  // namespace weft
