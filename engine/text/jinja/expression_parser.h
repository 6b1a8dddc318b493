// Parses Jinja's expressions, by recursive descent.
#pragma once

#include <deque>
#include <initializer_list>
#include <string_view>

#include "weft/engine/text/jinja/syntax.h"
#include "weft/engine/text/jinja/token_stream.h"

namespace weft::jinja {

class ExpressionParser {
 public:
  using Node = const Expression*;

  ExpressionParser(TokenStream& tokens, std::deque<Expression>& store)
      : tokens_(tokens), store_(store) {}

  Node expression();
  // One expression, or a tuple without parentheses. Without `conditionals`, an `if` ends it.
  Node tuple(bool conditionals = true);
  // What can be assigned to: a name, a namespace's attribute, or a tuple of targets.
  Node target();
  // A filter whose bar has been taken, and any further ones.
  Node filters(Node subject);

  Node constant(const Value& value);
  Node variable(std::string_view name);

  // Jinja lets a branch name a filter or test that does not exist, for as long as it does not run.
  void enter_branch() { ++open_branches_; }
  void leave_branch() { --open_branches_; }
  // Refuses the first such name that is outside of every branch.
  void require_supported() const;

 private:
  struct Spelling {
    std::string_view symbol;
    Operator op;
  };
  using Rule = Node (ExpressionParser::*)();

  Expression& make(Expression::Type type, std::initializer_list<Node> operands = {});
  Node sequence_of(Rule item);
  Node joined_by(std::string_view word, Expression::Type type, Rule operand);
  Node chain(Expression::Type type, std::initializer_list<Spelling> spellings, Rule operand);

  // From the loosest binding to the tightest.
  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparison();
  Node sum();
  Node concatenation();
  Node product();
  Node power();
  Node filtered();
  Node signed_operand();
  Node postfix(Node node);
  Node primary();

  Node single_target();
  Node number();
  Node subscript(Node owner);
  Node test(Node subject);
  Expression& builtin(Node subject, Builtin (*find)(std::string_view));
  void arguments(Expression& call);
  template <typename ParseItem>
  void until(std::string_view close, ParseItem item);

  TokenStream& tokens_;
  std::deque<Expression>& store_;
  int open_branches_ = 0;
  Node unsupported_ = nullptr;
};

}  // namespace weft::jinja
