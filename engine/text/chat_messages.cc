#include "weft/engine/text/chat_messages.h"

#include <fmt/core.h>

#include <optional>
#include <stdexcept>
#include <vector>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/from_json.h"
#include "weft/engine/text/jinja/unicode.h"

namespace weft {
namespace {

using jinja::Items;
using jinja::Kind;
using jinja::Sandbox;
using jinja::Value;

// Undefined if `object` lacks the key, or is no dict.
Value member(const Value& object, std::string_view key, Sandbox& sandbox) {
  if (!object.is(Kind::kDict)) return {};
  const Value* found = find_entry(object.items(), Value::string(key), sandbox);
  return found == nullptr ? Value() : *found;
}

Value with_member(const Value& object, std::string_view key, const Value& value, Sandbox& sandbox) {
  std::vector<Value> entries(object.items().begin(), object.items().end());
  set_entry(entries, Value::string(key), value, sandbox);
  return sandbox.collection(Kind::kDict, std::move(entries));
}

class Adapter {
 public:
  Adapter(const ContentForms& forms, Sandbox& sandbox) : forms_(forms), sandbox_(sandbox) {}

  Value adapt(const Value& message, size_t index, std::string_view ending) {
    index_ = index;
    if (!message.is(Kind::kDict)) refuse(" must be an object");
    const Value role = member(message, "role", sandbox_);
    if (!role.is(Kind::kString)) refuse(".role must be a string");

    // Templates ask whether a key is there, and clients send null or [] for one that is not.
    jinja::ListBuilder entries(sandbox_);
    for (Items rest = message.items(); !rest.empty(); rest = rest.subspan(2)) {
      const bool calls = rest[0].as_string() == "tool_calls";
      if (calls ? !rest[1].truthy() : rest[1].is(Kind::kNone)) continue;
      entries.add(rest[0]);
      entries.add(calls ? tool_calls(rest[1]) : rest[1]);
    }
    const Value adapted = content(member(message, "content", sandbox_), form_of(role), ending);
    set_entry(entries.items(), Value::string("content"), adapted, sandbox_);
    return entries.finish(Kind::kDict);
  }

 private:
  [[noreturn]] void refuse(std::string_view complaint) const {
    throw std::invalid_argument(fmt::format("messages[{}]{}", index_, complaint));
  }

  ContentForm form_of(const Value& role) const {
    if (const auto found = forms_.find(role.as_string()); found != forms_.end())
      return found->second;
    const auto user = forms_.find("user");
    return user != forms_.end() && user->second == ContentForm::kParts ? ContentForm::kParts
                                                                       : ContentForm::kString;
  }

  Value content(const Value& given, ContentForm form, std::string_view ending) {
    if (given.is_given() && !given.is(Kind::kString) && !given.is(Kind::kList)) {
      refuse(".content must be a string or a list of parts");
    }
    const bool has_parts = given.is(Kind::kList) && given.truthy();
    std::vector<std::string_view> texts;
    if (has_parts) {
      for (const Value& part : given.items()) texts.push_back(text_of(part, texts.size()));
    } else {
      texts.push_back(given.is(Kind::kString) ? given.as_string() : "");
    }
    texts.back() = sandbox_.concatenate(texts.back(), ending).as_string();
    const bool as_parts = form == ContentForm::kEither ? has_parts : form == ContentForm::kParts;
    return as_parts ? parts_of(texts) : joined(texts);
  }

  std::string_view text_of(const Value& part, size_t position) {
    const Value type = member(part, "type", sandbox_);
    if (type.is(Kind::kString) && type.as_string() != "text") {
      refuse(fmt::format(".content[{}] has the type '{}', but only 'text' is supported", position,
                         char_range(type.as_string(), 0, 40, sandbox_)));
    }
    const Value text = member(part, "text", sandbox_);
    if (!type.is(Kind::kString) || !text.is(Kind::kString)) {
      refuse(fmt::format(".content[{}] must be an object with a type and a text", position));
    }
    return text.as_string();
  }

