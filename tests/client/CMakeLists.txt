weft_test(client SOURCES client_test.cc latency_test.cc load_test.cc LIBRARIES weft::client_commands)
