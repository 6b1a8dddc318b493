#include "weft/engine/grammar/compiler.h"

#include <fmt/core.h>
#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "weft/engine/grammar/place.h"
#include "weft/engine/grammar/reasoning.h"
#include "weft/engine/grammar/time_account.h"
#include "weft/engine/grammar/token_table.h"

namespace weft {
namespace {

using grammar::set_allowed;
using grammar::TimeAccount;
using grammar::TokenTable;
using std::chrono::nanoseconds;

nanoseconds thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

struct Compiled {
  std::shared_ptr<const TokenTable> tokens;
  std::shared_ptr<grammar::MaskCache> masks;
  std::uint64_t serial = 0;  // Unlike an address, it is never used again.
  xgrammar::CompiledGrammar rules;
  std::optional<grammar::Reasoning> reasoning{};
  bool starts_in_reasoning = false;
  std::size_t states_times_rules = 0;
  std::string field{};
};

// A grammar with what one job adds to it.
struct Terms {
  std::shared_ptr<const Compiled> grammar;
  std::string owner{};  // Starts its keys in the cache of masks.
  std::vector<TokenId> stop_tokens{};
  std::vector<TokenId> all_stop_tokens{};  // With the model's own.
  int min_tokens = 0;
  bool opens_text = false;  // The prompt has none.
  std::unique_ptr<TimeAccount> time = std::make_unique<TimeAccount>();
};

class TokenMatcher final : public Matcher {
 public:
  explicit TokenMatcher(std::shared_ptr<const Terms> terms)
      : terms_(std::move(terms)),
        grammar_(*terms_->grammar),
        tokens_(*grammar_.tokens),
        matcher_(grammar_.rules),
        bits_(xgrammar::GetBitmaskSize(static_cast<int>(tokens_.spellings().size()))),
        is_reasoning_(grammar_.starts_in_reasoning),
        opens_text_(terms_->opens_text) {
    terms_->time->join();
  }
  ~TokenMatcher() override { terms_->time->leave(); }

  void charge(nanoseconds start, std::size_t tokens) const {
    terms_->time->charge(thread_time() - start, tokens, grammar_.field);
  }

  std::span<const std::uint32_t> allowed_after(std::span<const TokenId> output) override {
    const nanoseconds start = thread_time();
    const std::span<const TokenId> unread = output.subspan(std::exchange(read_, output.size()));
    for (const TokenId token : unread) read(token);
    const bool may_end = fill();
    charge(start, std::max<std::size_t>(unread.size(), 1));

    const std::span mask = std::span(bits_).first(xgrammar::GetBitmaskSize(tokens_.size()));
    const auto set = [&](const std::vector<TokenId>& ids, bool is_allowed) {
      for (const TokenId id : ids) set_allowed(mask, id, is_allowed);
    };
    const auto is_empty = [&] { return std::ranges::none_of(mask, std::identity()); };
    if (opens_text_) set(tokens_.unfit_to_open(), false);
    set(terms_->all_stop_tokens, false);
    if (may_end && std::ssize(output) >= terms_->min_tokens) set(terms_->stop_tokens, true);
    if (!is_empty()) return mask;
    if (may_end) set(terms_->all_stop_tokens, true);
    if (!is_empty()) return mask;
    throw GrammarError(
        "stop_token_ids",
        "no token can go on with the grammar; stop_token_ids may hold one that it needs");
  }

 private:
  void read(TokenId token) {
    if (token < 0 || token >= tokens_.size()) throw std::runtime_error("a token is out of range");
    opens_text_ &= !tokens_.is_text(token);
    if (is_reasoning_) {
      place_ = grammar_.reasoning->after(place_, token);
      is_reasoning_ = !grammar_.reasoning->has_ended(place_);
    } else if (tokens_.spellings()[token].empty() || !matcher_.AcceptToken(token)) {
      throw std::runtime_error("a token was sampled that the grammar rules out");
    } else if (grammar_.reasoning && place_ == 0) {
      is_reasoning_ = matcher_.AcceptToken(tokens_.start_of_reasoning());
    }
  }

  // Returns whether the answer may end here.
  bool fill() {
    if (is_reasoning_) {
      grammar_.reasoning->fill(place_, bits_);
      return false;
    }
    key_ = terms_->owner;
    const bool has_key = grammar::append_place(matcher_, key_);
    if (!has_key || !grammar_.masks->find(key_, bits_)) {
      work_out();
      if (has_key) grammar_.masks->keep(key_, bits_);
    }
    const TokenId end = tokens_.end_of_answer();
    const bool may_end = (bits_[end / 32] >> (end % 32) & 1) != 0;
    for (TokenId id = end; id < std::ssize(bits_) * 32; ++id) set_allowed(bits_, id, false);
    return may_end;
  }

