"""What weft.v1.Inference promises of an answer."""

import numpy as np
import pytest

from agreement import FLOAT32_TOLERANCE
from harness import FINISH_LENGTH, FINISH_STOP, FINISH_UNSPECIFIED, TIMEOUT_S
from random_checkpoint import END_OF_TEXT

PROMPT = "Warp and weft"
# Nearly uniform over byte tokens, so the text is full of broken and split characters.
WILD = {"temperature": 20, "seed": 7, "max_tokens": 120, "ignore_eos": True}


def tokens(server, prompt=PROMPT, **settings):
    settings = {"max_tokens": 24, "ignore_eos": True} | settings
    return list(server.generate(prompt, **settings).token_ids)


def test_stream_adds_up_to_the_whole_answer(server):
    whole = server.generate(PROMPT, logprobs=2, **WILD)
    *earlier, last = messages = list(server.stream(PROMPT, logprobs=2, **WILD))
    assert "".join(message.text for message in messages) == whole.text
    assert [t for message in messages for t in message.token_ids] == list(whole.token_ids)
    assert [p for message in messages for p in message.logprobs] == list(whole.logprobs)
    assert all(message.finish_reason == FINISH_UNSPECIFIED for message in earlier)
    assert (last.finish_reason, last.usage) == (whole.finish_reason, whole.usage)


def test_text_is_the_decoded_tokens(server):
    answer = server.generate(PROMPT, **WILD)
    decoded = server.call("Detokenize", token_ids=answer.token_ids, skip_special_tokens=True)
    assert answer.text == decoded.text


def test_tokenize_and_detokenize_undo_each_other(server):
    text = f"Ткань 織物 🧵  {END_OF_TEXT}"
    ids = server.call("Tokenize", text=text).token_ids
    assert list(ids[:-1]) == list(text.removesuffix(END_OF_TEXT).encode())
    assert server.call("Detokenize", token_ids=ids).text == text


def test_text_and_its_ids_are_the_same_prompt(server):
    assert tokens(server, list(server.call("Tokenize", text=PROMPT).token_ids)) == tokens(server)


def test_max_tokens_ends_the_answer(server):
    answer = server.generate([1, 2, 3], max_tokens=7, ignore_eos=True)
    assert (len(answer.token_ids), answer.finish_reason) == (7, FINISH_LENGTH)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 7)
    assert not answer.logprobs


def test_without_max_tokens_the_answer_fills_the_model_length(server):
    answer = server.generate([1] * (server.status().model.max_model_len - 9), ignore_eos=True)
    assert (len(answer.token_ids), answer.finish_reason) == (9, FINISH_LENGTH)


def test_a_seed_decides_the_answer(server):
    first = tokens(server, temperature=2, seed=1)
    assert tokens(server, temperature=2, seed=1) == first
    assert tokens(server, temperature=2, seed=2) != first
    assert tokens(server, temperature=2) != tokens(server, temperature=2)


def test_a_seed_gives_the_same_answer_on_one_rank(server, serve, shared_llama):
    alone = serve(shared_llama.folder, dtype="float32")
    settings = {"temperature": 1.5, "top_k": 40, "top_p": 0.95, "seed": 3}
    assert tokens(alone, **settings) == tokens(server, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1e-4},
        {"temperature": 1e-40},
        {"temperature": 5, "top_p": 1e-9},
        {"temperature": 5, "top_k": 1},
    ],
    ids=str,
)
def test_sampling_at_its_limit_is_greedy(server, shared_llama, settings):
    prompt, answer = shared_llama.prompts[1], shared_llama.answers[1]
    assert tokens(server, prompt, max_tokens=len(answer), **settings) == answer


def test_draws_follow_the_reference_distribution(server, shared_llama):
    temperature, top_k, draws = 2, 4, 600
    reference = shared_llama.logprobs()[0, 0]
    kept = np.argsort(-reference)[:top_k]
    weights = np.exp(reference[kept] / temperature)
    settings = {"max_tokens": 1, "temperature": temperature, "top_k": top_k, "logprobs": 0}
    futures = [server.submit(shared_llama.prompts[0], seed=s, **settings) for s in range(draws)]
    answers = [future.result() for future in futures]

    drawn = [answer.token_ids[0] for answer in answers]
    assert set(drawn) == set(kept)
    expected = draws * weights / weights.sum()
    counts = np.array([drawn.count(token) for token in kept])
    # The 99.9th percentile of chi-squared with 3 degrees of freedom.
    assert (np.square(counts - expected) / expected).sum() < 16.27
    reported = [answer.logprobs[0].logprob for answer in answers]
    np.testing.assert_allclose(reported, reference[drawn], rtol=0, atol=FLOAT32_TOLERANCE)


