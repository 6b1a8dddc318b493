weft_library(launcher
  SOURCES placement.cc process.cc stop_signals.cc supervisor.cc
  PRIVATE fmt::fmt spdlog::spdlog Threads::Threads)