  void work_out() {
    std::int64_t words = std::ssize(bits_);
    DLTensor tensor{.data = bits_.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
  }

  const std::shared_ptr<const Terms> terms_;
  const Compiled& grammar_;
  const TokenTable& tokens_;
  xgrammar::GrammarMatcher matcher_;
  std::vector<std::uint32_t> bits_;
  std::string key_;
  std::size_t read_ = 0;
  std::size_t place_ = 0;  // In the marker that ends the reasoning.
  bool is_reasoning_;
  bool opens_text_;
};

class JobGrammar final : public Grammar {
 public:
  explicit JobGrammar(Terms terms) : terms_(std::make_shared<Terms>(std::move(terms))) {}

  std::unique_ptr<Matcher> start() const override {
    const nanoseconds start = thread_time();
    auto matcher = std::make_unique<TokenMatcher>(terms_);
    matcher->charge(start, 0);
    return matcher;
  }

 private:
  std::shared_ptr<const Terms> terms_;
};

class SharedGrammar final : public CompiledGrammar {
 public:
  explicit SharedGrammar(std::shared_ptr<const Compiled> grammar) : grammar_(std::move(grammar)) {}

  std::size_t bytes() const override {
    const auto& reasoning = grammar_->reasoning;
    return grammar_->rules.MemorySizeBytes() + (reasoning ? reasoning->bytes() : 0);
  }

  // It has a mask of its own, and xgrammar has another.
  std::size_t bytes_per_choice() const override {
    return grammar_->states_times_rules + 2 * (grammar_->tokens->spellings().size() / 8);
  }

  void constrain(Job& job, std::span<const TokenId> end_tokens) const override {
    const TokenTable& tokens = *grammar_->tokens;
    // With the salt, or a mask's time could show what another client's answer was.
    Terms terms{
        .grammar = grammar_,
        .owner = fmt::format("{} {} {}", grammar_->serial, job.cache_salt.size(), job.cache_salt),
        .stop_tokens = job.stop_tokens,
        .min_tokens = job.min_tokens};
    for (const TokenId id : end_tokens) {
      if (id < tokens.size()) job.stop_tokens.push_back(id);
    }
    if (job.stop_tokens.empty()) {
      throw GrammarError("stop_token_ids",
                         "the model has no end-of-sequence token to end a structured answer with; "
                         "name one in stop_token_ids");
    }
    terms.all_stop_tokens = job.stop_tokens;
    terms.opens_text =
        std::ranges::none_of(job.prompt, [&](auto id) { return tokens.is_text(id); });
    job.grammar = std::make_shared<JobGrammar>(std::move(terms));
  }

 private:
  std::shared_ptr<const Compiled> grammar_;
};

}  // namespace

class GrammarCompiler::Tables {
 public:
  Tables(Tokenizer tokenizer, int vocab_size)
      : tokenizer_(std::move(tokenizer)), vocab_size_(vocab_size) {}

  std::shared_ptr<const TokenTable> tokens() {
    const std::lock_guard lock(mutex_);
    if (!tokens_) tokens_ = std::make_shared<TokenTable>(tokenizer_.vocabulary(), vocab_size_);
    return tokens_;
  }

  // It is given no stop tokens, since each job has its own.
  xgrammar::TokenizerInfo sorted_tokens() {
    const std::shared_ptr<const TokenTable> table = tokens();
    const std::lock_guard lock(mutex_);
    if (!sorted_) {
      sorted_.emplace(table->spellings_with_stand_ins(), xgrammar::VocabType::RAW, std::nullopt,
                      std::vector<TokenId>{});
    }
    return *sorted_;
  }

  std::uint64_t next_serial() { return serial_++; }

 private:
  const Tokenizer tokenizer_;
  const int vocab_size_;
  std::atomic<std::uint64_t> serial_ = 0;
  std::mutex mutex_;
  std::shared_ptr<const TokenTable> tokens_;
  std::optional<xgrammar::TokenizerInfo> sorted_;
};

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, int vocab_size, std::size_t mask_cache_bytes)
    : tables_(std::make_shared<Tables>(std::move(tokenizer), vocab_size)),
      masks_(std::make_shared<grammar::MaskCache>(mask_cache_bytes)) {}

Translation GrammarCompiler::translate(const GrammarSpec& spec) const {
  return weft::translate(spec, *tables_->tokens());
}

// xgrammar's own cache is off. It shares masks between grammars by a hash that clients could match.
std::shared_ptr<const CompiledGrammar> GrammarCompiler::compile(const Translation& translation,
                                                                int threads) const {
  xgrammar::GrammarCompiler compiler(tables_->sorted_tokens(), threads, /*cache_enabled=*/false);
  const std::shared_ptr<Compiled> grammar(
      new Compiled{.tokens = tables_->tokens(),
                   .masks = masks_,
                   .serial = tables_->next_serial(),
                   .rules = compiler.CompileGrammar(translation.ebnf),
                   .starts_in_reasoning = translation.starts_in_reasoning,
                   .states_times_rules = translation.states_times_rules,
                   .field = translation.field});
  if (const auto& end = translation.reasoning_end)
    grammar->reasoning.emplace(*end, *grammar->tokens);
  return std::make_shared<SharedGrammar>(grammar);
}

}  // namespace weft
