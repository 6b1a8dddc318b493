weft_library(client SOURCES client.cc PUBLIC weft::api_proto PRIVATE PkgConfig::utf8proc)

add_subdirectory(commands)
