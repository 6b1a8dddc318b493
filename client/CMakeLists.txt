weft_library(client PUBLIC weft::api_proto)

add_subdirectory(commands)
