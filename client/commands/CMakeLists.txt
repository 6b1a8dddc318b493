weft_library(client_commands
  SOURCES
    answer.cc bench_latency.cc bench_serve.cc chat.cc generate.cc latency.cc line_reader.cc
    status.cc table.cc
  PUBLIC weft::client weft::load
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