@pytest.mark.parametrize(
    "settings",
    [
        {"presence_penalty": -2},
        {"frequency_penalty": -1},
        {"logit_bias": {65: 7, 66: 8}},
        {"logit_bias": {65: 9, 66: 9}, "presence_penalty": 1.5, "frequency_penalty": 2},
    ],
    ids=str,
)
def test_penalties_and_biases_pick_the_token_that_their_definitions_do(
    server, shared_llama, settings
):
    size = shared_llama.vocab_size
    answer = server.generate(PROMPT, max_tokens=24, ignore_eos=True, logprobs=size, **settings)
    assert list(answer.token_ids) != tokens(server), "the settings have no effect to check"
    counts = np.zeros(size)
    for token, step in zip(answer.token_ids, answer.logprobs, strict=True):
        scores = np.zeros(size)  # The logits, but for a constant.
        for one in step.top:
            scores[one.token_id] = one.logprob + settings.get("logit_bias", {}).get(one.token_id, 0)
        scores -= counts * settings.get("frequency_penalty", 0)
        scores -= (counts > 0) * settings.get("presence_penalty", 0)
        assert token == scores.argmax()
        counts[token] += 1


@pytest.mark.parametrize(("max_tokens", "text"), [(4, "😀"), (2, "\ufffd")])
def test_a_character_of_several_tokens_streams_whole_or_replaced(server, max_tokens, text):
    # Each byte in turn is far ahead of all other tokens, until the penalty has hit it.
    biases = dict(zip("😀".encode(), [100, 80, 60, 40], strict=True))
    settings = {"logit_bias": biases, "repetition_penalty": 100, "max_tokens": max_tokens}
    assert server.generate([1], **settings).text == text
    # Protobuf refuses a text that is not UTF-8.
    assert [one.text for one in server.stream([1], **settings) if one.text] == [text]


def test_a_batch_gives_n_choices_for_each_prompt(server):
    prompts = (PROMPT, [1, 2, 3])
    settings = {"n": 2, "temperature": 2, "seed": 1, "max_tokens": 8, "ignore_eos": True}
    alone = [server.generate(prompt, **settings) for prompt in prompts]
    expected = [choice.text for one in alone for choice in one.choices]
    assert len(set(expected)) == 4
    streamed = [""] * 4
    for message in server.stream(prompts, **settings):
        for choice in message.choices:
            streamed[choice.index] += choice.text
    assert streamed == expected
    assert message.usage.prompt_tokens == sum(one.usage.prompt_tokens for one in alone)
    assert message.usage.completion_tokens == 4 * 8


def test_a_stop_string_ends_only_the_choice_that_has_it(server):
    first, second = server.generate(PROMPT, n=2, **WILD).choices
    stop = first.text[20:26]
    cut, whole = server.generate(PROMPT, n=2, stop=[stop], **WILD).choices
    assert (cut.text, cut.finish_reason) == (first.text[:20], FINISH_STOP)
    assert whole == second
    server.wait_until_idle()


def test_a_stop_string_cuts_the_text_before_it(server):
    text = server.generate(PROMPT, **WILD).text
    stop = text[40:45]
    expected = text[: text.index(stop)]
    answer = server.generate(PROMPT, stop=["never written", stop], **WILD)
    assert (answer.text, answer.finish_reason) == (expected, FINISH_STOP)
    assert len(answer.token_ids) < WILD["max_tokens"]
    assert "".join(m.text for m in server.stream(PROMPT, stop=[stop], **WILD)) == expected


def assert_stops_at_third_token(server, checkpoint, **settings):
    prompt, answer = checkpoint.prompts[0], checkpoint.answers[0]
    response = server.generate(prompt, max_tokens=len(answer), **settings)
    assert (list(response.token_ids), response.finish_reason) == (answer[:3], FINISH_STOP)
    assert response.text == server.generate(prompt, max_tokens=2).text


def test_a_stop_token_ends_the_answer_and_adds_no_text(server, shared_llama):
    assert_stops_at_third_token(server, shared_llama, stop_token_ids=[shared_llama.answers[0][2]])


def test_the_second_of_two_eos_ids_ends_the_answer(serve, llama):
    prompt, answer = llama.prompts[0], llama.answers[0]
    llama.write_json("generation_config.json", {"eos_token_id": [llama.vocab_size - 1, answer[2]]})
    server = serve(llama.folder, dtype="float32")
    assert_stops_at_third_token(server, llama)
    assert tokens(server, prompt, max_tokens=len(answer)) == answer


def test_sampling_defaults_come_from_generation_config(serve, llama):
    llama.write_json("generation_config.json", {"temperature": 50, "top_k": 1})
    server = serve(llama.folder)
    greedy = tokens(server)
    assert tokens(server, temperature=None) == greedy
    assert tokens(server, temperature=None, top_k=0) != greedy


def test_status_describes_the_model(server, shared_llama):
    status = server.status()
    assert status.ready
    assert (status.model.family, status.model.dtype) == ("llama", "float32")
    assert (status.model.vocab_size, status.model.max_model_len) == (shared_llama.vocab_size, 256)


def test_health_service_says_serving(server):
    assert server.is_healthy()
    assert server.is_healthy(b"weft.v1.Inference")


def test_reflection_lists_the_public_services_only(server):
    path = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    list_services = b"\x3a\x00"  # Field 7 of the request, empty.
    (listing,) = server.channel.stream_stream(path)(iter([list_services]), timeout=TIMEOUT_S)
    assert b"weft.v1.Inference" in listing
    assert listing.count(b"weft.") == 1
