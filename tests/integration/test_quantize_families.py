"""`weft quantize` keeps what is particular to a family, or refuses the family."""

import numpy as np
import pytest

from agreement import score_answers
from quantizing import read_tensors, report_of, words


def logit_error(server, model):
    return np.sqrt(np.square(score_answers(server, model) - model.logprobs()).mean())


def plant_outliers(model):
    """Makes some activations of every layer 32 times as large. The model computes the same."""
    tensors = model.tensors()
    offset = 1 if model.name.startswith("gemma") else 0
    mlp_norm = "pre_feedforward" if "hidden_activation" in model.config else "post_attention"
    channels = {
        "input_layernorm": ("qkv", "q", "k", "v"),
        f"{mlp_norm}_layernorm": ("gate_up", "gate", "up"),
        "up_proj": ("down",),
    }
    for name, values in tensors.items():
        for maker, readers in channels.items():
            if name.endswith(f"{maker}.weight") and values.ndim == 1:
                values[5::41] = (values[5::41] + offset) * 32 - offset
            elif name.endswith(f"{maker}.weight"):
                values[-model.config["intermediate_size"] :][5::41] *= 32
            if name.endswith(tuple(f".{reader}_proj.weight" for reader in readers)):
                values[:, 5::41] /= 32
    model.write_tensors(tensors)


@pytest.mark.parametrize("name", ["gemma", "gemma2", "gemma3_text", "phi3"])
def test_smoothed_int8_keeps_the_names_and_is_not_harmed_by_outliers(
    build, serve, checkpoint_named, text_file, tmp_path, name
):
    model = checkpoint_named(name)
    without_outliers = logit_error(serve(model.folder, dtype="float32", quantization="int8"), model)
    plant_outliers(model)
    report_of(build, "quantize", model.folder, tmp_path, text=text_file, eval_windows=0)
    assert {n.removesuffix("_scale") for n in read_tensors(tmp_path)} == model.tensors().keys()
    assert logit_error(serve(tmp_path, dtype="float32", tp=2), model) < 2 * without_outliers
    unsmoothed = serve(model.folder, dtype="float32", quantization="int8")
    assert logit_error(unsmoothed, model) > 4 * without_outliers


@pytest.mark.parametrize("name", ["gemma2", "phi3"])
def test_calibrated_int4_errs_no_more_than_plain_rounding(
    build, serve, checkpoint_named, text_file, tmp_path, name
):
    model = checkpoint_named(name)
    rounded = logit_error(serve(model.folder, quantization="int4"), model)
    report_of(build, "quantize", model.folder, tmp_path, scheme="int4", text=text_file)
    assert logit_error(serve(tmp_path, tp=3), model) < 1.2 * rounded


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bloom", "RMS norms"),
        ("gemma3", "more parts than its text model"),
        ("gpt_neox", "RMS norms"),
        ("gptj", "RMS norms"),
        ("mixtral", "experts"),
        ("qwen3_moe", "experts"),
    ],
)
def test_other_families_are_refused_with_the_way_out(
    build, checkpoint_named, tmp_path, name, cause
):
    result = build.run(*words("quantize", checkpoint_named(name).folder, tmp_path, scheme="fp8"))
    assert result.returncode == 1
    for text in [f"this {name} model", cause, "weft serve --quantization fp8"]:
        assert text in result.stderr
    assert not list(tmp_path.iterdir())
