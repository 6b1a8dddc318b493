// A parsed template.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/text/jinja/builtin.h"
#include "weft/engine/text/jinja/lexer.h"
#include "weft/engine/text/jinja/operators.h"

namespace weft::jinja {

struct Expression {
  // Each with its operands.
  enum class Type {
    kConstant,
    kVariable,
    kList,         // the items
    kTuple,        // the items
    kDict,         // keys and values by turns
    kAttribute,    // the owner
    kItem,         // the owner, the key
    kSlice,        // the owner, start, stop, step
    kCall,         // the function, the arguments
    kBuiltin,      // the subject of a filter or a test, the arguments
    kNot,          // one
    kAnd,          // two or more
    kOr,           // two or more
    kArithmetic,   // two or more, with `operators` between them, from left to right
    kComparison,   // likewise; it holds if it does for each two neighbours
    kConditional,  // the condition, the value if it holds, the value if not
  };

  Type type;
  int line;
  std::vector<const Expression*> operands{};
  std::vector<Operator> operators{};
  Value constant{};
  std::string_view name{};
  // Null for a filter or test that is not supported, in a branch that may never run.
  Builtin builtin = nullptr;
  // How many of the last operands are the names and values of arguments.
  size_t named = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Branch {
  const Expression* condition = nullptr;  // Null for `else`.
  Block body;  // Clang cannot give it an initializer while Statement is incomplete.
};

struct Binding {
  const Expression* target = nullptr;
  const Expression* value = nullptr;
};

// The variable by which the filters of a kCapture get its text.
inline constexpr std::string_view kCapturedText = "(text)";

struct Statement {
  enum class Type {
    kOutput,     // Prints `value`.
    kIf,         // Runs the first of `branches` that applies.
    kFor,        // for `target` in `value` if `condition`: `body`, else `otherwise`.
    kSet,        // Assigns `value` to `target`.
    kCapture,    // Renders `body`; assigns `value` to `target`, or prints it if there is none.
    kScope,      // Runs `body` with `bindings`.
    kMacro,      // Assigns `body` to `target`. The `bindings` are parameters and their defaults.
    kCallBlock,  // Prints the call `value`, with such a macro as its `caller`.
    kBreak,
    kContinue,
  };

  Type type;
  int line;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  Block body{};
  Block otherwise{};
  std::vector<Branch> branches{};
  std::vector<Binding> bindings{};
  // A macro takes further arguments only if it names `varargs` or `kwargs`.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

// Names and constants point into `tokens`. Expressions lie side by side, so that a long chain of
// them is not destroyed by recursion.
struct Program {
  std::vector<Token> tokens{};
  std::deque<Expression> expressions{};
  Block body{};
};

}  // namespace weft::jinja
