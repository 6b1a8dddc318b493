weft_library(frontend
  SOURCES answer.cc frontend.cc replica.cc validate.cc
  PUBLIC weft::overlap weft::scheduler weft::server_common weft::text
  PRIVATE fmt::fmt)
