weft_library(client_commands
  SOURCES bench_latency.cc generate.cc latency.cc status.cc table.cc
  PUBLIC weft::client
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
