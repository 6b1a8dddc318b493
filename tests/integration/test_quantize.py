"""What `weft quantize` writes: its values, its layout, and how well it computes."""

import itertools
import json
import re
import shutil

import numpy as np
import pytest

import random_checkpoint
from agreement import score_answers
from checkpoints import NAMES
from quantizing import (
    CASES,
    SCHEMES,
    codes_and_scales,
    contents,
    header_and_data,
    perplexity_of,
    read_tensors,
    report_of,
    transformers_perplexity,
    weight_of,
    words,
)
from random_text import random_text

# GPT-2 has none.
WITH_LINEAR_LAYERS = [name for name in NAMES if name != "gpt2"]
# The modules that make some channels, and those that read them.
CHANNELS = {
    "input_layernorm": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.v_proj": ["self_attn.o_proj"],
    "post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.up_proj": ["mlp.down_proj"],
}


def rms(values):
    return np.sqrt(np.square(values).mean())


def linear_weights(tensors):
    return {name: w for name, w in tensors.items() if name.endswith("_proj.weight")}


def move_factors(tensors, config, scope, maker, factors):
    """Divides channels where they are made and multiplies them where they are read."""
    for kind in ["weight", "bias"]:
        if (name := f"{scope}{maker}.{kind}") in tensors:
            tensors[name] = (tensors[name].T / factors).T
    for reader in CHANNELS[maker]:
        name = f"{scope}{reader}.weight"
        repeats = tensors[name].shape[1] // len(factors)
        by_head = factors.reshape(config["num_key_value_heads"] if repeats > 1 else 1, -1)
        tensors[name] = tensors[name] * by_head.repeat(repeats, axis=0).ravel()


def places(config):
    layers = range(config["num_hidden_layers"])
    return [(f"model.layers.{layer}.", maker) for layer in layers for maker in CHANNELS]


def plant_outliers(model):
    """Makes some activations of every layer 32 times as large. The model computes the same."""
    tensors = model.tensors()
    for scope, maker in places(model.config):
        factors = np.ones(len(tensors[f"{scope}{maker}.weight"]))
        factors[5::41] = 1 / 32
        move_factors(tensors, model.config, scope, maker, factors)
    model.write_tensors(tensors)
    return tensors


def logit_error(server, model):
    return rms(score_answers(server, model) - model.logprobs())


@pytest.mark.parametrize("name", WITH_LINEAR_LAYERS)
def test_smoothed_int8_is_not_harmed_by_outliers(
    build, serve, checkpoint_named, text_file, tmp_path, name
):
    model = checkpoint_named(name)
    without_outliers = rms(model.logprobs("int8_tp1") - model.logprobs())
    plant_outliers(model)
    report_of(build, "quantize", model.folder, tmp_path, text=text_file, eval_windows=0)
    assert logit_error(serve(tmp_path, dtype="float32", tp=2), model) < 2 * without_outliers
    unsmoothed = serve(model.folder, dtype="float32", quantization="int8")
    assert logit_error(unsmoothed, model) > 4 * without_outliers


