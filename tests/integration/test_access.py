"""--api-key, how it stays secret, and --served-model-name."""

import socket
from pathlib import Path

import grpc
import openai
import pytest

from harness import TIMEOUT_S, flags, kill_group, request
from http_clients import Client, ask
from processes import children

KEYS = ["first-key", "second-key"]
SECRET = "s3cret-Value"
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


def command_line_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_text()


def test_the_list_of_processes_shows_no_key(server, shared_llama):
    own = command_line_of(server.process.pid)
    assert all(word in own for word in ["--api-key", str(shared_llama.folder), "main", "other"])
    (worker,) = children(server.process.pid)
    assert not any(key in own + command_line_of(worker.pid) + server.log for key in KEYS)


@pytest.mark.parametrize(
    "words",
    [[f"--api-key={SECRET}"], ["--api_key", SECRET], ["--header", f"Authorization={SECRET}"]],
    ids=["equals", "underscore", "header"],
)
def test_a_client_blanks_its_secrets_too(build, words):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(TIMEOUT_S)
        client = build.spawn("bench", "serve", "--port", silent.getsockname()[1], *words)
        try:
            with silent.accept()[0] as connection:
                assert SECRET.encode() in connection.recv(4096)
                shown = command_line_of(client.pid)
        finally:
            kill_group(client)
    assert words[0].partition("=")[0] in shown
    assert SECRET not in shown


@pytest.mark.parametrize(
    ("words", "culprit"),
    [
        (["serve", "--api-key", "first", "./none", SECRET], "--api-key"),
        (["serve", "./none", "--apikey", SECRET], "--apikey"),
        (["serve", "./none", f"--apikey={SECRET}"], "--apikey"),
        (["serve", "./none", "--tp", f"--api-key={SECRET}"], "--tp needs a value"),
        (["serve", "--dtype", "--api-key", SECRET], "--dtype needs a value"),
        (["--api-key", SECRET, "serve", "./none"], "--api-key"),
        (["perplexity", "./none", "--api-key", SECRET], "--api-key"),
    ],
)
def test_an_error_in_the_command_line_quotes_no_key(build, words, culprit):
    result = build.run(*words, env={"WEFT_PORT": "0", "WEFT_GRPC_PORT": "0"})
    assert result.returncode == 2
    assert culprit in result.stderr
    assert SECRET not in result.stderr


@pytest.mark.parametrize(
    "line",
    ["api-key {}==", "{}==", "api-key: {} x", 'api-key: "{}', "api-key: [{}", "apikey: {}"],
)
def test_an_error_in_the_config_file_quotes_no_key(build, tmp_path, line):
    config = tmp_path / "weft.yaml"
    config.write_text(line.format(SECRET))
    result = build.run("serve", tmp_path, "--port", 0, "--grpc-port", 0, "--config", config)
    assert result.returncode == 2
    assert "weft.yaml:1: " in result.stderr
    assert SECRET not in result.stderr


@pytest.mark.parametrize(
    ("host", "key", "warnings"),
    [("0.0.0.0", None, 1), ("0.0.0.0", SECRET, 0), ("localhost", None, 0), (None, None, 0)],
)
def test_a_server_that_is_open_to_other_machines_warns_once(build, tmp_path, host, key, warnings):
    """The folder holds no model, so the server ends before it serves anything."""
    result = build.run("serve", tmp_path, *flags(host=host, port=0, grpc_port=0, api_key=key))
    assert result.returncode == 1
    assert result.stderr.count("it has no --api-key") == warnings
