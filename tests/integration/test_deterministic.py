"""With --deterministic, nothing but the request, the model and the rank count shapes an answer."""

import uuid

import numpy as np
import pytest

from agreement import assert_within_twice_bfloat16_error
from harness import UNFORESEEN_LENGTH, gpus_in_turn

POOL_TOKENS = 24 * 32
FORMATS = {"bfloat16": {}, "int8": {"quantization": "int8"}}
# Each differs from the first in how it cuts a step, in its seam and in how it preempts.
WAYS = [
    {"overlap": "off", "reduce": "nccl", "swap_space": 0},
    {"overlap": "interleave", "reduce": "scatter", "max_num_batched_tokens": 50, "swap_space": 0},
    {
        "overlap": "split",
        "reduce": "peer",
        "max_num_batched_tokens": 33,
        "swap_space": 0.01,
        "enforce_eager": True,
    },
]


def random_prompt(seed, length):
    return np.random.default_rng(seed).integers(1, 300, size=length).tolist()


PROMPT = random_prompt(0, 185)
SETTINGS = UNFORESEEN_LENGTH | {"temperature": 1, "seed": 7, "logprobs": 20}
# Tokens of an answer. Ranks that share a GPU take a fifth of a second for each.
SHORT, LONG = 8, 32


@pytest.fixture
def start(serve, gpu_count, device):
    def on(checkpoint, ranks, **options):
        config = checkpoint.config
        heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        token_bytes = 4 * config["num_hidden_layers"] * -(-kv_heads // ranks) * head_size
        if options.get("kv_cache_dtype") == "fp8":
            token_bytes //= 2
        if device == "cuda":
            options["gpus"] = gpus_in_turn(ranks, gpu_count)
        return serve(
            checkpoint.folder,
            device=device,
            tp=ranks,
            dtype="bfloat16",
            max_num_seqs=12,
            kv_cache_memory_bytes=POOL_TOKENS * token_bytes,
            **options,
        )

    return on


def bits(tokens, logprobs):
    return [
        (token, one.logprob, [(top.token_id, top.logprob) for top in one.top])
        for token, one in zip(tokens, logprobs, strict=True)
    ]


def answers_in_every_situation(server):
    """By situation: the tokens of the answer to PROMPT, with their log-probabilities."""

    def answer(prompt, max_tokens, salt=None):
        salt = salt or uuid.uuid4().hex
        return server.generate(prompt, max_tokens=max_tokens, cache_salt=salt, **SETTINGS)

    # These leave 3 blocks free. PROMPT takes one, and must make room when the others do.
    crowd = (*(random_prompt(seed, 140) for seed in (20, 21, 22)), PROMPT)
    found = {"preempted": answer(crowd, LONG).choices[-1]}
    assert server.replica().preemptions > 0

    found["alone"] = answer(PROMPT, SHORT, "same")
    found["from the cache"] = answer(PROMPT, SHORT, "same")
    assert found["alone"].usage.cached_tokens == 0 < found["from the cache"].usage.cached_tokens

    random = np.random.default_rng(1)
    others = [
        server.submit(
            random_prompt(seed, random.integers(1, 30)),
            max_tokens=int(random.integers(SHORT, 2 * SHORT)),
            temperature=seed % 2,
            ignore_eos=True,
        )
        for seed in range(1, 11)
    ]
    found["among others"] = answer(PROMPT, SHORT)
    for other in others:
        other.result()

    answers = {name: bits(one.token_ids, one.logprobs) for name, one in found.items()}
    assert [len(one) for one in answers.values()] == [LONG, SHORT, SHORT, SHORT]
    tokens = list(found["preempted"].token_ids)
    read = server.generate(PROMPT + tokens, echo=True, max_tokens=0, logprobs=SETTINGS["logprobs"])
    answers["read as a prompt"] = bits(tokens, read.logprobs[len(PROMPT) :])
    return answers


def situations_that_differ(start, checkpoint, ranks, ways, **options):
    answers = {}
    for way in ways:
        server = start(checkpoint, ranks, **options | way)
        assert server.status().model.deterministic == options.get("deterministic", False)
        for situation, answer in answers_in_every_situation(server).items():
            answers[way["overlap"], situation] = answer
        assert way["overlap"] in {schedule for schedule, _ in server.plans()}
        server.close()
    longest = next(iter(answers.values()))
    return [name for name, answer in answers.items() if answer != longest[: len(answer)]]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("form", FORMATS)
def test_an_answer_has_the_same_bits_in_every_situation(start, llama, form, ranks):
    options = FORMATS[form] | {"deterministic": True}
    assert situations_that_differ(start, llama, ranks, WAYS, **options) == []


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("form", FORMATS)
def test_without_the_flag_a_gpu_rounds_differently(start, llama, form, ranks):
    assert situations_that_differ(start, llama, ranks, WAYS[:1], **FORMATS[form]) != []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"quantization": "fp8", "kv_cache_dtype": "fp8"}),
        ("llama", {"quantization": "int4"}),
        ("gemma2", {}),
        ("qwen3_moe", {"quantization": "fp8"}),
    ],
)
def test_it_holds_for_other_formats_and_families(start, checkpoint_named, name, options):
    checkpoint = checkpoint_named(name)
    assert not situations_that_differ(start, checkpoint, 1, WAYS[:2], deterministic=True, **options)


def test_its_answers_agree_with_the_reference(start, llama):
    assert_within_twice_bfloat16_error(start(llama, 3, deterministic=True), llama, "unquantized")
