add_subdirectory(scheduler)
add_subdirectory(text)
add_subdirectory(answer)
if(WEFT_SERVER)
  add_subdirectory(grammar)
endif()
add_subdirectory(hub)
add_subdirectory(weights)
add_subdirectory(backend)
add_subdirectory(overlap)
add_subdirectory(model)
add_subdirectory(executor)

# The libraries that read a checkpoint import no way to start a program or to load one.
add_test(NAME checkpoint.NothingInItCanBeExecuted
  COMMAND "${CMAKE_NM}" --undefined-only $<TARGET_FILE:weft_hub> $<TARGET_FILE:weft_model>
    $<TARGET_FILE:weft_quantize> $<TARGET_FILE:weft_text> $<TARGET_FILE:weft_weights>)
set_tests_properties(checkpoint.NothingInItCanBeExecuted PROPERTIES FAIL_REGULAR_EXPRESSION
  " U (f?exec[lv][a-z]*|posix_spawnp?|system|popen|v?fork|dlm?open|wordexp)\n")
