"""/v1/chat/completions through OpenAI's own client, and the routes for tokens."""

import json

import grpc
import numpy as np
import openai
import pytest

from agreement import FLOAT32_TOLERANCE
from checkpoints import REAL_MODEL_CASES
from http_clients import Client, ask, tokenize
from random_checkpoint import END_OF_TEXT

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
# Without a system message, the model's template adds one.
BRIEFLY = [{"role": "system", "content": "Be brief."}, *QUESTION]
QUESTION_TEXT = (
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
)
BRIEFLY_TEXT = "<|im_start|>system\nBe brief.<|im_end|>\n" + QUESTION_TEXT


@pytest.fixture(scope="module")
def real(serve_for_module, real_model):
    return serve_for_module(real_model, dtype="float32", tp=2, max_logprobs=20)


@pytest.fixture(scope="module")
def client(real):
    return Client(real)


@pytest.fixture(scope="module")
def bos_server(serve_for_module, checkpoint_named):
    """Its tokenizer and its template both add a BOS, and the template takes only strings."""
    llama = checkpoint_named("llama")
    tokenizer = json.loads((llama.folder / "tokenizer.json").read_text())
    bos = {"id": END_OF_TEXT, "ids": [llama.vocab_size - 1], "tokens": [END_OF_TEXT]}
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [
            {"SpecialToken": {"id": END_OF_TEXT, "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
        "special_tokens": {END_OF_TEXT: bos},
    }
    llama.write_json("tokenizer.json", tokenizer)
    template = (
        "{{ bos_token }}{% for m in messages %}{{ m.role | upper + ':' + m.content }}{% endfor %}"
        "{% if add_generation_prompt %}>{% endif %}{{ mark | default('') }}"
    )
    llama.write_json("tokenizer_config.json", {"bos_token": END_OF_TEXT, "chat_template": template})
    return serve_for_module(llama.folder, dtype="float32", tp=2)


def grpc_chat(message, chat_template_kwargs=None, **fields):
    """The same chat in the fields of weft.v1.Chat."""
    if not isinstance(message["content"], str):
        parts = [{"text": part["text"]} for part in message["content"]]
        message = {"role": message["role"], "content_parts": parts}
    kwargs = chat_template_kwargs and json.dumps(chat_template_kwargs)
    return {"messages": [message], "chat_template_kwargs": kwargs, **fields}


def test_the_real_model_answers_as_it_does_over_grpc(real, client):
    answer = client.chat(BRIEFLY, max_tokens=40)
    (choice,) = answer.choices
    assert answer.id.startswith("chatcmpl-")
    assert "Paris" in choice.message.content
    assert "<|im_end|>" not in choice.message.content
    assert (choice.finish_reason, choice.logprobs) == ("stop", None)
    expected = real.generate({"messages": BRIEFLY}, max_tokens=40)
    assert choice.message.content == expected.text
    assert answer.usage.prompt_tokens == expected.usage.prompt_tokens
    assert answer.usage.completion_tokens == expected.usage.completion_tokens


def test_the_real_model_gives_the_logprobs_of_transformers(client):
    case = REAL_MODEL_CASES[QUESTION_TEXT]
    (choice,) = client.complete(QUESTION_TEXT, max_tokens=len(case["answer"]), logprobs=5).choices
    assert choice.text == case["text"]
    actual = [list(top.values()) for top in choice.logprobs.top_logprobs]
    np.testing.assert_allclose(actual, case["top_logprobs"], rtol=0, atol=FLOAT32_TOLERANCE)


def test_logprobs_are_those_of_the_rendered_prompt(client):
    (choice,) = client.chat(BRIEFLY, max_tokens=4, logprobs=True, top_logprobs=3).choices
    expected = client.complete(BRIEFLY_TEXT, max_tokens=4, logprobs=3).choices[0].logprobs
    tokens = choice.logprobs.content
    assert [token.token for token in tokens] == expected.tokens
    assert [token.logprob for token in tokens] == expected.token_logprobs
    tops = [{top.token: top.logprob for top in token.top_logprobs} for token in tokens]
    assert tops == expected.top_logprobs
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content


def test_bytes_rebuild_a_character_that_tokens_split(bos_server):
    spell = {"logit_bias": {0xC3: 100, 0xA9: 70}, "repetition_penalty": 100, "max_tokens": 2}
    (choice,) = Client(bos_server).chat(QUESTION, logprobs=True, **spell).choices
    assert choice.message.content == "é"
    tokens = [(token.token, token.bytes, token.top_logprobs) for token in choice.logprobs.content]
    assert tokens == [("\ufffd", [0xC3], []), ("\ufffd", [0xA9], [])]


def test_a_stream_opens_with_the_role_and_ends_with_the_reason_and_the_usage(client):
    whole = client.chat(BRIEFLY, max_tokens=5)
    fields = {"max_tokens": 5, "stream": True, "stream_options": {"include_usage": True}}
    first, *middle, finish, last = client.chat(BRIEFLY, **fields)
    assert first.choices[0].delta.to_dict() == {"role": "assistant", "content": ""}
    assert (
        "".join(one.choices[0].delta.content for one in middle) == whole.choices[0].message.content
    )
    assert all(one.choices[0].finish_reason is None for one in [first, *middle])
    assert (finish.choices[0].delta.to_dict(), finish.choices[0].finish_reason) == ({}, "length")
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_the_clients_stream_helper_rebuilds_every_choice(client):
    fields = {"n": 3, "temperature": 1.5, "seed": 3, "max_tokens": 6, "logprobs": True}
    whole = client.chat(BRIEFLY, **fields)
    assert len({choice.message.content for choice in whole.choices}) > 1
    route = client.openai.chat.completions
    with route.stream(model=client.model, messages=BRIEFLY, **fields) as stream:
        rebuilt = stream.until_done().current_completion_snapshot
    for actual, choice in zip(rebuilt.choices, whole.choices, strict=True):
        assert actual.message.content == choice.message.content
        assert actual.logprobs.content == choice.logprobs.content
        assert actual.finish_reason == choice.finish_reason


@pytest.mark.parametrize("older", [{}, {"max_tokens": 9}])
def test_max_completion_tokens_cuts_the_answer(client, older):
    answer = client.chat(BRIEFLY, max_completion_tokens=5, **older)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (5, "length")


def test_without_a_limit_a_chat_may_fill_the_model(bos_server):
    assert Client(bos_server).chat(QUESTION, ignore_eos=True).usage.total_tokens == 256


def test_an_answer_can_go_back_as_the_client_holds_it(client):
    message = client.chat(BRIEFLY, max_tokens=3).choices[0].message
    plain = {"role": "assistant", "content": message.content}
    answers = [
        client.chat([*BRIEFLY, one, *QUESTION], max_tokens=2)
        for one in [message.model_dump(), plain]
    ]
    assert answers[0].choices == answers[1].choices


def test_a_stop_string_that_spells_a_special_token_stops_at_it(real):
    (start,) = tokenize(real, prompt="<|im_start|>")
    forced = {"logit_bias": {start: 100}, "max_tokens": 3}
    assert list(real.generate("Hi", **forced).token_ids) == [start] * 3
    assert list(real.generate("Hi", stop=["<|im_start|>"], **forced).token_ids) == [start]


def test_continue_final_message_goes_on_inside_it(client):
    begun = [*BRIEFLY, {"role": "assistant", "content": "The capital of France is"}]
    answer = client.chat(begun, continue_final_message=True, max_tokens=1)
    assert answer.choices[0].message.content == " Paris"


@pytest.mark.parametrize(
    ("message", "fields", "prompt"),
    [
        ({"role": "user", "content": "HI"}, {}, "USER:HI>"),
        ({"role": "user", "content": [{"type": "text", "text": "HI"}]}, {}, "USER:HI>"),
        ({"role": "developer", "content": "HI"}, {}, "SYSTEM:HI>"),
        ({"role": "user", "content": "HI"}, {"add_generation_prompt": False}, "USER:HI"),
        ({"role": "user", "content": "HI"}, {"chat_template_kwargs": {"mark": "!"}}, "USER:HI>!"),
    ],
    ids=["string", "one_part", "developer", "no_generation_prompt", "kwargs"],
)
def test_a_chat_becomes_its_prompt_with_one_bos(bos_server, message, fields, prompt):
    client = Client(bos_server)
    ids = [bos_server.status().model.vocab_size - 1, *prompt.encode()]
    assert tokenize(bos_server, prompt=prompt) == ids
    assert tokenize(bos_server, messages=[message], **fields) == ids
    answer = client.chat([message], max_tokens=16, **fields)
    assert answer.usage.prompt_tokens == len(ids)
    assert answer.choices[0].message.content == client.text(ids)

    chat = grpc_chat(message, **fields)
    assert list(bos_server.call("Tokenize", chat=chat).token_ids) == ids
    assert bos_server.generate(chat, max_tokens=16) == bos_server.generate(ids, max_tokens=16)


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [("[" * 10_000, "nested more than 64 deep"), ("{", "not valid JSON"), ("[]", "JSON object")],
    ids=["deep", "cut_off", "list"],
)
def test_grpc_checks_the_json_of_template_variables(bos_server, kwargs, cause):
    refusal = bos_server.submit({"messages": QUESTION, "chat_template_kwargs": kwargs}).exception()
    assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "chat_template_kwargs" in refusal.details()
    assert cause in refusal.details()


def test_a_message_of_very_many_keys_takes_no_quadratic_time(bos_server):
    many = dict.fromkeys(map(str, range(300_000)), 0)  # Searching for each would take minutes.
    for fields in {"messages": [QUESTION[0] | many]}, {"chat_template_kwargs": many}:
        assert ask(bos_server, "/tokenize", {"messages": QUESTION} | fields).status in {200, 400}


def test_the_routes_for_tokens_have_the_shapes_of_vllm(real, bos_server):
    ids = REAL_MODEL_CASES[QUESTION_TEXT]["prompt"]
    expected = {"count": len(ids), "max_model_len": 256, "tokens": ids, "token_strs": None}
    assert ask(real, "/tokenize", {"prompt": QUESTION_TEXT}).json() == expected
    assert ask(real, "/detokenize", {"tokens": ids}).json() == {"prompt": QUESTION_TEXT}
    assert tokenize(real, messages=BRIEFLY)[-len(ids) :] == ids
    assert tokenize(bos_server, prompt="A", add_special_tokens=False) == [ord("A")]
    assert ask(bos_server, "/detokenize", {"tokens": [0xC3]}).json() == {"prompt": "\ufffd"}


@pytest.mark.parametrize(
    ("messages", "fields", "param"),
    [
        ([], {}, "messages"),
        ([{"role": "user", "content": 5}], {}, "messages"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}], {}, "messages"),
        ([{"role": "user", "content": "word " * 300}], {}, "messages"),
        (QUESTION, {"max_completion_tokens": 0}, "max_completion_tokens"),
        (QUESTION, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    ],
)
def test_a_refusal_names_the_field_as_a_chat_spells_it(client, messages, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat(messages, stream=True, **fields)
    assert refusal.value.param == param
    assert param == "messages" or param in refusal.value.body["message"]
