# The tests make their message classes from this file, so running them needs no protoc.
set(api "${PROJECT_SOURCE_DIR}/proto/weft/v1/inference.proto")
add_custom_command(
  OUTPUT api.binpb
  COMMAND protobuf::protoc -I "${PROJECT_SOURCE_DIR}/proto" --include_imports
          --descriptor_set_out api.binpb "${api}"
  DEPENDS "${api}"
  VERBATIM)
add_custom_target(api_descriptors ALL DEPENDS api.binpb)
