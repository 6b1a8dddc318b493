"""deploy/nginx.conf, in real nginx, in front of two front-ends."""

import contextlib
import json
import os
import signal
import subprocess

import grpc
import pytest

from containers import DEPLOY, ROOT, own_address
from harness import Server, kill_group, wait_until
from http_clients import Client, ask, connect

ENDLESS = {"max_tokens": 16_000, "ignore_eos": True}


class Balancer(Server):
    """nginx, with the shipped configuration but for its addresses and where it keeps its files."""

    def __init__(self, front_ends, folder):
        self.front_ends = front_ends
        host = own_address()
        self.address, self.http_url = f"{host}:50051", f"http://{host}:8000"
        text = (DEPLOY / "nginx.conf").read_text().replace("listen ", f"listen {host}:")
        for number, server in enumerate(front_ends, 1):
            text = text.replace(f"weft-{number}:8000", server.http_url.removeprefix("http://"))
        kinds = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
        paths = "".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(text.replace("http {", "http { access_log off;" + paths))

        # Its workers would otherwise be nobody, who cannot enter pytest's folders.
        settings = f"daemon off; pid {folder}/pid;" + ("user root;" if os.geteuid() == 0 else "")
        command = [ROOT / ".deps/bin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
        self.process = subprocess.Popen([*command, "-g", settings], start_new_session=True)
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self.service = front_ends[0].service

    def wait_until_ready(self):
        def answers():
            assert self.process.poll() is None
            with contextlib.suppress(ConnectionRefusedError):
                return ask(self, "/health").status == 200

        wait_until(answers, "nginx to listen")


@pytest.fixture
def nginx(serve, llama, tmp_path):
    llama.edit_config(max_position_embeddings=16_384)
    options = {"port": 8000, "grpc_port": 50051, "max_model_len": 16_384, "dtype": "float32"}
    front_ends = [serve(llama.folder, host=own_address(), **options) for _ in range(2)]
    with contextlib.closing(Balancer(front_ends, tmp_path)) as balancer:
        balancer.wait_until_ready()
        yield balancer


def generated(nginx):
    return [server.status().generation_tokens for server in nginx.front_ends]


def assert_both_apis_answer(nginx, expected):
    client = Client(nginx)
    for _ in range(4):
        assert nginx.generate("A loom", max_tokens=4).text == expected
    for _ in range(4):
        assert client.text("A loom", max_tokens=4) == expected


def busy_and_idle(nginx):
    return sorted(nginx.front_ends, key=lambda server: -server.replica().running_requests)


def test_each_api_is_spread_over_both_front_ends(nginx):
    expected = nginx.front_ends[0].generate("A loom", max_tokens=4).text
    client = Client(nginx)
    for answer in [
        lambda: nginx.generate("A loom", max_tokens=4).text,
        lambda: "".join(message.text for message in nginx.stream("A loom", max_tokens=4)),
        lambda: client.text("A loom", max_tokens=4),
    ]:
        before = generated(nginx)
        assert {answer() for _ in range(6)} == {expected}
        assert all(now > then for now, then in zip(generated(nginx), before, strict=True))


def test_large_requests_pass_and_refusals_are_wefts_own(nginx, build):
    text = "loom " * 400_000
    assert ask(nginx, "/tokenize", {"prompt": text}).json()["count"] > 400_000
    assert len(nginx.call("Tokenize", text=text).token_ids) > 400_000
    with pytest.raises(grpc.RpcError) as refusal:
        nginx.generate("A loom", temperature=-1)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert ask(nginx, "/v1/completions", {"prompt": "a", "n": 0}).error().param == "n"
    assert nginx.is_healthy()
    assert build.run("status", "--server", nginx.address).returncode == 0


@contextlib.contextmanager
def frozen_ranks(server):
    """Yields how many tokens the server has generated. None follow to push them out."""
    (rank,) = server.replica().ranks
    os.kill(rank.pid, signal.SIGSTOP)
    try:
        yield server.status().generation_tokens
    finally:
        os.kill(rank.pid, signal.SIGCONT)


def test_http_streams_are_not_buffered_and_end_with_their_client(nginx):
    body = {"prompt": [1], "stream": True, "logprobs": 0} | ENDLESS
    with connect(nginx) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        wait_until(lambda: any(generated(nginx)), "the first token")
        busy, _ = busy_and_idle(nginx)
        with frozen_ranks(busy) as count:
            connection.sock.settimeout(5)
            for line in connection.getresponse():
                if line.startswith(b"data: "):
                    count -= len(json.loads(line[6:])["choices"][0]["logprobs"]["tokens"])
                if count <= 0:
                    break
            assert count <= 0
    busy.wait_until_idle()
    assert busy.status().generation_tokens < ENDLESS["max_tokens"]


def test_grpc_streams_are_not_buffered_and_end_with_their_client(nginx):
    stream = nginx.stream([1], **ENDLESS)
    received = len(next(stream).token_ids)
    busy, _ = busy_and_idle(nginx)
    with frozen_ranks(busy) as count:
        while received < count:
            received += len(next(stream).token_ids)
    stream.cancel()
    busy.wait_until_idle()
    assert busy.status().generation_tokens < ENDLESS["max_tokens"]


def test_new_requests_avoid_a_front_end_that_drains(nginx):
    expected = nginx.generate("A loom", max_tokens=4).text
    stream = nginx.stream([1], **ENDLESS)
    next(stream)
    busy, _ = busy_and_idle(nginx)
    # Frozen, so that its request keeps it draining.
    with frozen_ranks(busy):
        busy.process.terminate()
        wait_until(lambda: ask(busy, "/health").status == 503, "the drain to begin")
        assert_both_apis_answer(nginx, expected)
        assert busy.process.poll() is None
    stream.cancel()


def test_requests_survive_one_front_end_and_are_refused_without_any(nginx):
    expected = nginx.generate("A loom", max_tokens=4).text
    kill_group(nginx.front_ends[0].process)
    assert_both_apis_answer(nginx, expected)

    kill_group(nginx.front_ends[1].process)
    assert ask(nginx, "/health").status == 502
    with pytest.raises(grpc.RpcError) as refusal:
        nginx.generate("A loom")
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
