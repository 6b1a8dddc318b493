"""Requests share steps and KV blocks without changing or blocking each other."""

import grpc
import pytest

from agreement import assert_float32_agrees
from harness import UNFORESEEN_LENGTH, wait_until

ENDLESS_TOKENS = 16_384
# Layers, keys and values, `llama`'s KV heads on either of 2 ranks, head size, float32, tokens.
KV_BLOCK_BYTES = 2 * 2 * 2 * 64 * 4 * 32


@pytest.fixture(scope="module")
def long_server(serve_for_module, checkpoint_named):
    """A server on which an answer without max_tokens outlasts any test."""
    llama = checkpoint_named("llama")
    llama.edit_config(max_position_embeddings=ENDLESS_TOKENS)
    return serve_for_module(
        llama.folder, dtype="float32", tp=2, max_model_len=ENDLESS_TOKENS, max_num_batched_tokens=32
    )


@pytest.fixture(scope="module")
def cramped_server(serve_for_module, shared_llama):
    """Its KV pool holds one sequence of the model's length and no more."""
    server = serve_for_module(
        shared_llama.folder, dtype="float32", tp=2, kv_cache_memory_bytes=8 * KV_BLOCK_BYTES
    )
    assert server.replica().kv_blocks == 8
    return server


def steps_run(server):
    return sum(server.plans().values())


def assert_mixed_traffic_answers_as_if_alone(server, count, max_tokens):
    def submit(i):
        prompt = list(range(i, 3 * i + 20))
        return server.submit(
            prompt,
            max_tokens=max_tokens,
            temperature=i % 2,
            seed=i,
            logprobs=1,
            **UNFORESEEN_LENGTH,
        )

    alone = [submit(i).result() for i in range(count)]
    steps_before = steps_run(server)
    futures = [submit(i) for i in range(count)]
    assert [future.result() for future in futures] == alone
    assert steps_run(server) - steps_before < count * max_tokens, "no step was shared"


def test_an_answer_does_not_depend_on_other_traffic(server):
    assert_mixed_traffic_answers_as_if_alone(server, count=16, max_tokens=20)


def test_preempted_requests_give_the_same_answers(cramped_server):
    assert_mixed_traffic_answers_as_if_alone(cramped_server, count=4, max_tokens=120)
    assert cramped_server.replica().preemptions > 0
    cramped_server.wait_until_idle()


def test_prompts_that_nearly_fill_the_pool_do_not_stick_in_the_queue(cramped_server):
    lengths = [255, 224, 225, 250, 3]
    prompts = [[7] * length for length in lengths]
    too_long = cramped_server.submit([7] * 256, max_tokens=1)
    answers = cramped_server.generate_together(prompts, max_tokens=1)
    assert too_long.exception().code() == grpc.StatusCode.INVALID_ARGUMENT
    assert [answer.usage.prompt_tokens for answer in answers] == lengths


def test_cancelling_stops_work_and_frees_every_block(long_server, shared_llama):
    steps_before = steps_run(long_server)
    decoding = long_server.stream([1], ignore_eos=True)
    next(decoding)
    # The long prompts are caught in prefill, and the rest in the queue behind them.
    calls = [decoding, *(long_server.submit([2] * 4000, ignore_eos=True) for _ in range(3))]
    for _ in range(250):
        calls += [
            long_server.submit([3], ignore_eos=True),
            long_server.stream([3], ignore_eos=True),
        ]
    wait_until(lambda: long_server.replica().waiting_requests >= 500, "the queue to fill")
    assert long_server.replica().kv_blocks_in_use > 0
    for call in reversed(calls):
        call.cancel()
    long_server.wait_until_idle()
    assert steps_run(long_server) - steps_before < ENDLESS_TOKENS - 1
    assert_float32_agrees(long_server, shared_llama)


def test_a_deadline_stops_work(long_server):
    steps_before = steps_run(long_server)
    call = long_server.submit([1], timeout_s=0.2, ignore_eos=True)
    assert call.exception().code() == grpc.StatusCode.DEADLINE_EXCEEDED
    long_server.wait_until_idle()
    assert steps_run(long_server) - steps_before < ENDLESS_TOKENS - 1


def test_a_client_that_stops_reading_holds_up_no_one(long_server, shared_llama):
    unread = long_server.stream([1], ignore_eos=True, logprobs=shared_llama.vocab_size)
    next(unread)
    assert len(long_server.generate([2], max_tokens=500, ignore_eos=True).token_ids) == 500
    unread.cancel()
    long_server.wait_until_idle()


def test_echoes_that_could_never_fit_are_refused_before_any_work(long_server, shared_llama):
    settings = {"echo": True, "logprobs": shared_llama.vocab_size, "max_tokens": 0}
    steps = long_server.plans()
    for refusal in (
        long_server.stream([4] * 500, n=128, **settings).exception(),
        long_server.submit(([4] * 500,) * 8, n=16, **settings).exception(),
    ):
        assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert "with echo the answer would outgrow" in refusal.details()
    assert long_server.plans() == steps


def test_an_answer_that_piles_up_unread_is_dropped(long_server, shared_llama):
    # Each choice repeats 1.3 MB of alternatives, so that 128 are far more than the server keeps.
    settings = {"n": 16, "echo": True, "logprobs": shared_llama.vocab_size, "ignore_eos": True}
    unread = long_server.stream(([4] * 500,) * 8, max_tokens=2, **settings)
    next(unread)
    long_server.wait_until_idle()
    with pytest.raises(grpc.RpcError, match="read faster") as dropped:
        list(unread)
    assert dropped.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert_float32_agrees(long_server, shared_llama)
