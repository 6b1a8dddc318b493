# With WEFT_FUZZ, each target is a libFuzzer program, fuzz_NAME. Without, fuzz_test replays them.

# weft_fuzz_target(NAME LIBRARY [SOURCES ...]) builds NAME_target.cc against LIBRARY, or against
# only SOURCES of it, where the rest would take minutes to instrument. fuzz_test takes the same
# SOURCES, so that a list that lacks a file fails in the ordinary build.
function(weft_fuzz_target name library)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES")
  set(cases ${name}_fuzz_target)
  add_library(${cases} STATIC ${name}_target.cc)
  target_compile_definitions(${cases} PRIVATE WEFT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_link_libraries(${cases} PRIVATE weft::test_support fmt::fmt)
  if(arg_SOURCES)
    set(parts ${name}_fuzz_parts)
    list(TRANSFORM arg_SOURCES PREPEND "${PROJECT_SOURCE_DIR}/")
    add_library(${parts} OBJECT ${arg_SOURCES})
    target_include_directories(${parts}
      PUBLIC $<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES>)
    target_link_libraries(${parts} PRIVATE fmt::fmt)
    # clang-tidy would read them twice.
    set_target_properties(${parts} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_link_libraries(${cases} PRIVATE ${parts})
  else()
    target_link_libraries(${cases} PRIVATE ${library})
  endif()

  if(WEFT_FUZZ)
    add_executable(fuzz_${name} entry.cc)
    target_compile_definitions(fuzz_${name} PRIVATE WEFT_FUZZ_TARGET=${name})
    # The mutator comes last, so that the linker keeps the instrumented copy of a shared template.
    target_link_libraries(fuzz_${name} PRIVATE ${cases} json_mutator -fsanitize=fuzzer)
  endif()
endfunction()

add_library(json_mutator STATIC EXCLUDE_FROM_ALL json_mutator.cc)
target_link_libraries(json_mutator PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(json_mutator PRIVATE -fno-sanitize=all)

weft_fuzz_target(safetensors weft::weights
  SOURCES
    engine/weights/config.cc engine/weights/mapped_file.cc engine/weights/safetensors.cc
    engine/weights/tensor_source.cc engine/weights/weight_file.cc kernels/core/dtype.cc)
weft_fuzz_target(tokenizer weft::text)
weft_fuzz_target(chat_template weft::text)
weft_fuzz_target(grammar weft::grammar)
weft_fuzz_target(request weft::http
  SOURCES
    server/frontend/answer_plan.cc server/frontend/json.cc server/frontend/prompt.cc
    server/frontend/served_model.cc server/frontend/tools.cc server/frontend/validate.cc
    server/http/fields.cc server/http/format_fields.cc server/http/requests.cc
    server/http/tool_fields.cc)
target_link_libraries(request_fuzz_target PRIVATE weft::answer weft::text)

if(NOT WEFT_FUZZ)
  weft_test(fuzz SOURCES replay_test.cc
    LIBRARIES
      safetensors_fuzz_target tokenizer_fuzz_target chat_template_fuzz_target request_fuzz_target
      grammar_fuzz_target)
  target_compile_definitions(fuzz_test PRIVATE WEFT_FUZZ_DATA="${CMAKE_CURRENT_SOURCE_DIR}")

  # Never linked: it is here for clang-tidy.
  add_library(fuzz_entry OBJECT EXCLUDE_FROM_ALL entry.cc)
  target_compile_definitions(fuzz_entry PRIVATE WEFT_FUZZ_TARGET=request)
endif()
