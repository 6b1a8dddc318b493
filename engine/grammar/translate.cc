#include "weft/engine/grammar/translate.h"

#include <fmt/core.h>

#include <algorithm>

#include "weft/engine/grammar/regex.h"
#include "weft/engine/grammar/schema_rules.h"
#include "weft/engine/grammar/spelling.h"
#include "weft/engine/grammar/token_table.h"
#include "weft/engine/text/utf8.h"

namespace weft {
namespace grammar {
namespace {

constexpr std::string_view kAnyObject = R"({"type": "object"})";
constexpr double kFewScans = 16;
constexpr std::size_t kShortGrammarBytes = 128 << 10;

class Translator {
 public:
  Translator(const GrammarSpec& spec, const TokenTable& tokens) : spec_(spec), tokens_(tokens) {}

  Translation run() {
    try {
      return translate();
    } catch (const std::invalid_argument& refusal) {
      throw GrammarError(field_,
                         fmt::format("{} cannot be enforced: {}", subject_, refusal.what()));
    }
  }

 private:
  Translation translate() {
    blame_whole();
    if (key_of(spec_).size() > kMaxSpecBytes) {
      throw Refusal(fmt::format("it is too large: the limit is {} bytes", kMaxSpecBytes));
    }
    Alternatives answers;
    if (spec_.format) {
      field_ = subject_ = spec_.format_field;
      answers.push_back({std::visit([&](const auto& one) { return answer(one); }, *spec_.format)});
    }
    if (spec_.tool_calls) answers.push_back({answer(*spec_.tool_calls)});
    blame_whole();

    Translation result{.field = field_};
    Term root = rules_.add(std::move(answers));
    if (spec_.reasoning) {
      result.reasoning_end = tokens_.spell_marker(spec_.reasoning->end);
      result.starts_in_reasoning = spec_.reasoning->begin.empty();
      if (result.reasoning_end->empty()) throw Refusal("the end of reasoning has no marker");
      root = after_reasoning(root);
    }
    if (!rules_.productive()[root.rule]) throw Refusal("no text meets it");
    Ebnf ebnf = rules_.ebnf(root);
    result.ebnf = std::move(ebnf.text);
    result.states_times_rules = ebnf.states_times_rules;
    result.is_slow_to_compile =
        rules_.scans() > kFewScans || result.ebnf.size() > kShortGrammarBytes;
    return result;
  }

  void blame_whole() { field_ = subject_ = spec_.tool_calls ? "tools" : spec_.format_field; }

  Term marker(std::string_view text) { return rules_.text(tokens_.spell_marker(text)); }
  Term end() { return rules_.text(tokens_.spellings()[tokens_.end_of_answer()]); }

  // The matcher reads the reasoning itself, and xgrammar sees none of it.
  Term after_reasoning(const Term& answer) {
    Alternatives ways{{answer}};
    for (const char* pause : {"\n", "\n\n"}) ways.push_back({rules_.text(pause), answer});
    Term paused = rules_.add(std::move(ways));
    if (spec_.reasoning->begin.empty()) return paused;
    const Term start = rules_.text(tokens_.spellings()[tokens_.start_of_reasoning()]);
    return rules_.add({{answer}, {marker(spec_.reasoning->begin), start, paused}});
  }

  // Many vocabularies start a text with a space.
  Term json_answer(std::string_view schema) {
    const Term value = schemas_.add(schema);
    return rules_.add({{value, end()}, {rules_.text(" "), value, end()}});
  }

  Term answer(const GrammarSpec::JsonObject& /*any*/) { return json_answer(kAnyObject); }
  Term answer(const GrammarSpec::JsonSchema& schema) { return json_answer(schema.json); }

  Term answer(const GrammarSpec::Regex& regex) {
    require_utf8(regex.pattern, "it");
    return spell_answer(with_length(texts_matching(regex.pattern, effort_), {}, effort_), rules_);
  }

  Term answer(const GrammarSpec::Choices& choices) {
    if (choices.texts.empty()) throw Refusal("the list is empty");
    Alternatives ways;
    for (const std::string& text : choices.texts) {
      require_utf8(text, "a choice");
      if (!(CharSet::of(code_points(text)) - text_chars()).empty()) {
        throw Refusal("a choice has one of the characters U+0000 to U+0004");
      }
      ways.push_back({rules_.text(text + kEndByte)});
    }
    return rules_.add(std::move(ways));
  }