def test_calibrated_int4_is_not_harmed_by_outliers(build, serve, llama, text_file, tmp_path):
    without_outliers = logit_error(serve(llama.folder, quantization="int4"), llama)
    plant_outliers(llama)
    report_of(build, "quantize", llama.folder, tmp_path, scheme="int4", text=text_file)
    assert logit_error(serve(tmp_path, tp=3), llama) < 1.2 * without_outliers
    assert logit_error(serve(llama.folder, quantization="int4"), llama) > 2 * without_outliers


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_int8_holds_the_same_model_to_half_a_step(build, llama, text_file, tmp_path, dtype):
    expected = plant_outliers(llama)
    report_of(build, "quantize", llama.folder, tmp_path, text=text_file, dtype=dtype)
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == dtype
    written = read_tensors(tmp_path)
    # The norms tell their factors exactly, so the weights after them get no allowance.
    for scope, maker in places(llama.config):
        name = f"{scope}{maker}.weight"
        if maker.endswith("norm"):
            factors = expected[name] / written[name]
        else:
            factors = np.abs(expected[name]).max(axis=1) / (
                127 * written[name + "_scale"][:, 0].astype(float)
            )
        assert np.median(factors[5::41]) > 16 * np.median(factors)
        move_factors(expected, llama.config, scope, maker, factors)
    for name, values in expected.items():
        if name not in linear_weights(expected):
            np.testing.assert_allclose(written[name], values, rtol=2**-6, err_msg=name)
            continue
        codes, scales = codes_and_scales(written, name)
        # The other factors are known only to the rounding of a scale: 1/256 of 127 steps.
        steps = 0.5001 if re.search("(q|k|gate)_proj", name) else 1.01
        assert np.abs(values / scales - codes).max() <= steps, name
        assert np.abs(codes).max(axis=1).min() >= 127, name


def test_fp8_holds_the_nearest_values_and_leaves_all_else(build, llama, tmp_path):
    tensors = llama.tensors()
    tensors["model.layers.0.mlp.up_proj.weight"][7] = 0
    llama.write_tensors(tensors)
    report_of(build, "quantize", llama.folder, tmp_path, scheme="fp8")
    written = read_tensors(tmp_path)
    for name, values in tensors.items():
        if name not in linear_weights(tensors):
            np.testing.assert_array_equal(written[name], values)
            continue
        codes, scales = codes_and_scales(written, name)
        assert scales.min() > 0
        peaks = np.abs(values).max(axis=1)
        np.testing.assert_allclose(scales[peaks > 0, 0], peaks[peaks > 0] / 448, rtol=2**-8)
        half_steps = np.exp2(np.floor(np.log2(np.maximum(np.abs(values / scales), 2**-6))) - 4)
        assert (np.abs(values / scales - codes) <= half_steps * 1.0001).all(), name


