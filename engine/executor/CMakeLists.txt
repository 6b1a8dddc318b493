weft_library(executor
  SOURCES executor.cc forward_pass.cc kv_pool.cc layout.cc sampler.cc slots.cc
  PUBLIC weft::overlap weft::step
  PRIVATE weft::model)
