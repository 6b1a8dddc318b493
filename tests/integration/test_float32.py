"""In float32 on the CPU, Weft gives transformers' answers on any ranks under any schedule."""

import itertools

import pytest

from agreement import SCHEDULES, assert_float32_agrees, assert_ran, assert_real_model_agrees
from checkpoints import NAMES

RANKS = [1, 2, 3, 4]
# The last cuts every prompt into several steps, which share their rows with other requests.
CUTS = [
    {"overlap_chunks": 2},
    {"overlap_chunks": 4, "compute_streams": 2},
    {"overlap_chunks": 2, "overlap_split_ratio": 0.3, "compute_streams": 2},
    {"overlap_chunks": 3, "max_num_batched_tokens": 23},
]


def serve_cut(serve, model, ranks, schedule, turn, **options):
    """Takes CUTS in turn, so that each meets every rank count without multiplying the cases."""
    cut = CUTS[(ranks + SCHEDULES.index(schedule) + turn) % len(CUTS)]
    server = serve(model, dtype="float32", tp=ranks, overlap=schedule, **cut, **options)
    return server, cut["overlap_chunks"]


@pytest.mark.parametrize(("ranks", "schedule"), list(itertools.product(RANKS, SCHEDULES)))
def test_real_model_agrees_with_transformers(serve, real_model, ranks, schedule):
    server, chunks = serve_cut(serve, real_model, ranks, schedule, turn=0)
    assert_real_model_agrees(server)
    assert_ran(server, ranks, schedule, chunks)


@pytest.mark.parametrize(
    ("name", "ranks", "schedule"),
    [*itertools.product(NAMES, RANKS, SCHEDULES), ("llama_28_heads", 8, "interleave")],
)
def test_family_agrees_with_transformers(serve, checkpoint_named, name, ranks, schedule):
    checkpoint = checkpoint_named(name)
    server, chunks = serve_cut(serve, checkpoint.folder, ranks, schedule, turn=NAMES.index(name))
    assert_float32_agrees(server, checkpoint)
    assert_ran(server, ranks, schedule, chunks)


@pytest.mark.parametrize("reduce", ["peer", "scatter"])
@pytest.mark.parametrize(("ranks", "schedule"), list(itertools.product([2, 3, 4], SCHEDULES)))
def test_each_seam_agrees_with_transformers(serve, checkpoint_named, ranks, schedule, reduce):
    turn = ranks + 3 * SCHEDULES.index(schedule)
    checkpoint = checkpoint_named(NAMES[turn % len(NAMES)])
    server, chunks = serve_cut(serve, checkpoint.folder, ranks, schedule, turn, reduce=reduce)
    assert_float32_agrees(server, checkpoint)
    assert_ran(server, ranks, schedule, chunks, reduce)


@pytest.mark.parametrize("schedule", ["split", "interleave"])
def test_each_step_is_cut_as_the_flags_say(serve, llama, schedule):
    server = serve(llama.folder, tp=2, overlap=schedule, overlap_chunks=4, max_num_batched_tokens=8)
    server.generate(list(range(8 + 8 + 3)), max_tokens=3, ignore_eos=True)
    assert server.plans() == {(schedule, 4): 2, (schedule, 3): 1, ("off", 1): 2}


def test_steps_below_overlap_min_tokens_are_not_cut(serve, llama):
    server = serve(llama.folder, tp=2, overlap="interleave", overlap_min_tokens=20)
    server.generate(list(range(19)), max_tokens=1)
    assert server.plans() == {("off", 1): 1}
    server.generate(list(range(1, 21)), max_tokens=1)
    assert server.plans() == {("off", 1): 1, ("interleave", 2): 1}
