# The target `headers` compiles each installed header alone.
find_package(Weft 0.1 REQUIRED COMPONENTS client overlap OPTIONAL_COMPONENTS cuda)

get_target_property(include_dir weft::overlap INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB_RECURSE headers RELATIVE "${include_dir}" "${include_dir}/weft/*.h")
add_library(headers OBJECT)
target_link_libraries(headers PRIVATE
  weft::client weft::overlap $<TARGET_NAME_IF_EXISTS:weft::kernels_cuda>)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT "${header}.cc" CONTENT "#include \"${header}\"\n")
  target_sources(headers PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${header}.cc")
endforeach()
