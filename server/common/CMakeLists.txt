weft_library(server_common SOURCES task_queue.cc PUBLIC Threads::Threads)
target_compile_definitions(weft_server_common PUBLIC WEFT_VERSION="${PROJECT_VERSION}")
