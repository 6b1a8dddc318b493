weft_library(overlap
  SOURCES
    collective_matmul.cc
    driver.cc
    group.cc
    operator_tuner.cc
    options.cc
    plan.cc
    projection_mlp.cc
    race.cc
    seam.cc
    streams.cc
    tactic.cc
    tuner.cc
  PUBLIC weft::stage weft::step
  PRIVATE fmt::fmt)
