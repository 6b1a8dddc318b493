weft_library(rpc
  SOURCES acceptor.cc api_messages.cc api_server.cc credentials.cc generate_calls.cc worker_group.cc worker_port.cc
    grpc_log.cc
  PUBLIC weft::executor weft::frontend
  PRIVATE weft::api_proto weft::wire fmt::fmt gRPC::grpc++_reflection spdlog::spdlog)
