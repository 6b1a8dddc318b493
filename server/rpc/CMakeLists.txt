weft_library(rpc
  SOURCES api_messages.cc api_server.cc generate_calls.cc port.cc worker_group.cc
  PUBLIC weft::executor weft::frontend
  PRIVATE weft::api_proto weft::wire fmt::fmt gRPC::grpc++_reflection nlohmann_json::nlohmann_json)
