# A project that knows Weft only as an installed package. Each folder finds one component by itself.
cmake_minimum_required(VERSION 3.25)
project(UsesWeft LANGUAGES C CXX)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

add_subdirectory(client)
add_subdirectory(kernels)
add_subdirectory(overlap)
add_subdirectory(cuda)
add_subdirectory(headers EXCLUDE_FROM_ALL)
