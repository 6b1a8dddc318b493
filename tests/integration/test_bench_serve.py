"""`weft bench serve`, against Weft and against a mock of another OpenAI-compatible server."""

import json
import re
import resource
import socket
import subprocess
import threading

import pytest

from harness import TIMEOUT_S, flags, wait_until
from mock_openai import TRIALS, MockOpenAi

SMALL = {"num_prompts": 6, "random_input_len": 40, "random_output_len": 5}
NO_KEY = {"OPENAI_API_KEY": ""}


@pytest.fixture
def bench(build):
    def run(*words, status=0, env=None, **options):
        """The report, if it is JSON, and otherwise all that was printed."""
        options = {"json": True} | SMALL | options
        result = build.run("bench", "serve", *words, *flags(**options), env=NO_KEY | (env or {}))
        assert result.returncode == status, result.stdout + result.stderr
        if options["json"] and result.stdout:
            return json.loads(result.stdout)
        return result.stdout + result.stderr

    return run


@pytest.fixture
def mock():
    with MockOpenAi().running() as running:
        yield running


@pytest.fixture(scope="module")
def real(serve_for_module, real_model):
    return serve_for_module(real_model, max_num_seqs=8)


def address_flags(server, backend):
    where = {"server": server.address} if backend == "grpc" else {"base_url": server.http_url}
    return {"backend": backend, **where}


@pytest.mark.parametrize("backend", ["grpc", "openai", "openai-chat"])
def test_weft_gets_the_lengths_that_were_set(bench, real, backend):
    report = bench(**address_flags(real, backend), num_prompts=3, max_concurrency=2)
    assert (report["completed"], report["failed"]) == (3, 0)
    assert (report["total_input_tokens"], report["total_output_tokens"]) == (3 * 40, 3 * 5)
    assert report["model_id"] == real.status().model.name
    assert report["max_concurrent_requests"] == 2
    assert 0 < report["median_ttft_ms"] <= report["median_e2el_ms"] <= 1e3 * report["duration"]
    assert report["output_throughput"] == pytest.approx(3 * 5 / report["duration"])


@pytest.mark.parametrize("backend", ["grpc", "openai", "openai-chat"])
def test_a_schema_binds_every_answer(bench, real, backend):
    options = {"num_prompts": 2, "random_output_len": 9, "json_schema": '{"const": 7}'}
    report = bench(**address_flags(real, backend), **options)
    assert report["completed"] == report["completed_with_other_length"] == 2
    assert report["total_output_tokens"] <= 2 * len([" ", "7", "end"])


def test_the_totals_are_the_servers_own(bench, server):
    before = server.status()
    report = bench(server=server.address, num_prompts=200, random_range_ratio=0.5)
    after = server.status()
    assert report["backend"] == "grpc"
    assert report["total_input_tokens"] == after.prompt_tokens - before.prompt_tokens
    assert report["total_output_tokens"] == after.generation_tokens - before.generation_tokens


def test_only_a_prefix_or_a_repeated_seed_is_served_from_the_cache(bench, server):
    def run(**options):
        return bench(server=server.address, max_concurrency=1, **options)

    first = run(num_warmups=2)
    assert first["total_cached_tokens"] == run()["total_cached_tokens"] == 0
    assert run(seed=first["seed"])["total_cached_tokens"] == 6 * 32
    assert run(random_prefix_len=64)["total_cached_tokens"] == 5 * 64


@pytest.mark.parametrize(("backend", "cause"), [("grpc", "gRPC status 3"), ("openai", "HTTP 400")])
def test_wefts_refusals_are_failures(bench, server, backend, cause):
    report = bench(**address_flags(server, backend), random_input_len=400, status=1)
    assert (report["completed"], report["failed"], report["request_throughput"]) == (0, 6, 0)
    assert report["mean_ttft_ms"] is None
    assert re.match(cause + ".*too long", report["failures"][0]["cause"])


