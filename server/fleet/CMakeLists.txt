weft_library(fleet
  SOURCES
    fleet.cc
    keeper.cc
    local_workers.cc
    model_length.cc
    remote_workers.cc
    replica_plan.cc
    tuning.cc
  PUBLIC weft::launcher weft::model weft::rpc
  PRIVATE fmt::fmt spdlog::spdlog)
