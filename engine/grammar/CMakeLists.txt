weft_library(grammar
  SOURCES
    automaton.cc char_set.cc compiler.cc conjunction.cc counted_lines.cc formats.cc json_syntax.cc
    mask_cache.cc numbers.cc place.cc reasoning.cc regex.cc regex_parser.cc rules.cc schema.cc
    schema_rules.cc spelling.cc token_table.cc translate.cc
  PUBLIC weft::scheduler weft::text
  PRIVATE fmt::fmt PkgConfig::utf8proc xgrammar)
set_source_files_properties(place.cc PROPERTIES COMPILE_OPTIONS
  "-isystem${XGRAMMAR_DIR}/cpp;-isystem${XGRAMMAR_DIR}/3rdparty/picojson")
