"""Bad input gets a message that names the cause, and harms nothing else."""

import math
import re
import socket

import grpc
import pytest

from harness import TIMEOUT_S

VOCAB_SIZE = 333


def assert_refused(call, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        call()
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert re.search(cause, refusal.value.details())


def assert_start_fails(server, cause):
    assert server.process.wait(TIMEOUT_S) == 1
    assert re.search(f"error.*{cause}", server.log)
    assert "ready on" not in server.log


@pytest.fixture
def bystander(server):
    """Checks that a request which runs during the test gives the answer that it gives alone."""
    settings = {"max_tokens": 30, "ignore_eos": True}
    alone = server.generate([5], **settings)
    during = server.submit([5], **settings)
    yield
    assert during.result() == alone


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("token", [-1, VOCAB_SIZE, 2**32])
def test_a_token_id_out_of_range_is_refused_in_every_field(server, token):
    assert_refused(lambda: server.generate([1, token]), str(token))
    assert_refused(lambda: list(server.stream([1, token])), str(token))
    assert_refused(lambda: server.generate([1], stop_token_ids=[token]), str(token))
    assert_refused(lambda: server.generate([1], logit_bias={token: 1}), str(token))
    assert_refused(lambda: server.generate(([1], [token])), str(token))
    assert_refused(lambda: server.call("Detokenize", token_ids=[token]), str(token))


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("prompt", [[1] * 256, [1] * 100_000, "?" * 257], ids=len)
def test_a_prompt_that_is_too_long_is_refused_with_both_lengths(server, prompt):
    assert_refused(lambda: server.generate(prompt), f"(?=.*{len(prompt)})(?=.*256)")


@pytest.mark.usefixtures("bystander")
def test_an_empty_prompt_is_refused(server):
    assert_refused(lambda: server.generate(""), "prompt")
    assert_refused(lambda: server.generate([]), "prompt")
    assert_refused(lambda: server.call("Generate"), "prompt")


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("temperature", -1),
        ("temperature", math.nan),
        ("temperature", math.inf),
        ("top_k", -2),
        ("top_p", 0),
        ("top_p", 1.5),
        ("top_p", math.nan),
        ("max_tokens", 0),
        ("logprobs", -1),
        ("logprobs", 1025),
        ("stop", [""]),
        ("n", 0),
        ("n", 129),
        ("min_p", 2),
        ("presence_penalty", 3),
        ("min_tokens", -1),
    ],
    ids=str,
)
def test_a_setting_out_of_range_is_refused_by_name(server, field, value):
    assert_refused(lambda: server.generate([1], **{field: value}), field)


def test_a_field_of_a_newer_client_is_refused_not_ignored(server):
    generate = server.channel.unary_unary("/weft.v1.Inference/Generate")
    text, field_15 = b"\x0a\x01a", b"\x78\x01"
    for rest, name in [(field_15, "GenerateRequest"), (b"\x22\x02" + field_15, "Sampling")]:
        assert_refused(lambda rest=rest: generate(text + rest, timeout=TIMEOUT_S), f"15 .*{name}")


def test_a_chat_for_a_model_without_a_template_names_the_way_out(server):
    assert not server.status().model.has_chat_template
    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    assert_refused(lambda: server.generate(chat), "--chat-template")


def test_a_chat_template_that_does_not_parse_stops_the_start(serve, llama):
    assert_start_fails(serve(llama.folder, chat_template="{% if %}", wait=False), "template")


def test_a_missing_folder_is_named(serve, tmp_path):
    server = serve(tmp_path / "absent", wait=False, env={"HF_HUB_OFFLINE": "1"})
    assert_start_fails(server, "absent")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(serve, llama, file):
    (llama.folder / file).unlink()
    assert_start_fails(serve(llama.folder, tp=2, wait=False), file)


@pytest.mark.parametrize("kept", [0, 0.001, 0.9])
@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_off_file_is_named(serve, llama, file, kept):
    content = (llama.folder / file).read_bytes()
    (llama.folder / file).write_bytes(content[: math.ceil(len(content) * kept)])
    assert_start_fails(serve(llama.folder, tp=2, wait=False), file)


def test_a_missing_tensor_is_named(serve, llama):
    name = "model.layers.1.mlp.up_proj.weight"
    llama.write_tensors({n: t for n, t in llama.tensors().items() if n != name})
    assert_start_fails(serve(llama.folder, tp=2, wait=False), name)


def test_a_tensor_that_contradicts_the_config_is_named(serve, llama):
    llama.edit_config(intermediate_size=512)
    assert_start_fails(serve(llama.folder, tp=2, wait=False), r"mlp\.\w+_proj")


def test_an_unknown_architecture_is_named_with_the_known_ones(serve, llama):
    llama.edit_config(model_type="jacquard", architectures=["JacquardForCausalLM"])
    server = serve(llama.folder, wait=False)
    assert_start_fails(server, "jacquard")
    assert "qwen3" in server.log


def test_a_length_beyond_the_model_is_refused(serve, llama):
    assert_start_fails(serve(llama.folder, max_model_len=513, wait=False), "512")


def test_a_kv_pool_too_small_for_one_request_names_the_way_out(serve, llama):
    server = serve(llama.folder, kv_cache_memory_bytes=100_000, wait=False)
    assert_start_fails(server, "--max-model-len")


def test_a_port_held_by_another_program_is_named(serve, llama):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert_start_fails(serve(llama.folder, grpc_port=port, wait=False), port)


def test_a_port_held_by_another_weft_is_not_shared(serve, server, llama):
    port = server.address.rpartition(":")[2]
    assert_start_fails(serve(llama.folder, grpc_port=port, wait=False), port)


def test_cuda_without_a_gpu_is_explained(serve, llama):
    server = serve(llama.folder, device="cuda", wait=False, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_start_fails(server, "(GPU|CUDA)")
