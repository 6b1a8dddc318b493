"""The command line: client commands, exit statuses and the three sources of a setting."""

import json
import re

import pytest

from checkpoints import REAL_MODEL_CASES
from harness import flags

PROMPT = "Warp and weft"
BRIEFLY = {"device": "cpu", "max_tokens": 1}


def output_of(build, *args, env=None):
    result = build.run(*args, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "sampling", [{"temperature": 0}, {"temperature": 2, "top_k": 50, "top_p": 0.9, "seed": 4}]
)
def test_generate_prints_only_the_new_text(build, server, sampling):
    settings = {"max_tokens": 16, "ignore_eos": True, **sampling}
    printed = output_of(build, "generate", PROMPT, *flags(server=server.address, **settings))
    assert printed == server.generate(PROMPT, **settings).text.removesuffix("\n") + "\n"


def test_generate_with_a_model_runs_a_private_server(build, real_model):
    prompt, case = next(iter(REAL_MODEL_CASES.items()))
    serving = flags(model=real_model, device="cpu", tp=2, dtype="float32", max_model_len=256)
    sampling = flags(temperature=0, max_tokens=len(case["answer"]))
    assert output_of(build, "generate", prompt, *serving, *sampling) == case["text"] + "\n"


def test_generate_reports_the_servers_refusal(build, server):
    result = build.run("generate", "?" * 300, "--server", server.address)
    assert (result.returncode, result.stdout) == (1, "")
    assert "300" in result.stderr


@pytest.mark.parametrize(
    "command",
    [["status"], ["generate", PROMPT], ["chat"], ["bench", "serve"]],
    ids=lambda words: words[0],
)
def test_a_client_names_the_server_that_it_cannot_reach(build, command, deaf_port):
    address = f"127.0.0.1:{deaf_port}"
    result = build.run(*command, "--server", address)
    assert result.returncode == 1
    assert address in result.stderr


def test_status_shows_the_model_and_its_ranks(build, server):
    pids = [rank.pid for rank in server.replica().ranks]
    table = output_of(build, "status", "--server", server.address)
    assert all(str(fact) in table for fact in ["llama", "float32", *pids])
    status = json.loads(output_of(build, "status", "--server", server.address, "--json"))
    assert [rank["pid"] for rank in status["replicas"][0]["ranks"]] == pids


def test_bench_latency_needs_only_a_config(build, llama):
    for file in ["model.safetensors", "tokenizer.json"]:
        (llama.folder / file).unlink()
    serving = flags(model=llama.folder, load_format="dummy", device="cpu", quantization="int8")
    load = flags(input_len=64, output_len=64, num_iters=2, json=True)
    report = json.loads(output_of(build, "bench", "latency", *serving, *load))
    assert (report["input_len"], report["output_len"]) == (64, 64)
    assert (report["quantization"], report["ranks"]) == ("int8", 1)
    for rate in report["prefill_tokens_per_s"], report["decode_tokens_per_s"]:
        assert 0 < rate["min"] <= rate["median"] <= rate["max"]


@pytest.mark.parametrize(
    ("words", "culprit"),
    [
        ([], "command"),
        (["serve"], "(?i)model"),
        (["serve", "m", "--warp", "1"], "--warp"),
        (["serve", "m", "--tp", "0"], "--tensor-parallel-size|--tp"),
        (["serve", "m", "--overlap", "sideways"], "sideways"),
        (["serve", "m", "--overlap-chunks", "99"], "--overlap-chunks"),
        (["serve", "m", "--grpc-port", "70000"], "--grpc-port"),
        (["serve", "m", "--tp", "2", "--gpus", "0"], "--gpus"),
        (["generate", "p", "--max-tokens", "many"], "--max-tokens"),
    ],
    ids=str,
)
def test_a_wrong_command_line_exits_with_2(build, words, culprit):
    result = build.run(*words, env={"HF_HUB_OFFLINE": "1"})
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search(culprit, result.stderr)


def test_help_exits_with_0(build):
    assert "--tensor-parallel-size" in output_of(build, "serve", "--help")


def test_flags_and_variables_and_a_config_file_all_configure_the_server(serve, llama, tmp_path):
    config = tmp_path / "weft.toml"
    config.write_text('tensor-parallel-size = 3\nserved-model-name = "file"\nmax-model-len = 64\n')
    env = {"WEFT_DTYPE": "float32", "WEFT_MAX_MODEL_LEN": "96", "WEFT_SERVED_MODEL_NAME": "env"}
    server = serve(llama.folder, config=config, env=env, max_model_len=128)
    model = server.status().model
    assert len(server.replica().ranks) == 3
    assert model.dtype == "float32"
    assert model.name == "env"
    assert model.max_model_len == 128


def test_a_wrong_variable_exits_with_2(build):
    result = build.run("serve", "m", env={"WEFT_OVERLAP": "sideways", "HF_HUB_OFFLINE": "1"})
    assert result.returncode == 2
    assert "sideways" in result.stderr


def test_loopback_is_never_reached_through_a_proxy(build, server, llama, deaf_port):
    env = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{deaf_port}")
    env |= {"no_proxy": "", "no_grpc_proxy": ""}
    output_of(build, "status", "--server", server.address, env=env)
    output_of(build, "generate", PROMPT, *flags(model=llama.folder, **BRIEFLY), env=env)


def test_a_private_server_listens_only_where_it_is_typed(build, llama, tmp_path, deaf_port):
    config = tmp_path / "weft.yaml"
    config.write_text(f"grpc-port: {deaf_port}\n")
    words = ["generate", PROMPT, *flags(model=llama.folder, config=config, **BRIEFLY)]
    result = build.run(*words, env={"WEFT_HOST": "127.0.0.2", "WEFT_GRPC_PORT": str(deaf_port)})
    assert result.returncode == 0, result.stderr
    assert "ready on 127.0.0.1:" in result.stderr


def test_a_server_variable_beats_a_model_unless_that_is_typed(build, server, tmp_path):
    env = {"WEFT_SERVER": server.address, "WEFT_MODEL": str(tmp_path)}
    output_of(build, "generate", PROMPT, "--max-tokens", 1, env=env)
    result = build.run("generate", PROMPT, "--model", tmp_path, env=env)
    assert result.returncode == 1
    assert str(tmp_path) in result.stderr


def test_a_port_variable_from_kubernetes_is_ignored(build, tmp_path, deaf_port):
    config = tmp_path / "weft.yaml"
    config.write_text(f"grpc-port: {deaf_port}\n")
    env = {"WEFT_GRPC_PORT": "tcp://127.0.0.1:1"}
    result = build.run("serve", tmp_path, "--config", config, env=env)
    assert result.returncode == 1
    assert str(deaf_port) in result.stderr


def test_a_worker_reads_variables(build):
    result = build.run("worker", env={"WEFT_JOIN": "sideways"})
    assert result.returncode == 2
    assert "sideways" in result.stderr


def test_sampling_keys_that_are_not_applied_get_one_warning(serve, llama):
    keys = {"repetition_penalty": 1.05, "max_new_tokens": 9, "num_beams": 4, "typical_p": None}
    llama.write_json("generation_config.json", keys)
    (warning,) = re.findall("warning: .*does not apply", serve(llama.folder, tp=2).log)
    assert "sets max_new_tokens=9, num_beams=4, which" in warning
