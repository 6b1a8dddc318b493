weft_library(client_commands PUBLIC weft::client)
