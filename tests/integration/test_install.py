"""`cmake --install`, and a project that builds against it. scripts/check-install goes further."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import START_TIMEOUT_S, Build, Server, flags
from released import assert_as_released

ROOT = Path(__file__).parents[2]
PROJECT = ROOT / "tests/install"


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=START_TIMEOUT_S)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(build, component, prefix):
    run("cmake", "--install", build.programs.parent, "--component", component, "--prefix", prefix)


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """It has been moved since the installation."""
    folder = tmp_path_factory.mktemp("install")
    for component in ["runtime", "development"]:
        install(build, component, folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_a_separate_project_uses_each_library_and_each_header(prefix, llama, tmp_path):
    shutil.copytree(PROJECT, tmp_path / "project")
    programs = tmp_path / "programs"
    run("cmake", "-S", tmp_path / "project", "-B", programs, "-GNinja", f"-DWeft_ROOT={prefix}")
    run("cmake", "--build", programs, "--parallel", "2", "--target", "all", "headers")
    run(programs / "activate")
    run(programs / "all_reduce")
    if list(prefix.rglob("Weft_cuda.cmake")):
        run(programs / "list_gpus")

    options = flags(device="cpu", tp=2, overlap="off", reduce="nccl", port=0, grpc_port=0)
    server = Server(Build(prefix, tmp_path), [llama.folder, *options], tmp_path / "log")
    try:
        server.wait_until_ready()
        expected = server.generate("A loom", max_tokens=8).text
        assert expected
        assert run(programs / "ask", server.address, "A loom") == expected
    finally:
        server.close()


def test_the_licences_of_what_is_compiled_in_are_installed(prefix):
    for name in ["xgrammar/LICENSE", "xgrammar/NOTICE", "dlpack/LICENSE", "picojson/LICENSE"]:
        assert "Copyright" in (prefix / "share/doc/weft" / name).read_text()


def test_the_package_names_neither_the_checkout_nor_the_build(prefix, build):
    files = list(prefix.rglob("*.cmake"))
    assert files
    for file in files:
        assert str(ROOT) not in file.read_text(), file
        assert str(build.programs.parent) not in file.read_text(), file


def test_the_headers_of_the_docs_are_installed_and_inner_ones_are_not(prefix):
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    named = {name for name in re.findall(r'#include "(weft/\S+)"', pages) if "/cuda/" not in name}
    include = prefix / "include"
    installed = {str(header.relative_to(include)) for header in include.rglob("*.h")}
    assert named
    assert named <= installed
    cuda = {"weft/engine/backend/cuda/cuda_device.h", "weft/kernels/cuda/launcher.h"}
    assert_as_released("headers", installed, () if list(prefix.rglob("Weft_cuda.cmake")) else cuda)


def test_a_component_that_is_not_there_is_named(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(Wrong CXX)\n"
        "find_package(Weft REQUIRED COMPONENTS kernels loom)\n"
    )
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja"]
    result = subprocess.run([*command, f"-DWeft_ROOT={prefix}"], capture_output=True, text=True)
    assert result.returncode != 0
    assert "no component loom here, only kernels, overlap" in result.stderr


def test_weft_finds_the_cuda_worker_and_that_its_libraries(build, llama, tmp_path):
    if not (build.programs / "weft-worker-cuda").exists():
        pytest.skip("built without CUDA")
    prefix = tmp_path / "prefix"
    for component in ["runtime", "cuda", "cuda_libraries"]:
        install(build, component, prefix)
    try:
        assert "Copyright" in (prefix / "share/doc/weft/cutlass/LICENSE.txt").read_text()
        linked = run("env", "-u", "LD_LIBRARY_PATH", "ldd", prefix / "bin/weft-worker-cuda")
        for library in ["libcublasLt", "libnccl"]:
            assert re.search(rf"{library}\S+ => {re.escape(str(prefix))}/", linked), linked
        words = ["serve", llama.folder, *flags(device="cuda", port=0, grpc_port=0)]
        result = Build(prefix, tmp_path).run(*words, env={"CUDA_VISIBLE_DEVICES": ""})
        # Both are the worker's words.
        assert re.search("there is no NVIDIA driver|look at nvidia-smi", result.stderr)
    finally:
        shutil.rmtree(prefix)  # 800 MB, and pytest keeps its folders.
