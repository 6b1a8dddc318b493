weft_library(text
  SOURCES
    added_tokens.cc bpe.cc byte_spelling.cc chat_files.cc chat_messages.cc chat_template.cc
    generation_defaults.cc normalizer.cc pattern.cc pre_tokenizer.cc stop_matcher.cc
    stream_decoder.cc token_decoder.cc tokenizer.cc tokenizer_json.cc utf8.cc
    jinja/access.cc jinja/arguments.cc jinja/collection_filters.cc jinja/evaluator.cc
    jinja/expression_parser.cc jinja/filters.cc jinja/format.cc jinja/from_json.cc jinja/globals.cc
    jinja/lexer.cc jinja/methods.cc jinja/operators.cc jinja/parser.cc jinja/print.cc
    jinja/sandbox.cc jinja/string_methods.cc jinja/token_stream.cc jinja/unicode.cc jinja/value.cc
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt PkgConfig::pcre2 PkgConfig::utf8proc)