  Term answer(const GrammarSpec::ToolCalls& calls) {
    Alternatives ways;
    field_ = "tools";
    for (const GrammarSpec::ToolCalls::Tool& tool : calls.tools) {
      subject_ = fmt::format("the parameters of the tool {}", excerpt(tool.name));
      const Term arguments =
          schemas_.add_arguments(tool.schema_json.empty() ? kAnyObject : tool.schema_json);
      ways.push_back({marker(tool.begin), arguments, marker(tool.end)});
    }
    blame_whole();
    const Term call = rules_.add(std::move(ways));
    const Term rest = rules_.declare();
    Alternatives rests{{marker(calls.suffix), end()}};
    if (calls.several) rests.push_back({marker(calls.separator), call, rest});
    rules_.define(rest, std::move(rests));

    std::string_view prefix = calls.prefix;
    const bool is_marked = prefix.starts_with(calls.end_of_text);
    if (is_marked) prefix.remove_prefix(calls.end_of_text.size());
    Term all = rules_.add({{marker(prefix), call, rest}});
    if (calls.end_of_text.empty()) return all;
    if (is_marked) return text_up_to(calls.end_of_text, all, {});
    CharSet openers;
    for (const GrammarSpec::ToolCalls::Tool& tool : calls.tools) {
      openers = openers | CharSet::of(code_points(calls.prefix + tool.begin).substr(0, 1));
    }
    return text_up_to(calls.end_of_text, all, openers);
  }

  // Text that ends the answer, or has `sign` and then `calls`. One that opens with one of `openers`
  // is `calls`. No rule ends before the answer does, or xgrammar would try most tokens in each
  // mask.
  Term text_up_to(const std::string& sign, const Term& calls, const CharSet& openers) {
    const std::string spelled = tokens_.spell_marker(sign);
    const std::u32string letters = code_points(sign);
    std::vector<Term> places;  // By how much of the sign the text ends with.
    while (places.size() < letters.size()) places.push_back(rules_.declare());
    places.push_back(calls);

    const auto ways_at = [&](std::size_t place, const CharSet& taken) {
      const CharSet first = CharSet::of(letters.front());
      const CharSet next = CharSet::of(letters[place]);
      const CharSet others = text_chars() - first - next - taken;
      rules_.count_scan(others, text_chars());
      Alternatives ways{
          {end()}, {Rules::one_of(others), places[0]}, {Rules::one_of(next), places[place + 1]}};
      if (place > 0) ways.push_back({Rules::one_of(first), places[1]});
      if (spelled != sign) ways.push_back({rules_.text(spelled), calls});
      return ways;
    };
    for (std::size_t i = 0; i < letters.size(); ++i) rules_.define(places[i], ways_at(i, {}));
    if (openers.empty()) return places.front();

    const CharSet blanks = CharSet::of(U" \t\r\n");
    Term opening = rules_.declare();
    Alternatives ways = ways_at(0, openers | blanks);
    ways.push_back({Rules::one_of(blanks), opening});
    ways.push_back({calls});
    rules_.define(opening, std::move(ways));
    return opening;
  }

  const GrammarSpec& spec_;
  const TokenTable& tokens_;
  Effort effort_;
  Rules rules_{effort_};
  SchemaRules schemas_{rules_, effort_};
  // What a refusal is about.
  std::string field_;
  std::string subject_;
};

}  // namespace
}  // namespace grammar

Translation translate(const GrammarSpec& spec, const grammar::TokenTable& tokens) {
  return grammar::Translator(spec, tokens).run();
}

std::string key_of(const GrammarSpec& spec) {
  std::string key;
  const auto add = [&](char kind, const auto&... texts) {
    key += kind;
    (key.append(std::to_string(texts.size())).append(":").append(texts), ...);
  };
  if (const auto& format = spec.format) {
    add(static_cast<char>('A' + format->index()), spec.format_field);
    if (const auto* one = std::get_if<GrammarSpec::JsonSchema>(&*format)) add('v', one->json);
    if (const auto* one = std::get_if<GrammarSpec::Regex>(&*format)) add('v', one->pattern);
    if (const auto* choices = std::get_if<GrammarSpec::Choices>(&*format)) {
      for (const std::string& text : choices->texts) add('v', text);
    }
  }
  if (const auto& calls = spec.tool_calls) {
    add(calls->several ? 's' : 'o', calls->prefix, calls->separator, calls->suffix,
        calls->end_of_text);
    for (const auto& [name, begin, schema, end] : calls->tools) add('t', name, begin, schema, end);
  }
  if (spec.reasoning) add('r', spec.reasoning->begin, spec.reasoning->end);
  return key;
}

}  // namespace weft
