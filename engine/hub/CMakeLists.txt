weft_library(hub
  SOURCES cache.cc download.cc http.cc hub.cc progress.cc remote.cc settings.cc
  PRIVATE weft::weights CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto)
