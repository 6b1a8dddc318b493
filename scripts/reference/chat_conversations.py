"""The conversations that chat templates are tried on, and what transformers makes of them."""

import json
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

DATA = Path(__file__).resolve().parents[2] / "tests/data"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

Json = dict[str, Any]


def say(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(identifier: str, name: str, **arguments: Any) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


def result(identifier: str, name: str, content: str) -> Json:
    return say("tool", content, tool_call_id=identifier, name=name)


def tool(name: str, description: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "weather",
        'Tomorrow\'s "weather" in °C, <if known> & stored',
        town={"type": "string", "description": "Such as Tromsø"},
        unit={"type": "string", "description": "The scale", "enum": ["C", "F"], "default": "C"},
        days={"type": "integer", "description": "How far ahead", "maximum": 2**64 - 1},
    ),
    tool(
        "order",
        "Orders yarn.\nOnce only.",
        skeins={
            "type": "array",
            "description": "What to order",
            "items": {
                "type": "object",
                "properties": {"grams": {"type": "number", "description": "Net", "minimum": 0.5}},
                "additionalProperties": False,
            },
        },
    ),
]
SYSTEM = say("system", "Answer in few words.")
QUESTION = say("user", "What is a weft?")
TURNS = [QUESTION, say("assistant", "The crosswise thread."), say("user", "And the warp?")]
WEATHER = call("call00001", "weather", town="Tromsø", days=2)
ORDER = call("call00002", "order", skeins=[{"grams": 1e2}, {}], rush=True, note=None)
CALLED = [QUESTION, say("assistant", "", tool_calls=[WEATHER])]
ANSWERED = [*CALLED, result("call00001", "weather", '{"low": -3.5}')]
THOUGHT = say("assistant", "<think>\nAcross, not along.\n</think>\n\nThe crosswise thread.")

CONVERSATIONS: dict[str, Json] = {
    "one_turn": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION]},
    "several_turns": {"messages": TURNS},
    "several_turns_with_system": {"messages": [SYSTEM, *TURNS]},
    "no_generation_prompt": {"messages": TURNS[:2], "add_generation_prompt": False},
    "roles_out_of_turn": {"messages": [QUESTION, QUESTION, SYSTEM]},
    "empty_content": {"messages": [say("system", ""), say("user", "")]},
    "unicode": {
        "messages": [
            say("system", "\u3000 Straße \u00a0"),
            say("user", "\n 织工 🧵 👨\u200d👩\u200d👧 e\u0301 '\"\\ {{ x }} {% y %}\r\n\t\u2028"),
        ]
    },
    "continued": {
        "messages": [QUESTION, say("assistant", "It is the ")],
        "add_generation_prompt": False,
        "continue_final_message": True,
    },
    "tools": {"messages": [QUESTION], "tools": TOOLS},
    "tools_with_system": {"messages": [SYSTEM, *TURNS], "tools": TOOLS},
    "tool_call": {"messages": CALLED, "tools": TOOLS, "add_generation_prompt": False},
    "tool_result": {"messages": ANSWERED, "tools": TOOLS},
    "tool_round": {"messages": [*ANSWERED, say("assistant", "Cold."), QUESTION], "tools": TOOLS},
    "parallel_tool_calls": {
        "messages": [
            QUESTION,
            say("assistant", "Let me see.", tool_calls=[WEATHER, ORDER]),
            result("call00001", "weather", "snow"),
            result("call00002", "order", "sent"),
        ],
        "tools": TOOLS,
    },
    "earlier_thinking": {"messages": [QUESTION, THOUGHT, QUESTION]},
    "last_thinking": {"messages": [QUESTION, THOUGHT], "add_generation_prompt": False},
    "reasoning_field": {
        "messages": [QUESTION, say("assistant", "A thread.", reasoning_content="Across.")],
        "add_generation_prompt": False,
    },
    "thinking_on": {"messages": TURNS, "variables": {"enable_thinking": True}},
    "thinking_off": {"messages": TURNS, "variables": {"enable_thinking": False}},
}


def tokenizer_with(template: str) -> Any:
    """A tokenizer that has the template and SPECIAL_TOKENS. Its vocabulary plays no part."""
    vocabulary = str(DATA / "tokenizers/gpt2/tokenizer.json")
    return PreTrainedTokenizerFast(
        tokenizer_file=vocabulary, chat_template=template, **SPECIAL_TOKENS
    )


def render(tokenizer: Any, conversation: Json) -> Json:
    """{"prompt": ...}, or {"error": ...} if the template fails in any way."""
    arguments = {"add_generation_prompt": True, **json.loads(json.dumps(conversation))}
    messages, variables = arguments.pop("messages"), arguments.pop("variables", {})
    try:
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, **arguments, **variables)
    except Exception as error:
        return {"error": str(error)}
    return {"prompt": prompt}
