weft_test(text
  SOURCES
    generation_defaults_test.cc pattern_test.cc reference_test.cc stop_matcher_test.cc
    tokenizer_test.cc
  LIBRARIES weft::text weft::hub nlohmann_json::nlohmann_json)
target_compile_definitions(text_test
  PRIVATE WEFT_TOKENIZER_DATA="${PROJECT_SOURCE_DIR}/tests/data/tokenizers")

weft_test(chat SOURCES chat_template_test.cc jinja_test.cc LIBRARIES weft::text)
target_compile_definitions(chat_test PRIVATE WEFT_CHAT_DATA="${PROJECT_SOURCE_DIR}/tests/data/chat")

add_executable(render_chats EXCLUDE_FROM_ALL render_chats.cc)
target_link_libraries(render_chats PRIVATE weft::text)
