"""Tool calls and formats that a grammar enforces, on a model that draws its tokens blindly."""

import json
import os
import signal

import grpc
import jsonschema
import pytest

from harness import FINISH_TOOL_CALLS, wait_until
from http_clients import Client, ask, scrape, tokenize
from puppet import QUESTION, TEMPLATES, Puppet, for_grpc, tool

TOOLS = [
    tool("weather", city={"enum": ["Oslo", "</tool_call>"]}, days={"type": "boolean"}),
    {"type": "function", "function": {"name": "time"}},
]
SCHEMAS = {"weather": TOOLS[0]["function"]["parameters"], "time": {"const": {}}}
BLINDLY = {"temperature": 1, "seed": 1, "n": 12}
OPENING = '\n{"name": "weather", "arguments": '
PIECES = ["Hm.", "Yes", "<tool", "_call>", OPENING, '{"city": 1}}']


@pytest.fixture(scope="module")
def puppet(checkpoint_named):
    return Puppet(checkpoint_named("llama"), PIECES)


@pytest.fixture(scope="module")
def serve_form(serve_for_module, puppet):
    def start(form):
        template = TEMPLATES / f"{form}.jinja"
        return serve_for_module(
            puppet.folder, chat_template=template, max_model_len=4096, max_num_seqs=16
        )

    return start


@pytest.fixture(scope="module")
def server(serve_form):
    return serve_form("hermes")


def without_thought(puppet):
    return {"logit_bias": dict.fromkeys(map(puppet.id_of, ["<think>", "[THINK]"]), -100)}


def names_called(choice, after=""):
    assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", after)
    functions = [call.function for call in choice.message.tool_calls]
    for function in functions:
        jsonschema.validate(json.loads(function.arguments), SCHEMAS[function.name])
    return [function.name for function in functions]


@pytest.mark.parametrize("form", ["hermes", "llama", "mistral_list", "mistral_names"])
def test_required_and_named_calls_fit_their_tools_in_each_form(serve_form, puppet, form):
    client = Client(serve_form(form))
    fields = BLINDLY | without_thought(puppet) | {"tools": TOOLS, "tool_choice": "required"}
    called = [names_called(choice) for choice in client.chat(QUESTION, **fields).choices]
    assert called == list(map(names_called, client.joined_chat(QUESTION, **fields).choices))
    assert {name for names in called for name in names} == {"weather", "time"}
    assert (max(map(len, called)) > 1) == (form != "llama")

    single = client.chat(QUESTION, parallel_tool_calls=False, **fields).choices
    assert {len(names_called(choice)) for choice in single} == {1}
    named = client.chat(QUESTION, **fields | {"tool_choice": TOOLS[1]}).choices
    assert list(map(names_called, named)) == 12 * [["time"]]

    first = puppet.id_of({"hermes": "<tool_call>"}.get(form, "[TOOL_CALLS]"))
    eager = {"logit_bias": {ord("{") if form == "llama" else first: 100}, "max_tokens": 99}
    strict = [tool("time", strict=True)]
    (choice,) = client.chat(QUESTION, tools=strict, parallel_tool_calls=False, **eager).choices
    assert names_called(choice) == ["time"]

    marker = {"hermes": "<tool_call>", "llama": "<|python_tag|>"}.get(form, "[TOOL_CALLS]")
    (choice,) = client.chat(QUESTION, tools=strict, **puppet.says("Hm.", marker)).choices
    assert names_called(choice, after="Hm.") == ["time"]


def test_grpc_forces_a_call_too(server, puppet):
    choice = {"mode": "MODE_REQUIRED", "names": ["weather"], "parallel_calls": False}
    chat = {"messages": QUESTION, "tools": for_grpc(TOOLS[:1]), "tool_choice": choice}
    answer = server.generate(chat, temperature=1, **without_thought(puppet))
    (call,) = answer.tool_calls
    assert answer.finish_reason == FINISH_TOOL_CALLS
    jsonschema.validate(json.loads(call.arguments), SCHEMAS[call.name])


def test_a_strict_tool_is_enforced_although_the_model_need_not_call(server, puppet):
    client = Client(server)
    strict = [tool("weather", strict=True, **SCHEMAS["weather"]["properties"])]
    wrong_call = puppet.says("<tool_call>", OPENING, '{"city": 1}}')
    (loose,) = client.chat(QUESTION, tools=TOOLS, **wrong_call).choices
    assert loose.message.tool_calls[0].function.arguments == '{"city": 1}'
    assert names_called(client.chat(QUESTION, tools=strict, **wrong_call).choices[0]) == ["weather"]
    (text,) = client.chat(QUESTION, tools=strict, **puppet.says("Hm.", "Yes")).choices
    assert (text.message.content, text.finish_reason) == ("Hm.Yes", "stop")
    in_pieces = puppet.says("Hm.", "<tool", "_call>")
    (both,) = client.chat(QUESTION, tools=strict, **in_pieces).choices
    assert names_called(both, after="Hm.") == ["weather"]


