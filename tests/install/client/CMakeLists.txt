find_package(Weft 0.1 REQUIRED COMPONENTS client)
add_executable(ask ask.cc)
target_link_libraries(ask PRIVATE weft::client)
