// Brings messages from OpenAI's form into the one that a template expects.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft {

// How a template takes a message's content.
enum class ContentForm { kString, kParts, kEither };

// By role. Any other role's content is given as the user's is, or as a string if both will do.
using ContentForms = std::map<std::string, ContentForm, std::less<>>;

// Finds them by trial. `render` makes a prompt of messages, or throws std::invalid_argument.
ContentForms detect_content_forms(
    const std::function<std::string(const jinja::Value& messages, jinja::Sandbox&)>& render);

// Adds `ending` to the last message's text. Throws std::invalid_argument, naming what is malformed.
jinja::Value adapt_messages(const jinja::Value& messages, const ContentForms& forms,
                            std::string_view ending, jinja::Sandbox& sandbox);

}  // namespace weft
