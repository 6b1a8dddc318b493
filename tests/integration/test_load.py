"""A server among many clients, of which some hang up or stop reading, and when it ends."""

import contextlib
import os
import resource
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import openai
import pytest

from harness import TIMEOUT_S, UNFORESEEN_LENGTH, wait_until
from http_clients import Client, ask, start_completion

ENDLESS_TOKENS = 16_384
ENDLESS = UNFORESEEN_LENGTH | {"max_tokens": ENDLESS_TOKENS - 4000}
# Far above the measured time, which docs/http.md gives, since test machines are often overloaded.
HEALTH_BOUND_S = 2


@pytest.fixture(scope="module")
def serve_endless(serve_for_module, checkpoint_named):
    """Starts a server on which an ENDLESS answer outlasts any test."""
    llama = checkpoint_named("llama")
    llama.edit_config(max_position_embeddings=ENDLESS_TOKENS)
    limits = {"max_model_len": ENDLESS_TOKENS, "max_num_batched_tokens": 32}
    return lambda **flags: serve_for_module(llama.folder, dtype="float32", tp=2, **limits | flags)


@pytest.fixture(scope="module")
def long_server(serve_endless):
    return serve_endless(max_num_seqs=8)


@pytest.fixture
def sockets():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        yield stack


def open_requests(server):
    return server.status().open_requests


def thread_count(server):
    return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))


def health_time_s(server):
    start = time.monotonic()
    assert ask(server, "/health").status == 200
    return time.monotonic() - start


def endless_stream(server):
    client = Client(server)
    stream = client.openai.completions.create(
        model=client.model, prompt=[1], stream=True, extra_body=ENDLESS
    )
    next(stream)
    return stream


@pytest.mark.parametrize("api", ["http", "grpc"])
def test_2000_running_streams_cost_no_thread_and_leave_health_answering(serve, llama, sockets, api):
    count = 2000
    llama.edit_config(max_position_embeddings=ENDLESS_TOKENS)
    room = {"max_num_seqs": count, "max_num_batched_tokens": count, "kv_cache_memory_bytes": "512M"}
    server = serve(llama.folder, dtype="float32", tp=2, max_model_len=ENDLESS_TOKENS, **room)
    threads = thread_count(server)
    for _ in range(count):
        if api == "http":
            sockets.enter_context(start_completion(server, prompt=[1], stream=True, **ENDLESS))
        else:
            sockets.callback(server.stream([1], **ENDLESS).cancel)
    wait_until(lambda: server.replica().running_requests == count, "every stream to run")

    enough = server.status().generation_tokens + 5 * count
    times = []
    while len(times) < 200 or server.status().generation_tokens < enough:
        times.append(health_time_s(server))
        time.sleep(0.005)
    print(
        f"{api}: {threads} threads became {thread_count(server)}; {len(times)} probes of /health "
        f"took a median of {statistics.median(times):.4f} s and at worst {max(times):.4f} s"
    )
    assert max(times) < HEALTH_BOUND_S
    assert thread_count(server) - threads < count / 20  # gRPC's pools grow with the cores.
    assert open_requests(server) == count
    sockets.close()
    server.wait_until_idle()


def test_a_low_limit_on_open_files_is_raised(serve, llama):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        server = serve(llama.folder)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] == limits[1]


def test_health_answers_while_large_bodies_are_read(long_server):
    body = b'{"prompt": [' + b"1," * 4_000_000 + b"1]}"
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(ask, long_server, "/v1/completions", body) for _ in range(4)]
        while not all(reply.done() for reply in replies):
            assert health_time_s(long_server) < HEALTH_BOUND_S
            time.sleep(0.02)
    assert all("too long" in reply.result().error().message for reply in replies)


@pytest.mark.parametrize("stream", [False, True])
def test_dropping_500_requests_stops_their_work(long_server, sockets, stream):
    def start(prompt):
        sockets.enter_context(
            start_completion(long_server, prompt=prompt, stream=stream, **ENDLESS)
        )

    client = Client(long_server)
    expected = client.text([5, 6])
    before = long_server.status().generation_tokens
    start([1])
    wait_until(lambda: long_server.status().generation_tokens > before, "a request to decode")
    # The long prompts are caught in prefill, and most of the rest in the queue behind them.
    for prompt in [[2] * 4000, [3] * 4000, [4] * 4000, *[[5]] * 496]:
        start(prompt)
    wait_until(lambda: open_requests(long_server) == 500, "the queue to fill")
    assert long_server.replica().kv_blocks_in_use > 0
    sockets.close()
    wait_until(lambda: open_requests(long_server) == 0, "every request to end")
    long_server.wait_until_idle()
    assert long_server.status().generation_tokens - before < ENDLESS["max_tokens"]
    assert client.text([5, 6]) == expected


def test_a_client_that_stops_reading_holds_up_no_one(long_server):
    # Each of its tokens is some 9 kB of JSON, so the sockets are soon full.
    with start_completion(long_server, prompt=[1], stream=True, logprobs=333, **ENDLESS) as unread:
        assert unread.recv(15) == b"HTTP/1.1 200 OK"
        answer = Client(long_server).complete([2], max_tokens=500, ignore_eos=True)
        assert answer.usage.completion_tokens == 500
    long_server.wait_until_idle()


def test_a_full_queue_says_when_to_try_again(serve_endless):
    server = serve_endless(max_num_queued_reqs=1)
    client = Client(server)
    with endless_stream(server):
        with pytest.raises(openai.RateLimitError) as refusal:
            client.complete([1], stream=True)
        assert server.submit([1]).exception().code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert refusal.value.response.headers["Retry-After"] == "1"
    wait_until(lambda: open_requests(server) == 0, "the first request to end")
    assert client.complete([1], max_tokens=1).usage.completion_tokens == 1


def test_a_timeout_is_a_status_or_once_a_stream_has_begun_an_event(serve_endless):
    server = serve_endless(request_timeout=0.5)
    call = server.submit([1], **ENDLESS)
    assert (
        ask(server, "/v1/completions", {"prompt": [1]} | ENDLESS).error(504).type == "server_error"
    )
    with pytest.raises(openai.APIError, match="timeout") as failure:
        Client(server).complete([1], stream=True, **ENDLESS)
    assert not isinstance(failure.value, openai.APIStatusError | openai.APIConnectionError)
    assert call.exception().code() == grpc.StatusCode.DEADLINE_EXCEEDED
    server.wait_until_idle()


@pytest.mark.parametrize("ending", ["sigterm", "lost_rank"])
def test_an_open_stream_is_told_why_the_server_ends(serve_endless, ending):
    server = serve_endless(shutdown_timeout=0, max_restarts=0)
    stream = endless_stream(server)
    if ending == "sigterm":
        server.process.terminate()
    else:
        os.kill(server.replica().ranks[1].pid, signal.SIGKILL)
    with pytest.raises(openai.APIError) as failure:
        list(stream)
    assert failure.value.type == "server_error"
    assert server.process.wait(TIMEOUT_S) == (0 if ending == "sigterm" else 1)
