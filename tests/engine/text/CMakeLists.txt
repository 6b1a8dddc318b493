weft_test(text
  SOURCES generation_defaults_test.cc reference_test.cc stop_matcher_test.cc tokenizer_test.cc
  LIBRARIES weft::text weft::hub nlohmann_json::nlohmann_json)
target_compile_definitions(text_test
  PRIVATE WEFT_TOKENIZER_DATA="${PROJECT_SOURCE_DIR}/tests/data/tokenizers")
