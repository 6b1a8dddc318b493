"""--api-key and --served-model-name."""

import grpc
import openai
import pytest

from harness import TIMEOUT_S, request
from http_clients import Client, ask

KEYS = ["first-key", "second-key"]
WRONG = [None, "Bearer ", "Bearer first-ke", "Bearer first-keyy", "first-key", "Basic first-key"]
BODIES = {
    "/v1/completions": {"prompt": [1], "max_tokens": 1},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1},
    "/v1/models": None,
    "/v1/models/main": None,
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [1]},
}
MESSAGES = {
    "Generate": request([1], max_tokens=1),
    "GenerateStream": request([1], max_tokens=1),
    "Tokenize": {"text": "a"},
    "Detokenize": {"token_ids": [1]},
    "GetStatus": {},
}


@pytest.fixture(scope="module")
def server(serve_for_module, shared_llama):
    names = {"api_key": KEYS, "served_model_name": ["main", "other"]}
    return serve_for_module(shared_llama.folder, chat_template="{{ messages[0].content }}", **names)


@pytest.mark.parametrize("path", BODIES)
def test_an_http_route_needs_one_of_the_keys(server, path):
    for header in WRONG:
        reply = ask(server, path, BODIES[path], headers=header and {"Authorization": header})
        assert reply.error(401).code == "invalid_api_key"
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    for header in "Bearer first-key", "bearer second-key":
        assert ask(server, path, BODIES[path], headers={"Authorization": header}).status == 200
    assert "first-ke" not in server.log


@pytest.mark.parametrize("name", MESSAGES)
def test_a_grpc_call_needs_one_of_the_keys(server, name):
    def started(header):
        method = server.method(name)
        start = getattr(method, "future", method)
        metadata = header and [("authorization", header)]
        return start(MESSAGES[name], metadata=metadata, timeout=TIMEOUT_S)

    assert {started(header).code() for header in WRONG} == {grpc.StatusCode.UNAUTHENTICATED}
    call = started("Bearer second-key")
    assert list(call) if name == "GenerateStream" else call.result()
    assert call.code() == grpc.StatusCode.OK


def test_probes_need_no_key_and_refusals_are_counted(server):
    assert server.is_healthy()
    assert ask(server, "/health").status == 200
    with pytest.raises(openai.AuthenticationError):
        Client(server, api_key="wrong")
    assert server.submit([1]).exception().code() == grpc.StatusCode.UNAUTHENTICATED
    (line,) = (one for one in ask(server, "/metrics").text.splitlines() if "unauthenticated" in one)
    assert float(line.split()[-1]) > 0


def test_any_served_name_is_taken_and_answers_bear_the_first(server):
    client = Client(server, api_key=KEYS[0]).openai
    assert [model.id for model in client.models.list()] == ["main", "other"]
    assert client.models.retrieve("other").id == "other"
    assert client.completions.create(model="other", prompt=[1]).model == "main"


@pytest.mark.parametrize("key", ["", "two words", "ключ"])
def test_a_key_that_no_client_could_send_is_refused_unquoted(build, tmp_path, key):
    result = build.run("serve", tmp_path, "--port", 0, "--grpc-port", 0, "--api-key", key)
    assert result.returncode == 2
    assert "--api-key" in result.stderr
    assert not key or key not in result.stderr
