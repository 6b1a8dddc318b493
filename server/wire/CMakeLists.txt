weft_library(wire SOURCES convert.cc convert_step.cc PUBLIC weft::executor weft::worker_proto)