@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_a_grammar_starts_after_the_reasoning(server, puppet, opening):
    thought = ["Hm.", "</think>"] if opening else ["<think>", "Hm.", "</think>"]
    fields = puppet.says(*thought, "Yes") | {"chat_template_kwargs": {"opening": opening}}
    (choice,) = Client(server).chat(QUESTION, guided_choice=["Yes!", "No"], **fields).choices
    assert (choice.message.reasoning, choice.message.content) == ("Hm.", "Yes!")
    (choice,) = Client(server).chat(QUESTION, tools=TOOLS, tool_choice=TOOLS[0], **fields).choices
    assert (choice.message.reasoning, names_called(choice)) == ("Hm.", ["weather"])


def test_a_space_after_the_reasoning_is_part_of_the_match(server, puppet):
    fields = puppet.says("<think>", "Hm.", "</think>", "Yes")
    (choice,) = Client(server).chat(QUESTION, guided_choice=[" Yes"], **fields).choices
    assert (choice.message.reasoning, choice.message.content) == ("Hm.", " Yes")


@pytest.mark.parametrize("parser", ["auto", "qwen3"])
def test_a_tag_of_several_tokens_opens_no_reasoning_unless_the_flag_says_so(
    serve, checkpoint_named, parser
):
    folder = checkpoint_named("llama").folder
    server = serve(folder, chat_template=TEMPLATES / "hermes.jinja", reasoning_parser=parser)
    (first,) = tokenize(server, prompt="<", add_special_tokens=False)
    fields = {"guided_choice": ["Y"], "logit_bias": {first: 100}, "max_tokens": 1}
    (choice,) = Client(server).chat(QUESTION, **fields).choices
    assert choice.message.content == ("Y" if parser == "auto" else "<")


def test_a_stop_token_that_blocks_the_grammar_is_the_clients_fault(server):
    fields = {"stop_token_ids": tokenize(server, prompt="b", add_special_tokens=False)}
    reply = ask(server, "/v1/completions", {"prompt": "a", "guided_regex": "ab"} | fields)
    assert (reply.status, reply.error().param) == (400, "stop_token_ids")
    with pytest.raises(grpc.RpcError) as refusal:
        server.generate("a", response_format={"regex": "ab"}, **fields)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_large_schema_is_refused_for_many_choices_and_not_for_one(server):
    schema = {"properties": {f"{i:020}"[::-1]: {"type": "boolean"} for i in range(600)}}
    body = {"prompt": "a", "guided_json": schema, "max_tokens": 3}
    error = ask(server, "/v1/completions", body | {"n": 128}).error()
    assert error.param == "guided_json"
    assert "lower n" in error.message
    assert ask(server, "/v1/completions", body).status == 200


def test_with_tools_and_a_format_the_model_picks(server, puppet):
    fields = {"tools": [tool("time", strict=True)], "guided_choice": ["Yes"]}
    choices = Client(server).chat(QUESTION, **fields, **BLINDLY, **without_thought(puppet)).choices
    assert {choice.message.content for choice in choices} == {"Yes", None}


def test_a_schema_that_cannot_be_enforced_is_refused_only_where_it_would_be(server):
    body = {"messages": QUESTION, "tools": [tool("f", a={"$ref": "#/a"})], "max_tokens": 1}
    assert ask(server, "/v1/chat/completions", body).status == 200
    error = ask(server, "/v1/chat/completions", body | {"tool_choice": "required"}).error()
    assert error.param == "tools"


def test_a_forced_call_goes_on_as_if_its_worker_had_not_been_lost(serve_form, puppet):
    server = serve_form("hermes")
    digits = {"type": "array", "items": {"enum": [*range(10)]}, "minItems": 300, "maxItems": 300}
    tools = [tool("f", digits=digits)]
    chat = {
        "messages": QUESTION,
        "tools": for_grpc(tools),
        "tool_choice": {"mode": "MODE_REQUIRED", "parallel_calls": False},
    }
    settings = {"temperature": 1, "seed": 1, "n": 2} | without_thought(puppet)
    expected = server.generate(chat, **settings)
    before, (worker,) = server.status().generation_tokens, server.worker_pids()
    answer = server.submit(chat, **settings)
    wait_until(lambda: server.status().generation_tokens > before + 100, "the arguments to begin")
    os.kill(worker, signal.SIGKILL)
    assert answer.result() == expected
    assert scrape(server)["weft_requests_resumed_total"] == 1
    for choice in expected.choices:
        arguments = json.loads(choice.tool_calls[0].arguments)
        jsonschema.validate(arguments, tools[0]["function"]["parameters"])
