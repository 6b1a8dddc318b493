# Finds the libraries that scripts/lib/setup.sh installs.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(hwy REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

if(WEFT_SERVER)
  find_package(Protobuf REQUIRED)
  find_package(gRPC CONFIG REQUIRED)
  find_package(CLI11 REQUIRED)
  find_package(prometheus-cpp CONFIG REQUIRED)
  find_package(Boost 1.81 CONFIG REQUIRED)
  include("${CMAKE_CURRENT_LIST_DIR}/Xgrammar.cmake")
endif()

if(WEFT_TESTS)
  find_package(GTest REQUIRED)
  find_package(benchmark REQUIRED)
endif()

if(WEFT_CUDA)
  find_package(CUDAToolkit 13 REQUIRED)
  list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
  find_package(NCCL REQUIRED)

  find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h
    HINTS "${PROJECT_SOURCE_DIR}/.deps/cutlass/include" REQUIRED)
  add_library(CUTLASS::headers INTERFACE IMPORTED)
  target_include_directories(CUTLASS::headers INTERFACE "${CUTLASS_INCLUDE_DIR}")
endif()
