"""Cached prefixes, forks, swaps, penalties and prompt scores, on real ranks of either device."""

import functools
import uuid

import numpy as np
import pytest

from agreement import (
    assert_error_is_small,
    assert_within_twice_bfloat16_error,
    distributions,
)
from harness import FINISH_LENGTH, FINISH_STOP, UNFORESEEN_LENGTH

BLOCK_TOKENS = 32
POOL_BLOCKS = 32
# Layers, keys and values, `llama`'s KV heads on either of 2 ranks, head size, bfloat16, tokens.
BLOCK_BYTES = 2 * 2 * 2 * 64 * 2 * BLOCK_TOKENS
SAMPLED = {"temperature": 1.5, "seed": 1, "max_tokens": 12, "ignore_eos": True, "logprobs": 8}


def random_prompt(seed, length):
    return np.random.default_rng(seed).integers(300, size=length).tolist()


# All three fit in the pool, until their answers make the first two take blocks of the third. An
# answer of the usual length here would need no further block.
CROWDING_PROMPTS = tuple(random_prompt(seed, 9 * BLOCK_TOKENS + 1) for seed in range(3))
CROWDING = UNFORESEEN_LENGTH | {"max_tokens": 2 * BLOCK_TOKENS + 4}


@pytest.fixture(scope="module")
def start(serve_for_module, shared_llama, gpu_count):
    @functools.cache
    def on(device, **options):
        if device == "cuda":
            options["gpus"] = f"0,{1 % gpu_count}"
        block_bytes = BLOCK_BYTES // 2 if options.get("kv_cache_dtype") == "fp8" else BLOCK_BYTES
        server = serve_for_module(
            shared_llama.folder,
            device=device,
            tp=2,
            dtype="bfloat16",
            overlap="interleave",
            overlap_min_tokens=64,
            max_model_len=512,
            max_num_seqs=16,
            kv_cache_memory_bytes=POOL_BLOCKS * block_bytes,
            **options,
        )
        assert server.replica().kv_blocks == POOL_BLOCKS
        return server

    return on


@pytest.fixture
def engine(start, device):
    server = start(device)
    server.wait_until_idle()
    return server


@pytest.fixture
def plain(start):
    return start("cpu", no_enable_prefix_caching=True, swap_space=0)


def new_salt():
    return uuid.uuid4().hex


def scores(logprobs):
    best = SAMPLED["logprobs"]
    return np.array([[one.logprob, *(top.logprob for top in one.top[:best])] for one in logprobs])


def bits(choice):
    return list(choice.token_ids), scores(choice.logprobs).tolist()


def assert_scored_as_in_one_prefill(engine, checkpoint, prompts, choices):
    """Holds each choice's log-probabilities against those of reading its text with no cache."""
    cases = zip(prompts, choices, strict=True)
    texts = tuple(prompt + list(choice.token_ids) for prompt, choice in cases)
    read = engine.generate(texts, echo=True, max_tokens=0, logprobs=SAMPLED["logprobs"])
    assert read.usage.cached_tokens == 0
    for prompt, choice, again in zip(prompts, choices, read.choices, strict=True):
        error = scores(choice.logprobs) - scores(again.logprobs[len(prompt) :])
        assert_error_is_small(error, checkpoint.bfloat16_error["unquantized"])


def test_prompt_logprobs_agree_with_the_reference(engine, shared_llama):
    cases = list(zip(shared_llama.prompts, shared_llama.answers, strict=True))
    texts = tuple(prompt + answer for prompt, answer in cases)
    read = engine.generate(texts, echo=True, max_tokens=0, logprobs=shared_llama.vocab_size)
    actual = []
    for (prompt, answer), choice in zip(cases, read.choices, strict=True):
        rows = distributions(choice, shared_llama.vocab_size)
        assert list(choice.token_ids) == prompt + answer
        given = [row[token] for row, token in zip(rows, choice.token_ids, strict=True)]
        assert [each.logprob for each in choice.logprobs[1:]] == given[1:]
        actual.append(rows[len(prompt) :])
    error = np.array(actual) - shared_llama.logprobs()
    assert_error_is_small(error, shared_llama.bfloat16_error["unquantized"])


def test_answers_from_cached_prefixes_agree_with_the_reference(engine, shared_llama):
    engine.generate(tuple(shared_llama.prompts), max_tokens=1)
    hits = engine.replica().prefix_hit_tokens
    assert_within_twice_bfloat16_error(engine, shared_llama, "unquantized")
    assert engine.replica().prefix_hit_tokens >= hits + BLOCK_TOKENS


