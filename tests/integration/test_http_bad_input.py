"""What HTTP refuses, and that it names the cause; and what it lets pass."""

import json
import socket

import pytest

from harness import flags
from http_clients import Client, ask

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
BODIES = {
    COMPLETIONS: {"prompt": [1], "max_tokens": 2, "temperature": 0},
    CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "temperature": 0},
    "/tokenize": {"prompt": "Hi"},
    "/detokenize": {"tokens": [1]},
}
MAX_BODY_BYTES = 8 << 20
TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.fixture(scope="module")
def server(serve_for_module, shared_llama):
    return serve_for_module(shared_llama.folder, tp=2, chat_template="{{ messages[0].content }}")


def send(server, path, **fields):
    return ask(server, path, BODIES[path] | fields)


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (COMPLETIONS, {"prompt": None}, "prompt"),
        (COMPLETIONS, {"prompt": 5}, "prompt"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": ["a", 1]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": [[1], [2, 2.5]]}, "prompt[1][1]"),
        (COMPLETIONS, {"prompt": [2**64]}, "prompt[0]"),
        (COMPLETIONS, {"model": 5}, "model"),
        (COMPLETIONS, {"max_tokens": "5"}, "max_tokens"),
        (COMPLETIONS, {"temperature": True}, "temperature"),
        (COMPLETIONS, {"stream": "true"}, "stream"),
        (COMPLETIONS, {"logprobs": True}, "logprobs"),
        (COMPLETIONS, {"seed": 0.5}, "seed"),
        (COMPLETIONS, {"stop": 5}, "stop"),
        (COMPLETIONS, {"stop": ["a", None]}, "stop[1]"),
        (COMPLETIONS, {"logit_bias": [1]}, "logit_bias"),
        (COMPLETIONS, {"logit_bias": {"1x": 1}}, "logit_bias"),
        (COMPLETIONS, {"logit_bias": {"1": "1"}}, "logit_bias.1"),
        (COMPLETIONS, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        (CHAT, {"messages": "Hi"}, "messages"),
        (CHAT, {"messages": ["Hi"]}, "messages[0]"),
        (CHAT, {"messages": [{"content": "Hi"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user", "text": "Hi"}]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "assistant", "text": "Hi"}]}, "messages[0].content"),
        (CHAT, {"logprobs": 5}, "logprobs"),
        (CHAT, {"top_logprobs": 5}, "top_logprobs"),
        (CHAT, {"chat_template_kwargs": []}, "chat_template_kwargs"),
        ("/tokenize", {"messages": []}, "prompt"),
        ("/detokenize", {"tokens": "a"}, "tokens"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(server, path, fields, param):
    error = send(server, path, **fields).error()
    assert (error.param, error.type) == (param, "invalid_request_error")
    assert param in error.message


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        (COMPLETIONS, "suffix", "end"),
        (COMPLETIONS, "best_of", 2),
        (COMPLETIONS, "use_beam_search", True),
        (COMPLETIONS, "skip_special_tokens", False),
        (COMPLETIONS, "guided_grammar", "root ::= 'a'"),
        (COMPLETIONS, "temprature", 1),
        (COMPLETIONS, "top_logprobs", 1),
        (CHAT, "tools", [TOOL]),
        (CHAT, "tool_choice", "required"),
        (CHAT, "functions", [TOOL["function"]]),
        (CHAT, "reasoning_effort", "great"),
        (CHAT, "modalities", ["text", "audio"]),
        (CHAT, "store", True),
        (CHAT, "echo", True),
        (CHAT, "chat_template", "x"),
        (CHAT, "chat_template_kwargs", {"add_generation_prompt": False}),
        ("/tokenize", "return_token_strs", True),
        ("/detokenize", "unheard_of", 0),
    ],
)
def test_an_unsupported_field_that_would_change_the_answer_is_refused(server, path, name, value):
    error = send(server, path, **{name: value}).error()
    assert error.param == name
    assert name in error.message


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"user": "u", "best_of": 1, "suffix": "", "length_penalty": 1.0, "stop": []}),
        (COMPLETIONS, dict.fromkeys(["model", "n", "stop", "seed", "logprobs", "stream", "new"])),
        (CHAT, {"metadata": {"a": "b"}, "store": False, "response_format": {"type": "text"}}),
        (CHAT, {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "logit_bias": {}}),
        (CHAT, {"logprobs": False, "top_logprobs": 0, "stream_options": {"include_usage": True}}),
    ],
)
def test_nulls_and_harmless_fields_change_nothing(server, path, fields):
    assert send(server, path, **fields).json()["choices"] == send(server, path).json()["choices"]


