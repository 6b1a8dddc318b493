# weft_install_headers(SOURCE_DIR INCLUDE_DIR HEADERS...)
#
# Runs during `cmake --install`. Installs the headers, which are paths below SOURCE_DIR, and all
# that they include from there.
function(weft_install_headers source_dir include_dir)
  cmake_path(ABSOLUTE_PATH include_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  set(waiting ${ARGN})
  set(done "")
  while(waiting)
    list(POP_FRONT waiting header)
    list(APPEND done "${header}")
    cmake_path(GET header PARENT_PATH folder)
    file(INSTALL "${source_dir}/${header}" DESTINATION "${include_dir}/weft/${folder}")

    file(STRINGS "${source_dir}/${header}" included REGEX "^#include \"weft/")
    list(TRANSFORM included REPLACE "^#include \"weft/([^\"]+)\".*" "\\1")
    list(FILTER included EXCLUDE REGEX "\\.pb\\.h$")
    list(APPEND waiting ${included})
    list(REMOVE_ITEM waiting ${done})
  endwhile()
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
