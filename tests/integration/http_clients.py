"""Two ways to a server's HTTP port: OpenAI's client, with every answer checked, and plain bytes."""

import contextlib
import http.client
import json
import re
import socket
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import openai
import pydantic
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Completion, CompletionChoice, ErrorObject, completion_choice
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from harness import TIMEOUT_S


# The package's types for completions leave out three nulls that OpenAI's API does send.
class EchoLogprobs(completion_choice.Logprobs):
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]


class EchoChoice(CompletionChoice):
    logprobs: EchoLogprobs | None


class ChunkChoice(EchoChoice):
    finish_reason: Literal["stop", "length"] | None


class EchoCompletion(Completion):
    choices: list[EchoChoice]


class CompletionChunk(Completion):
    choices: list[ChunkChoice]


def assert_no_extra_fields(value):
    if isinstance(value, pydantic.BaseModel):
        assert set(value.model_extra or {}) <= {"reasoning", "reasoning_content"}
        value = list(vars(value).values())
    if isinstance(value, list):
        for item in value:
            assert_no_extra_fields(item)


def checked(response, expected_type):
    """The client builds its objects without looking at them."""
    valid = expected_type.model_validate(response.to_dict(warnings=False), strict=True)
    assert_no_extra_fields(valid)
    return valid


class Client:
    """Greedy unless told otherwise. vLLM's fields go in as OpenAI's do; a stream becomes a list."""

    def __init__(self, server, api_key="unused"):
        self.openai = openai.OpenAI(
            base_url=server.http_url + "/v1",
            api_key=api_key,
            max_retries=0,
            timeout=TIMEOUT_S,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        self.model = self.openai.models.list().data[0].id

    def complete(self, prompt, **fields):
        whole = EchoCompletion if fields.get("echo") else Completion
        return self._create(self.openai.completions, whole, CompletionChunk, fields, prompt=prompt)

    def text(self, prompt, **fields):
        (choice,) = self.complete(prompt, **fields).choices
        return choice.text

    def chat(self, messages, **fields):
        route = self.openai.chat.completions
        return self._create(route, ChatCompletion, ChatCompletionChunk, fields, messages=messages)

    def joined_chat(self, messages, **fields):
        """Streams it, and has the client's own helper put the chunks together."""
        state = ChatCompletionStreamState()
        for chunk in self.chat(messages, stream=True, **fields):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def _create(self, route, whole, chunk, fields, **prompt):
        stream = fields.get("stream", False)
        fields = {"temperature": 0} | fields
        response = route.create(model=self.model, stream=stream, extra_body=fields, **prompt)
        return [checked(one, chunk) for one in response] if stream else checked(response, whole)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text, parse_constant=int)  # NaN and Infinity are not JSON.

    def error(self, status=400):
        assert self.status == status, self.text
        assert self.headers["Content-Type"] == "application/json"
        assert self.json()["error"].keys() == {"message", "type", "param", "code"}
        return ErrorObject.model_validate(self.json()["error"], strict=True)


def address_of(server):
    url = urlsplit(server.http_url)
    return url.hostname, url.port


def connect(server):
    return contextlib.closing(http.client.HTTPConnection(*address_of(server), timeout=TIMEOUT_S))


def ask(server, path, body=None, *, method=None, headers=None):
    """A body that is not bytes is sent as JSON."""
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    with connect(server) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


def page_of(server):
    return ask(server, "/metrics").text


def scrape(server):
    """The metrics, by name and by the labels that follow the model's."""
    series = re.findall(
        r'(?m)^([\w:]+)\{model_name="(?:[^"\\]|\\.)*",?(.*)\} (\S+)$', page_of(server)
    )
    return {f"{name} {labels}".strip(): float(value) for name, labels, value in series}


def tokenize(server, **fields):
    return ask(server, "/tokenize", fields).json()["tokens"]


def start_completion(server, **fields):
    """Sends a request and returns its socket, unread."""
    body = json.dumps(fields).encode()
    client = socket.create_connection(address_of(server), TIMEOUT_S)
    client.sendall(
        b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
    return client
