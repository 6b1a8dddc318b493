"""What operators see of requests: the metrics, and one line in the log for each."""

import json
import re
import subprocess

import pytest

from harness import TIMEOUT_S, flags, request, wait_until
from http_clients import Client, ask, connect, page_of, scrape

GATEWAY_NAMES = [
    "vllm:kv_cache_usage_perc",
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
]
SECRET = "a private thought"


@pytest.fixture(scope="module")
def server(serve_for_module, checkpoint_named):
    """It runs one request at a time, and an answer without max_tokens outlasts any test."""
    llama = checkpoint_named("llama")
    llama.edit_config(max_position_embeddings=16_384)
    name = 'a "quoted" \\ name'
    return serve_for_module(
        llama.folder, tp=2, max_model_len=16_384, max_num_seqs=1, served_model_name=name
    )


def lines_of(server, request_id):
    def lines():
        return [line for line in server.log.splitlines() if f" id={request_id} " in line]

    return wait_until(lines, "the request's line in the log")


def test_promtool_objects_only_to_the_colons_in_the_gateway_names(server, pytestconfig):
    Client(server).complete([1])
    promtool = pytestconfig.rootpath / ".deps/bin/promtool"  # scripts/test puts it there.
    result = subprocess.run(
        [promtool, "check", "metrics"], input=page_of(server), capture_output=True, text=True
    )
    findings = (result.stdout + result.stderr).splitlines()
    assert findings == [f"{name} metric names should not contain ':'" for name in GATEWAY_NAMES]


def test_the_manual_lists_every_metric(server, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/metrics.md").read_text()
    listed = re.findall(r"(?m)^\| `((?:vllm:|weft_)\w+)` \| (\w+) \|", manual)
    assert sorted(listed) == sorted(re.findall(r"# TYPE (\S+) (\w+)", page_of(server)))


def test_counters_and_histograms_follow_the_requests_of_both_apis(server):
    before = scrape(server)
    prompt = list(range(70))
    Client(server).complete(prompt, max_tokens=5, ignore_eos=True)
    server.generate(prompt, max_tokens=3, ignore_eos=True)
    assert ask(server, "/v1/completions", {"prompt": []}).status == 400
    after = scrape(server)
    expected = {
        'weft_requests_total outcome="length"': 2,
        'weft_requests_total outcome="invalid"': 1,
        'weft_requests_total outcome="stop"': 0,
        "weft_prompt_tokens_total": 140,
        "weft_generation_tokens_total": 8,
        "weft_prefix_cache_queries_total": 140,
        "weft_prefix_cache_hits_total": 64,
        "weft_time_to_first_token_seconds_count": 2,
        "weft_inter_token_latency_seconds_count": 6,
        "weft_e2e_request_latency_seconds_count": 2,
    }
    growth = {name: value - before[name] for name, value in after.items()}
    assert {name: growth[name] for name in expected} == expected
    first_token_s = growth["weft_time_to_first_token_seconds_sum"]
    assert 0 < first_token_s < growth["weft_e2e_request_latency_seconds_sum"]


def test_the_gateway_gauges_show_the_load(server):
    def load():
        now = scrape(server)
        return [now[name] for name in GATEWAY_NAMES]

    calls = [server.submit([1] * 1000, ignore_eos=True) for _ in range(3)]
    least = 1000 / 32 / server.replica().kv_blocks
    wait_until(
        lambda: load()[1:] == [1, 2] and least <= load()[0] < 1, "one to run and two to wait"
    )
    for call in calls:
        call.cancel()
    wait_until(lambda: load() == [0, 0, 0], "no load")


def test_health_and_metrics_answer_get_and_head_on_one_connection(server):
    with connect(server) as connection:
        bodies = []
        for method, path in [("GET", "/health"), ("HEAD", "/metrics"), ("GET", "/metrics?a=b")]:
            connection.request(method, path)
            response = connection.getresponse()
            assert (response.status, response.will_close) == (200, False)
            bodies.append(response.read())
    assert bodies[:2] == [b"", b""]
    assert b"vllm:num_requests_running" in bodies[2]
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")


@pytest.mark.parametrize(
    ("name", "fields", "outcome"),
    [
        ("served", {}, "length"),
        ("streamed", {"stream": True}, "length"),
        ("out-of-range", {"n": 0}, "invalid"),
        ("unknown-field", {SECRET: 1}, "invalid"),
    ],
)
def test_a_request_has_one_line_with_its_id_and_without_its_text(server, name, fields, outcome):
    body = {"prompt": SECRET, "ignore_eos": True} | fields
    reply = ask(server, "/v1/completions", body, headers={"X-Request-ID": name})
    assert reply.headers["x-request-id"] == name
    (line,) = lines_of(server, name)
    assert f"id={name} api=http outcome={outcome} " in line
    assert SECRET not in server.log


def test_a_cancelled_grpc_stream_is_logged_under_the_id_that_it_returned(server):
    stream = server.stream([1], ignore_eos=True)
    next(stream)
    stream.cancel()
    (line,) = lines_of(server, dict(stream.initial_metadata())["x-request-id"])
    assert "api=grpc outcome=cancelled choices=1 prompt_tokens=1 " in line


def test_an_id_that_is_not_plain_is_replaced(server):
    headers = {"X-Request-ID": "x outcome=stop"}
    answers = [ask(server, "/v1/completions", {"prompt": [1]}, headers=headers) for _ in range(2)]
    ids = [answer.headers["x-request-id"] for answer in answers]
    assert all(re.fullmatch("[0-9a-f]{32}", one) for one in ids)
    assert answers[0].json()["id"] == "cmpl-" + ids[0] != answers[1].json()["id"]


def test_json_logs_are_one_object_a_line_from_start_to_end(serve, llama):
    server = serve(llama.folder, tp=2, log_format="json")
    fields = request([1, 2, 3], max_tokens=4, ignore_eos=True)
    server.method("Generate")(fields, metadata=[("x-request-id", "mine")], timeout=TIMEOUT_S)
    server.close()
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert all(entry.keys() >= {"time", "level", "message"} for entry in entries)
    (entry,) = (entry for entry in entries if entry["message"] == "request")
    assert (entry["id"], entry["prompt_tokens"], entry["completion_tokens"]) == ("mine", 3, 4)
    assert 0 < entry["first_token_s"] <= entry["duration_s"]


def test_request_lines_can_be_left_out(serve, llama):
    server = serve(llama.folder, no_enable_log_requests=True)
    server.generate([1], max_tokens=1)
    server.close()
    assert " request id=" not in server.log


@pytest.mark.parametrize("asked", [[], ["--enable-log-requests"]])
def test_a_private_server_logs_requests_only_if_asked(build, real_model, asked):
    options = flags(model=real_model, device="cpu", max_model_len=64, max_tokens=1)
    result = build.run("generate", "Warp", *options, *asked)
    assert result.returncode == 0
    assert (" request id=" in result.stderr) == bool(asked)


def test_a_failed_start_is_json_too(serve, llama):
    (llama.folder / "model.safetensors").write_bytes(b"")
    server = serve(llama.folder, tp=2, log_format="json", wait=False)
    assert server.process.wait(TIMEOUT_S) == 1
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert any(one["level"] == "error" and "safetensors" in one["message"] for one in entries)
