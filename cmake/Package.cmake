# One Debian package for each install component. scripts/package makes them.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for large language models")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# NVIDIA's libraries are 760 MB.
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME weft)
set(CPACK_COMPONENT_RUNTIME_DESCRIPTION "The server, its CPU worker and its clients.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_DEPENDS ca-certificates)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libweft-dev)
set(CPACK_COMPONENT_DEVELOPMENT_DESCRIPTION "The client, kernel and overlap libraries, for CMake.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
# gRPC's CMake package refuses to load without its compiler plugins.
string(JOIN ", " CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
  libfmt-dev libgrpc++-dev libhwy-dev libprotobuf-dev libutf8proc-dev pkg-config
  protobuf-compiler-grpc)

if(WEFT_CUDA)
  set(CPACK_DEBIAN_CUDA_PACKAGE_NAME weft-cuda)
  set(CPACK_COMPONENT_CUDA_DESCRIPTION "The worker for NVIDIA GPUs.")
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "weft (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS weft-cuda-libraries)

  set(CPACK_DEBIAN_CUDA_LIBRARIES_PACKAGE_NAME weft-cuda-libraries)
  set(CPACK_COMPONENT_CUDA_LIBRARIES_DESCRIPTION "A private copy of NVIDIA's cuBLASLt and NCCL.")

  # They may come from no package, and dpkg-shlibdeps must still find them.
  cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_dir)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${CUDAToolkit_LIBRARY_DIR}" "${nccl_dir}")
endif()

include(CPack)
