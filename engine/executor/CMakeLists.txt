weft_library(executor
  SOURCES
    block_mover.cc
    executor.cc
    forward_pass.cc
    kv_pool.cc
    layout.cc
    outbox.cc
    record_keeper.cc
    sampler.cc
    scorer.cc
    slots.cc
  PUBLIC weft::overlap weft::step
  PRIVATE weft::model)
