"""Each quantized format gives the reference's logits on 1, 2 and 3 ranks, with overlap on."""

import itertools

import numpy as np
import pytest

from agreement import FLOAT32_TOLERANCE, assert_quantized_agrees, assert_ran, score_answers
from checkpoints import WEIGHT_ONLY
from format_cases import CASES, digest

RANKS = [1, 2, 3]
SEAMS = ["scatter", "peer", "nccl"]
DTYPES = ["bfloat16", "float16"]
# Named for their failure cases, below.
WIDE = ["awq_231_groups", "gptq_231_groups"]
NAMES = [name for name in CASES if name not in WIDE]
# A start on a GPU takes seconds. So in 16 bits these meet every rank count, and the others one.
PRINCIPAL = [
    "ct_int8_static",
    "ct_int8_dynamic",
    "ct_int8_asymmetric_dynamic",
    "ct_fp8_channel",
    "ct_packed4",
    "ct_mixed",
    "ct_cache",
    "fp8_static",
    "fp8_block",
    "modelopt",
    "awq",
    "gptq",
    "gptq_act_order",
    "marlin",
    "squeezellm",
    "experts_fp8_block",
    "experts_on_load_int8",
    "experts_awq",
]
WITH_GRAPHS = [
    ("ct_mixed", 2),
    ("ct_cache", 1),
    ("fp8_block", 1),
    ("gptq_act_order", 3),
    ("awq", 2),
    ("experts_fp8_block", 1),
    ("experts_on_load_int8", 2),
    ("experts_awq", 3),
]


def serve_and_check(serve_quantized, checkpoint, ranks, turn, dtype="float32", **options):
    """Takes the schedules, seams and chunk counts in turn."""
    schedule = ["split", "interleave"][turn % 2]
    reduce = SEAMS[turn % 3] if ranks > 1 else "nccl"
    chunks = 2 + turn // 2 % 2
    cut = {"overlap": schedule, "overlap_chunks": chunks, "compute_streams": 1 + turn // 3 % 2}
    server = serve_quantized(checkpoint, ranks, dtype=dtype, reduce=reduce, **cut, **options)
    actual = score_answers(server, checkpoint)
    assert_quantized_agrees(actual, checkpoint, checkpoint.variant(ranks), dtype)
    assert_ran(server, ranks, schedule, chunks, reduce)
    return server, actual


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].format.packer.library])
def test_tensors_are_those_that_the_formats_library_wrote(quantized, name):
    checkpoint = quantized(name)
    assert digest(checkpoint.stored) == checkpoint.saved["sha256"]


@pytest.mark.parametrize(("name", "ranks"), list(itertools.product(NAMES, RANKS)))
def test_format_agrees_with_the_reference_in_float32(serve_quantized, quantized, name, ranks):
    checkpoint = quantized(name)
    _, actual = serve_and_check(serve_quantized, checkpoint, ranks, NAMES.index(name) + ranks)
    for other in checkpoint.bfloat16_error.keys() - {checkpoint.variant(ranks)}:
        with pytest.raises(AssertionError, match="logit error too large"):
            assert_quantized_agrees(actual, checkpoint, other, "float32")


