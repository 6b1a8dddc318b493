"""Whatever a grammar's masks let through must satisfy Python's jsonschema, or its re."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import re
import subprocess
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from openai.lib import pydantic_function_tool

from harness import TIMEOUT_S

TOKENIZERS = Path(__file__).parents[1] / "data/tokenizers"
PATTERNS = [
    r"^[a-z][a-z0-9_]*$",
    r"^\d{3}-\d{2,4}$",
    r"^(ab|a)*c?$",
    r"^\S+( \S+)?$",
    r"^[^\d\W]{1,5}\D\W$",
    r"^.{2,9}$",
    r"^[\u4e00-\u9fa5é]{3,6}$",
    r'^["\\\n\t/]{1,2}\x07?$',
    r"^a|b$",
    r"@",
    r'^"[^x]{3,9}"a$',
    r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)",
    r"^(?=.*\d)(?!.*aa$)[a1\n]{2,4}?$",
]
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"]
NAMES = ["a", "ab", "b", "", "é", 'q"\n', "title"]
NUMBERS = [-1000, -7, -1.5, -0.001, 0, 0.1, 0.30000000000000004, 1, 2.0, 9.99, 100, 2**63, 1e21]
VALUES = [None, True, False, "", "a", "ab1", "123-45", 'é"\\\x01', 0, 1, 1.0, -1.5, [1], {"a": 1}]


@pytest.fixture(scope="module")
def walk(build):
    def run(tokenizer, tasks):
        done = subprocess.run(
            [build.programs.parent / "tests/bin/walk_grammars", TOKENIZERS / tokenizer],
            input="".join(json.dumps(task) + "\n" for task in tasks),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
        )
        assert (done.returncode, done.stderr) == (0, "")
        results = [json.loads(line) for line in done.stdout.splitlines()]
        for result in results:
            result["texts"] = [bytes.fromhex(text).decode() for text in result["texts"]]
        return results

    return run


def with_null_for_nullable(schema):
    """The validator does not know OpenAPI's keyword."""
    if isinstance(schema, list):
        return [with_null_for_nullable(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {name: with_null_for_nullable(value) for name, value in schema.items()}
    if schema.get("nullable") is True and "type" in schema:
        schema["type"] = [*schema["type"], "null"]
    return schema


def check(schema, texts, draft=Draft202012Validator):
    validator = draft(with_null_for_nullable(schema), format_checker=draft.FORMAT_CHECKER)
    for text in texts:
        errors = [error.message for error in validator.iter_errors(json.loads(text))]
        assert not errors, (text, json.dumps(schema))


def random_schema(rng, depth=0):
    """Keywords in any company, so that many of them contradict each other."""

    def inner():
        return random_schema(rng, depth + 1)

    def some(items, most=3):
        return rng.sample(items, rng.randint(1, most))

    def count():
        return rng.choice([0, 1, 1, 2, 3, 5, 12])

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def reference():
        return {"$ref": rng.choice(["#", "#/$defs/d"])}

    def tagged():
        return [
            {"type": "object", "properties": {"b": {"const": tag}, "a": inner()}, "required": ["b"]}
            for tag in some(VALUES)
        ]

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    numbers = {name: lambda: rng.choice(NUMBERS) for name in bounds}
    numbers["multipleOf"] = lambda: rng.choice([1, 2, 7, 10])
    by_type = {
        "null": {},
        "boolean": {},
        "integer": numbers,
        "number": numbers,
        "string": {
            "minLength": count,
            "maxLength": lambda: rng.choice([0, 1, 4, 9, 40]),
            "pattern": lambda: rng.choice(PATTERNS),
        },
    }
    if depth < 3:
        by_type["array"] = {
            "items": lambda: rng.choice([inner, inner, reference])(),
            "prefixItems": several,
            "minItems": count,
            "maxItems": count,
        }
        by_type["object"] = {
            "properties": lambda: {name: inner() for name in some(NAMES, 4)},
            "required": lambda: some(NAMES, 2),
            "additionalProperties": inner,
            "minProperties": lambda: rng.randint(0, 2),
            "maxProperties": count,
        }
    if rng.random() < 0.05:
        return rng.random() < 0.5
    types = some([*by_type, *list(by_type)[-2:]], 2)
    schema = {"type": sorted(set(types))} if rng.random() < 0.7 else {}
    for kind in types:
        schema |= {name: make() for name, make in by_type[kind].items() if rng.random() < 0.4}
    rare = {"enum": lambda: some(VALUES, 8), "const": lambda: rng.choice(VALUES)}
    rare["format"] = lambda: rng.choice(FORMATS) if schema.keys().isdisjoint(rare) else "password"
    rare["nullable"] = lambda: rng.random() < 0.8
    if depth < 2:
        rare |= {"anyOf": several, "allOf": several}
        rare |= {"oneOf": lambda: rng.choice([several, tagged])(), "$ref": lambda: "#/$defs/d"}
        rare["propertyNames"] = inner
        rare["patternProperties"] = lambda: {rng.choice(PATTERNS): inner()}
    for name, make in rare.items():
        if rng.random() < 0.07:
            schema[name] = make()
    return schema | ({"$defs": {"d": random_schema(rng, 2)}} if depth == 0 else {})


@pytest.mark.parametrize(("tokenizer", "seed"), [("qwen", 1), ("llama2", 2)])
def test_random_schemas_are_refused_or_met(walk, tokenizer, seed):
    rng = random.Random(seed)
    schemas = [random_schema(rng) for _ in range(400)]
    results = walk(tokenizer, [{"schema": json.dumps(one), "walks": 12} for one in schemas])
    for schema, result in zip(schemas, results, strict=True):
        check(schema, result["texts"])
    assert sum(bool(result["texts"]) for result in results) > 200


def test_lengths_hold_with_escapes(walk):
    bounds = [(0, 3), (0, 70), (0, 130), (4, 4), (5, 9), (17, 34), (20, 25), (40, 90), (260, 520)]
    schemas = [{"minLength": low, "maxLength": high} for low, high in bounds]
    schemas += [{"minLength": low} for low in (3, 40, 260)]
    # With few characters to choose from, a walk has many escapes.
    schemas += [one | {"pattern": r"^[ab\n\\]*$"} for one in schemas]
    results = walk("qwen", [{"schema": json.dumps(one), "walks": 60} for one in schemas])
    for schema, result in zip(schemas, results, strict=True):
        assert "refusal" not in result, result
        check(schema, result["texts"])
    assert sum(any("\\" in text for text in result["texts"]) for result in results) >= 20


def test_draft_7_tuples_and_names_beside_listed_properties(walk):
    pair = {"items": [{"type": "integer"}, {"anyOf": [{"not": {}}, {"type": "null"}]}]}
    schemas = [pair | {"additionalItems": more} for more in (False, {"type": "boolean"})]
    listed = {"properties": {name: {"const": 1} for name in NAMES}}
    listed["additionalProperties"] = {"const": 2}
    names = [True, {"maxLength": 1}, {"anyOf": [{"enum": ["b", "c", 1]}, {"pattern": "^ab?c?$"}]}]
    schemas += [listed | {"propertyNames": one} for one in names]
    results = walk("qwen", [{"schema": json.dumps(one), "walks": 60} for one in schemas])
    for schema, result in zip(schemas, results, strict=True):
        assert result["texts"], result
        check(schema, result["texts"], Draft7Validator)


def test_patterns_match_in_python(walk):
    results = walk("qwen", [{"regex": pattern, "walks": 200} for pattern in PATTERNS])
    for pattern, result in zip(PATTERNS, results, strict=True):
        assert result["texts"], result
        for text in result["texts"]:
            assert re.fullmatch(pattern, text), (pattern, text)


def random_regex(rng, depth=0):
    def piece():
        if rng.random() < 0.1:
            return rng.choice("^$")
        if depth < 2 and rng.random() < 0.3:
            start = rng.choice(["(", "(?:", "(?:", "(?=", "(?!"])
            atom = start + random_regex(rng, depth + 1) + ")"
        else:
            atom = rng.choice([*'ab1é" .', r"\n", r"\\", r"\d", r"\S", r"\W", "[^a]", '[a-c"]'])
        return atom + rng.choice(["", "", "", "", "?", "*", "+?", "{2}", "{0,4}", "{3,}"])

    runs = ("".join(piece() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2)))
    return "|".join(runs)


def test_random_regexes_are_refused_or_matched_as_a_whole_and_in_a_string(walk):
    rng = random.Random(3)
    patterns = [random_regex(rng) for _ in range(150)]
    schemas = [{"pattern": pattern, "maxLength": 8} for pattern in patterns]
    wholes = walk("qwen", [{"regex": pattern, "walks": 8} for pattern in patterns])
    strings = walk("qwen", [{"schema": json.dumps(one), "walks": 8} for one in schemas])
    for pattern, schema, whole, string in zip(patterns, schemas, wholes, strings, strict=True):
        # Python's own matching takes exponential time on some long texts.
        for text in (text for text in whole["texts"] if len(text) <= 12):
            assert re.fullmatch(pattern, text), (pattern, text)
        check(schema, string["texts"])
    assert sum(bool(whole["texts"]) for whole in wholes) > 80


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(9, ge=0, le=9, description="Left", examples=[1])


class Dog(pydantic.BaseModel, extra="allow"):
    kind: Literal["dog", "wolf"]
    colour: Colour = Colour.RED


class Tree(pydantic.BaseModel, extra="forbid"):
    pet: Cat | None = None
    children: list["Tree"] = pydantic.Field(max_length=2)


@pytest.mark.parametrize(
    "kind",
    [
        Tree,
        Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
        tuple[datetime.datetime, datetime.date, datetime.time, uuid.UUID, pydantic.UUID4],
        tuple[ipaddress.IPv4Address, ipaddress.IPv6Address, pydantic.IPvAnyAddress],
        tuple[Path, bytes, pydantic.SecretStr, pydantic.PositiveInt, pydantic.NegativeFloat],
        dict[Colour, Annotated[float, pydantic.Field(ge=0, lt=1)]],
        dict[Annotated[str, pydantic.Field(pattern="^a")], Any],
        Annotated[str, pydantic.Field(min_length=3, max_length=300, pattern=r"^[A-Z]\w*$")],
    ],
)
def test_what_pydantic_asks_for_is_what_it_reads(walk, kind):
    adapter = pydantic.TypeAdapter(kind)
    (result,) = walk("qwen", [{"schema": json.dumps(adapter.json_schema()), "walks": 60}])
    assert result["texts"], result
    check(adapter.json_schema(), result["texts"])
    for text in result["texts"]:
        adapter.validate_json(text)


def test_other_generated_schemas_are_taken(walk):
    kinds = [pydantic.HttpUrl, decimal.Decimal, datetime.timedelta, pydantic.Json[int]]
    schemas = [pydantic.TypeAdapter(kind).json_schema() for kind in kinds]
    schemas.append(pydantic_function_tool(Tree)["function"]["parameters"])
    schemas += [{"type": "string", "format": name, "maxLength": 254} for name in FORMATS]
    results = walk("qwen", [{"schema": json.dumps(one), "walks": 60} for one in schemas])
    for schema, result in zip(schemas, results, strict=True):
        assert result["texts"], result
        check(schema, result["texts"])
