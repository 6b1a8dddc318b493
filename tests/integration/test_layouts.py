"""Published checkpoints differ from what today's transformers saves, and mean the same."""

import numpy as np

from agreement import assert_float32_agrees
from random_checkpoint import write_tokenizer


def test_config_in_the_layout_of_transformers_4(serve, llama):
    rope = llama.config.pop("rope_parameters")
    dtype = llama.config.pop("dtype")
    llama.edit_config(rope_theta=rope.pop("rope_theta"), rope_scaling=rope, torch_dtype=dtype)
    assert_float32_agrees(serve(llama.folder, dtype="float32"), llama)


def test_weights_come_from_the_files_that_the_index_names(serve, llama):
    tensors = llama.tensors()
    files = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        llama.write_tensors({n: t for n, t in tensors.items() if files[n] == file}, file)
    llama.write_json("model.safetensors.index.json", {"weight_map": files})
    (llama.folder / "model.safetensors").unlink()
    llama.write_tensors({n: -t for n, t in tensors.items()}, "consolidated.safetensors")
    assert_float32_agrees(serve(llama.folder, dtype="float32", tp=2), llama)


def test_gpt2_without_its_prefix_and_with_its_mask(serve, checkpoint_named):
    gpt2 = checkpoint_named("gpt2")
    tensors = {name.removeprefix("transformer."): t for name, t in gpt2.tensors().items()}
    gpt2.write_tensors(tensors | {"h.0.attn.bias": np.ones((1, 1, 8, 8), np.float32)})
    assert_float32_agrees(serve(gpt2.folder, dtype="float32", tp=2), gpt2)


def test_head_wider_than_the_tokenizer_streams_to_the_end(serve, llama):
    known_tokens = 257
    write_tokenizer(llama.folder / "tokenizer.json", known_tokens)
    server = serve(llama.folder, tp=2)
    # At this temperature a quarter of the draws fall among the rows that have no token.
    messages = server.stream([1], max_tokens=100, ignore_eos=True, temperature=100, seed=1)
    assert sum(len(message.token_ids) for message in messages) == 100
