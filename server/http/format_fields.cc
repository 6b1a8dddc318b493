#include "weft/server/http/format_fields.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <utility>

#include "weft/server/frontend/request.h"
#include "weft/server/http/unused_fields.h"

namespace weft::http {
namespace {

using Spec = std::optional<GrammarSpec>;

void set_format(Spec& spec, const Field& field, GrammarSpec::Format format) {
  if (spec) {
    throw InvalidField(field.name(), fmt::format("{} cannot go with {}; give one format",
                                                 field.name(), spec->format_field));
  }
  spec = GrammarSpec{.format = std::move(format), .format_field = field.name()};
}

// vLLM also takes the JSON in a string.
GrammarSpec::JsonSchema read_schema(const Field& schema) {
  return {schema.json().is_string() ? schema.text() : schema.object()};
}

void read_response_format(const Field& field, Spec& spec) {
  Fields format(field);
  const std::string type = format.require("type").one_of({"text", "json_object", "json_schema"});
  if (type == "json_object") set_format(spec, field, GrammarSpec::JsonObject{});
  if (type == "json_schema") {
    Fields details(format.require("json_schema"));
    set_format(spec, field, GrammarSpec::JsonSchema{details.require("schema").object()});
    details.pass_over(kUnusedInJsonSchema);
    details.refuse_the_rest();
  }
  format.refuse_the_rest();
}

void read_vllm_formats(Fields& fields, const std::string& prefix, Spec& spec) {
  if (const auto json = fields.take(prefix + "json")) set_format(spec, *json, read_schema(*json));
  if (const auto regex = fields.take(prefix + "regex")) {
    set_format(spec, *regex, GrammarSpec::Regex{regex->text()});
  }
  if (const auto choice = fields.take(prefix + "choice")) {
    set_format(spec, *choice, GrammarSpec::Choices{choice->texts()});
  }
}

void read_structured_outputs(const Field& field, Spec& spec) {
  Fields outputs(field);
  read_vllm_formats(outputs, "", spec);
  if (const auto object = outputs.take("json_object"); object && object->boolean()) {
    set_format(spec, *object, GrammarSpec::JsonObject{});
  }
  outputs.pass_over(kUnusedInStructuredOutputs);
  outputs.refuse_the_rest();
}

}  // namespace

std::optional<GrammarSpec> read_format(Fields& fields) {
  Spec spec;
  if (const auto format = fields.take("response_format")) read_response_format(*format, spec);
  if (const auto outputs = fields.take("structured_outputs"))
    read_structured_outputs(*outputs, spec);
  read_vllm_formats(fields, "guided_", spec);
  return spec;
}

}  // namespace weft::http
