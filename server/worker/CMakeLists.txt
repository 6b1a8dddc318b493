weft_library(worker
  SOURCES dial.cc stall_watch.cc worker.cc
  PUBLIC weft::backend weft::client
  PRIVATE weft::executor weft::launcher weft::server_common weft::weights weft::wire fmt::fmt
    spdlog::spdlog)
