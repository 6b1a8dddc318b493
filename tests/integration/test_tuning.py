"""`auto` is measured once and remembered, and `weft bench overlap` shows what it chooses from."""

import json

import pytest

from agreement import assert_float32_agrees, assert_within_twice_bfloat16_error
from harness import flags

AUTO = {"tp": 2, "overlap": "auto", "reduce": "auto", "max_num_batched_tokens": 64}


def tactics(server):
    return [(t.min_tokens, t.schedule, t.chunks, t.reduce) for t in server.replica().tactics]


def test_a_tuned_server_agrees_with_transformers(serve, llama, device, gpu_count, tmp_path):
    gpus = f"0,{1 % gpu_count}" if device == "cuda" else None
    server = serve(
        llama.folder, device=device, gpus=gpus, dtype="bfloat16", cache_root=tmp_path, **AUTO
    )
    assert "tuned 64 tokens" in server.log
    assert_within_twice_bfloat16_error(server, llama, "unquantized")


def test_steps_run_as_the_cache_says_unless_it_is_stale_or_damaged(serve, llama, tmp_path):
    def start(**options):
        return serve(llama.folder, dtype="float32", cache_root=tmp_path, **AUTO | options)

    start().close()
    (cache,) = (tmp_path / "tactics").iterdir()
    key = cache.read_text().splitlines()[0]
    entries = (
        "eager 1 off, peer\n"
        "eager 8 split in 4 chunks, scatter\n"
        "eager 40 interleave in 2 chunks, nccl\n"
    )
    cache.write_text(f"{key}\n{entries}end\n")
    server = start()
    assert "tuned" not in server.log
    expected = [(1, "off", 1, "peer"), (8, "split", 4, "scatter"), (40, "interleave", 2, "nccl")]
    assert tactics(server) == expected
    for tokens in (7, 8, 40):
        server.generate(list(range(tokens)), max_tokens=1)
    ran = [(steps.schedule, steps.chunks, steps.reduce) for steps in server.replica().steps]
    assert ran == [tactic[1:] for tactic in expected]
    assert_float32_agrees(server, llama)

    assert "time limit" not in server.log
    cache.write_text(f"{key}\n{entries}cut short\n")
    assert f"met its time limit; to tune again, delete {cache}" in start().log

    assert "tuned 64 tokens" in start(quantization="int8").log
    assert "tuned 64 tokens" in start(kv_cache_dtype="fp8").log
    for damaged in (
        f"{key}\n{entries}",
        f"{key}\n{entries.replace('4 chunks', '99 chunks')}end\n",
        f"{key}\neager 8 off, nccl\nend\n",
        f"{key}\n{entries}graph 1 off, nccl\nend\n",
        f"{key.replace('weft ', 'weft 0')}\n{entries}end\n",
    ):
        cache.write_text(damaged)
        assert "tuned 64 tokens" in start().log
        assert cache.read_text() != damaged


def test_layers_of_mixed_formats_are_tuned_anew_for_each_side_file(serve, llama, tmp_path):
    for bits in (8, 2):
        dynamic = {r"-:.*\.0\..*q_proj": {}, ".*up_proj": {"bits": bits}}
        config = {"bits": 4, "group_size": 32, "desc_act": True, "dynamic": dynamic}
        (llama.folder / "quantize_config.json").write_text(json.dumps(config))
        server = serve(llama.folder, load_format="dummy", cache_root=tmp_path, **AUTO)
        assert "tuned 64 tokens" in server.log
        assert f"int{bits} weights in groups of 32 by act-order" in server.log


def test_a_cache_that_cannot_be_written_costs_only_a_warning(serve, llama):
    server = serve(llama.folder, cache_root=llama.folder / "config.json", **AUTO)
    assert "the next start will tune again" in server.log
    assert server.is_healthy()


def test_bench_overlap_times_every_tactic_and_traces_the_chosen(build, llama, device, tmp_path):
    trace = tmp_path / "trace.json"
    link = 50 if device == "cuda" else None
    options = flags(device=device, tp=2, tokens="16,32", modelled_link=link, trace=trace, json=True)
    done = build.run("bench", "overlap", llama.folder, *options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["modelled"] == ("MODELLED" in report["link"]) == (device == "cuda")
    rows = [row for row in report["rows"] if row["tokens"] == 32]
    seams = ["nccl", "scatter"] + ([] if report["modelled"] else ["peer"])
    pairs = {(row["overlap"], row["reduce"]) for row in rows}
    assert pairs == {(s, r) for s in ("off", "split", "interleave") for r in seams}
    assert sum(row["auto"] for row in rows) == 1
    for row in rows:
        assert row["speedup"] == pytest.approx(rows[0]["ms"] / row["ms"])

    events = json.loads(trace.read_text())["traceEvents"]
    assert report["link"] in events[0]["args"]["name"]
    baseline = [event for event in events if event["pid"] == 1 and event["ph"] == "X"]
    # The embedding and two layers, one after the other on one stream.
    assert [event["name"] for event in baseline] == ["body", "tail", "seam"] * 5
    assert [event["ts"] for event in baseline] == sorted(event["ts"] for event in baseline)


def test_bench_overlap_can_time_the_chosen_alone_and_decoding_rows(build, llama, device):
    link = 50 if device == "cuda" else None
    chosen = {"overlap": "interleave", "reduce": "scatter", "only_auto": True, "decode": True}
    options = flags(device=device, tp=2, tokens=8, modelled_link=link, json=True, **chosen)
    done = build.run("bench", "overlap", llama.folder, *options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["decode"]
    assert [(row["overlap"], row["reduce"], row["auto"]) for row in report["rows"]] == [
        ("off", "nccl", False),
        ("off", "scatter", False),
        ("interleave", "scatter", True),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "try --tp 2"),
        ({"tp": 2, "modelled_link": 50}, "the modelled link needs a GPU"),
        ({"tp": 2, "trace": "/dev/null/trace.json"}, "cannot write /dev/null/trace.json"),
    ],
)
def test_bench_overlap_names_what_it_cannot_do(build, llama, options, cause):
    done = build.run("bench", "overlap", llama.folder, *flags(device="cpu", tokens=8, **options))
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
