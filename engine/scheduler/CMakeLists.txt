weft_library(scheduler SOURCES scheduler.cc PUBLIC weft::step)