@pytest.mark.parametrize(("group_size", "groups"), [(None, {16, 64}), (32, {16, 32})])
def test_int4_is_closer_than_plain_rounding(build, llama, tmp_path, group_size, groups):
    # Products have the long tails of trained weights.
    tensors = llama.tensors()
    tensors |= {name: w * w[::-1] for name, w in linear_weights(tensors).items()}
    llama.write_tensors(tensors)
    tensors = read_tensors(llama.folder)
    report_of(build, "quantize", llama.folder, tmp_path, scheme="int4", group_size=group_size)
    written = read_tensors(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert {each["weights"]["group_size"] for each in config["config_groups"].values()} == groups
    for name, values in linear_weights(tensors).items():
        blocks = values.reshape(written[name + "_scale"].size, -1)
        scales = np.abs(blocks).max(axis=1, keepdims=True) / 7.5
        plain = np.clip(np.round(blocks / scales), -8, 7) * scales
        assert rms(weight_of(written, name) - values) < 0.95 * rms(plain - blocks), name


@pytest.mark.parametrize("scheme", SCHEMES)
def test_channels_that_are_always_zero_do_no_harm(build, llama, text_file, tmp_path, scheme):
    tensors = llama.tensors()
    tensors["model.layers.0.input_layernorm.weight"][:9] = 0
    tensors["model.layers.0.mlp.down_proj.weight"][:, :128] = 0
    tensors["model.layers.1.self_attn.o_proj.weight"][:] = 0
    tensors["model.layers.1.post_attention_layernorm.weight"][:] = 0
    llama.write_tensors(tensors)
    report = report_of(build, "quantize", llama.folder, tmp_path, scheme=scheme, text=text_file)
    assert report["perplexity_after"] == pytest.approx(report["perplexity_before"], rel=0.1)
    written = read_tensors(tmp_path)
    assert all(np.isfinite(values).all() for values in written.values())
    assert not weight_of(written, "model.layers.1.self_attn.o_proj.weight").any()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_reported_perplexities_are_those_of_the_two_checkpoints(
    build, shared_llama, text_file, tmp_path, device, scheme
):
    measuring = {"device": device, "eval_windows": 3}
    report = report_of(
        build, "quantize", shared_llama.folder, tmp_path, scheme=scheme, text=text_file, **measuring
    )
    assert (report["tokens"], report["held_out"]) == (3 * 99, True)
    assert (report["calibration_tokens"] > 0) == (scheme != "fp8")
    assert report["perplexity_before"] != report["perplexity_after"]
    for when, folder in [("before", shared_llama.folder), ("after", tmp_path)]:
        again = perplexity_of(build, folder, text_file, **measuring)
        assert report[f"perplexity_{when}"] == pytest.approx(again, rel=1e-6)


@pytest.mark.gpu
def test_a_gpu_calibrates_and_measures_as_the_cpu_does(build, llama, text_file, tmp_path):
    plant_outliers(llama)
    reports, written = {}, {}
    for device in ["cpu", "cuda"]:
        out = tmp_path / device
        reports[device] = report_of(
            build, "quantize", llama.folder, out, text=text_file, device=device
        )
        written[device] = read_tensors(out)
    assert reports["cuda"] == pytest.approx(reports["cpu"], rel=0.02)
    for name, values in written["cpu"].items():
        if name.endswith(("norm.weight", "_scale")):
            np.testing.assert_allclose(written["cuda"][name], values, rtol=0.1, err_msg=name)


def test_the_report_says_whether_its_text_was_held_out(build, shared_llama, text_file, tmp_path):
    short = tmp_path / "short.txt"
    short.write_text(random_text(300, seed="short"))

    def printed(**options):
        result = build.run(*words("quantize", shared_llama.folder, tmp_path / "out", **options))
        shutil.rmtree(tmp_path / "out")
        return result.stdout

    figures = r"perplexity [\d.]+ before, [\d.]+ after \([-+][\d.]+%\), on \d+ "
    assert re.search(figures + "tokens that calibration saw too\n", printed(text=short))
    assert re.search(figures + "held-out tokens\n", printed(text=short, eval_text=text_file))
    assert "perplexity was not measured" in printed(scheme="fp8")


def test_shards_and_threads_change_no_tensor(build, shared_llama, text_file, tmp_path):
    whole, shards = tmp_path / "whole", tmp_path / "shards"
    options = {"scheme": "int4", "text": text_file}
    report = report_of(build, "quantize", shared_llama.folder, whole, **options)
    cut = {"max_shard_size": "100KB", "threads": 3}
    assert report_of(build, "quantize", shared_llama.folder, shards, **options, **cut) == report
    np.testing.assert_equal(read_tensors(shards), read_tensors(whole))

    files = {file.name: header_and_data(file) for file in shards.glob("*.safetensors")}
    assert len(files) > 3
    assert all(len(data) <= 100_000 for _, data in files.values())
    assert json.loads((shards / "model.safetensors.index.json").read_text()) == {
        "metadata": {"total_size": sum(len(data) for _, data in files.values())},
        "weight_map": {name: file for file, (header, _) in files.items() for name in header},
    }


def write_tiny(folder, mlp_width):
    recipe = shutil.copytree(CASES / "tiny", folder.with_name("recipe"))
    for file in recipe.iterdir():
        file.write_text(re.sub(r"\b64\b", str(mlp_width), file.read_text()))
    random_checkpoint.write_checkpoint(recipe, folder)


def test_an_mlp_that_is_padded_in_memory_is_calibrated(build, text_file, tmp_path):
    model = tmp_path / "odd"
    write_tiny(model, mlp_width=70)
    report = report_of(build, "quantize", model, tmp_path / "out", text=text_file)
    assert report["perplexity_after"] == pytest.approx(report["perplexity_before"], rel=0.05)


def test_a_matrix_of_several_bands_is_written_whole(build, tmp_path):
    write_tiny(tmp_path / "wide", mlp_width=140032)
    report_of(build, "quantize", tmp_path / "wide", tmp_path / "out", scheme="int4")
    written = read_tensors(tmp_path / "out")
    for name, values in linear_weights(read_tensors(tmp_path / "wide")).items():
        assert np.abs(weight_of(written, name) - values).max() < np.abs(values).max() / 3, name


def test_tokenizer_and_templates_are_copied_and_other_files_are_not(build, llama, tmp_path):
    (llama.folder / "additional_chat_templates").mkdir()
    names = ["generation_config.json", "tokenizer_config.json", "tokenizer.model"]
    names += ["chat_template.jinja", "additional_chat_templates/tool_use.jinja"]
    for name in [*names, "pytorch_model.bin"]:
        (llama.folder / name).write_text(json.dumps({"name": name}))
    report_of(build, "quantize", llama.folder, tmp_path, scheme="fp8")
    source, written = contents(llama.folder), contents(tmp_path)
    assert written.keys() == source.keys() - {"pytorch_model.bin"}
    assert all(written[name] == source[name] for name in [*names, "tokenizer.json"])
    assert json.loads(written["config.json"]).items() >= llama.config.items()


def test_other_layouts_of_the_source_give_the_same_checkpoint(build, checkpoint_named, tmp_path):
    model = checkpoint_named("qwen2")
    report_of(build, "quantize", model.folder, tmp_path / "usual", scheme="fp8")
    tensors = {name.removeprefix("model."): values for name, values in model.tensors().items()}
    tensors["lm_head.weight"] = tensors.pop("embed_tokens.weight")
    fused = {
        "self_attn.qkv_proj": "input_layernorm",
        "mlp.gate_up_proj": "post_attention_layernorm",
    }
    for (module, norm), kind in itertools.product(fused.items(), ["weight", "bias"]):
        names = [f"layers.1.{part}.{kind}" for part in CHANNELS[norm]]
        if names[0] in tensors:
            tensors[f"layers.1.{module}.{kind}"] = np.concatenate([tensors.pop(n) for n in names])
    model.write_tensors(tensors)
    report_of(build, "quantize", model.folder, tmp_path / "other", scheme="fp8")
    assert contents(tmp_path / "other") == contents(tmp_path / "usual")


def test_a_model_is_found_by_its_name_in_the_hubs_cache(build, llama, tmp_path):
    cached = tmp_path / "models--org--name"
    snapshot = cached / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    for file in llama.folder.iterdir():
        (snapshot / file.name).symlink_to(file)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(snapshot.name)
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = build.run(*words("quantize", "org/name", tmp_path / "out", scheme="fp8"), env=offline)
    assert result.returncode == 0, result.stderr
    kinds = {file.name: file.is_symlink() for file in (tmp_path / "out").iterdir()}
    assert kinds == dict.fromkeys(["config.json", "model.safetensors", "tokenizer.json"], False)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_what_the_first_release_wrote_still_opens(build, text_file, tmp_path, scheme):
    kept = shutil.copytree(CASES / scheme, tmp_path / "kept")
    random_checkpoint.write_tokenizer(kept / "tokenizer.json", 257)
    actual = perplexity_of(build, kept, text_file, dtype="float32")
    assert actual == pytest.approx(transformers_perplexity(scheme), rel=0.005)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_layout_is_the_one_that_transformers_loaded(build, text_file, tmp_path, scheme):
    random_checkpoint.write_checkpoint(CASES / "tiny", tmp_path / "tiny")
    report_of(build, "quantize", tmp_path / "tiny", tmp_path / "out", scheme=scheme, text=text_file)

    def layout(folder):
        config = json.loads((folder / "config.json").read_text())
        return config["quantization_config"], header_and_data(folder / "model.safetensors")[0]

    assert layout(tmp_path / "out") == layout(CASES / scheme)
