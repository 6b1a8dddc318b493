"""bench/speed.py, on the CPU with a tiny model."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from harness import TIMEOUT_S, flags

BENCH = Path(__file__).parents[2] / "bench"
CONFIG = json.loads((BENCH / "llama-3.1-8b/config.json").read_text()) | {
    "vocab_size": 1000,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 512,
}
SIZES = {
    "input_len": 40,
    "output_len": 64,
    "repeats": 1,
    "loads": "8,16,6",
    "sequences": "1,8,9",
    "step_lengths": "4,200",
    "schema_load": "4,24,4",
    "rounds": 1,
    "starts": 1,
    "deterministic_loads": "8,16,6",
    "context": 100,
    "heads_decode": "2,10",
    "rows": "1,4",
    "kernel_duration": 0,
}


@pytest.fixture
def speed(build, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    places = {
        "weft": build.programs / "weft",
        "results": tmp_path / "results.json",
        "chart": tmp_path / "chart.svg",
        "model": tmp_path,
        "scratch": tmp_path,
        "llama_cpp": tmp_path,
        "python": "false",
    }

    def run(*parts, **options):
        words = [*parts, *flags(device="cpu", **places | SIZES | options)]
        return subprocess.run(
            [sys.executable, BENCH / "speed.py", *words],
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
        )

    return run


def test_all_parts_run_or_are_named_as_skipped_and_later_runs_add_to_them(speed, tmp_path):
    first = speed(weights="int8")
    assert first.returncode == 0, first.stderr
    for part in ["cpu", "llama.cpp", "transformers", "openai"]:
        assert f"Skipped {part}: " in first.stdout
    assert "A schema on every request costs" in first.stdout
    assert not list(tmp_path.glob("weft-speed-*"))

    second = speed("single", weights="int4")
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results) == [
        "single",
        "load",
        "steps",
        "schema",
        "startup",
        "attention",
        "heads",
        "layer",
        "deterministic",
    ]
    single = results["single"]["figures"]
    prefill = (
        f"| Prefill of 40 | {single['int8']['prefill']:,.0f} | {single['int4']['prefill']:,.0f} |"
    )
    assert prefill in second.stdout
    assert "| Output of 6 requests, 8 in / 16 out |" in second.stdout
    assert list(results["attention"]["figures"]) == ["float", "fp8"]
    assert "| 16 / 8 of 256, soft cap | " in second.stdout
    # Two tables in 16 bits, and for each layer 1,024 outputs with 147,456 bytes and two norms.
    size = 2 * 1000 * 128 * 2 + 2 * (147_456 + 4 * 1024 + 2 * 256) + 256
    assert results["startup"]["settings"]["checkpoint_bytes"] == size
    assert results["startup"]["figures"]["rank_bytes"] > size


def test_a_peer_behind_an_openai_api_stands_beside_weft(speed, serve, llama):
    url = serve(llama.folder).http_url
    result = speed("load", "openai", openai_url=url, loads="100,4,3")
    assert result.returncode == 0, result.stderr
    (row,) = [line for line in result.stdout.splitlines() if "100 in / 4 out" in line]
    assert f"| {url} " in row


def test_sequences_that_take_turns_are_no_step(speed, tmp_path):
    path = tmp_path / "results.json"
    for _ in range(2):
        result = speed("steps", sequences="2,5", max_num_seqs=4, step_lengths="4,500")
        assert result.returncode == 0
        assert "5 sequences did not decode together" in result.stderr
        results = json.loads(path.read_text())
        assert list(results["steps"]["figures"]) == ["2"]
        # Nor does an earlier figure stand in.
        results["steps"]["figures"]["5"] = 1
        path.write_text(json.dumps(results))


def test_a_damaged_file_of_results_is_named_and_kept(speed, tmp_path):
    (tmp_path / "results.json").write_text("{")
    result = speed("steps")
    assert result.returncode == 1
    assert f"error: {tmp_path / 'results.json'}" in result.stderr
    assert (tmp_path / "results.json").read_text() == "{"


def test_the_report_names_the_worst_cliff_and_draws_every_step(speed, tmp_path):
    steps = {"1": 2, "2": 2.2, "8": 4, "9": 5, "64": 10, "65": 11}
    results = {"steps": {"device": "a card", "settings": {}, "figures": steps}}
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert "adds at most 25% to a step, after 8." in speed(report=True).stdout
    dots = ElementTree.parse(tmp_path / "chart.svg").findall("{*}circle")
    heights = [float(dot.get("cy")) for dot in dots]
    assert np.corrcoef(heights, list(steps.values()))[0, 1] == pytest.approx(-1)


def test_a_part_that_fails_says_why_and_the_next_still_runs(speed, tmp_path):
    result = speed("single", "steps", input_len=600)
    assert result.returncode == 1
    assert "exceed the server's 512 tokens" in result.stderr
    assert list(json.loads((tmp_path / "results.json").read_text())) == ["steps"]


def test_the_made_up_weights_are_normally_distributed(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    from lib.weights import random_tensors

    for int8 in (False, True):
        tensors = {t.name: b"".join(t.data) for t in random_tensors(CONFIG, int8=int8)}
        name = "model.layers.1.mlp.up_proj.weight"
        if int8:
            scale = np.frombuffer(tensors[f"{name}_scale"], np.float32)[0]
            values = np.frombuffer(tensors[name], np.int8) * scale
        else:
            values = (np.frombuffer(tensors[name], np.uint16).astype(np.uint32) << 16).view("f4")
        quantiles = np.quantile(values, [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
        assert quantiles == pytest.approx([-0.04, -0.02, 0, 0.02, 0.04], abs=1e-3)
