weft_library(client
  SOURCES address.cc channel.cc client.cc
  PUBLIC weft::api_proto
  PRIVATE fmt::fmt PkgConfig::utf8proc)

add_subdirectory(load)
add_subdirectory(commands)