@pytest.mark.parametrize("prompt_tokens", [BLOCK_TOKENS + 1, 2 * BLOCK_TOKENS - 4])
def test_forks_go_on_from_the_whole_prompt(engine, shared_llama, prompt_tokens):
    prompt = random_prompt(prompt_tokens, prompt_tokens)
    choices = engine.generate(prompt, n=4, **SAMPLED).choices
    assert len({tuple(choice.token_ids) for choice in choices}) == 4
    assert_scored_as_in_one_prefill(engine, shared_llama, [prompt] * 4, choices)


def assert_greedy_after(change, choice, vocab_size):
    """`change(counts)` is what the settings add to the logits, given the counts in the answer."""
    counts = np.zeros(vocab_size)
    overruled = 0
    for token, row in zip(choice.token_ids, distributions(choice, vocab_size), strict=True):
        changed = row + change(counts)
        assert changed[token] >= changed.max() - 1e-4  # The rounding of a log-probability.
        overruled += token != row.argmax()
        counts[token] += 1
    assert overruled > 0, "the settings made no difference"


def test_each_request_gets_its_own_penalties_biases_and_min_tokens(engine, shared_llama):
    vocab_size = shared_llama.vocab_size
    prompt, answer = shared_llama.prompts[2], shared_llama.answers[2]
    prompt = [*prompt, answer[0]]
    repeated = answer[1]

    def only(tokens, value):
        return np.where(np.isin(np.arange(vocab_size), tokens), value, 0)

    cases = [
        ({"presence_penalty": 2}, lambda counts: -2 * (counts > 0)),
        ({"frequency_penalty": 0.75}, lambda counts: -0.75 * counts),
        # So large that no token comes twice, whatever its logit is.
        ({"repetition_penalty": 1e6}, lambda counts: only(prompt, -1e9) - 1e9 * counts),
        ({"logit_bias": {repeated: -100, 7: 3}}, lambda _: only(repeated, -100) + only(7, 3)),
        ({"min_tokens": 12, "stop_token_ids": [repeated]}, lambda _: only(repeated, -np.inf)),
    ]
    common = {"n": 2, "max_tokens": 12, "ignore_eos": True, "logprobs": vocab_size}
    futures = [engine.submit(prompt, **common, **settings) for settings, _ in cases]
    for (_, change), future in zip(cases, futures, strict=True):
        for choice in future.result().choices:
            assert len(choice.token_ids) == 12
            assert_greedy_after(change, choice, vocab_size)


def test_a_swapped_request_keeps_its_context_and_its_penalties(engine, shared_llama):
    swaps, vocab_size = engine.replica().swaps, shared_llama.vocab_size
    settings = CROWDING | {"frequency_penalty": 2}
    choices = engine.generate(
        CROWDING_PROMPTS, cache_salt=new_salt(), logprobs=vocab_size, **settings
    ).choices
    assert engine.replica().swaps > swaps
    assert_scored_as_in_one_prefill(engine, shared_llama, CROWDING_PROMPTS, choices)
    bias = np.array([CROWDING["logit_bias"].get(token, 0) for token in range(vocab_size)])
    for choice in choices:
        assert_greedy_after(lambda counts: bias - 2 * counts, choice, vocab_size)
    assert engine.replica().swap_blocks_in_use == 0


def test_other_traffic_changes_a_greedy_answer_by_rounding_at_most(engine, shared_llama):
    prompt, settings = shared_llama.prompts[1], SAMPLED | {"temperature": 0}
    alone = engine.generate(prompt, **settings)
    others = tuple(random_prompt(length, length) for length in range(5, 20))
    futures = [
        engine.submit(others[:8], **SAMPLED),
        engine.submit((*others[8:], prompt), **settings),
    ]
    *_, among = [choice for future in futures for choice in future.result().choices]
    # The two have the same history up to the first near tie that goes the other way.
    common = np.cumprod(np.equal(among.token_ids, alone.token_ids)).sum()
    difference = np.abs(scores(among.logprobs) - scores(alone.logprobs))[: common + 1].max()
    print(f"{common} equal tokens; log-probabilities differ by at most {difference:.3g}")
    assert difference <= 2 * shared_llama.bfloat16_error["unquantized"]["max"]


