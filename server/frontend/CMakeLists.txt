weft_library(frontend
  SOURCES
    answer_buffer.cc
    answer_plan.cc
    chat_format.cc
    choice.cc
    frontend.cc
    generation.cc
    grammar_cache.cc
    json.cc
    mask_maker.cc
    metrics.cc
    prefix_memory.cc
    prompt.cc
    quota.cc
    replica.cc
    request.cc
    router.cc
    served_model.cc
    tools.cc
    validate.cc
  PUBLIC
    weft::answer weft::grammar weft::overlap weft::scheduler weft::server_common weft::text
    nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt prometheus-cpp::core)
