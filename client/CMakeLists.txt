weft_library(client SOURCES address.cc client.cc PUBLIC weft::api_proto PRIVATE PkgConfig::utf8proc)

add_subdirectory(commands)
