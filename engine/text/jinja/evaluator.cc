#include "weft/engine/text/jinja/evaluator.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/globals.h"
#include "weft/engine/text/jinja/print.h"

namespace weft::jinja {
namespace {

// Shared, because a macro keeps the scope in which it was defined.
struct Scope;
using ScopePtr = std::shared_ptr<Scope>;

struct Scope {
  ScopePtr outer;
  std::vector<Value> entries{};
};

ScopePtr inside(const ScopePtr& outer) {
  return std::make_shared<Scope>(Scope{outer});
}

constexpr size_t kFreeOperands = 64;

enum class Flow { kNext, kBreak, kContinue };

// Runs an action when a block is left in any way.
template <typename Action>
struct OnExit {
  Action action;
  ~OnExit() { action(); }
};
template <typename Action>
OnExit(Action) -> OnExit<Action>;

class Evaluator {
 public:
  explicit Evaluator(Sandbox& sandbox) : sandbox_(sandbox) {}

  int line() const { return line_; }

  Flow run(const Block& block, const ScopePtr& scope, TextBuilder& out) {
    const Sandbox::Level level(sandbox_);
    for (const Statement& statement : block) {
      line_ = statement.line;
      if (const Flow flow = run(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  Flow run(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
    using enum Statement::Type;
    switch (statement.type) {
      case kOutput:
        print(evaluate(*statement.value, *scope), out);
        break;
      case kSet:
        assign(*statement.target, evaluate(*statement.value, *scope), *scope);
        break;
      case kMacro:
        assign(*statement.target, macro(statement, scope), *scope);
        break;
      case kCallBlock:
        print(call(*statement.value, *scope, macro(statement, scope)), out);
        break;
      case kIf:
        return run_if(statement, scope, out);
      case kFor:
        return run_for(statement, scope, out);
      case kCapture:
        return run_capture(statement, scope, out);
      case kScope:
        return run_scope(statement, scope, out);
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow run_if(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
    for (const Branch& branch : statement.branches) {
      if (branch.condition == nullptr || evaluate(*branch.condition, *scope).truthy()) {
        return run(branch.body, scope, out);
      }
    }
    return Flow::kNext;
  }

  Flow run_for(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
    Items candidates = iterate(evaluate(*statement.value, *scope), sandbox_);
    Loop& loop = sandbox_.loop();
    // A template can keep `loop` in a namespace for longer than these locals live.
    const OnExit detach{[&] { loop.fetch = nullptr; }};
    if (statement.condition == nullptr) {
      loop.items = candidates;
    } else {
      loop.fetch = [&, &passed = sandbox_.storage(0)] {
        if (!take_passing(statement, scope, candidates, passed)) return false;
        loop.items = passed;
        return true;
      };
    }

    const ScopePtr inner = inside(scope);
    // Jinja runs `else` unless some turn reached the end of the body.
    bool completed = false;
    for (size_t index = 0; loop.has(index); ++index) {
      loop.index = index;
      inner->entries.assign({Value::string("loop"), Value::loop(loop)});
      assign(*statement.target, loop.items[index], *inner);
      const Flow flow = run(statement.body, inner, out);
      if (flow == Flow::kBreak) break;
      completed |= flow == Flow::kNext;
    }
    return completed ? Flow::kNext : run(statement.otherwise, inside(scope), out);
  }

  // Moves the next candidate that meets the loop's condition to `passed`.
  bool take_passing(const Statement& loop, const ScopePtr& scope, Items& candidates,
                    std::vector<Value>& passed) {
    Scope inner{scope};
    while (!candidates.empty()) {
      const Value item = candidates.front();
      candidates = candidates.subspan(1);
      assign(*loop.target, item, inner);
      if (!evaluate(*loop.condition, inner).truthy()) continue;
      sandbox_.allocate(sizeof(Value));
      passed.push_back(item);
      return true;
    }
    return false;
  }

  Flow run_capture(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
    TextBuilder text(sandbox_);
    const Flow flow = run(statement.body, inside(scope), text);
    if (flow != Flow::kNext) return flow;
    const Scope filtering{scope, {Value::string(kCapturedText), text.finish()}};
    const Value value = evaluate(*statement.value, filtering);
    if (statement.target == nullptr) {
      print(value, out);
    } else {
      assign(*statement.target, value, *scope);
    }
    return flow;
  }

  Flow run_scope(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
    const ScopePtr inner = inside(scope);
    for (const auto& [target, value] : statement.bindings) {
      assign(*target, evaluate(*value, *scope), *inner);
    }
    return run(statement.body, inner, out);
  }

  void define(std::string_view name, const Value& value, Scope& scope) {
    if (const Value* found = find_entry(scope.entries, Value::string(name), sandbox_)) {
      scope.entries[found - scope.entries.data()] = value;
    } else {
      scope.entries.insert(scope.entries.end(), {Value::string(name), value});
    }
  }

  void assign(const Expression& target, const Value value, Scope& scope) {
    const Sandbox::Level level(sandbox_);
    if (target.type == Expression::Type::kVariable) return define(target.name, value, scope);
    if (target.type == Expression::Type::kAttribute) {
      const Value owner = evaluate(*target.operands[0], scope);
      if (!owner.is(Kind::kNamespace)) owner.refuse("a namespace to set an attribute of");
      return set_entry(owner.as_attributes(), Value::string(target.name), value, sandbox_);
    }
    const Items items = iterate(value, sandbox_);
    if (items.size() != target.operands.size()) {
      fail("expected {} values to unpack, but got {}", target.operands.size(), items.size());
    }
    for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i], scope);
  }

  Value macro(const Statement& definition, const ScopePtr& scope) {
    // Scopes are free for as long as they are brief, but these now last to the end.
    for (const Scope* kept = scope.get(); kept != nullptr; kept = kept->outer.get()) {
      sandbox_.allocate(sizeof(Scope) + kept->entries.size() * sizeof(Value));
    }
    return sandbox_.function([this, &definition, scope](const Arguments& arguments) {
      const ScopePtr inner = inside(scope);
      bind(definition, arguments, *inner);
      TextBuilder out(sandbox_);
      run(definition.body, inner, out);
      return out.finish();
    });
  }

  void bind(const Statement& macro, const Arguments& arguments, Scope& scope) {
    const auto& parameters = macro.bindings;
    const size_t by_position = std::min(parameters.size(), arguments.positional.size());
    const Items varargs = arguments.positional.subspan(by_position);
    if (macro.takes_varargs) {
      define("varargs", sandbox_.collection(Kind::kTuple, {varargs.begin(), varargs.end()}), scope);
    } else if (!varargs.empty()) {
      fail("the macro takes at most {} arguments", parameters.size());
    }

    std::vector<Value> kwargs;
    for (size_t i = 0; i < arguments.named.size(); i += 2) {
      const std::string_view name = arguments.named[i].as_string();
      const auto is_named = [&](const Binding& parameter) {
        return parameter.target->name == name;
      };
      sandbox_.step(parameters.size());
      if (std::any_of(parameters.begin() + by_position, parameters.end(), is_named)) continue;
      if (name == "caller") {
        define(name, arguments.named[i + 1], scope);
      } else if (macro.takes_kwargs) {
        kwargs.insert(kwargs.end(), {arguments.named[i], arguments.named[i + 1]});
      } else {
        fail("the macro takes no argument '{}'", name);
      }
    }
    if (macro.takes_kwargs) define("kwargs", sandbox_.collection(Kind::kDict, kwargs), scope);

    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string_view name = parameters[i].target->name;
      const Value* given = i < by_position
                               ? &arguments.positional[i]
                               : find_entry(arguments.named, Value::string(name), sandbox_);
      const Expression* otherwise = parameters[i].value;
      define(name,
             given != nullptr       ? *given
             : otherwise != nullptr ? evaluate(*otherwise, scope)
                                    : Value::undefined(name),
             scope);
    }
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using enum Expression::Type;
    const Sandbox::Level level(sandbox_);
    const auto operand = [&](size_t i) { return evaluate(*expression.operands[i], scope); };
    line_ = expression.line;
    switch (expression.type) {
      case kConstant:
        return expression.constant;
      case kVariable:
        return look_up(expression.name, scope);
      case kList:
        return sandbox_.collection(Kind::kList, operands(expression, scope));
      case kTuple:
        return sandbox_.collection(Kind::kTuple, operands(expression, scope));
      case kDict:
        return dict(operands(expression, scope));
      case kAttribute:
        return get_attribute(operand(0), expression.name, sandbox_);
      case kItem: {
        const Value owner = operand(0);
        return get_item(owner, operand(1), sandbox_);
      }
      case kSlice: {
        const std::vector<Value> parts = operands(expression, scope);
        return get_slice(parts[0], parts[1], parts[2], parts[3], sandbox_);
      }
      case kCall:
      case kBuiltin:
        return call(expression, scope, {});
      case kNot:
        return Value::boolean(!operand(0).truthy());
      case kAnd:
      case kOr:
        return first_that_is(expression.type == kOr, expression, scope);
      case kArithmetic:
      case kComparison:
        return chain(expression, scope);
      case kConditional:
        return operand(operand(0).truthy() ? 1 : 2);
    }
    return {};
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
      // Names are short, and most differ in their length.
      const Items entries = scope->entries;
      sandbox_.read(entries.size());
      for (size_t i = 0; i < entries.size(); i += 2) {
        if (entries[i].as_string().size() != name.size()) continue;
        sandbox_.read(name.size());
        if (entries[i].as_string() == name) return entries[i + 1];
      }
    }
    return find_global(name, sandbox_);
  }

  std::vector<Value> operands(const Expression& expression, const Scope& scope) {
    // They are brief, but a macro that calls itself holds a set at each level.
    const size_t count = expression.operands.size();
    if (count > kFreeOperands) sandbox_.allocate(count * sizeof(Value));
    std::vector<Value> values;
    values.reserve(count);
    for (const Expression* operand : expression.operands)
      values.push_back(evaluate(*operand, scope));
    line_ = expression.line;
    return values;
  }

  Value dict(Items pairs) {
    std::vector<Value>& entries = sandbox_.storage(0);
    for (size_t i = 0; i < pairs.size(); i += 2)
      set_entry(entries, pairs[i], pairs[i + 1], sandbox_);
    return Value::collection(Kind::kDict, entries);
  }

  // Or else the last.
  Value first_that_is(bool truthy, const Expression& expression, const Scope& scope) {
    Value value;
    for (const Expression* operand : expression.operands) {
      value = evaluate(*operand, scope);
      if (value.truthy() == truthy) break;
    }
    return value;
  }

  Value chain(const Expression& expression, const Scope& scope) {
    const bool compares = expression.type == Expression::Type::kComparison;
    Value left = evaluate(*expression.operands[0], scope);
    Value result;
    for (size_t i = 0; i < expression.operators.size(); ++i) {
      const Value right = evaluate(*expression.operands[i + 1], scope);
      result = operate(expression.operators[i], left, right, sandbox_);
      if (compares && !result.truthy()) break;
      left = compares ? right : result;
    }
    return result;
  }

  Value call(const Expression& expression, const Scope& scope, const Value& caller) {
    std::vector<Value> values = operands(expression, scope);
    const size_t first_named = values.size() - expression.named;
    if (caller.is_defined()) values.insert(values.end(), {Value::string("caller"), caller});
    const Arguments arguments{.positional = Items(values).subspan(1, first_named - 1),
                              .named = Items(values).subspan(first_named)};
    if (expression.builtin != nullptr) return expression.builtin({values[0], arguments, sandbox_});
    if (expression.type == Expression::Type::kBuiltin) {
      fail("the filter or test '{}' is not supported", expression.name);
    }
    if (values[0].is(Kind::kFunction)) return values[0].as_function()(arguments);
    const Expression& callee = *expression.operands[0];
    if (callee.type == Expression::Type::kAttribute && !values[0].is_defined()) {
      fail("the method '{}' is not supported on this value", callee.name);
    }
    values[0].refuse("a function");
  }

  Sandbox& sandbox_;
  int line_ = 1;
};

}  // namespace

std::string render(const Program& program, Items variables, Sandbox& sandbox) {
  Evaluator evaluator(sandbox);
  try {
    TextBuilder out(sandbox);
    const auto given =
        std::make_shared<Scope>(Scope{nullptr, {variables.begin(), variables.end()}});
    evaluator.run(program.body, inside(given), out);
    return out.release();
  } catch (const Error& error) {
    fail_at(evaluator.line(), error.what());
  }
}

}  // namespace weft::jinja
