#include "weft/engine/text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/filters.h"

namespace weft::jinja {

using Node = ExpressionParser::Node;
using Type = Expression::Type;
using enum Operator;

Expression& ExpressionParser::make(Type type, std::initializer_list<Node> operands) {
  return store_.emplace_back(
      Expression{.type = type, .line = tokens_.line(), .operands = operands});
}

Node ExpressionParser::constant(const Value& value) {
  Expression& node = make(Type::kConstant);
  node.constant = value;
  return &node;
}

Node ExpressionParser::variable(std::string_view name) {
  Expression& node = make(Type::kVariable);
  node.name = name;
  return &node;
}

void ExpressionParser::require_supported() const {
  if (unsupported_ == nullptr) return;
  fail_at(unsupported_->line,
          fmt::format("the filter or test '{}' is not supported", unsupported_->name));
}

// Items with commas between them, and perhaps one after the last.
template <typename ParseItem>
void ExpressionParser::until(std::string_view close, ParseItem item) {
  while (!tokens_.at(close)) {
    item();
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(close);
}

Node ExpressionParser::sequence_of(Rule item) {
  const Node first = (this->*item)();
  if (!tokens_.at(",")) return first;
  Expression& node = make(Type::kTuple, {first});
  while (tokens_.accept(",") && !tokens_.at(Token::Type::kTagEnd) && !tokens_.at(")")) {
    node.operands.push_back((this->*item)());
  }
  return &node;
}

Node ExpressionParser::tuple(bool conditionals) {
  return sequence_of(conditionals ? &ExpressionParser::expression : &ExpressionParser::disjunction);
}

Node ExpressionParser::target() {
  const TokenStream::Level level(tokens_);
  return sequence_of(&ExpressionParser::single_target);
}

Node ExpressionParser::single_target() {
  if (tokens_.accept("(")) {
    const Node inner = target();
    tokens_.expect(")");
    return inner;
  }
  const Node owner = variable(tokens_.expect_name());
  if (!tokens_.accept(".")) return owner;
  Expression& node = make(Type::kAttribute, {owner});
  node.name = tokens_.expect_name();
  return &node;
}

Node ExpressionParser::expression() {
  const TokenStream::Level level(tokens_);
  const Node unsupported_before = unsupported_;
  Node node = disjunction();
  while (tokens_.accept("if")) {
    const Node condition = disjunction();
    const Node otherwise = tokens_.accept("else") ? expression() : constant({});
    node = &make(Type::kConditional, {condition, node, otherwise});
    unsupported_ = unsupported_before;
  }
  return node;
}

Node ExpressionParser::joined_by(std::string_view word, Type type, Rule operand) {
  const Node first = (this->*operand)();
  if (!tokens_.at(word)) return first;
  Expression& node = make(type, {first});
  while (tokens_.accept(word)) node.operands.push_back((this->*operand)());
  return &node;
}

Node ExpressionParser::chain(Type type, std::initializer_list<Spelling> spellings, Rule operand) {
  const Node first = (this->*operand)();
  Expression* node = nullptr;
  for (;;) {
    const auto* found = std::ranges::find_if(
        spellings, [&](const Spelling& spelling) { return tokens_.accept(spelling.symbol); });
    if (found == spellings.end()) return node == nullptr ? first : node;
    if (found->op == kNotIn) tokens_.expect("in");
    if (node == nullptr) node = &make(type, {first});
    node->operators.push_back(found->op);
    node->operands.push_back((this->*operand)());
  }
}

Node ExpressionParser::disjunction() {
  return joined_by("or", Type::kOr, &ExpressionParser::conjunction);
}

Node ExpressionParser::conjunction() {
  return joined_by("and", Type::kAnd, &ExpressionParser::negation);
}

Node ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const TokenStream::Level level(tokens_);
  return &make(Type::kNot, {negation()});
}

Node ExpressionParser::comparison() {
  return chain(Type::kComparison,
               {{"==", kEqual},
                {"!=", kNotEqual},
                {"<", kLess},
                {"<=", kLessOrEqual},
                {">", kGreater},
                {">=", kGreaterOrEqual},
                {"in", kIn},
                {"not", kNotIn}},
               &ExpressionParser::sum);
}

Node ExpressionParser::sum() {
  return chain(Type::kArithmetic, {{"+", kAdd}, {"-", kSubtract}},
               &ExpressionParser::concatenation);
}

Node ExpressionParser::concatenation() {
  return chain(Type::kArithmetic, {{"~", kConcatenate}}, &ExpressionParser::product);
}

Node ExpressionParser::product() {
  return chain(Type::kArithmetic,
               {{"*", kMultiply}, {"/", kDivide}, {"//", kFloorDivide}, {"%", kModulo}},
               &ExpressionParser::power);
}

Node ExpressionParser::power() {
  return chain(Type::kArithmetic, {{"**", kPower}}, &ExpressionParser::filtered);
}

Node ExpressionParser::filtered() {
  for (Node node = signed_operand();;) {
    if (tokens_.accept("|")) {
      node = filters(node);
    } else if (tokens_.accept("is")) {
      node = test(node);
    } else {
      return node;
    }
  }
}

Node ExpressionParser::signed_operand() {
  if (!tokens_.at("-") && !tokens_.at("+")) return postfix(primary());
  const TokenStream::Level level(tokens_);
  const Operator op = tokens_.take().text == "-" ? kSubtract : kAdd;
  Expression& node = make(Type::kArithmetic, {constant(Value::integer(0)), signed_operand()});
  node.operators = {op};
  return &node;
}

Node ExpressionParser::postfix(Node node) {
  for (;;) {
    if (tokens_.accept("[")) {
      node = subscript(node);
    } else if (tokens_.accept("(")) {
      Expression& call = make(Type::kCall, {node});
      arguments(call);
      node = &call;
    } else if (!tokens_.accept(".")) {
      return node;
    } else if (tokens_.at(Token::Type::kInteger)) {
      node = &make(Type::kItem, {node, number()});
    } else {
      Expression& attribute = make(Type::kAttribute, {node});
      attribute.name = tokens_.expect_name();
      node = &attribute;
    }
  }
}

Node ExpressionParser::subscript(Node owner) {
  const auto bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? constant(Value::none()) : expression();
  };
  Expression& node = make(Type::kItem, {owner, tokens_.at(":") ? bound() : expression()});
  if (tokens_.accept(":")) {
    node.type = Type::kSlice;
    node.operands.push_back(bound());
    node.operands.push_back(tokens_.accept(":") ? bound() : constant(Value::none()));
  }
  tokens_.expect("]");
  return &node;
}

