# All that scripts/lint has to build.
add_custom_target(protos)

# Compiles PROTO, a path below this folder, into the library weft::NAME.
function(weft_proto_library name proto)
  string(REGEX REPLACE "\\.proto$" "" stem "${CMAKE_CURRENT_BINARY_DIR}/${name}/${proto}")
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  file(MAKE_DIRECTORY "${out}")
  add_custom_command(
    OUTPUT "${stem}.pb.cc" "${stem}.pb.h" "${stem}.grpc.pb.cc" "${stem}.grpc.pb.h"
    COMMAND protobuf::protoc -I "${CMAKE_CURRENT_SOURCE_DIR}" --cpp_out "${out}" --grpc_out "${out}"
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> "${proto}"
    DEPENDS "${proto}"
    VERBATIM)
  add_library(weft_${name} STATIC "${stem}.pb.cc" "${stem}.grpc.pb.cc")
  target_include_directories(weft_${name} SYSTEM PUBLIC "$<BUILD_INTERFACE:${out}>")
  target_link_libraries(weft_${name} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
  add_library(weft::${name} ALIAS weft_${name})
  add_dependencies(protos weft_${name})
endfunction()

weft_proto_library(api_proto weft/v1/inference.proto)
weft_proto_library(step_proto weft/wire/step.proto)
weft_proto_library(worker_proto weft/wire/worker.proto)
target_link_libraries(weft_worker_proto PUBLIC weft::step_proto)
