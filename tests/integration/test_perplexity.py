"""`weft perplexity`, and the text files that it and `weft quantize` read."""

import json
import math
import subprocess

import pytest

from checkpoints import NAMES
from harness import TIMEOUT_S
from quantizing import perplexity_of, report_of, transformers_perplexity, words
from random_checkpoint import END_OF_TEXT
from random_text import random_text


def served_perplexity(server, windows):
    read = server.generate(tuple(windows), echo=True, max_tokens=0, logprobs=0)
    scores = [each.logprob for choice in read.choices for each in choice.logprobs[1:]]
    return math.exp(-sum(scores) / len(scores))


def ids_of(server, text):
    return list(server.generate(text, echo=True, max_tokens=0).token_ids)


@pytest.mark.parametrize("name", NAMES)
def test_perplexity_is_that_of_transformers(build, checkpoint_named, text_file, name):
    actual = perplexity_of(build, checkpoint_named(name).folder, text_file, dtype="float32")
    assert actual == pytest.approx(transformers_perplexity(name), rel=1e-4)


@pytest.mark.parametrize(
    "setting",
    [{"quantization": "int8"}, {"quantization": "int4"}, {"kv_cache_dtype": "fp8"}],
    ids=str,
)
def test_perplexity_is_that_of_a_server_with_the_same_setting(
    build, serve, shared_llama, text_file, setting
):
    server = serve(shared_llama.folder, **setting)
    ids = ids_of(server, random_text(200))
    report = report_of(
        build,
        "perplexity",
        shared_llama.folder,
        text=text_file,
        window=50,
        eval_windows=3,
        **setting,
    )
    expected = served_perplexity(server, [ids[:50], ids[50:100], ids[100:150]])
    assert report == {"perplexity": pytest.approx(expected, rel=1e-6), "tokens": 3 * 49}


def test_a_window_longer_than_a_step_keeps_its_context(build, serve, checkpoint_named, tmp_path):
    model = checkpoint_named("qwen3")
    model.edit_config(max_position_embeddings=4096)
    text = random_text(2400)
    (tmp_path / "text").write_text(text)
    server = serve(model.folder, max_model_len=4096)
    ids = ids_of(server, text)
    assert len(ids) > 2100
    actual = perplexity_of(build, model.folder, tmp_path / "text", window="4K")
    assert actual == pytest.approx(served_perplexity(server, [ids]), rel=1e-6)


def test_each_window_starts_with_the_tokenizers_bos(build, serve, llama, tmp_path):
    tokenizer = json.loads((llama.folder / "tokenizer.json").read_text())
    bos = llama.vocab_size - 1
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": END_OF_TEXT}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {END_OF_TEXT: {"id": END_OF_TEXT, "ids": [bos]}},
    }
    llama.write_json("tokenizer.json", tokenizer)
    (tmp_path / "text").write_text("ABCDEFG")
    windows = [[bos, *part] for part in [b"ABC", b"DEF", b"G"]]
    actual = perplexity_of(build, llama.folder, tmp_path / "text", window=4)
    assert actual == pytest.approx(served_perplexity(serve(llama.folder), windows), rel=1e-6)


def test_text_from_windows_and_through_a_pipe_reads_the_same(build, shared_llama, text_file):
    saved = random_text().replace("\n", "\r\n").encode("utf-8-sig")
    command = words("perplexity", shared_llama.folder, text="/dev/stdin", json=True)
    with build.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        report = json.loads(process.communicate(saved, timeout=TIMEOUT_S)[0])
    assert report["perplexity"] == perplexity_of(build, shared_llama.folder, text_file)


def test_a_long_file_is_read_only_as_far_as_needed(build, shared_llama, tmp_path):
    (tmp_path / "text").write_bytes("織機 ".encode() * 700_000 + b"\0")
    report = report_of(
        build, "perplexity", shared_llama.folder, text=tmp_path / "text", eval_windows=1
    )
    assert report["tokens"] == 99


BAD_TEXTS = {
    "empty": (b"", "has no text"),
    "blank": (b"\xef\xbb\xbf \r\n\t\n", "has no text"),
    "one token": (b"A", "too short"),
    "binary": (b"PK\3\4\0\0" * 500, "is binary"),
    "latin-1": (random_text().encode("latin-1"), "not valid UTF-8: byte 0xE9"),
    "utf-16": (random_text().encode("utf-16"), "UTF-16"),
    "missing": (None, "No such file"),
}


@pytest.mark.parametrize("command", ["perplexity", "quantize"])
@pytest.mark.parametrize("kind", BAD_TEXTS)
def test_a_bad_text_is_refused_before_the_model_is_loaded(
    build, shared_llama, tmp_path, command, kind
):
    content, cause = BAD_TEXTS[kind]
    text = tmp_path / "my.txt"
    if content is not None:
        text.write_bytes(content)
    out = [tmp_path / "out"] if command == "quantize" else []
    result = build.run(*words(command, shared_llama.folder, *out, text=text))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert cause in result.stderr
    assert str(text) in result.stderr
    assert set(tmp_path.iterdir()) <= {text}


def test_a_window_beyond_the_model_is_refused(build, shared_llama, text_file):
    result = build.run(*words("perplexity", shared_llama.folder, text=text_file, window=513))
    assert result.returncode == 1
    assert "--window 513 is more than the model's 512 positions" in result.stderr


def test_a_model_that_computes_nan_has_no_perplexity(build, llama, text_file):
    tensors = llama.tensors()
    tensors["model.norm.weight"][3] = math.nan
    llama.write_tensors(tensors)
    result = build.run(*words("perplexity", llama.folder, text=text_file))
    assert (result.returncode, result.stdout) == (1, "")
    assert "not finite" in result.stderr
