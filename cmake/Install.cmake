# What `cmake --install` installs, in the components runtime, cuda, cuda_libraries and development.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/Weft")
install(SCRIPT cmake/InstallHeaders.cmake COMPONENT development)

# weft_export(PART LIBRARIES ... HEADERS ...) makes PART a component of find_package(Weft).
# HEADERS are those that the docs name; what they include is installed with them.
function(weft_export part)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;HEADERS")
  foreach(name IN LISTS arg_LIBRARIES)
    set_target_properties(weft_${name} PROPERTIES EXPORT_NAME ${name})
    target_compile_features(weft_${name} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
    install(TARGETS weft_${name} EXPORT ${part}
      ARCHIVE COMPONENT development INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  endforeach()
  install(EXPORT ${part} NAMESPACE weft:: FILE Weft_${part}.cmake
    DESTINATION "${package_dir}" COMPONENT development)
  set(folders "\"${PROJECT_SOURCE_DIR}\" \"${CMAKE_INSTALL_INCLUDEDIR}\"")
  install(CODE "weft_install_headers(${folders} ${arg_HEADERS})" COMPONENT development)
  set(WEFT_PARTS ${WEFT_PARTS} ${part} PARENT_SCOPE)
endfunction()

weft_export(kernels
  LIBRARIES backend backend_cpu kernels_core kernels_cpu
  HEADERS engine/backend/arena.h engine/backend/cpu/cpu_device.h)
weft_export(overlap
  LIBRARIES overlap stage step
  HEADERS
    engine/overlap/collective_matmul.h
    engine/overlap/operator_tuner.h
    engine/overlap/projection_mlp.h)

if(WEFT_CUDA)
  weft_export(cuda
    LIBRARIES backend_cuda kernels_cuda
    HEADERS engine/backend/cuda/cuda_device.h kernels/cuda/launcher.h)
  install(FILES cmake/FindNCCL.cmake DESTINATION "${package_dir}" COMPONENT development)
endif()

if(WEFT_SERVER)
  weft_export(client LIBRARIES api_proto client HEADERS client/client.h)
  install(
    FILES
      proto/weft/v1/inference.proto "${PROJECT_BINARY_DIR}/proto/api_proto/weft/v1/inference.pb.h"
    DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/weft/v1" COMPONENT development)
  install(TARGETS weft COMPONENT runtime)

  # Of what is compiled into the programs.
  set(notices "${CMAKE_INSTALL_DATADIR}/doc/weft")
  install(FILES "${XGRAMMAR_DIR}/LICENSE" "${XGRAMMAR_DIR}/NOTICE"
    DESTINATION "${notices}/xgrammar" COMPONENT runtime)
  foreach(name dlpack picojson)
    install(FILES "${XGRAMMAR_DIR}/3rdparty/${name}/LICENSE"
      DESTINATION "${notices}/${name}" COMPONENT runtime)
  endforeach()
endif()

if(WEFT_SERVER AND WEFT_CUDA)
  # `weft` looks for it beside itself.
  install(TARGETS weft-worker-cuda COMPONENT cuda)
  install(FILES "${CUTLASS_INCLUDE_DIR}/../LICENSE.txt"
    DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/weft/cutlass" COMPONENT cuda)
  file(RELATIVE_PATH own_libraries
    "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/weft")
  set_target_properties(weft-worker-cuda PROPERTIES
    INSTALL_RPATH "$ORIGIN/${own_libraries};/usr/local/cuda/lib64")

  function(weft_install_cuda_library link soname)
    file(REAL_PATH "${link}" library)
    install(FILES "${library}" RENAME ${soname}
      DESTINATION "${CMAKE_INSTALL_LIBDIR}/weft" COMPONENT cuda_libraries)
  endfunction()
  weft_install_cuda_library("${CUDA_cublasLt_LIBRARY}" libcublasLt.so.${CUDAToolkit_VERSION_MAJOR})
  weft_install_cuda_library("${NCCL_LIBRARY}" libnccl.so.2)
endif()

configure_file(cmake/WeftConfig.cmake.in package/WeftConfig.cmake @ONLY)
write_basic_package_version_file(package/WeftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_dir}"
  COMPONENT development)
