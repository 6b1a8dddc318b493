"""Each family gives transformers' answers on 1, 2 and 3 ranks, under each schedule."""

import itertools
import os
import signal

import numpy as np
import pytest

from agreement import (
    FLOAT32_TOLERANCE,
    SCHEDULES,
    assert_float32_agrees,
    assert_ran,
    assert_within_twice_bfloat16_error,
    score_answers,
)
from checkpoints import FAMILY_NAMES
from harness import TIMEOUT_S, gpus_in_turn
from older_configs import older_config
from quantizing import perplexity_of

RANKS = [1, 2, 3]
SEAMS = ["nccl", "peer", "scatter"]
# Of a family that has another checkpoint. In 16 bits they meet each rank count and schedule once.
VARIANTS = ["bloom_normalized_residual", "gemma3", "gpt_neox_sequential", "qwen3_moe_sparse"]
CUTS = [
    {"overlap_chunks": 2},
    {"overlap_chunks": 3, "compute_streams": 2},
    {"overlap_chunks": 2, "compute_streams": 2, "max_num_batched_tokens": 57},
]
# The checkpoints whose frequencies depend on the length, which was 64 in their training.
BY_LENGTH = ["gpt_neox", "phi3"]
ORIGINAL_LENGTH = 64


@pytest.fixture
def serve_in_turn(serve, gpu_count):
    """Takes the seams and cuts in turn. Also returns the arguments of assert_ran."""

    def start(checkpoint, ranks, schedule, device, dtype):
        turn = FAMILY_NAMES.index(checkpoint.name) + SCHEDULES.index(schedule)
        reduce = SEAMS[(turn + ranks) % len(SEAMS)] if ranks > 1 else "nccl"
        options = CUTS[(turn + 2 * ranks) % len(CUTS)] | {"overlap": schedule, "reduce": reduce}
        if device == "cuda":
            options["gpus"] = gpus_in_turn(ranks, gpu_count)
        server = serve(
            checkpoint.folder, device=device, tp=ranks, dtype=dtype, swap_space=0, **options
        )
        assert server.status().model.dtype == dtype
        assert all(rank.device.startswith(device) for rank in server.replica().ranks)
        return server, (ranks, schedule, options["overlap_chunks"], reduce)

    return start


@pytest.mark.parametrize(
    ("name", "ranks", "schedule"), list(itertools.product(FAMILY_NAMES, RANKS, SCHEDULES))
)
def test_family_agrees_in_float32(serve_in_turn, checkpoint_named, name, ranks, schedule):
    checkpoint = checkpoint_named(name)
    server, plan = serve_in_turn(checkpoint, ranks, schedule, "cpu", "float32")
    assert_float32_agrees(server, checkpoint)
    assert_ran(server, *plan)


@pytest.mark.parametrize(
    ("name", "ranks", "schedule", "dtype"),
    [
        (name, ranks, schedule, "float16" if (n + ranks + 3 * s) % 5 == 0 else "bfloat16")
        for (n, name), ranks, (s, schedule) in itertools.product(
            enumerate(FAMILY_NAMES), RANKS, enumerate(SCHEDULES)
        )
        if name not in VARIANTS or (n + ranks) % len(SCHEDULES) == s
    ],
)
def test_family_errs_at_most_twice_as_much_as_bfloat16(
    serve_in_turn, checkpoint_named, device, name, ranks, schedule, dtype
):
    checkpoint = checkpoint_named(name)
    server, plan = serve_in_turn(checkpoint, ranks, schedule, device, dtype)
    assert_within_twice_bfloat16_error(server, checkpoint, "unquantized")
    assert_ran(server, *plan)
    assert any(steps.graph for steps in server.replica().steps) == (device == "cuda")


@pytest.mark.parametrize("name", FAMILY_NAMES)
def test_config_in_its_published_spelling(serve, checkpoint_named, name):
    checkpoint = checkpoint_named(name)
    checkpoint.write_json("config.json", older_config(checkpoint.config))
    assert_float32_agrees(serve(checkpoint.folder, dtype="float32"), checkpoint)


@pytest.mark.parametrize(
    ("name", "stored", "other"),
    [
        ("gemma3", "language_model.model.", "model.language_model."),
        ("gpt_neox", "embed_out.", "lm_head."),
        ("bloom", "transformer.", ""),
    ],
)
def test_tensors_under_their_other_names(serve, checkpoint_named, name, stored, other):
    checkpoint = checkpoint_named(name)
    checkpoint.write_tensors({n.replace(stored, other): t for n, t in checkpoint.tensors().items()})
    assert_float32_agrees(serve(checkpoint.folder, dtype="float32", tp=2), checkpoint)


@pytest.mark.parametrize("name", FAMILY_NAMES)
def test_perplexity_is_that_of_transformers(build, checkpoint_named, text_file, name):
    checkpoint = checkpoint_named(name)
    actual = perplexity_of(build, checkpoint.folder, text_file, dtype="float32")
    assert actual == pytest.approx(checkpoint.perplexity, rel=1e-4)


def assert_widest_bound_fails(server, checkpoint):
    with pytest.raises(AssertionError, match="logit error too large"):
        assert_within_twice_bfloat16_error(server, checkpoint, "unquantized")