def test_an_fp8_cache_goes_through_prefixes_forks_and_swaps(start, device, shared_llama):
    engine, salt = start(device, kv_cache_dtype="fp8"), new_salt()
    assert engine.status().model.kv_cache_dtype == "fp8"
    prompt = random_prompt(9, 2 * BLOCK_TOKENS + 5)
    forks = engine.generate(prompt, n=3, cache_salt=salt, **SAMPLED).choices
    cached = engine.generate(prompt, cache_salt=salt, **SAMPLED)
    assert cached.usage.cached_tokens == 2 * BLOCK_TOKENS
    settings = SAMPLED | CROWDING
    crowded = engine.generate(CROWDING_PROMPTS, cache_salt=salt, **settings).choices
    assert engine.replica().swaps > 0
    prompts, choices = [prompt] * 4 + list(CROWDING_PROMPTS), [*forks, *cached.choices, *crowded]
    assert_scored_as_in_one_prefill(engine, shared_llama, prompts, choices)


# On the CPU no bit of an answer depends on how it was scheduled.


def test_answers_with_the_prefix_cache_equal_those_without(start, plain):
    cached, salt = start("cpu"), new_salt()
    first = random_prompt(7, 2 * BLOCK_TOKENS - 6)
    next_turn = [*first, *plain.generate(first, **SAMPLED).token_ids, 5]
    for prompt, cache_salt, blocks in [
        (first, salt, 0),
        (first, salt, 1),
        (next_turn, salt, 2),
        (next_turn[: 2 * BLOCK_TOKENS], salt, 1),
        (next_turn[BLOCK_TOKENS:], salt, 0),
        ([9, *next_turn[1:]], salt, 0),
        (next_turn, new_salt(), 0),
    ]:
        answer = cached.generate(prompt, cache_salt=cache_salt, **SAMPLED)
        expected = plain.generate(prompt, cache_salt=cache_salt, **SAMPLED)
        assert bits(answer) == bits(expected)
        assert answer.usage.cached_tokens == blocks * BLOCK_TOKENS
        assert expected.usage.cached_tokens == 0


@pytest.mark.parametrize("way", ["swap", "swap without the cache", "recompute"])
def test_answers_after_a_preemption_equal_those_without(start, plain, way):
    server = {
        "swap": lambda: start("cpu"),
        "swap without the cache": lambda: start("cpu", no_enable_prefix_caching=True),
        "recompute": lambda: plain,
    }[way]()
    settings = SAMPLED | CROWDING | {"repetition_penalty": 1.3}
    alone = [plain.generate(prompt, **settings) for prompt in CROWDING_PROMPTS]
    before = server.replica()
    together = server.generate(CROWDING_PROMPTS, cache_salt=new_salt(), **settings).choices
    assert list(map(bits, together)) == list(map(bits, alone))
    preemptions = server.replica().preemptions - before.preemptions
    assert preemptions > 0
    assert server.replica().swaps - before.swaps == (0 if way == "recompute" else preemptions)


def test_more_choices_than_the_pool_could_hold_apart_run_side_by_side(plain):
    prompt = random_prompt(8, 10 * BLOCK_TOKENS + 5)
    alone = plain.generate(prompt, **SAMPLED)
    steps = sum(plain.plans().values())
    choices = plain.generate(prompt, n=8, **SAMPLED).choices
    assert sum(plain.plans().values()) - steps < 2 * SAMPLED["max_tokens"]
    assert choices[0] == alone.choices[0]


def test_a_stop_token_ends_the_answer_only_after_min_tokens(plain):
    settings = {"logit_bias": {7: 100}, "stop_token_ids": [7], "ignore_eos": True, "max_tokens": 6}
    answer = plain.generate([1], min_tokens=4, **settings)
    assert (list(answer.token_ids).index(7), answer.finish_reason) == (4, FINISH_STOP)
    answer = plain.generate([1], min_tokens=6, **settings)
    assert (7 in answer.token_ids, answer.finish_reason) == (False, FINISH_LENGTH)


def test_min_p_keeps_exactly_the_tokens_near_the_likeliest(plain, shared_llama):
    reference = shared_llama.logprobs()[0, 0]
    order = np.argsort(-reference)
    # In the widest gap, which rounding cannot cross.
    kept = 2 + np.argmax(-np.diff(reference[order[1:6]]))
    cut, temperature = reference[order[kept - 1 : kept + 1]].mean(), 4
    min_p = np.exp((cut - reference.max()) / temperature)
    answer = plain.generate(
        shared_llama.prompts[0], n=128, max_tokens=1, temperature=temperature, min_p=min_p, seed=0
    )
    assert {choice.token_ids[0] for choice in answer.choices} == set(order[:kept])
