weft_library(http
  SOURCES
    answer_writer.cc
    errors.cc
    exchange.cc
    fields.cc
    format_fields.cc
    logprobs.cc
    mailbox.cc
    relay.cc
    requests.cc
    routes.cc
    stream.cc
    tool_fields.cc
    transport.cc
  PUBLIC weft::frontend
  PRIVATE Boost::headers fmt::fmt spdlog::spdlog)
target_compile_definitions(weft_http PRIVATE BOOST_ASIO_NO_DEPRECATED)
