weft_test(answer SOURCES message_parser_test.cc LIBRARIES weft::answer)