@pytest.mark.parametrize(
    ("name", "most", "too_much"),
    [
        ("n", 128, 129),
        ("n", 1, 2**32 + 1),
        ("stop", ["a"] * 256, ["a"] * 257),
        ("stop", "a" * 4096, "a" * 4097),
        ("prompt", [1] * 254, [1] * 256),
        ("prompt", [1], []),
        ("max_tokens", 1, 0),
        ("temperature", 0, -1),
        ("frequency_penalty", 2, 2.5),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_values_have_the_limits_of_the_front_end(server, name, most, too_much):
    assert send(server, COMPLETIONS, **{name: most}).status == 200
    assert send(server, COMPLETIONS, stream=True, **{name: too_much}).error().param == name


@pytest.mark.parametrize("bad_id", [-1, 333, 2**32], ids=["negative", "vocab_size", "2**32"])
def test_a_token_id_out_of_range_harms_no_other_request(server, shared_llama, bad_id):
    assert shared_llama.vocab_size == 333
    client = Client(server)
    other = {"model": client.model, "prompt": [1], "max_tokens": 100, "temperature": 0}
    expected = client.openai.completions.create(**other).choices[0].text
    stream = client.openai.completions.create(**other, stream=True)
    for path, name, value in [
        (COMPLETIONS, "prompt", [1, bad_id]),
        (COMPLETIONS, "prompt", [[1], [bad_id]]),
        (COMPLETIONS, "stop_token_ids", [bad_id]),
        (COMPLETIONS, "logit_bias", {bad_id: 1}),
        (CHAT, "stop_token_ids", [bad_id]),
        (CHAT, "logit_bias", {bad_id: 1}),
        ("/detokenize", "tokens", [bad_id]),
    ]:
        error = send(server, path, **{name: value}).error()
        assert error.param == name
        assert str(bad_id) in error.message
    assert "".join(chunk.choices[0].text for chunk in stream) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "a"} {}', "not valid JSON"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b'{"prompt": "\\ud83d"}', "surrogate"),
        (b'{"prompt": "a", "top_p": NaN}', "not valid JSON"),
        (b'{"prompt": "a", "top_p": 1e999}', "overflow"),
        (b'{"prompt": "' + b"a" * 100_000, "closing quote"),
        (b'{"prompt": "a", "n": 1, "n": 2}', '"n" is given twice'),
        (b"[]", "must be an object"),
        (b"[" * MAX_BODY_BYTES, "nested more than 64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_not_one_json_object_is_refused_briefly(server, body, cause):
    message = ask(server, COMPLETIONS, body).error().message
    assert cause in message
    assert len(message) < 400


@pytest.mark.parametrize(
    "schema",
    ['{"items":' * 10_000 + "{}" + "}" * 10_000, '{"$ref": "#"}'],
    ids=["deep", "circular"],
)
def test_a_hostile_schema_is_refused(server, schema):
    response_format = {"type": "json_schema", "json_schema": {"name": "s", "schema": "SCHEMA"}}
    body = json.dumps(BODIES[CHAT] | {"response_format": response_format})
    reply = ask(server, CHAT, body.replace('"SCHEMA"', schema).encode())
    assert reply.error().param == "response_format"
    assert send(server, CHAT).status == 200


def test_an_object_of_very_many_keys_takes_no_quadratic_time(server):
    metadata = dict.fromkeys(range(600_000), 0)  # Searching for each would take many minutes.
    assert send(server, COMPLETIONS, metadata=metadata).status == 200


def test_a_body_may_be_as_large_as_the_limit_and_no_larger(server):
    body = json.dumps(BODIES[COMPLETIONS]).encode()
    assert ask(server, COMPLETIONS, body.ljust(MAX_BODY_BYTES)).status == 200
    error = ask(server, COMPLETIONS, body.ljust(MAX_BODY_BYTES + 1)).error(413)
    assert str(MAX_BODY_BYTES) in error.message


def test_oversized_headers_are_refused(server):
    assert "32768" in ask(server, "/health", headers={"Cookie": "a" * 33_000}).error(431).message


def test_a_wrong_path_or_method_gets_an_error_object(server):
    assert CHAT in ask(server, "/chat/completions%ff", {}).error(404).message
    reply = ask(server, COMPLETIONS)
    assert "POST" in reply.error(405).message
    assert reply.headers["Allow"] == "POST"
    assert ask(server, "/health", {}).headers["Allow"] == "GET, HEAD"


def test_a_port_in_use_is_named_before_the_model_is_looked_for(build, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = build.run("serve", tmp_path, *flags(port=port, grpc_port=0))
    assert result.returncode == 1
    assert f"127.0.0.1:{port}: the port is already in use" in result.stderr
    assert "--port" in result.stderr
