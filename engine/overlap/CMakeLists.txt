weft_library(overlap
  SOURCES driver.cc plan.cc seam.cc tuner.cc
  PUBLIC weft::stage weft::step)
