weft_library(load
  SOURCES
    event_stream.cc grpc_target.cc http_pool.cc openai_target.cc run.cc summary.cc workload.cc
  PUBLIC weft::client
  PRIVATE CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json)
