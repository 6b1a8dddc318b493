#include "weft/engine/text/tokenizer.h"

#include "weft/engine/text/stream_decoder.h"
#include "weft/engine/text/tokenizer_json.h"
#include "weft/engine/text/utf8.h"

namespace weft {

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : stages_(std::make_shared<TokenizerStages>(read_tokenizer_json(folder / "tokenizer.json"))) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  require_utf8(text, "the text");
  std::vector<int32_t> ids;

  // Emits the added tokens in `whole`, and passes on the text between them.
  const auto around = [&](const AddedTokens& tokens, Word whole, const auto& sink) {
    for (const AddedTokens::Piece& piece : tokens.split(whole.text)) {
      piece.id ? ids.push_back(*piece.id) : sink(whole.part(piece.text));
    }
  };
  around(stages_->raw_tokens, {text, true}, [&](Word raw) {
    const std::string normalized = stages_->normalizer(raw.text);
    around(stages_->normalized_tokens, {normalized, raw.opens_text}, [&](Word plain) {
      stages_->pre_tokenizer(plain, [&](Word word) { stages_->model.encode(word.text, ids); });
    });
  });

  if (options.add_special_tokens) {
    const auto& [before, after] = stages_->frame;
    ids.insert(ids.begin(), before.begin(), before.end());
    ids.insert(ids.end(), after.begin(), after.end());
  }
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
