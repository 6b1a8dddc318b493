weft_library(scheduler
  SOURCES block_pool.cc scheduler.cc scheduler_admission.cc sequence.cc
  PUBLIC weft::step)