def test_a_server_that_ends_under_load_fails_the_open_requests(build, serve, llama):
    server = serve(llama.folder, max_num_seqs=1)
    load = flags(server=server.address, input_len=1, output_len=250, num_prompts=500, json=True)
    with build.spawn("bench", "serve", *load, stdout=subprocess.PIPE) as process:
        wait_until(lambda: server.replica().waiting_requests > 100, "the load")
        server.process.kill()
        report = json.loads(process.communicate(timeout=TIMEOUT_S)[0])
    assert process.returncode == 1
    assert report["failed"] == 500 - report["completed"] > 100


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_the_times_include_the_servers_pauses(bench, mock, backend):
    mock.respond_to_load = lambda handler, _: handler.answer(first_s=0.1, between_s=0.02)
    report = bench(base_url=mock.url, backend=backend, metric_percentiles="0,99.9")
    assert (report["total_input_tokens"], report["total_output_tokens"]) == (6 * 40, 6 * 5)
    assert report["p0_ttft_ms"] >= 100
    assert report["p0_e2el_ms"] >= 100 + 4 * 20
    assert report["p99.9_e2el_ms"] <= 1e3 * report["duration"]


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_the_events_around_an_only_token_make_no_gap(bench, mock, backend):
    report = bench(base_url=mock.url, backend=backend, random_output_len=1)
    assert (report["completed"], report["mean_itl_ms"], report["mean_tpot_ms"]) == (6, None, None)


@pytest.mark.parametrize(("limit", "together"), [(3, 3), (None, 300)])
def test_as_many_requests_are_open_as_the_limit_allows(bench, mock, limit, together):
    arrived, places = threading.Barrier(together), threading.Semaphore(together)

    def respond(handler, _):
        if not places.acquire(blocking=False):
            return handler.reply(429, b"too many")
        arrived.wait(TIMEOUT_S)
        handler.open_stream()
        handler.token(finish="length")
        places.release()
        return handler.chunk("")

    mock.respond_to_load = respond
    report = bench(base_url=mock.url, num_prompts=300, max_concurrency=limit)
    assert (report["completed"], report["max_concurrent_requests"]) == (300, together)


def test_the_rate_spreads_the_requests(bench, mock):
    assert bench(base_url=mock.url, request_rate=20)["duration"] >= 5 / 20


def break_off(handler):
    handler.open_stream()
    handler.token()
    handler.connection.shutdown(socket.SHUT_RDWR)


def fall_silent(handler):
    handler.open_stream()
    handler.rfile.read()


FAULTS = {
    "HTTP 429: slow down": lambda h: h.reply(429, {"error": {"message": "slow down"}}),
    "HTTP 502: <p> Bad �": lambda h: h.reply(502, b"<p>\nBad \xff"),
    "HTTP 307": lambda h: h.reply(307, b""),
    "not a stream": lambda h: h.reply(200, {"choices": [{"text": "a", "finish_reason": "stop"}]}),
    "in the stream: lost": lambda h: h.stream({"error": {"message": "lost"}}, "[DONE]"),
    "finish_reason is abort": lambda h: h.stream({"choices": [{"finish_reason": "abort"}]}),
    "not a JSON object: {cut": lambda h: h.stream("{cut", "[DONE]"),
    "not a JSON object: [[[": lambda h: h.stream("[" * 100_000 + "]" * 100_000),
    "ended before the answer": lambda h: h.stream({"choices": 7, "usage": {"prompt_tokens": "a"}}),
    "no tokens": lambda h: h.reply(200, b"data: [DONE]\n\n"),
    "partial file": break_off,
    "Timeout": fall_silent,
}


def test_each_kind_of_fault_is_a_failure_and_adds_no_tokens(bench, mock):
    responses = [*FAULTS.values(), *[lambda handler: handler.answer()] * 2]
    mock.respond_to_load = lambda handler, index: responses[index](handler)
    report = bench(base_url=mock.url, num_prompts=len(responses), request_timeout=3, status=1)
    assert (report["completed"], report["failed"]) == (2, len(FAULTS))
    assert (report["total_input_tokens"], report["total_output_tokens"]) == (2 * 40, 2 * 5)
    for cause in FAULTS:
        assert [one["count"] for one in report["failures"] if cause in one["cause"]] == [1], cause


