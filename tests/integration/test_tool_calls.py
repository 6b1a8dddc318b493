"""Tool calls and reasoning that the model is free to write, over both APIs."""

import json
import re

import grpc
import pytest

from harness import FINISH_TOOL_CALLS, flags
from http_clients import Client, ask, tokenize
from puppet import MARKERS, QUESTION, TEMPLATES, Puppet, for_grpc, tool

CHAT = "/v1/chat/completions"
TOOLS = [tool("weather", city={"type": "string"}), tool("time")]
OSLO = ["{", '"city": "Os', 'lo", "days": {"n": 1', "2}}"]
ARGUMENTS = "".join(OSLO)
THOUGHT = ["<think>", "\nHm.\n\nYes.\n", "</think>", "\n\n"]
HERMES = ["<tool_call>", '\n{"name": "weather", "arguments": ', *OSLO, "}\n", "</tool_call>"]
# Its markers are ordinary text, and cut in the middle.
SECOND = ["\n<tool", '_call>{"name": "time", "arguments": {}}</tool_', "call>"]
CALLS = {
    "hermes": HERMES,
    "llama": ["<|python_tag|>", '{"name": "weather", "parameters": ', *OSLO, "}"],
    "mistral_list": ["[TOOL_CALLS]", ' [{"name": "weather", "arguments": ', *OSLO, "}]"],
    "mistral_names": ["[TOOL_CALLS]", "weather", "[CALL_ID]", "123456789", "[ARGS]", *OSLO],
}
PIECES = {*THOUGHT, *SECOND, "Wait.", " Stop.", *(p for call in CALLS.values() for p in call)}


@pytest.fixture(scope="module")
def puppet(checkpoint_named):
    return Puppet(checkpoint_named("llama"), PIECES - set(MARKERS))


@pytest.fixture(scope="module")
def serve_form(serve_for_module, puppet):
    def start(form, **options):
        template = TEMPLATES / f"{form}.jinja"
        return serve_for_module(
            puppet.folder, chat_template=template, max_model_len=1024, **options
        )

    return start


@pytest.fixture(scope="module")
def server(serve_form):
    return serve_form("hermes")


def summary(choice):
    message = choice.message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
    assert getattr(message, "reasoning", None) == getattr(message, "reasoning_content", None)
    return getattr(message, "reasoning", ""), message.content or "", calls, choice.finish_reason


def answer(server, messages=QUESTION, **fields):
    """Reasoning, text, calls and finish reason, which a stream and every choice must share."""
    client = Client(server)
    fields = {"tools": TOOLS, "n": 2, "seed": 1} | fields
    whole = client.chat(messages, **fields).choices
    joined = client.joined_chat(messages, **fields).choices
    ids = [[call.id for c in way for call in c.message.tool_calls or []] for way in (whole, joined)]
    assert ids[0] == ids[1]
    assert len(set(ids[0])) == len(ids[0])
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", one) for one in ids[0])
    first, *others = map(summary, [*whole, *joined])
    assert others == 3 * [first]
    return first


def prompt_of(server, messages, **fields):
    tokens = tokenize(server, messages=messages, **fields)
    return ask(server, "/detokenize", {"tokens": tokens}).json()["prompt"]


def a_round(call_id):
    function = {"arguments": '{"city": "Oslo"}', "name": "weather", "parsed_arguments": {}}
    call = {"function": function, "id": call_id, "type": "function"}
    return [
        *QUESTION,
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "4"},
    ]


@pytest.mark.parametrize(
    ("form", "parsers"),
    [
        ("hermes", ("hermes", "qwen3")),
        ("llama", ("llama3_json", "")),
        ("mistral_list", ("mistral", "")),
        ("mistral_names", ("mistral", "mistral")),
    ],
)
def test_each_form_is_detected_and_read(serve_form, puppet, form, parsers):
    server = serve_form(form)
    model = server.status().model
    assert (model.tool_call_parser, model.reasoning_parser) == parsers
    said = answer(server, a_round("call_from_elsewhere"), **puppet.says("Wait.", *CALLS[form]))
    assert said == ("", "Wait.", [("weather", ARGUMENTS)], "tool_calls")


def test_flags_override_what_is_detected(serve_form, puppet):
    options = {"tool_call_parser": "mistral", "reasoning_parser": "none"}
    kwargs = json.dumps({"opening": "Well,"})
    server = serve_form(
        "hermes", enable_auto_tool_choice=True, default_chat_template_kwargs=kwargs, **options
    )
    said = answer(server, **puppet.says("<think>", "Wait.", "</think>", *CALLS["mistral_list"]))
    assert said == ("", "Wait.", [("weather", ARGUMENTS)], "tool_calls")
    assert prompt_of(server, QUESTION).endswith("Well,")
    assert prompt_of(server, QUESTION, chat_template_kwargs={"opening": "So"}).endswith("\nSo")


@pytest.mark.parametrize(
    "flag", ["tool_call_parser", "reasoning_parser", "default_chat_template_kwargs"]
)
def test_a_wrong_value_of_a_flag_is_a_wrong_command_line(build, puppet, flag):
    result = build.run("serve", puppet.folder, *flags(**{flag: "pythonic"}))
    assert result.returncode == 2
    assert flag.replace("_", "-") in result.stderr


def test_reasoning_text_and_parallel_calls_come_apart(server, puppet):
    settings = puppet.says(*THOUGHT, "Wait.", *HERMES, *SECOND)
    calls = [("weather", ARGUMENTS), ("time", "{}")]
    assert answer(server, **settings) == ("Hm.\n\nYes.", "Wait.", calls, "tool_calls")
    assert answer(server, parallel_tool_calls=False, **settings)[2:] == (calls[:1], "tool_calls")

    reply = Client(server).chat(QUESTION, tools=TOOLS, logprobs=True, **settings)
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3
    assert len(reply.choices[0].logprobs.content) == reply.usage.completion_tokens


def test_a_chat_without_reasoning_counts_none(server, puppet):
    tools = [TOOLS[0] | {"cache_control": {"type": "ephemeral"}}]
    reply = Client(server).chat(QUESTION, tools=tools, **puppet.says("Wait."))
    assert reply.usage.completion_tokens_details.reasoning_tokens == 0


def test_reasoning_effort_reaches_the_template(serve, puppet):
    server = serve(
        puppet.folder,
        chat_template="{{ reasoning_effort }} {{ enable_thinking }}",
        default_chat_template_kwargs='{"enable_thinking": false}',
    )
    assert prompt_of(server, QUESTION) == " False"
    assert prompt_of(server, QUESTION, reasoning_effort="low") == "low True"
    assert prompt_of(server, QUESTION, reasoning_effort="none") == "none False"
    own = {"chat_template_kwargs": {"enable_thinking": True}}
    assert prompt_of(server, QUESTION, reasoning_effort="none", **own) == "none True"


def test_a_message_of_calls_alone_has_no_content(server, puppet):
    (choice,) = Client(server).chat(QUESTION, tools=TOOLS, **puppet.says(*HERMES)).choices
    assert choice.message.content is None


def test_grpc_gives_the_same_answer_and_prompt(server, puppet):
    settings = puppet.says(*THOUGHT, "Wait.", *HERMES, *SECOND)
    chat = {"messages": QUESTION, "tools": for_grpc(TOOLS)}
    whole = server.generate(chat, **settings)
    assert (whole.reasoning, whole.text) == ("Hm.\n\nYes.", "Wait.")
    assert (whole.finish_reason, whole.usage.reasoning_tokens) == (FINISH_TOOL_CALLS, 3)
    calls = [(call.index, call.name, call.arguments) for call in whole.tool_calls]
    assert calls == [(0, "weather", ARGUMENTS), (1, "time", "{}")]
    stretches = [call for more in server.stream(chat, **settings) for call in more.tool_calls]
    assert "".join(call.arguments for call in stretches if call.index == 0) == ARGUMENTS
    assert [call.name for call in stretches if call.id] == ["weather", "time"]

    call = {"id": "1", "name": "weather", "arguments": '{"city": "Oslo"}'}
    chat["messages"] = a_round("1")
    chat["messages"][1] |= {"tool_calls": [call]}
    ids = server.call("Tokenize", chat=chat).token_ids
    assert ids == tokenize(server, messages=a_round("1"), tools=TOOLS)


def test_the_template_gets_tools_calls_and_reasoning(server):
    prompt = prompt_of(server, a_round("1"), tools=TOOLS)
    assert json.dumps([one["function"] for one in TOOLS]) in prompt
    assert '</think><tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n' in prompt
    assert prompt_of(server, QUESTION, tools=TOOLS, tool_choice="none") == prompt_of(
        server, QUESTION
    )


def test_a_call_that_is_cut_off_or_not_allowed_loses_no_text(server, puppet):
    settings = puppet.says(*HERMES)
    assert answer(server, max_tokens=2, **settings) == ("", "".join(HERMES[:2]), [], "length")
    assert answer(server, max_tokens=4, **settings)[2:] == ([("weather", '{"city": "Os')], "length")
    assert answer(server, **puppet.says(*HERMES[:4]))[3] == "stop"
    only_time = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]}}
    assert answer(server, tool_choice=only_time, **settings) == ("", "".join(HERMES), [], "stop")


