weft_test(http
  SOURCES http_server_test.cc translation_test.cc transport_test.cc
  LIBRARIES weft::http weft::test_fake_replica)
