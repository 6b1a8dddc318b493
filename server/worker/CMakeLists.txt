weft_library(worker
  SOURCES worker.cc
  PUBLIC weft::backend
  PRIVATE weft::executor weft::server_common weft::wire fmt::fmt)
