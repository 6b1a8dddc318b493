# weft_library(NAME [SOURCES ...] [PUBLIC ...] [PRIVATE ...])
#
# Makes the current folder the library weft::NAME, whose headers are included as
# "weft/<folder>/<header>". Each library gets an include root that holds its own folder alone, so
# including a header of a library that is not linked fails to compile.
function(weft_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(root "${PROJECT_BINARY_DIR}/include/${name}")
  get_filename_component(parent "${root}/weft/${folder}" DIRECTORY)
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/weft/${folder}" SYMBOLIC)

  if(arg_SOURCES)
    add_library(weft_${name} STATIC ${arg_SOURCES})
    target_include_directories(weft_${name} PUBLIC "$<BUILD_INTERFACE:${root}>")
    target_link_libraries(weft_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  else()
    add_library(weft_${name} INTERFACE)
    target_include_directories(weft_${name} INTERFACE "$<BUILD_INTERFACE:${root}>")
    target_link_libraries(weft_${name} INTERFACE ${arg_PUBLIC})
  endif()
  add_library(weft::${name} ALIAS weft_${name})
endfunction()
