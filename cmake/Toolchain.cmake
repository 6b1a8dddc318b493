# Language level, warnings, sanitizers, the compiler cache and the CUDA compiler.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_program(WEFT_CCACHE ccache)
if(WEFT_CCACHE)
  # Relative paths, so that clones in other folders share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${WEFT_CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Options are structs whose designated initializers leave members out on purpose.
set(warnings -Wall -Wextra -Wno-missing-field-initializers)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${WEFT_WERROR})

if(WEFT_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${WEFT_SANITIZE};-g1>")
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

if(WEFT_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_ARCHITECTURES})
  # Whether the GEMMs that need Hopper's wgmma are built, and those that need Ada's FP8.
  set(WEFT_CUDA_HOPPER OFF)
  set(WEFT_CUDA_ADA OFF)
  foreach(architecture IN LISTS WEFT_CUDA_ARCHITECTURES)
    if(NOT architecture MATCHES "^(80|86|89|90a)(-real|-virtual)?$")
      message(FATAL_ERROR "WEFT_CUDA_ARCHITECTURES takes 80, 86, 89 and 90a, not ${architecture}")
    elseif(architecture MATCHES "^90a")
      set(WEFT_CUDA_HOPPER ON)
    elseif(NOT architecture MATCHES "^8[06]-virtual$")
      set(WEFT_CUDA_ADA ON)
    endif()
  endforeach()
  enable_language(CUDA)
  # Debian 12's CMake 3.25.1 does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
  set(CMAKE_CUDA_STANDARD 20)
endif()
