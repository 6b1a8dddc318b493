weft_library(server_common
  SOURCES alarms.cc exposure.cc listener.cc log.cc secret.cc task_queue.cc tls.cc
  PUBLIC OpenSSL::SSL Threads::Threads
  PRIVATE weft::text fmt::fmt spdlog::spdlog)
target_compile_definitions(weft_server_common PUBLIC WEFT_VERSION="${PROJECT_VERSION}")