def rope_of(config):
    return config["rope_parameters"].get("full_attention", config["rope_parameters"])


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma", "factor", 1),
        ("gemma2", "attn_logit_softcapping", None),
        ("gemma2", "final_logit_softcapping", None),
        ("gemma2", "query_pre_attn_scalar", 256),
        ("gemma2", "sliding_window", 256),
        ("gemma3_text", "sliding_window", 256),
        ("gemma3_text", "factor", 1),
        ("phi3", "sliding_window", None),
        ("phi3", "attention_factor", 1),
        ("phi3", "original_max_position_embeddings", 256),
        ("gptj", "rotary_dim", 256),
        ("gpt_neox", "factor", 1),
        ("gpt_neox", "use_parallel_residual", False),
        ("gpt_neox_sequential", "mscale_all_dim", 0),
        ("gpt_neox_sequential", "truncate", True),
        ("bloom_normalized_residual", "apply_residual_connection_post_layernorm", False),
        ("mixtral", "sliding_window", None),
        ("qwen3_moe", "norm_topk_prob", False),
        ("qwen3_moe", "factor", 4),
        ("qwen3_moe_sparse", "norm_topk_prob", True),
        ("qwen3_moe_sparse", "use_sliding_window", False),
    ],
)
def test_another_value_of_an_option_fails_the_widest_bound(
    serve, checkpoint_named, name, key, value
):
    checkpoint = checkpoint_named(name)
    config = checkpoint.config
    (config if key in config else rope_of(config))[key] = value
    # Without its factor a model may be too short for the prompts.
    checkpoint.edit_config(**{"max_position_embeddings": 512} if key == "factor" else {})
    assert_widest_bound_fails(serve(checkpoint.folder, dtype="float32"), checkpoint)


def test_heads_with_each_others_alibi_slopes_fail_the_widest_bound(serve, checkpoint_named):
    """The fifth head's slope is the one that lies between those of a power of two."""
    bloom = checkpoint_named("bloom")
    order = [4, 1, 2, 3, 0]
    tensors = bloom.tensors()
    for name, values in tensors.items():
        if ".query_key_value." in name:
            tensors[name] = values.reshape(len(order), -1)[order].reshape(values.shape)
        elif name.endswith("attention.dense.weight"):
            tensors[name] = values.reshape(len(values), len(order), -1)[:, order].reshape(
                values.shape
            )
    bloom.write_tensors(tensors)
    assert_widest_bound_fails(serve(bloom.folder, dtype="float32"), bloom)


@pytest.mark.parametrize("name", BY_LENGTH)
def test_frequencies_within_the_original_length_are_not_those_beyond(serve, checkpoint_named, name):
    checkpoint = checkpoint_named(name)
    del checkpoint.prompts[-1], checkpoint.answers[-1]
    server = serve(checkpoint.folder, dtype="float32", tp=2, max_model_len=ORIGINAL_LENGTH)
    expected = checkpoint.logprobs("original_length")
    actual = score_answers(server, checkpoint)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=FLOAT32_TOLERANCE)
    assert np.abs(expected - checkpoint.logprobs()[:-1]).max() > 100 * FLOAT32_TOLERANCE


def test_frequencies_outlast_a_lowered_default_length_and_a_restart(serve, checkpoint_named):
    neox = checkpoint_named("gpt_neox")
    token_bytes = 2 * 2 * 160 * 4  # Layers, keys and values, a rank's columns, and float32.
    room = {"max_model_len": None, "kv_cache_memory_bytes": 128 * token_bytes}
    server = serve(neox.folder, dtype="float32", tp=2, **room)
    assert "lowered from the model's 256 to 128" in server.log
    assert_float32_agrees(server, neox)
    os.kill(server.worker_pids()[1], signal.SIGKILL)
    server.wait_for_restarts(1)
    assert_float32_agrees(server, neox)


def test_longrope_serves_its_original_length_unless_more_is_asked_for(serve, checkpoint_named):
    folder = checkpoint_named("phi3").folder
    assert serve(folder, max_model_len=None).status().model.max_model_len == ORIGINAL_LENGTH
    too_long = serve(folder, max_model_len=513, wait=False)
    assert too_long.process.wait(TIMEOUT_S) == 1
    assert "the model's 512 positions" in too_long.log


@pytest.mark.parametrize(
    ("name", "quantization"),
    [("gemma3", "int4"), ("gptj", "int8"), ("bloom", "fp8"), ("qwen3_moe", "fp8")],
)
def test_dummy_weights_run(serve, checkpoint_named, name, quantization):
    folder = checkpoint_named(name).folder
    server = serve(folder, load_format="dummy", quantization=quantization, tp=2)
    logprobs = server.generate([1, 2, 3], max_tokens=2, ignore_eos=True, logprobs=0).logprobs
    assert np.isfinite([each.logprob for each in logprobs]).sum() == 2


def test_float16_brings_a_warning_where_it_can_overflow(serve, checkpoint_named):
    for name, warns in {"gemma2": True, "gemma": False}.items():
        server = serve(checkpoint_named(name).folder, dtype="half")
        assert ("can overflow float16" in server.log) == warns


def test_experts_in_act_order_are_refused_by_name(serve, quantized):
    checkpoint = quantized("experts_gptq")
    groups = checkpoint.stored["model.layers.2.mlp.experts.3.down_proj.g_idx"]
    groups[[0, -1]] = groups[[-1, 0]]
    checkpoint.write_stored()
    server = serve(checkpoint.folder, wait=False)
    assert server.process.wait(TIMEOUT_S) == 1
    assert "experts.3.down_proj has its groups in act-order" in server.log