Node ExpressionParser::primary() {
  if (tokens_.accept("true") || tokens_.accept("True")) return constant(Value::boolean(true));
  if (tokens_.accept("false") || tokens_.accept("False")) return constant(Value::boolean(false));
  if (tokens_.accept("none") || tokens_.accept("None")) return constant(Value::none());
  if (tokens_.at(Token::Type::kName)) return variable(tokens_.take().text);
  if (tokens_.at(Token::Type::kInteger) || tokens_.at(Token::Type::kFloat)) return number();
  if (tokens_.at(Token::Type::kString)) {
    std::string& text = tokens_.take().text;
    while (tokens_.at(Token::Type::kString)) text += tokens_.take().text;
    return constant(Value::string(text));
  }
  if (tokens_.accept("(")) {
    const Node inner = tokens_.at(")") ? &make(Type::kTuple) : tuple();
    tokens_.expect(")");
    return inner;
  }
  if (tokens_.accept("[")) {
    Expression& list = make(Type::kList);
    until("]", [&] { list.operands.push_back(expression()); });
    return &list;
  }
  if (!tokens_.accept("{")) tokens_.unexpected("an expression");
  Expression& dict = make(Type::kDict);
  until("}", [&] {
    dict.operands.push_back(expression());
    tokens_.expect(":");
    dict.operands.push_back(expression());
  });
  return &dict;
}

Node ExpressionParser::number() {
  const Token& token = tokens_.take();
  const auto read = [&](auto value) {
    const char* const text = token.text.data();
    if (std::from_chars(text, text + token.text.size(), value).ec != std::errc()) {
      fail_at(token.line, "numbers of more than 64 bits are not supported");
    }
    return value;
  };
  return constant(token.type == Token::Type::kFloat ? Value::real(read(0.0))
                                                    : Value::integer(read(int64_t{0})));
}

void ExpressionParser::arguments(Expression& call) {
  until(")", [&] {
    if (tokens_.at("*") || tokens_.at("**")) {
      fail_at(tokens_.line(), "unpacking arguments with * or ** is not supported");
    }
    if (tokens_.at(Token::Type::kName) && tokens_.at("=", 1)) {
      call.operands.push_back(constant(Value::string(tokens_.take().text)));
      call.named += 2;
      tokens_.take();
    } else if (call.named > 0) {
      tokens_.unexpected("another named argument");
    }
    call.operands.push_back(expression());
  });
}

Expression& ExpressionParser::builtin(Node subject, Builtin (*find)(std::string_view)) {
  Expression& node = make(Type::kBuiltin, {subject});
  node.name = tokens_.expect_name();
  node.builtin = find(node.name);
  if (node.builtin == nullptr && open_branches_ == 0 && unsupported_ == nullptr) {
    unsupported_ = &node;
  }
  return node;
}

Node ExpressionParser::filters(Node subject) {
  do {
    Expression& filter = builtin(subject, find_filter);
    if (tokens_.accept("(")) arguments(filter);
    subject = &filter;
  } while (tokens_.accept("|"));
  return subject;
}

Node ExpressionParser::test(Node subject) {
  const bool negated = tokens_.accept("not");
  Expression& node = builtin(subject, find_test);
  const bool keyword = std::ranges::any_of(std::initializer_list{"and", "or", "if", "else"},
                                           [&](const char* word) { return tokens_.at(word); });
  const bool bare_argument = tokens_.at(Token::Type::kSymbol)
                                 ? tokens_.at("[") || tokens_.at("{")
                                 : !keyword && !tokens_.at(Token::Type::kTagEnd);
  if (tokens_.accept("(")) {
    arguments(node);
  } else if (bare_argument) {
    node.operands.push_back(postfix(primary()));
  }
  return negated ? &make(Type::kNot, {&node}) : &node;
}

}  // namespace weft::jinja