  Value parts_of(const std::vector<std::string_view>& texts) {
    jinja::ListBuilder parts(sandbox_);
    const Value key = Value::string("text");
    for (const std::string_view text : texts) {
      parts.add(
          sandbox_.collection(Kind::kDict, {Value::string("type"), key, key, Value::string(text)}));
    }
    return parts.finish();
  }

  // By line ends, as vLLM joins them.
  Value joined(const std::vector<std::string_view>& texts) {
    if (texts.size() == 1) return Value::string(texts[0]);
    jinja::TextBuilder out(sandbox_);
    for (size_t i = 0; i < texts.size(); ++i) {
      if (i > 0) out.add("\n");
      out.add(texts[i]);
    }
    return out.finish();
  }

  Value tool_calls(const Value& calls) {
    if (!calls.is(Kind::kList)) refuse(".tool_calls must be a list");
    jinja::ListBuilder out(sandbox_);
    for (const Value& call : calls.items()) {
      const Value function = member(call, "function", sandbox_);
      const Value text = member(function, "arguments", sandbox_);
      // What a model wrote may be no JSON, and then stays as it was written.
      const std::optional<Value> arguments =
          text.is(Kind::kString) ? parse_json(text.truthy() ? text.as_string() : "{}", sandbox_)
                                 : std::nullopt;
      out.add(arguments
                  ? with_member(call, "function",
                                with_member(function, "arguments", *arguments, sandbox_), sandbox_)
                  : call);
    }
    return out.finish();
  }

  const ContentForms& forms_;
  Sandbox& sandbox_;
  size_t index_ = 0;
};

struct Trial {
  std::string_view role;
  std::string_view messages;
};

// The role in question says "weft-probe". The user comes first, since the others need one.
constexpr Trial kTrials[] = {
    {"user", R"([{"role": "user", "content": "weft-probe"}])"},
    {"system",
     R"([{"role": "system", "content": "weft-probe"}, {"role": "user", "content": "a"}])"},
    {"assistant",
     R"([{"role": "user", "content": "a"}, {"role": "assistant", "content": "weft-probe"}])"},
    {"tool", R"([{"role": "user", "content": "a"},
                 {"role": "assistant", "tool_calls": [{"id": "123456789", "type": "function",
                                                       "function": {"name": "f", "arguments": {}}}]},
                 {"role": "tool", "name": "f", "tool_call_id": "123456789",
                  "content": "weft-probe"}])"},
};

// A template that takes a list for a string prints it as Python or JSON would.
bool shows_probe(std::string_view prompt) {
  const auto has = [&](std::string_view text) { return prompt.find(text) != std::string::npos; };
  return has("weft-probe") && !has("'text'") && !has("\"text\"");
}

}  // namespace

ContentForms detect_content_forms(
    const std::function<std::string(const Value& messages, Sandbox&)>& render) {
  ContentForms forms;
  for (const Trial& trial : kTrials) {
    const auto takes = [&](ContentForm form) {
      ContentForms tried = forms;
      tried[std::string(trial.role)] = form;
      // A template that loops for ever must not hold up the start.
      Sandbox sandbox({.steps = 1'000'000});
      try {
        return shows_probe(render(
            adapt_messages(*parse_json(trial.messages, sandbox), tried, "", sandbox), sandbox));
      } catch (const std::invalid_argument&) {
        return false;
      }
    };
    const bool string = takes(ContentForm::kString);
    if (takes(ContentForm::kParts)) {
      forms.emplace(trial.role, string ? ContentForm::kEither : ContentForm::kParts);
    } else if (string) {
      forms.emplace(trial.role, ContentForm::kString);
    }
  }
  return forms;
}

Value adapt_messages(const Value& messages, const ContentForms& forms, std::string_view ending,
                     Sandbox& sandbox) {
  if (!messages.is(Kind::kList) || !messages.truthy()) {
    throw std::invalid_argument("messages must be a list of at least one message");
  }
  Adapter adapter(forms, sandbox);
  jinja::ListBuilder out(sandbox);
  const Items all = messages.items();
  for (size_t i = 0; i < all.size(); ++i) {
    out.add(adapter.adapt(all[i], i, i + 1 == all.size() ? ending : ""));
  }
  return out.finish();
}

}  // namespace weft
