"""In 16 and 8 bits, on either device, Weft errs at most twice as much as transformers in bfloat16.

Ranks share a card where there are too few, which makes each collective take milliseconds. So the
cases take the checkpoints in turn instead of multiplying by them.
"""

import itertools

import pytest

from agreement import SCHEDULES, assert_ran, assert_within_twice_bfloat16_error
from checkpoints import NAMES, REAL_MODEL_CASES
from harness import gpus_in_turn

PRECISIONS = ["bfloat16", "int8"]
# Every checkpoint meets each precision, each rank count and each schedule.
CASES = [
    (NAMES[(3 * p + s + 2 * r) % len(NAMES)], precision, ranks, schedule, reduce)
    for (p, precision), (r, ranks), (s, schedule) in itertools.product(
        enumerate(PRECISIONS), enumerate([1, 2, 4]), enumerate(SCHEDULES)
    )
    for reduce in (["nccl", "peer", "scatter"] if ranks > 1 else ["nccl"])
] + [("llama", "float16", 2, "interleave", "nccl")]


@pytest.fixture
def serve_on_device(serve, device, gpu_count):
    def start(model, precision, ranks, **options):
        if device == "cuda":
            options["gpus"] = gpus_in_turn(ranks, gpu_count)
        dtype, quantization = ("bfloat16", "int8") if precision == "int8" else (precision, None)
        server = serve(
            model, device=device, tp=ranks, dtype=dtype, quantization=quantization, **options
        )
        model_status = server.status().model
        assert (model_status.dtype, model_status.quantization) == (dtype, quantization or "none")
        assert all(rank.device.startswith(device) for rank in server.replica().ranks)
        return server

    return start


def reference_for(precision, ranks):
    return f"int8_tp{ranks}" if precision == "int8" else "unquantized"


@pytest.mark.parametrize(("name", "precision", "ranks", "schedule", "reduce"), CASES)
def test_logit_error_is_at_most_twice_that_of_bfloat16(
    serve_on_device, checkpoint_named, device, name, precision, ranks, schedule, reduce
):
    checkpoint = checkpoint_named(name)
    chunks = 4 if ranks == 1 else 2
    streams = 2 if precision == "int8" else 1
    cut = {"overlap": schedule, "overlap_chunks": chunks, "compute_streams": streams}
    server = serve_on_device(checkpoint.folder, precision, ranks, reduce=reduce, **cut)
    assert_within_twice_bfloat16_error(server, checkpoint, reference_for(precision, ranks))
    assert_ran(server, ranks, schedule, chunks, reduce)
    assert any(steps.graph for steps in server.replica().steps) == (device == "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize(
    ("capability", "precision", "ranks", "reduce"),
    [("8.0", "bfloat16", 2, "peer"), ("8.0", "int8", 2, "scatter"), ("8.9", "int8", 1, "nccl")],
)
def test_the_kernels_of_older_gpus_err_as_little(
    serve_on_device, llama, capability, precision, ranks, reduce
):
    server = serve_on_device(
        llama.folder,
        precision,
        ranks,
        overlap="interleave",
        reduce=reduce,
        max_compute_capability=capability,
    )
    assert_within_twice_bfloat16_error(server, llama, reference_for(precision, ranks))
    for rank in server.replica().ranks:
        if any(hopper in rank.device_name for hopper in ("H100", "H200")):
            assert rank.device_name.endswith(f" as compute capability {capability}")


def drop_shard(tensors):
    """As if the second of 2 ranks, which has 4 of the 9 heads, were left out of one reduction."""
    tensors["model.layers.1.self_attn.o_proj.weight"][:, 5 * 64 :] = 0


def double_bias(tensors):
    """As if both of 2 ranks added one bias."""
    tensors["model.layers.1.mlp.down_proj.bias"] *= 2


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fault", [drop_shard, double_bias])
def test_a_sharding_fault_fails_the_same_check(serve_on_device, llama, fault, precision):
    tensors = llama.tensors()
    fault(tensors)
    llama.write_tensors(tensors)
    server = serve_on_device(llama.folder, precision, ranks=2, enforce_eager=True)
    with pytest.raises(AssertionError, match="logit error too large"):
        assert_within_twice_bfloat16_error(server, llama, reference_for(precision, ranks=2))


def test_real_model_answers_on_two_ranks(serve_on_device, real_model):
    server = serve_on_device(real_model, "bfloat16", ranks=2, overlap="interleave", max_num_seqs=1)
    text = server.generate(next(iter(REAL_MODEL_CASES)), max_tokens=7).text
    print(text)
    assert text.startswith("The capital of France is Paris")
    assert_ran(server, 2, "interleave", 2)
