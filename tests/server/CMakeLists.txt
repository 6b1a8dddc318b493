weft_library(test_fake_replica PUBLIC weft::frontend weft::test_fake_model fmt::fmt)
weft_test(server
  SOURCES api_server_test.cc fleet_test.cc frontend_test.cc grammar_test.cc
    link_check_test.cc router_test.cc
    start_up_test.cc wire_test.cc
  LIBRARIES weft::api_proto weft::commands weft::launcher weft::rpc weft::test_fake_replica
    weft::wire weft::worker_proto)
add_subdirectory(http)
