# The target xgrammar, from its source package. Its own CMake project needs Python.

find_path(XGRAMMAR_DIR cpp/earley_parser.cc HINTS "${PROJECT_SOURCE_DIR}/.deps/xgrammar"
  DOC "The unpacked source package that scripts/requirements/xgrammar.txt names" REQUIRED)

# All of these are one file, which compiles in less time than its parts. Its suffix keeps it from
# clang-tidy.
set(parts
  compiled_grammar earley_parser fsm fsm_builder grammar grammar_builder grammar_compiler
  grammar_functor grammar_matcher grammar_parser grammar_printer suffix_automata testing
  tokenizer_info support/logging support/recursion_guard)
list(TRANSFORM parts REPLACE ".+" "#include \"\\0.cc\"")
list(JOIN parts "\n" includes)

# Weft gives it EBNF alone. The converters from other notations are half of its code.
file(CONFIGURE OUTPUT xgrammar.cxx @ONLY CONTENT [=[
@includes@

namespace xgrammar {
// For engine/grammar/place.cc. No header says that a matcher is a parser.
const EarleyParser& ParserOf(const GrammarMatcher& matcher) { return *matcher.ImplPtr(); }

[[noreturn]] static void NotBuilt() { throw std::logic_error("xgrammar takes only EBNF here"); }
std::string RegexToEBNF(const std::string&, bool) { NotBuilt(); }
Grammar LarkToGrammar(const std::string&, const std::optional<TokenizerInfo>&,
                      const std::vector<NamedGrammar>&) { NotBuilt(); }
Grammar JSONSchemaToGrammar(const std::string&, bool, std::optional<int>,
                            std::optional<std::pair<std::string, std::string>>, bool,
                            std::optional<int>, bool, JSONFormat,
                            std::vector<std::string>) { NotBuilt(); }
Result<Grammar, StructuralTagError> StructuralTagToGrammar(
    const std::string&, const std::optional<TokenizerInfo>&) { NotBuilt(); }
}
]=])

add_library(xgrammar STATIC EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/xgrammar.cxx")
target_include_directories(xgrammar SYSTEM
  PUBLIC "${XGRAMMAR_DIR}/include" "${XGRAMMAR_DIR}/3rdparty/dlpack/include"
  PRIVATE "${XGRAMMAR_DIR}/cpp" "${XGRAMMAR_DIR}/3rdparty/picojson")
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0)
target_compile_options(xgrammar PRIVATE -w)
target_link_libraries(xgrammar PRIVATE Threads::Threads)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_WARNING_AS_ERROR OFF)
