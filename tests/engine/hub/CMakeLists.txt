weft_test(hub
  SOURCES hub_test.cc loopback_server.cc mock_hub.cc settings_test.cc
  LIBRARIES weft::hub fmt::fmt OpenSSL::Crypto)
