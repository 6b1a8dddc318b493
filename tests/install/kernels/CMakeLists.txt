find_package(Weft 0.1 REQUIRED COMPONENTS kernels)
add_executable(activate activate.cc)
target_link_libraries(activate PRIVATE weft::backend_cpu)