def test_the_table_tells_of_failures_short_answers_and_estimates(bench, mock):
    mock.respond_to_load = lambda h, index: h.answer(tokens=2) if index else h.reply(500, b"oops")
    table = bench(base_url=mock.url, extra_body='{"stream_options": null}', json=None, status=1)
    assert "5 completed, 1 failed" in table
    assert "200 in, of which 0 cached; 10 out" in table
    assert "1 with: HTTP 500: oops" in table
    assert "5 answers do not have the length" in table
    assert "5 answers came without usage" in table
    assert re.search(r"ms +mean +median +p90 +p99\ntime to first token( +\d+\.\d\d){4}\n", table)


def test_a_request_has_openais_form_and_what_the_flags_add(bench, mock):
    bench(port=mock.server_port, num_prompts=1, env={"OPENAI_API_KEY": "made-up"})
    path, headers, body = mock.requests[TRIALS]
    assert (path, headers["Authorization"]) == ("/v1/completions", "Bearer made-up")
    assert len(body.pop("prompt").split()) == 40
    streamed = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": 5}
    assert body == streamed | {"model": "mock", "temperature": 0, "ignore_eos": True}

    vllm = flags(backend="openai-chat", dataset_name="random", model="a/b", served_model_name="c")
    more = flags(header="X-Team=a=b", extra_body='{"top_k": 3}', no_ignore_eos=True, temperature=1)
    bench(*vllm, *more, base_url=mock.url + "/v1/")
    path, headers, body = mock.requests[-1]
    assert (path, headers["X-Team"]) == ("/v1/chat/completions", "a=b")
    assert "Authorization" not in headers
    assert [message["role"] for message in body.pop("messages")] == ["user"]
    assert body == streamed | {"model": "c", "temperature": 1, "top_k": 3}


def test_a_server_that_cannot_be_used_is_named_before_any_load(bench, mock, deaf_port):
    for options in {}, {"model": "m"}:
        assert f"127.0.0.1:{deaf_port}" in bench(port=deaf_port, status=1, **options)
    mock.respond = lambda handler, _: handler.reply(401, {"error": {"message": "no key"}})
    assert "HTTP 401: no key" in bench(base_url=mock.url, status=1)
    assert len(mock.requests) == TRIALS


def test_loopback_is_not_reached_through_a_proxy(bench, mock, deaf_port):
    env = {"http_proxy": f"http://127.0.0.1:{deaf_port}", "no_proxy": "", "NO_PROXY": ""}
    assert bench(base_url=mock.url, env=env)["completed"] == 6


def test_more_connections_than_files_are_refused_at_once(build, mock):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128))

    words = ["bench", "serve", "--base-url", mock.url]
    with build.spawn(*words, env=NO_KEY, stderr=subprocess.PIPE, preexec_fn=limit) as process:
        assert b"--max-concurrency" in process.communicate(timeout=TIMEOUT_S)[1]
    assert not mock.requests


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        ({"num_prompts": 0}, "--num-prompts"),
        ({"request_rate": 0}, "--request-rate"),
        ({"temperature": "inf"}, "--temperature"),
        ({"burstiness": "nan"}, "--burstiness"),
        ({"random_range_ratio": 2}, "--random-range-ratio"),
        ({"metric_percentiles": "50,101"}, "101"),
        ({"dataset_name": "sharegpt"}, "sharegpt"),
        ({"header": "X-Team: a"}, "--header"),
        ({"extra_body": "[1]"}, "--extra-body"),
        ({"extra_body": '{"a":' * 999 + "1" + "}" * 999}, "--extra-body"),
        ({"base_url": "no-scheme"}, "no-scheme"),
        ({"backend": "grpc"}, "--base-url"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_flag_exits_with_2(bench, mock, options, culprit):
    assert culprit in bench(status=2, **{"base_url": mock.url} | options)


def test_a_grpc_address_or_another_model_is_never_ignored(bench, server):
    assert "--server" in bench(server=server.address, backend="openai", status=2)
    assert "not other" in bench(server=server.address, model="other", status=1)
