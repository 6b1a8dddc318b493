"""What `--quantization` and dummy weights mean for a checkpoint, and what the server says of it."""

import math

import pytest

from harness import TIMEOUT_S

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 48}
BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
CACHE_ONLY = {"quant_method": "compressed-tensors", "kv_cache_scheme": {"type": "float"}}
INT8 = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "ignore": ["lm_head", "re:.*k_proj"],
    "config_groups": {
        "all": {"targets": ["Linear"], "weights": {}, "input_activations": {"symmetric": False}}
    },
}


@pytest.mark.parametrize(
    ("config", "flag", "method", "scheme"),
    [
        (None, "fp8", "fp8", "fp8 weights with dynamic fp8 activations"),
        (None, "int4", "int4", "int4 weights in groups of 16"),
        (CACHE_ONLY, "int4", "int4", "int4 weights in groups of 16"),
        (AWQ, "awq_marlin", "awq", "int4 weights in groups of 48"),
        (INT8, None, "compressed-tensors", "int8 weights with static asymmetric int8 activations"),
    ],
)
def test_dummy_weights_run_in_the_scheme_that_is_named(serve, llama, config, flag, method, scheme):
    llama.edit_config(quantization_config=config)
    server = serve(llama.folder, load_format="dummy", quantization=flag, tp=2)
    model = server.status().model
    assert model.quantization == method
    assert scheme in model.quantization_schemes
    assert f"quantized by {method}: {'; '.join(model.quantization_schemes)}" in server.log
    assert "weight-only" not in server.log

    logprobs = server.generate([1, 2, 3], max_tokens=4, ignore_eos=True, logprobs=0).logprobs
    assert len(logprobs) == 4
    # Neither uniform nor certain.
    assert all(-math.log(model.vocab_size) + 0.1 < each.logprob < -1 for each in logprobs)


def test_a_fallback_on_some_ranks_is_logged_once(build, serve, llama):
    llama.edit_config(quantization_config=BLOCKS)
    server = serve(llama.folder, load_format="dummy", quantization="fp8", tp=4)
    assert server.log.count("weight-only") == 1
    assert "starts inside a block" in server.log
    status = build.run("status", "--server", server.address).stdout
    assert "fp8: fp8 weights in blocks of 128x128 with dynamic fp8 activations" in status


@pytest.mark.parametrize(
    ("config", "flag", "cause"),
    [
        (AWQ, "gptq", "is gptq, but the checkpoint is already quantized, by awq"),
        (BLOCKS, "int8", "is int8, but the checkpoint is already quantized, by fp8"),
        (None, "awq", "is awq, but the checkpoint has no quantization config"),
    ],
)
def test_a_flag_that_contradicts_the_checkpoint_is_refused(serve, llama, config, flag, cause):
    llama.edit_config(quantization_config=config)
    server = serve(llama.folder, quantization=flag, wait=False)
    assert server.process.wait(TIMEOUT_S) == 1
    assert cause in server.log
