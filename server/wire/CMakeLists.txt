weft_library(wire SOURCES convert.cc PUBLIC weft::executor weft::worker_proto)
