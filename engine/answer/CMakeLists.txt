weft_library(answer
  SOURCES call_parser.cc forms.cc message_parser.cc reasoning_parser.cc scanners.cc)
