weft_library(text
  SOURCES
    added_tokens.cc bpe.cc byte_spelling.cc generation_defaults.cc normalizer.cc pattern.cc
    pre_tokenizer.cc stop_matcher.cc stream_decoder.cc token_decoder.cc tokenizer.cc
    tokenizer_json.cc utf8.cc
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt PkgConfig::pcre2 PkgConfig::utf8proc)
