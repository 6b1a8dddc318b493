weft_library(scheduler SOURCES block_pool.cc scheduler.cc sequence.cc PUBLIC weft::step)
