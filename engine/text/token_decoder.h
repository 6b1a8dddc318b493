// Decoders undo the spelling of a vocabulary. Here they act on one token at a time, so they run
// once, while loading, and decoding is a table look-up.
#pragma once

#include <functional>
#include <string>

#include "weft/engine/text/pattern.h"
#include "weft/engine/text/pre_tokenizer.h"
#include "weft/engine/text/vocabulary.h"

namespace weft {

using TokenDecoder = std::function<void(Vocabulary::Token&)>;

TokenDecoder byte_level_decoder();
TokenDecoder byte_fallback_decoder();
TokenDecoder replace_decoder(Pattern pattern, std::string replacement);
TokenDecoder metaspace_decoder(const MetaspaceOptions& options);
// Drops `prefix` once from the start of a text.
TokenDecoder strip_decoder(std::string prefix);

}  // namespace weft