@pytest.mark.parametrize(
    ("name", "ranks", "dtype"),
    [
        (name, ranks, DTYPES[(turn // 2 + ranks) % 2])
        for turn, name in enumerate(NAMES)
        for ranks in (RANKS if name in PRINCIPAL else [2 + turn % 2])
    ],
)
def test_logit_error_is_at_most_twice_that_of_16_bits(
    serve_quantized, quantized, device, name, ranks, dtype
):
    graphs = (name, ranks) in WITH_GRAPHS
    options = {"device": device, "dtype": dtype, "enforce_eager": None if graphs else True}
    turn = NAMES.index(name) + 2 * ranks
    server, _ = serve_and_check(serve_quantized, quantized(name), ranks, turn, **options)
    assert any(steps.graph for steps in server.replica().steps) == (graphs and device == "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "variant", "dtype"),
    [
        ("ct_int8_dynamic", "tp2", "bfloat16"),
        ("ct_int8_asymmetric_static", "any", "float16"),
        ("ct_fp8_channel", WEIGHT_ONLY, "bfloat16"),
        ("fp8_block", WEIGHT_ONLY, "float16"),
        ("on_load_fp8", WEIGHT_ONLY, "bfloat16"),
        ("awq", "any", "float16"),
        ("ct_cache", "any", "bfloat16"),
    ],
)
def test_format_runs_as_on_a_gpu_before_hopper(serve_quantized, quantized, name, variant, dtype):
    checkpoint = quantized(name)
    server = serve_quantized(checkpoint, 2, "cuda", dtype, max_compute_capability="8.0")
    assert_quantized_agrees(score_answers(server, checkpoint), checkpoint, variant, dtype)


@pytest.mark.parametrize("name", WIDE)
def test_mlp_of_231_groups_on_2_ranks_gives_the_logits_of_1(serve_quantized, quantized, name):
    checkpoint = quantized(name)
    one, two = (serve_and_check(serve_quantized, checkpoint, r, turn=r)[1] for r in [1, 2])
    np.testing.assert_allclose(two, one, rtol=0, atol=FLOAT32_TOLERANCE)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "dtype"), list(zip(WIDE, DTYPES, strict=True)))
def test_mlp_of_231_groups_on_2_ranks_of_a_gpu(serve_quantized, quantized, name, dtype):
    serve_and_check(serve_quantized, quantized(name), 2, turn=1, dtype=dtype, device="cuda")


def test_shuffled_g_idx_on_2_ranks_gives_the_logits_of_1(serve_quantized, quantized):
    checkpoint = quantized("gptq_act_order")
    second_shard = checkpoint.stored["model.layers.0.self_attn.o_proj.g_idx"][320:]
    assert set(second_shard) == set(range(5))
    one, two = (serve_and_check(serve_quantized, checkpoint, r, turn=r)[1] for r in [1, 2])
    np.testing.assert_allclose(two, one, rtol=0, atol=FLOAT32_TOLERANCE)


def test_the_same_weights_as_gptq_and_gptq_v2_give_equal_logits(serve_quantized, quantized):
    v1, v2 = quantized("gptq"), quantized("gptq_v2")
    differing = {name for name in v1.stored if not np.array_equal(v1.stored[name], v2.stored[name])}
    assert differing == {name for name in v1.stored if name.endswith(".qzeros")}
    logprobs = [serve_and_check(serve_quantized, one, 2, turn=1)[1] for one in (v1, v2)]
    np.testing.assert_array_equal(*logprobs)


def test_fp8_parts_fused_on_disk_share_their_one_scale(serve_quantized, quantized):
    checkpoint = quantized("fp8_fused")
    for whole in ["self_attn.qkv_proj", "mlp.gate_up_proj"]:
        assert checkpoint.stored[f"model.layers.0.{whole}.weight_scale"].size == 1
    serve_and_check(serve_quantized, checkpoint, 2, turn=1)


def test_fp8_parts_apart_on_disk_keep_their_unequal_scales(serve_quantized, quantized):
    checkpoint = quantized("fp8_unequal_inputs")
    parts = ["self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"]
    for kind in ["weight", "input"]:
        scales = {checkpoint.stored[f"model.layers.0.{p}_proj.{kind}_scale"].item() for p in parts}
        assert len(scales) == len(parts)
    serve_and_check(serve_quantized, checkpoint, 2, turn=1)


def test_cache_scales_are_not_used_by_a_16_bit_cache(serve_quantized, quantized):
    server = serve_quantized(quantized("ct_cache"), 2, kv_cache_dtype="auto")
    without = quantized("ct_packed4")
    assert_quantized_agrees(score_answers(server, without), without, "any", "float32")


def wrong_zero_point(stored):
    """As if one layer of gptq were read as gptq_v2."""
    stored["model.layers.1.mlp.up_proj.qzeros"] += 0x11111111


def swapped_scales(stored):
    k, v = (f"model.layers.0.self_attn.{part}_proj.weight_scale" for part in "kv")
    stored[k], stored[v] = stored[v], stored[k]


def swapped_experts(stored):
    one, other = (f"model.layers.2.mlp.experts.{index}.down_proj.weight" for index in (3, 4))
    stored[one], stored[other] = stored[other], stored[one]


def ignored_g_idx(stored):
    stored["model.layers.1.mlp.down_proj.g_idx"].sort()


def ignored_cache_scales(stored):
    for name in stored:
        if name.endswith((".k_scale", ".v_scale")):
            stored[name] = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("gptq", wrong_zero_point),
        ("fp8_static", swapped_scales),
        ("experts_fp8_block", swapped_experts),
        ("gptq_act_order", ignored_g_idx),
        ("ct_cache", ignored_cache_scales),
    ],
)
def test_a_misread_tensor_fails_the_widest_bound(serve_quantized, quantized, device, name, fault):
    checkpoint = quantized(name)
    fault(checkpoint.stored)
    checkpoint.write_stored()
    actual = score_answers(serve_quantized(checkpoint, 1, device, "bfloat16"), checkpoint)
    with pytest.raises(AssertionError, match="logit error too large"):
        assert_quantized_agrees(actual, checkpoint, "any", "bfloat16")
