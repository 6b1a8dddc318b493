include(GoogleTest)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
# Test bodies are mostly assertion macros, which take twice as long to compile at -O2.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

# weft_test(NAME SOURCES ... LIBRARIES ...) builds the GoogleTest program NAME_test.
function(weft_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} weft::test_support GTest::gmock_main)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

# weft_device_test(NAME [GROUP] SOURCES ... LIBRARIES ...) links the same DeviceTest sources, or
# with GROUP the same GroupTest sources, against each backend, as NAME_cpu_test and NAME_cuda_test.
# ALSO_AS names compute capabilities, besides 8.0, whose kernels the GPU is to run as well.
function(weft_device_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GROUP" "" "SOURCES;LIBRARIES;ALSO_AS")
  if(arg_GROUP)
    set(fixture weft::test_group)
    set(backend weft_group_on)
  else()
    set(fixture weft::test_device)
    set(backend weft_test_on)
  endif()
  add_library(${name}_cases OBJECT ${arg_SOURCES})
  target_link_libraries(${name}_cases PUBLIC ${arg_LIBRARIES} ${fixture})
  weft_test(${name}_cpu LIBRARIES ${name}_cases ${backend}_cpu)
  if(WEFT_CUDA)
    weft_test(${name}_cuda LIBRARIES ${name}_cases ${backend}_cuda)
    # The same cases on the kernels of older GPUs, as one test to spare their start-ups.
    foreach(capability 8.0 ${arg_ALSO_AS})
      set(test ${name}_cuda.AsComputeCapability${capability})
      add_test(NAME ${test} COMMAND ${name}_cuda_test)
      set_tests_properties(${test} PROPERTIES TIMEOUT 900
        ENVIRONMENT WEFT_MAX_COMPUTE_CAPABILITY=${capability} SKIP_REGULAR_EXPRESSION "no GPU")
    endforeach()
  endif()
endfunction()

add_subdirectory(support)
add_subdirectory(device)
add_subdirectory(group)
add_subdirectory(kernels)
add_subdirectory(engine)
if(WEFT_SERVER)
  add_subdirectory(client)
  add_subdirectory(server)

  # For clang-tidy alone: install/ is a project of its own, built against an installed Weft.
  add_library(install_programs OBJECT EXCLUDE_FROM_ALL install/client/ask.cc
    install/cuda/list_gpus.cc install/kernels/activate.cc install/overlap/all_reduce.cc)
  target_link_libraries(install_programs PRIVATE weft::backend_cpu weft::client weft::overlap)
  add_subdirectory(fuzz)
endif()
