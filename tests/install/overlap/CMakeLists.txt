find_package(Weft 0.1 REQUIRED COMPONENTS overlap)
add_executable(all_reduce all_reduce.cc)
target_link_libraries(all_reduce PRIVATE weft::overlap weft::backend_cpu)
