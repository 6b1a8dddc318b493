"""Answers that programs can rely on, from the real model: formats, and a round of tool use."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import grpc
import jsonschema
import openai
import pydantic
import pytest

from harness import FINISH_STOP, flags
from http_clients import Client, ask
from puppet import QUESTION, TEMPLATES, tool
from schemas import FLAG, SCHEMAS, between, record

COMPLETIONS = "/v1/completions"
# Its properties are not in the alphabet's order.
SCHEMA = record(z=FLAG, a=between(1, 9), m=FLAG)
PHONE = r"\d{3}-\d{4}"
COLORS = ["teal", "dark red"]
EXAMPLES = {"chat_template_kwargs": {"examples": {"Rome": 25, "Lima": 19}}}


@pytest.fixture(scope="module")
def server(serve_for_module, real_model):
    options = {"max_model_len": 512, "max_num_seqs": 64, "kv_cache_memory_bytes": 512 << 20}
    options |= {"chat_template": TEMPLATES / "hermes.jinja"}
    return serve_for_module(real_model, **options)


@pytest.fixture(scope="module")
def client(server):
    return Client(server)


def json_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def assert_fits(answer):
    jsonschema.validate(json.loads(answer), SCHEMA)
    assert list(json.loads(answer)) == ["z", "a", "m"]


@pytest.mark.parametrize("each", [2, pytest.param(10, marks=pytest.mark.long)])
def test_sampled_answers_finish_and_fit_their_schemas(client, each):
    def finished(seed, task):
        schema = SCHEMAS[task]
        fields = {"temperature": 1, "n": each, "seed": seed, "max_tokens": 200, "timeout": 600}
        reply = client.openai.chat.completions.create(
            model=client.model,
            messages=[{"role": "user", "content": f"{task} Answer in JSON."}],
            response_format=json_schema(schema),
            **fields,
        )
        answers = [one.message.content for one in reply.choices if one.finish_reason == "stop"]
        for answer in answers:
            jsonschema.validate(
                json.loads(answer), schema, format_checker=jsonschema.FormatChecker()
            )
        return len(answers)

    assert len(SCHEMAS) == 20
    with ThreadPoolExecutor(len(SCHEMAS)) as pool:
        count = sum(pool.map(finished, range(len(SCHEMAS)), SCHEMAS))
    print(f"{count} of {20 * each} answers finished")
    assert count >= 0.95 * 20 * each


class Place(pydantic.BaseModel):
    city: Annotated[str, pydantic.Field(max_length=16)]
    climate: Literal["cold", "warm"]


class Report(pydantic.BaseModel):
    place: Place
    degrees: Annotated[int, pydantic.Field(ge=-50, le=50)] | None


def test_the_clients_parse_helper_gets_its_models(client):
    fields = {"model": client.model, "messages": QUESTION, "temperature": 0, "max_tokens": 100}
    parse = client.openai.chat.completions.parse
    assert isinstance(parse(response_format=Report, **fields).choices[0].message.parsed, Report)
    tools = [openai.pydantic_function_tool(Place)]
    reply = parse(tools=tools, tool_choice="required", parallel_tool_calls=False, **fields)
    assert isinstance(reply.choices[0].message.tool_calls[0].function.parsed_arguments, Place)
    reply = parse(tools=tools, extra_body=EXAMPLES, **fields)
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments.city == "Oslo"


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_a_round_of_call_result_and_answer(client, tool_choice):
    fields = {
        "model": client.model,
        "tools": [tool("weather", city={"type": "string"})],
        "temperature": 0,
        "max_tokens": 60,
        "extra_body": EXAMPLES,
    }
    create = client.openai.chat.completions.create
    (asked,) = create(messages=QUESTION, tool_choice=tool_choice, **fields).choices
    (call,) = asked.message.tool_calls
    assert (asked.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}

    result = {"role": "tool", "tool_call_id": call.id, "content": "7 degrees"}
    (told,) = create(messages=[*QUESTION, asked.message, result], **fields).choices
    assert (told.finish_reason, told.message.tool_calls) == ("stop", None)
    assert "7 degrees" in told.message.content


def test_each_spelling_of_a_format_gives_the_same_answer(client, server):
    def answer_to(grpc_format, *spellings):
        expected = server.generate("Data:", response_format=grpc_format, max_tokens=40)
        assert expected.finish_reason == FINISH_STOP
        for fields in spellings:
            assert client.text("Data:", max_tokens=40, **fields) == expected.text
        return expected.text

    def vllm(name, value):
        return {"structured_outputs": {name: value}}, {f"guided_{name}": value}

    as_text = json.dumps(SCHEMA)
    others = {"response_format": json_schema(SCHEMA)}, {"guided_json": as_text}
    assert_fits(answer_to({"json_schema": as_text}, *vllm("json", SCHEMA), *others))
    assert re.fullmatch(PHONE, answer_to({"regex": PHONE}, *vllm("regex", PHONE)))
    assert answer_to({"choices": {"texts": COLORS}}, *vllm("choice", COLORS)) in COLORS


def test_a_json_object_is_one_on_both_apis(client, server):
    prompt = '{"a": 1}\n{"b": 2}\n{"c": 3}\n'
    text = server.generate(prompt, response_format={"json_object": {}}, max_tokens=40).text
    assert isinstance(json.loads(text), dict)
    assert client.text(prompt, max_tokens=40, response_format={"type": "json_object"}) == text
    assert client.text(prompt, max_tokens=40, structured_outputs={"json_object": True}) == text


def test_the_commands_take_a_format(build, server):
    options = {"server": server.address, "temperature": 0}
    chat = build.run("chat", *flags(quick="Hi", json_schema=json.dumps(SCHEMA), **options))
    assert_fits(chat.stdout)
    generate = build.run("generate", "Call", *flags(regex=PHONE, **options))
    assert re.fullmatch(PHONE + "\n", generate.stdout)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": "json"}, "response_format"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "json_object", "schema": {}}}, "response_format.schema"),
        ({"response_format": json_schema({"type": "text"})}, "response_format"),
        ({"response_format": {"type": "json_object"}, "guided_regex": "a"}, "guided_regex"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs.choice"),
        ({"structured_outputs": {"grammar": "root ::= 'a'"}}, "structured_outputs.grammar"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        ({"guided_choice": [1]}, "guided_choice[0]"),
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_json": "{"}, "guided_json"),
    ],
)
def test_a_bad_format_is_refused_by_name(server, fields, param):
    assert ask(server, COMPLETIONS, {"prompt": "a"} | fields).error().param == param


@pytest.mark.parametrize(
    "schema",
    ['{"items":' * 10_000 + "{}" + "}" * 10_000, '{"$ref": "#"}'],
    ids=["deep", "circular"],
)
def test_a_hostile_schema_is_refused_at_once_and_stalls_no_stream(server, schema):
    other = server.stream("Once", max_tokens=500, ignore_eos=True)
    next(other)
    body = json.dumps({"prompt": "a", "response_format": json_schema("SCHEMA")})
    start = time.monotonic()
    as_object = ask(server, COMPLETIONS, body.replace('"SCHEMA"', schema).encode())
    as_text = ask(server, COMPLETIONS, {"prompt": "a", "guided_json": schema})
    with pytest.raises(grpc.RpcError) as refusal:
        server.generate("a", response_format={"json_schema": schema})
    assert time.monotonic() - start < 5
    assert (as_object.error().param, as_text.error().param) == ("response_format", "guided_json")
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert next(other).token_ids
    other.cancel()
    server.wait_until_idle()
