"""`weft doctor`."""

import re

import pytest

from faults import FakeGpus


def verdicts(result):
    found = re.findall(r"(?m)^(ok|warning|FAILED) +(\S+(?: \S+)?)  ", result.stdout)
    return {check: verdict for verdict, check in found}


def test_cpu_ranks_exchange_known_rows(build):
    result = build.run("doctor", "--device", "cpu")
    assert result.returncode == 0
    assert verdicts(result) == {"shared memory": "ok", "peer access": "ok", "all-reduce": "ok"}


def test_no_gpu_is_a_warning_unless_one_is_asked_for(build):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    auto, cuda = (build.run("doctor", "--device", one, env=hidden) for one in ("auto", "cuda"))
    assert (auto.returncode, verdicts(auto)["driver"]) == (0, "warning")
    assert (cuda.returncode, verdicts(cuda)) == (1, {"driver": "FAILED"})


def test_a_gpu_that_fails_is_named_and_the_others_are_still_checked(build, tmp_path):
    gpus = FakeGpus(build, tmp_path, count=3)
    gpus.lose(1)
    result = gpus.build.run("doctor")
    assert result.returncode == 1
    found = verdicts(result)
    assert [found[f"GPU {gpu}"] for gpu in range(3)] == ["ok", "FAILED", "ok"]
    assert re.search("NCCL +2 ranks got the right sums", result.stdout)


@pytest.mark.gpu
def test_gpus_pass(build, gpu_count):
    result = build.run("doctor", "--gpus", f"0,{1 % gpu_count}")
    print(result.stdout)
    assert result.returncode == 0
    assert {verdicts(result)[check] for check in ("driver", "GPU 0", "NCCL")} == {"ok"}
