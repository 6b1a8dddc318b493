import contextlib
import functools
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("agreement", "faults", "harness", "quantizing")

from checkpoints import Checkpoint, QuantizedCheckpoint  # noqa: E402
from harness import Build, Server, flags, gpus_in_turn  # noqa: E402
from random_text import random_text  # noqa: E402

# Small enough for several servers to share a GPU, or two cores.
SERVE_DEFAULTS = {
    "grpc_port": 0,
    "port": 0,
    "device": "cpu",
    "threads": 1,
    "overlap": "off",
    "reduce": "nccl",
    "max_model_len": 256,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 256,
    "max_logprobs": 1024,
    "kv_cache_memory_bytes": 64 << 20,
}


def pytest_addoption(parser):
    parser.addoption("--build-dir", type=Path, help="CMake's build folder (default: build)")
    parser.addoption(
        "--real-model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a folder that holds %(default)s, instead of the Hugging Face cache",
    )
    parser.addoption("--long", action="store_true", help="also run the tests that take minutes")


@pytest.fixture(scope="session")
def build(pytestconfig, tmp_path_factory):
    folder = pytestconfig.getoption("build_dir") or pytestconfig.rootpath / "build"
    return Build(folder.resolve(), cache_root=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_model(pytestconfig):
    return pytestconfig.getoption("real_model")


@pytest.fixture(scope="session")
def gpu_count():
    listing = ""
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU") for line in listing.splitlines())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and not request.getfixturevalue("gpu_count"):
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def _skip_unless_long(request):
    if request.node.get_closest_marker("long") and not request.config.getoption("long"):
        pytest.skip("needs --long")


@pytest.fixture(scope="session")
def checkpoint_named(tmp_path_factory):
    """Writes a fresh copy of a random checkpoint."""
    return lambda name: Checkpoint(name, tmp_path_factory.mktemp(name))


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(random_text(), encoding="utf-8")
    return path


@pytest.fixture
def quantized(tmp_path_factory):
    """Writes a fresh copy of one of format_cases.py."""
    return lambda name: QuantizedCheckpoint(name, tmp_path_factory.mktemp(name))


@pytest.fixture
def serve_quantized(serve, gpu_count):
    """Serves such a checkpoint with the flags of its case."""

    def start(checkpoint, ranks, device="cpu", dtype="float32", **options):
        case = checkpoint.case
        defaults = {
            "quantization": case.on_load,
            "kv_cache_dtype": "fp8" if case.cache_scales else None,
            "overlap": "interleave",
            "enforce_eager": True,
            "swap_space": 0,
            "max_num_seqs": len(checkpoint.prompts),
            "kv_cache_memory_bytes": 8 << 20,
        }
        if device == "cuda":
            defaults["gpus"] = gpus_in_turn(ranks, gpu_count)
        server = serve(
            checkpoint.folder, device=device, tp=ranks, dtype=dtype, **defaults | options
        )
        assert server.status().model.dtype == dtype
        assert all(rank.device.startswith(device) for rank in server.replica().ranks)
        return server

    return start


@pytest.fixture
def deaf_port():
    """A loopback port that is taken, and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def llama(checkpoint_named):
    return checkpoint_named("llama")


@pytest.fixture
def serve_long(serve, llama):
    """An answer without max_tokens outlasts any test."""
    llama.edit_config(max_position_embeddings=16_384)
    return functools.partial(serve, llama.folder, tp=2, dtype="float32", max_model_len=16_384)


@contextlib.contextmanager
def servers(build, tmp_path_factory):
    """Yields serve(model, **flags), and at the end stops its servers and prints their logs."""
    with contextlib.ExitStack() as stack:

        def serve(model, *, wait=True, env=None, build=build, **options):
            args = [model, *flags(**SERVE_DEFAULTS | options)]
            server = Server(build, args, tmp_path_factory.mktemp("server") / "log", env)
            stack.callback(lambda: print(server.log))
            stack.callback(server.close)
            if wait:
                server.wait_until_ready()
            return server

        yield serve


@pytest.fixture
def serve(build, tmp_path_factory):
    with servers(build, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def serve_for_module(build, tmp_path_factory):
    with servers(build, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def shared_llama(checkpoint_named):
    return checkpoint_named("llama")


@pytest.fixture(scope="module")
def server(serve_for_module, shared_llama):
    """`shared_llama` in float32 on 2 ranks, for the tests of a module that need nothing special."""
    return serve_for_module(
        shared_llama.folder, dtype="float32", tp=2, overlap="interleave", max_num_seqs=16
    )
