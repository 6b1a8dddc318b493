weft_library(launcher
  SOURCES placement.cc private_socket.cc process.cc stop_signals.cc
  PRIVATE fmt::fmt spdlog::spdlog Threads::Threads)
