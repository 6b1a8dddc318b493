"""`weft bench kernels` runs every kernel, and counts its work from the model's config."""

import json
import re

import pytest

from harness import flags

GEMMS = {"qkv", "attention_out", "mlp_up", "mlp_down", "head"}
OTHERS = {"prefill_attention", "decode_attention", "rotary", "norm", "activation", "sampling"}


def bench(build, *model, **options):
    return build.run("bench", "kernels", *model, *flags(threads=1, duration=0, **options))


def test_every_kernel_is_timed_against_the_roofline_of_its_work(build, checkpoint_named, device):
    folder = checkpoint_named("mistral").folder
    result = bench(build, folder, device=device, rows="1,24", contexts="10,100", json=True)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    timings = {(t["kernel"], t["form"], t["rows"], t["context"]): t for t in report["timings"]}
    assert {key[0] for key in timings} == GEMMS | OTHERS
    assert len({key[1] for key in timings if key[0] == "qkv"}) >= 10

    # The width is 128, and there are 8 query heads and 2 KV heads of 128.
    expected = {
        ("qkv", "float", 24, None): (2 * 24 * 1536 * 128, 2 * (1536 * 128 + 24 * (128 + 1536))),
        ("attention_out", "int8", 1, None): (2 * 128 * 1024, 129 * (1024 + 4) + 2 * 128),
        ("attention_out", "int4", 1, None): (2 * 128 * 1024, 128 * (512 + 16) + 2 * (1024 + 128)),
        ("decode_attention", "fp8", 24, 100): (4 * 24 * 100 * 1024, 24 * (100 * 512 + 4096)),
        # Two whole prompts, and then the end of a long one.
        ("prefill_attention", "float", 24, 10): (4 * 2 * 55 * 1024, 20 * (1024 + 4096)),
        ("prefill_attention", "float", 24, 100): (4 * sum(range(77, 101)) * 1024, 196 * 1024),
    }
    assert {key: (timings[key]["flops"], timings[key]["bytes"]) for key in expected} == expected

    ceilings = report["ceilings"]
    for (kernel, form, _, _), timing in timings.items():
        assert timing["us"] > 0
        assert (timing["cublaslt_us"] is not None) == (device == "cuda" and kernel in GEMMS)
        if form == "int8":
            moving = timing["bytes"] / ceilings["memory"]["bytes_per_s"]
            computing = timing["flops"] / ceilings["int8"]["flops_per_s"]
            assert timing["roofline_us"] == pytest.approx(1e6 * max(moving, computing))
            assert timing["bound"] == ("memory" if moving >= computing else "compute")


def test_the_kernels_of_deterministic_have_no_cublaslt_beside_them(build, llama, device):
    options = {"kernels": "qkv,decode_attention", "forms": "float", "rows": 3, "contexts": 40}
    result = bench(build, llama.folder, device=device, deterministic=True, json=True, **options)
    assert result.returncode == 0, result.stderr
    timings = json.loads(result.stdout)["timings"]
    assert [(t["kernel"], t["cublaslt_us"]) for t in timings] == [
        ("qkv", None),
        ("decode_attention", None),
    ]


def test_experts_are_timed_by_the_weights_that_are_in_use(build, llama, device):
    llama.edit_config(
        model_type="mixtral",
        architectures=None,
        hidden_size=64,
        head_dim=64,
        intermediate_size=128,
        num_local_experts=4,
        num_experts_per_tok=2,
    )
    result = bench(build, llama.folder, device=device, kernels="experts", rows="1,2", json=True)
    assert result.returncode == 0, result.stderr
    timings = {(t["form"], t["rows"]): t for t in json.loads(result.stdout)["timings"]}
    assert {form for form, _ in timings} == {"float", "int8", "fp8", "fp8_blocks", "int4"}
    # Two tokens use three experts on average.
    for rows, in_use in {1: 2, 2: 3}.items():
        assert timings["float", rows]["flops"] == rows * 2 * 6 * 128 * 64
        assert timings["float", rows]["bytes"] == 2 * 64 * (in_use * 3 * 128 + 4 + 2 * rows)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("bloom", GEMMS | OTHERS),
        ("gemma2", GEMMS | OTHERS),
        ("mixtral", (GEMMS | OTHERS | {"experts"}) - {"mlp_up", "mlp_down", "activation"}),
    ],
)
def test_a_family_has_the_kernels_of_its_layers(build, checkpoint_named, name, kernels):
    folder = checkpoint_named(name).folder
    result = bench(build, folder, device="cpu", forms="float,greedy", rows=1, contexts=9, json=True)
    assert result.returncode == 0, result.stderr
    assert {timing["kernel"] for timing in json.loads(result.stdout)["timings"]} == kernels


def test_the_table_has_the_chosen_cases_of_the_default_shape_that_fit(build):
    result = bench(
        build, device="cpu", kernels="decode_attention", forms="fp8", rows=256, contexts="1,1000000"
    )
    assert result.returncode == 0, result.stderr
    facts, table = result.stdout.split("\n\n")
    assert "Llama-3.1-8B" in facts
    assert re.search(r"memory +[\d.]+ TB/s, measured on", facts)
    assert re.search(r"left out +1 ", facts)
    assert [row.split()[:4] for row in table.splitlines()[1:]] == [
        ["decode_attention", "fp8", "256", "1"]
    ]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"kernels": "qkv,gemm"}, 2, "gemm not in"),
        ({"rows": "1,0"}, 2, "--rows"),
        ({"kernels": "norm", "forms": "int4"}, 1, "none of those --kernels has"),
        ({"kernels": "experts"}, 1, "has no experts"),
        ({"kernels": "decode_attention", "rows": 65536, "contexts": 1 << 20}, 1, "fewer --rows"),
    ],
)
def test_a_choice_with_nothing_to_time_is_refused(build, options, status, cause):
    result = bench(build, device="cpu", **options)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr
