weft_library(frontend
  SOURCES
    answer_buffer.cc
    choice.cc
    frontend.cc
    generation.cc
    metrics.cc
    prompt.cc
    quota.cc
    replica.cc
    request.cc
    served_model.cc
    validate.cc
  PUBLIC weft::overlap weft::scheduler weft::server_common weft::text
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json prometheus-cpp::core)
