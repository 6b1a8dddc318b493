// The fields of OpenAI's and vLLM's requests that Weft does not act on. A request may hold one only
// with a value that would not change its answer.
#pragma once

#include "weft/server/http/fields.h"

namespace weft::http {

inline constexpr std::string_view kOtherFormats =
    "a JSON schema, a regex or choices can be enforced";

inline constexpr UnusedField kUnusedInGeneration[] = {
    // Labels, and hints on cost or speed.
    {"user", kAnyValue},
    {"metadata", kAnyValue},
    {"safety_identifier", kAnyValue},
    {"service_tier", kAnyValue},
    {"prediction", kAnyValue},
    {"prompt_cache_key", kAnyValue},
    {"prompt_cache_options", kAnyValue},
    {"prompt_cache_retention", kAnyValue},
    {"request_id", kAnyValue},

    {"store", "[false]"},

    // vLLM's.
    {"use_beam_search", "[false]"},
    {"length_penalty", "[1]"},
    {"early_stopping", "[false]"},
    {"include_stop_str_in_output", "[false]"},
    {"skip_special_tokens", "[true]"},
    {"spaces_between_special_tokens", "[true]"},
    {"truncate_prompt_tokens"},
    {"allowed_token_ids"},
    {"bad_words", "[[]]", "logit_bias can ban single tokens"},
    {"prompt_logprobs", "[]", "/v1/completions gives them for echo with logprobs"},
    {"return_tokens_as_token_ids", "[false]"},
    {"return_token_ids", "[false]"},
    {"priority", "[0]"},
    {"logits_processors", "[[]]"},
    {"guided_grammar", "[]", kOtherFormats},
    {"guided_whitespace_pattern"},
    {"guided_decoding_backend", R"(["auto", "xgrammar"])"},
    {"structural_tag", "[]", kOtherFormats},
    {"kv_transfer_params"},
    {"vllm_xargs", "[{}]"},
};

inline constexpr UnusedField kUnusedInCompletion[] = {
    {"suffix", R"([""])"},
    {"prompt_embeds"},
    {"add_special_tokens", "[true]", "a prompt of token ids is used as it is"},
};

// Those that concern the conversation, and so /tokenize too.
inline constexpr UnusedField kUnusedWithMessages[] = {
    {"documents", "[[]]"},
    {"chat_template", "[]", "the server's --chat-template replaces the model's"},
    {"mm_processor_kwargs", "[{}]"},
};

inline constexpr UnusedField kUnusedInChat[] = {
    {"functions", "[[]]", "tools has taken its place"},
    {"function_call", R"(["none", "auto"])", "tool_choice has taken its place"},

    {"modalities", R"([["text"]])"},
    {"audio"},
    {"moderation"},
    {"web_search_options"},
    {"verbosity", R"(["medium"])"},
    {"include_reasoning", "[true]"},
    {"echo", "[false]"},
    {"add_special_tokens", "[false]"},
};

inline constexpr UnusedField kUnusedInMessage[] = {
    {"audio"},
    {"function_call"},
};

// Anthropic's hint, which gateways put on a tool or on its function.
inline constexpr UnusedField kUnusedInTool[] = {
    {"cache_control", kAnyValue},
};

// The model is not shown a schema, and every schema is strict.
inline constexpr UnusedField kUnusedInJsonSchema[] = {
    {"name", kAnyValue},
    {"description", kAnyValue},
    {"strict", "[true, false]"},
};

inline constexpr UnusedField kUnusedInStructuredOutputs[] = {
    {"grammar", "[]", kOtherFormats},
    {"structural_tag", "[]", kOtherFormats},
    {"whitespace_pattern"},
    {"disable_any_whitespace", "[false]"},
    {"disable_additional_properties", "[false]"},
    {"disable_fallback", "[true, false]"},
};

inline constexpr UnusedField kUnusedInStreamOptions[] = {
    {"include_obfuscation", "[true, false]"},
    {"continuous_usage_stats", "[false]"},
};

inline constexpr UnusedField kUnusedInTokenize[] = {
    {"return_token_strs", "[false]"},
};

}  // namespace weft::http