def test_a_stop_string_in_a_call_that_is_cut_off_ends_nothing(server, puppet):
    said = answer(server, max_tokens=2, stop=["\n"], **puppet.says(*HERMES))
    assert said == ("", "".join(HERMES[:2]), [], "length")
    said = answer(server, max_tokens=len(HERMES) + 1, stop=["<"], **puppet.says(*HERMES, *SECOND))
    assert said == ("", "<tool", [("weather", ARGUMENTS)], "length")


def test_what_the_model_leaves_of_a_call_is_text_to_stop_strings(server, puppet):
    said = answer(server, stop=["weather"], **puppet.says(*HERMES[:2]))
    assert said == ("", '<tool_call>\n{"name": "', [], "stop")


def test_stop_strings_see_only_the_text(server, puppet):
    settings = puppet.says(*THOUGHT, *HERMES, "Wait.", " Stop.")
    said = answer(server, stop=["\n", "city", " Stop"], **settings)
    assert said == ("Hm.\n\nYes.", "Wait.", [("weather", ARGUMENTS)], "tool_calls")


@pytest.mark.parametrize(
    ("last", "fields", "is_open"),
    [
        ([], {"chat_template_kwargs": {"opening": "<think>\n"}}, True),
        ([], {"chat_template_kwargs": {"opening": "<think></think>"}}, False),
        ([{"role": "user", "content": "<think>"}], {}, False),
        ([{"role": "assistant", "content": "<think>So"}], {"continue_final_message": True}, True),
        ([{"role": "assistant", "content": "So"}], {"continue_final_message": True}, False),
    ],
)
def test_the_prompt_may_have_opened_the_reasoning(server, puppet, last, fields, is_open):
    said = answer(server, QUESTION + last, **fields, **puppet.says("Wait.", " Stop."))
    assert said[:2] == (("Wait. Stop.", "") if is_open else ("", "Wait. Stop."))


def test_a_completion_is_not_taken_apart(server, puppet):
    assert Client(server).text("a", **puppet.says("<think>", "Wait.", "</think>")) == "Wait."


def test_weft_chat_shows_the_reasoning_aside(build, checkpoint_named, serve):
    # Of equal logits the first wins, and the penalty moves it on: the answer counts up in bytes.
    puppet = Puppet(checkpoint_named("llama"))
    server = serve(puppet.folder, chat_template=TEMPLATES / "hermes.jinja")
    kwargs = json.dumps({"opening": "<think>"})
    options = {"temperature": 0, "presence_penalty": 2, "max_tokens": 70, "quick": "Hi"}
    result = build.run(
        "chat", *flags(server=server.address, chat_template_kwargs=kwargs, **options)
    )
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.endswith("ABCDE\n\n")


def function(**fields):
    return {"type": "function", "function": fields}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": TOOLS[0]}, "tools"),
        ({"tools": 2 * TOOLS}, "tools"),
        ({"tools": [function(name=f"f{i}") for i in range(1025)]}, "tools"),
        ({"tools": [function(name='a"b')]}, "tools"),
        ({"tools": [function(name="f", parameters={"type": "array"})]}, "tools"),
        ({"tools": [function(name="f", paramters={})]}, "tools[0].function.paramters"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"type": "function", "name": "f"}]}, "tools[0].function"),
        ({"tool_choice": "any"}, "tool_choice"),
        ({"tool_choice": function(name="other")}, "tool_choice"),
        ({"tool_choice": "required", "tools": []}, "tool_choice"),
        ({"parallel_tool_calls": "no"}, "parallel_tool_calls"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{}]}]},
            "messages[0].tool_calls[0].function",
        ),
    ],
)
def test_a_bad_field_is_named(server, fields, param):
    error = ask(server, CHAT, {"messages": QUESTION, "tools": TOOLS} | fields).error()
    assert error.param == param
    assert param in error.message or "parameters of the tool" in error.message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [{"name": "f", "parameters": "{"}]}, "not valid JSON"),
        ({"tools": [{"name": "f", "parameters": "[" * 10_000}]}, "nested more than"),
        ({"tool_choice": {"mode": 9}}, "mode 9 of tool_choice"),
    ],
)
def test_grpc_refuses_what_json_cannot_even_say(server, fields, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        server.generate({"messages": QUESTION} | fields)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in refusal.value.details()


@pytest.mark.parametrize(
    ("template", "way_out"),
    [("{{ messages[0].content }}", "--chat-template"), ("{{ tools }}", "--tool-call-parser")],
)
def test_tools_are_refused_where_they_could_not_work(serve, puppet, template, way_out):
    server = serve(puppet.folder, chat_template=template)
    body = {"messages": QUESTION, "tools": TOOLS, "max_tokens": 1}
    error = ask(server, CHAT, body).error()
    assert error.param == "tools"
    assert way_out in error.message
    assert ask(server, CHAT, body | {"tool_choice": "none"}).status == 200
