weft_library(server_common
  SOURCES alarms.cc listener.cc log.cc task_queue.cc
  PUBLIC Threads::Threads
  PRIVATE weft::text fmt::fmt spdlog::spdlog)
target_compile_definitions(weft_server_common PUBLIC WEFT_VERSION="${PROJECT_VERSION}")
