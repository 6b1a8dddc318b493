weft_test(grammar SOURCES grammar_test.cc mask_cache_test.cc LIBRARIES weft::grammar)
target_compile_definitions(grammar_test
  PRIVATE WEFT_TOKENIZER_DATA="${PROJECT_SOURCE_DIR}/tests/data/tokenizers")

add_executable(walk_grammars walk_grammars.cc)
target_link_libraries(walk_grammars PRIVATE weft::grammar)
