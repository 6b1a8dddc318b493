#include "weft/engine/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/expression_parser.h"
#include "weft/engine/text/jinja/token_stream.h"

namespace weft::jinja {
namespace {

using enum Statement::Type;

class Parser {
 public:
  explicit Parser(Program& program)
      : tokens_(program.tokens), expressions_(tokens_, program.expressions) {}

  Block whole() {
    Block body = block({});
    expressions_.require_supported();
    return body;
  }

 private:
  // Stops before the name of the first tag that is one of `ends`.
  Block block(std::initializer_list<std::string_view> ends) {
    const TokenStream::Level level(tokens_);
    Block body;
    while (!tokens_.at(Token::Type::kEnd)) {
      const Token& token = tokens_.take();
      if (token.type == Token::Type::kBlockBegin &&
          std::ranges::any_of(ends, [&](std::string_view end) { return tokens_.at(end); })) {
        return body;
      }
      Statement& statement = body.emplace_back(Statement{.type = kOutput, .line = token.line});
      if (token.type == Token::Type::kText) {
        statement.value = expressions_.constant(Value::string(token.text));
        continue;
      }
      if (token.type == Token::Type::kOutputBegin) {
        statement.value = expressions_.tuple();
      } else {
        tag(statement);
      }
      tokens_.expect_tag_end();
    }
    if (ends.size() > 0) tokens_.unexpected(fmt::format("'{}'", *ends.begin()));
    return body;
  }

  // The rest of a tag, and what lies between it and the name of the next of `ends`.
  Block body_before(std::initializer_list<std::string_view> ends) {
    tokens_.accept(":");
    tokens_.expect_tag_end();
    return block(ends);
  }

  Block body_through(std::string_view end) {
    Block body = body_before({end});
    tokens_.take();
    return body;
  }

  void tag(Statement& statement) {
    const std::string_view name = tokens_.expect_name();
    if (name == "if") return if_tag(statement);
    if (name == "for") return for_tag(statement);
    if (name == "set") return set_tag(statement);
    if (name == "macro") return macro_tag(statement);
    if (name == "call") return call_tag(statement);
    if (name == "filter") return filter_tag(statement);
    if (name == "with") return with_tag(statement);
    if (name == "generation") {
      // It marks the assistant's text for training, and prints it unchanged.
      statement.type = kScope;
      statement.body = body_through("endgeneration");
    } else if (name == "break" || name == "continue") {
      if (open_loops_ == 0) fail_at(statement.line, fmt::format("'{}' is outside a loop", name));
      statement.type = name == "break" ? kBreak : kContinue;
    } else if (name.starts_with("end") || name == "else" || name == "elif") {
      fail_at(statement.line, fmt::format("'{}' matches no open tag", name));
    } else {
      fail_at(statement.line, fmt::format("the tag '{}' is not supported", name));
    }
  }

  void if_tag(Statement& statement) {
    statement.type = kIf;
    expressions_.enter_branch();
    do {
      const Expression* condition = expressions_.tuple(false);
      statement.branches.push_back({condition, body_before({"endif", "elif", "else"})});
    } while (tokens_.accept("elif"));
    if (tokens_.take().text == "else")
      statement.branches.push_back({nullptr, body_through("endif")});
    expressions_.leave_branch();
  }

  void for_tag(Statement& statement) {
    statement.type = kFor;
    statement.target = expressions_.target();
    tokens_.expect("in");
    statement.value = expressions_.tuple(false);
    if (tokens_.accept("if")) statement.condition = expressions_.expression();
    if (tokens_.at("recursive")) fail_at(tokens_.line(), "recursive loops are not supported");
    ++open_loops_;
    statement.body = body_before({"endfor", "else"});
    --open_loops_;
    if (tokens_.take().text == "else") statement.otherwise = body_through("endfor");
  }

  void set_tag(Statement& statement) {
    statement.target = expressions_.target();
    if (tokens_.accept("=")) {
      statement.type = kSet;
      statement.value = expressions_.tuple();
      return;
    }
    statement.type = kCapture;
    statement.value = expressions_.variable(kCapturedText);
    if (tokens_.accept("|")) statement.value = expressions_.filters(statement.value);
    statement.body = body_through("endset");
  }

  void filter_tag(Statement& statement) {
    statement.type = kCapture;
    statement.value = expressions_.filters(expressions_.variable(kCapturedText));
    statement.body = body_through("endfilter");
  }

  void with_tag(Statement& statement) {
    statement.type = kScope;
    while (!tokens_.at(Token::Type::kTagEnd)) {
      if (!statement.bindings.empty()) tokens_.expect(",");
      const Expression* target = expressions_.target();
      tokens_.expect("=");
      statement.bindings.push_back({target, expressions_.expression()});
    }
    statement.body = body_through("endwith");
  }

  void macro_tag(Statement& statement) {
    statement.type = kMacro;
    statement.target = expressions_.variable(tokens_.expect_name());
    parameters(statement);
    macro_body(statement, "endmacro");
  }

  void call_tag(Statement& statement) {
    statement.type = kCallBlock;
    if (tokens_.at("(")) parameters(statement);
    statement.value = expressions_.expression();
    if (statement.value->type != Expression::Type::kCall) tokens_.unexpected("a call");
    macro_body(statement, "endcall");
  }

  void parameters(Statement& macro) {
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!macro.bindings.empty()) tokens_.expect(",");
      const Expression* name = expressions_.variable(tokens_.expect_name());
      macro.bindings.push_back({name, tokens_.accept("=") ? expressions_.expression() : nullptr});
    }
  }

  void macro_body(Statement& macro, std::string_view end) {
    const size_t start = tokens_.taken().size();
    const int outer_loops = std::exchange(open_loops_, 0);
    macro.body = body_through(end);
    open_loops_ = outer_loops;
    for (const Token& token : tokens_.taken().subspan(start)) {
      if (token.type != Token::Type::kName) continue;
      macro.takes_varargs |= token.text == "varargs";
      macro.takes_kwargs |= token.text == "kwargs";
    }
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  int open_loops_ = 0;
};

}  // namespace

std::unique_ptr<const Program> parse(std::string_view source) {
  auto program = std::make_unique<Program>();
  program->tokens = tokenize(source);
  program->body = Parser(*program).whole();
  return program;
}

}  // namespace weft::jinja
