#include "weft/engine/text/tokenizer.h"

#include <exception>
#include <limits>

#include "weft/engine/text/growth_limit.h"
#include "weft/engine/text/stream_decoder.h"
#include "weft/engine/text/tokenizer_json.h"
#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

// Leaves the pre-tokenizers' nested sinks, which have no other way to stop.
struct TooManyTokens : std::exception {};

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : stages_(std::make_shared<TokenizerStages>(read_tokenizer_json(folder / "tokenizer.json"))) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  return encode_within(std::numeric_limits<size_t>::max(), text, options).value();
}

std::optional<std::vector<int32_t>> Tokenizer::encode_within(size_t max_tokens,
                                                             std::string_view text,
                                                             EncodeOptions options) const {
  require_utf8(text, "the text");
  const auto& [before, after] = stages_->frame;
  std::vector<int32_t> ids;
  if (options.add_special_tokens) ids = before;

  // Emits the added tokens in `whole`, and passes on the text between them.
  const auto around = [&](const AddedTokens& tokens, Word whole, const auto& sink) {
    for (const AddedTokens::Piece& piece : tokens.split(whole.text)) {
      piece.id ? ids.push_back(*piece.id) : sink(whole.part(piece.text));
    }
  };
  // The stages see one piece at a time, so the pieces are added up here.
  GrowthLimit normalized_limit(text.size());
  GrowthLimit word_limit(text.size());
  const WordSink encode_word = [&](Word word) {
    word_limit.add(word.text.size());
    // One word can be the whole text, so it is sized up before it is merged.
    if (ids.size() + stages_->model.fewest_tokens(word.text) > max_tokens) throw TooManyTokens();
    stages_->model.encode(word.text, ids);
  };
  try {
    around(stages_->raw_tokens, {text, true}, [&](Word raw) {
      const std::string normalized = stages_->normalizer(raw.text);
      normalized_limit.add(normalized.size());
      around(stages_->normalized_tokens, {normalized, raw.opens_text},
             [&](Word plain) { stages_->pre_tokenizer(plain, encode_word); });
    });
  } catch (const TooManyTokens&) {
    return std::nullopt;
  }

  if (options.add_special_tokens) ids.insert(ids.end(), after.begin(), after.end());
  if (ids.size() > max_tokens) return std::nullopt;
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, DecodeOptions options) const {
  StreamDecoder decoder(*this, {}, options);
  std::string text;
  for (const int32_t id : ids) text += decoder.push(id);
  return text += decoder.finish();
}

int32_t Tokenizer::vocab_size() const {
  return stages_->vocabulary.size();
}

const Vocabulary& Tokenizer::vocabulary() const {
  return stages_->vocabulary;
}

}  // namespace weft
