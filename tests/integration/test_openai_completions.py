"""/v1/completions through OpenAI's own client, on a small checkpoint in which id b is byte b."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from agreement import FLOAT32_TOLERANCE
from http_clients import Client, ask

PROMPT = "Once upon a time"
EMOJI = "😀"
# Each byte in turn is far ahead of all other tokens, until the penalty has hit it.
SPELL_EMOJI = {
    "logit_bias": dict(zip(EMOJI.encode(), [100, 80, 60, 40], strict=True)),
    "repetition_penalty": 100,
}
ONLY_LETTERS = {"logit_bias": dict.fromkeys(range(256, 332), 100)}


@pytest.fixture(scope="module")
def client(server):
    return Client(server)


def joined(chunks, index=0):
    return "".join(one.text for chunk in chunks for one in chunk.choices if one.index == index)


def test_an_answer_has_16_tokens_unless_told_otherwise(client):
    answer = client.complete([1, 2, 3], ignore_eos=True)
    assert answer.id.startswith("cmpl-")
    assert answer.model == client.model
    (choice,) = answer.choices
    assert (choice.index, choice.finish_reason, choice.logprobs) == (0, "length", None)
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (3, 16, 19)


@pytest.mark.parametrize(
    "setting",
    [
        {"seed": 2**63 + 1},
        {"temperature": 0.3},
        {"top_k": 2},
        {"top_p": 0.3},
        {"min_p": 0.5},
        {"presence_penalty": -2},
        {"frequency_penalty": -2},
        {"repetition_penalty": 0.3},
        {"logit_bias": {65: 20}},
        {"max_tokens": 3},
        {"stop_token_ids": list(range(200)), "min_tokens": 2},
        {"stop": list("abcdefgh")},
        {"echo": True},
        {"n": 3},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_each_setting_acts_as_it_does_over_grpc(server, client, setting):
    plain = {"temperature": 1, "seed": 5, "max_tokens": 30, "ignore_eos": True, "logprobs": 0}
    expected = server.generate(PROMPT, **plain | setting)
    assert expected != server.generate(PROMPT, **plain), "the setting has no effect to compare"
    answer = client.complete(PROMPT, **plain | setting)
    for actual, choice in zip(answer.choices, expected.choices, strict=True):
        assert (actual.index, actual.text) == (choice.index, choice.text)
        assert actual.finish_reason == [None, "stop", "length"][choice.finish_reason]
        assert actual.logprobs.text_offset == [token.text_offset for token in choice.logprobs]
        logprobs = [np.float32(value or 0) for value in actual.logprobs.token_logprobs]
        assert logprobs == [token.logprob for token in choice.logprobs]
    assert answer.usage.prompt_tokens == expected.usage.prompt_tokens
    assert answer.usage.completion_tokens == expected.usage.completion_tokens


@pytest.mark.parametrize("prompts", [["one", "three"], [[1, 2], [3, 4, 5]]], ids=["texts", "ids"])
def test_a_list_of_prompts_gives_n_choices_for_each(client, prompts):
    alone = [client.complete(prompt) for prompt in prompts]
    answer = client.complete(prompts, n=2)
    texts = [one.choices[0].text for one in alone for _ in range(2)]
    assert [(choice.index, choice.text) for choice in answer.choices] == list(enumerate(texts))
    assert answer.usage.prompt_tokens == sum(one.usage.prompt_tokens for one in alone)
    assert answer.usage.completion_tokens == 2 * sum(one.usage.completion_tokens for one in alone)


@pytest.mark.parametrize("echo", [False, True])
def test_a_stream_adds_up_to_the_whole_answer(client, echo):
    fields = {"n": 2, "temperature": 1, "seed": 1, "logprobs": 2, "echo": echo}
    whole = client.complete([PROMPT, "é"], **fields)
    chunks = client.complete([PROMPT, "é"], stream=True, **fields)
    assert len({(chunk.id, chunk.created, chunk.usage) for chunk in chunks}) == 1
    assert len({choice.text for choice in whole.choices}) == 4
    for choice in whole.choices:
        parts = [one for chunk in chunks for one in chunk.choices if one.index == choice.index]
        assert joined(chunks, choice.index) == choice.text
        assert [part.finish_reason for part in parts if part is not parts[-1]] == [None] * (
            len(parts) - 1
        )
        assert parts[-1].finish_reason == choice.finish_reason
        for name, values in choice.logprobs:
            assert [value for part in parts for value in getattr(part.logprobs, name)] == values


def test_include_usage_adds_one_last_chunk_before_done(server, client):
    fields = {"n": 2, "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.complete([1, 2, 3], **fields)
    assert all(chunk.choices and chunk.to_dict()["usage"] is None for chunk in chunks)
    assert last.choices == []
    usage = last.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (3, 32, 35)

    reply = ask(server, "/v1/completions", {"prompt": [1], **fields})
    assert reply.headers.get_content_type() == "text/event-stream"
    *_, usage_event, done, nothing = reply.text.split("\n\n")
    assert '"choices":[]' in usage_event
    assert (done, nothing) == ("data: [DONE]", "")


@pytest.mark.parametrize(("max_tokens", "text"), [(4, EMOJI), (2, "\ufffd")])
def test_a_character_of_several_tokens_streams_whole_or_replaced(server, client, max_tokens, text):
    fields = SPELL_EMOJI | {"max_tokens": max_tokens, "logprobs": 0}
    (choice,) = client.complete([1], **fields).choices
    assert choice.text == text
    assert choice.logprobs.tokens == [f"bytes:\\x{byte:x}" for byte in EMOJI.encode()[:max_tokens]]
    assert joined(client.complete([1], stream=True, **fields)) == text
    raw = ask(server, "/v1/completions", {"prompt": [1], "temperature": 0, "stream": True} | fields)
    assert text in raw.text  # ask() decodes strictly.


@pytest.mark.parametrize(("max_tokens", "text"), [(1, "Aé"), (0, "A\ufffd")])
def test_an_echoed_character_may_end_in_the_answer(client, max_tokens, text):
    *prompt, last = "Aé".encode()
    assert client.text(prompt, echo=True, max_tokens=max_tokens, logit_bias={last: 100}) == text


def test_text_offsets_count_characters(client):
    (choice,) = client.complete("é1", echo=True, logprobs=0, max_tokens=2, **ONLY_LETTERS).choices
    assert choice.logprobs.text_offset[2:] == [1, 2, 4]
    assert choice.text == "é" + "".join(choice.logprobs.tokens[2:])


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_is_left_out(client, stream):
    text = client.text(PROMPT, **ONLY_LETTERS)
    stop = text[5:8]  # It begins inside a token.
    answer = client.complete(PROMPT, stop=stop, stream=stream, **ONLY_LETTERS)
    chunks = answer if stream else [answer]
    assert joined(chunks) == text[: text.index(stop)]
    assert chunks[-1].choices[0].finish_reason == "stop"


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_prompts_as_evaluation_harnesses_ask(client, shared_llama, max_tokens):
    cases = list(zip(shared_llama.prompts, shared_llama.answers, strict=True))
    prompts = [prompt + answer for prompt, answer in cases]
    scored = client.complete(prompts, echo=True, logprobs=1, max_tokens=max_tokens, seed=1234)
    assert scored.usage.completion_tokens == max_tokens * len(prompts)
    for (prompt, answer), rows, choice in zip(
        cases, shared_llama.logprobs(), scored.choices, strict=True
    ):
        logprobs, tops = choice.logprobs.token_logprobs, choice.logprobs.top_logprobs
        assert len(logprobs) == len(tops) == len(prompt + answer) + max_tokens
        assert (logprobs[0], tops[0]) == (None, None)
        # The prompt's random tokens are not the likeliest, and are listed beside those.
        for name, logprob, top in list(zip(choice.logprobs.tokens, logprobs, tops, strict=True))[
            1:
        ]:
            assert top[name] == logprob
        span = slice(len(prompt), len(prompt + answer))
        expected = [row[token] for row, token in zip(rows, answer, strict=True)]
        np.testing.assert_allclose(logprobs[span], expected, rtol=0, atol=FLOAT32_TOLERANCE)
        assert logprobs[span] == [max(top.values()) for top in tops[span]]


def test_every_token_of_the_vocabulary_has_a_name_of_its_own(client, shared_llama):
    fields = {"max_tokens": 1, "logprobs": shared_llama.vocab_size}
    (top,) = client.complete(shared_llama.prompts[0], **fields).choices[0].logprobs.top_logprobs
    expected = np.sort(shared_llama.logprobs()[0, 0])[::-1]
    np.testing.assert_allclose(list(top.values()), expected, rtol=0, atol=FLOAT32_TOLERANCE)


@pytest.mark.parametrize(
    "setting", [{"temperature": 1e-4}, {"temperature": 1e-40}, {"temperature": 1, "top_p": 1e-9}]
)
def test_nearly_greedy_settings_give_the_greedy_tokens(server, client, shared_llama, setting):
    prompt, answer = shared_llama.prompts[1], shared_llama.answers[1]
    expected = server.call("Detokenize", token_ids=answer).text
    assert client.text(prompt, max_tokens=len(answer), **setting) == expected


def test_a_greedy_answer_is_the_same_among_15_others(client):
    def answer(i):
        fields = {"temperature": i % 2, "max_tokens": 100, "ignore_eos": True, "logprobs": 1}
        return client.complete(list(range(i, 3 * i + 20)), **fields).choices

    alone = answer(0)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(answer, reversed(range(16))))[-1] == alone


def test_a_prefix_is_reused_only_with_the_same_tokens_and_salt(serve, client, shared_llama):
    uncached = Client(
        serve(shared_llama.folder, dtype="float32", tp=2, no_enable_prefix_caching=True)
    )
    prompt = list(range(100, 170))
    for tokens, salt, cached in [
        (prompt, "a", 0),
        (prompt, "a", 64),
        (prompt, "b", 0),
        (prompt, None, 0),
        ([0, *prompt[1:]], "a", 0),
    ]:
        answer = client.complete(tokens, cache_salt=salt, logprobs=1)
        assert answer.usage.prompt_tokens_details.cached_tokens == cached
        assert answer.choices == uncached.complete(tokens, logprobs=1).choices


def test_the_second_of_two_eos_ids_ends_the_answer_unseen(serve, llama):
    prompt, answer = llama.prompts[0], llama.answers[0]
    llama.write_json("generation_config.json", {"eos_token_id": [llama.vocab_size - 1, answer[2]]})
    server = serve(llama.folder, dtype="float32", tp=2)
    client = Client(server)
    ended = client.complete(prompt)
    assert (ended.choices[0].finish_reason, ended.usage.completion_tokens) == ("stop", 3)
    assert ended.choices[0].text == client.text(prompt, max_tokens=2)


def test_the_model_is_listed_under_its_name(client):
    (model,) = client.openai.models.list()
    openai.types.Model.model_validate(model.to_dict(), strict=True)
    assert (model.id, model.max_model_len) == (client.model, 256)
    assert "/" in model.id
    assert client.openai.models.retrieve(model.id) == model
    with pytest.raises(openai.NotFoundError, match="other") as refusal:
        client.openai.models.retrieve("other")
    assert refusal.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError, match=client.model):
        client.openai.completions.create(model="other", prompt=PROMPT, stream=True)
