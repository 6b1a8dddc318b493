"""`weft quantize` leaves a whole checkpoint or none, and destroys nothing unasked."""

import contextlib
import ctypes
import math
import os
import pty
import resource
import shutil
import signal
import subprocess

import pytest

from harness import TIMEOUT_S, kill_group, wait_until
from quantizing import contents, report_of, words
from random_text import random_text


@pytest.fixture
def out(tmp_path):
    """A place in a folder that holds nothing else."""
    (tmp_path / "models").mkdir()
    return tmp_path / "models" / "out"


@pytest.fixture
def taken(build, shared_llama, out):
    report_of(build, "quantize", shared_llama.folder, out, scheme="int4")
    return out


@pytest.fixture
def start_calibrating(build, shared_llama, out, tmp_path):
    """Returns a run with seconds of calibration ahead of it, held by SIGSTOP."""
    text, log = tmp_path / "long.txt", tmp_path / "log"
    text.write_text(random_text(300_000))
    with contextlib.ExitStack() as stack:

        def start(**options):
            options = {"text": text, "calibration_windows": 5000, "eval_windows": 0} | options
            with log.open("w") as stderr:
                command = words("quantize", shared_llama.folder, out, **options)
                process = build.spawn(*command, stderr=stderr)
            stack.callback(kill_group, process)
            wait_until(lambda: "calibrating" in log.read_text(), "calibration")
            process.send_signal(signal.SIGSTOP)
            return process

        yield start


def refusal(build, model, out, status=1, env=None, **options):
    """The error of a run that changes nothing around `out`, and has loaded no model."""
    before = contents(out.parent)
    result = build.run(*words("quantize", model, out, **{"scheme": "fp8"} | options), env=env)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert contents(out.parent) == before
    assert "loading" not in result.stderr.splitlines()
    return result.stderr


def test_only_a_typed_flag_replaces_a_checkpoint(build, shared_llama, taken, tmp_path):
    model = shared_llama.folder
    assert "--overwrite" in refusal(build, model, taken)
    assert "--overwrite" in refusal(build, model, taken, env={"WEFT_OVERWRITE": "1"})
    options = {"scheme": "fp8", "max_shard_size": "200KB"}
    report_of(build, "quantize", model, f"{taken}/", overwrite=True, **options)
    report_of(build, "quantize", model, tmp_path / "new" / "fresh", **options)
    assert contents(taken) == contents(tmp_path / "new" / "fresh")
    assert list(taken.parent.iterdir()) == [taken]


@pytest.mark.parametrize("stranger", ["notes.txt", ".git/HEAD", "additional_chat_templates/a.py"])
def test_overwrite_deletes_no_file_that_is_not_a_checkpoints(build, shared_llama, taken, stranger):
    (taken / stranger).parent.mkdir(exist_ok=True)
    (taken / stranger).write_text("mine")
    assert stranger.split("/")[0] in refusal(build, shared_llama.folder, taken, overwrite=True)


def test_overwrite_spares_a_file_and_a_folder_without_a_checkpoint(build, shared_llama, out):
    out.mkdir()
    (out / "config.json").write_text("{}")
    assert "nor a checkpoint" in refusal(build, shared_llama.folder, out, overwrite=True)
    assert "not a folder" in refusal(
        build, shared_llama.folder, out / "config.json", overwrite=True
    )


def test_overwrite_spares_the_input_under_any_name(build, shared_llama, out, tmp_path):
    shutil.copytree(shared_llama.folder, out)
    alias, links = out.with_name("alias"), tmp_path / "links"
    alias.symlink_to(out)
    shutil.copytree(out, links, copy_function=os.symlink)
    for model, place in [(out, out), (alias, out), (out, alias), (links, out)]:
        assert "holds the model" in refusal(build, model, place, overwrite=True)


def test_overwrite_spares_a_snapshot_in_the_hubs_cache(build, shared_llama, taken):
    snapshot = shutil.copytree(taken, taken.with_name("snapshot"), copy_function=os.symlink)
    assert "as a link" in refusal(build, shared_llama.folder, snapshot, overwrite=True)


def test_a_place_that_cannot_be_written_is_refused(build, shared_llama, out):
    out.write_text("a file")
    result = build.run(*words("quantize", shared_llama.folder, out / "inner", scheme="fp8"))
    assert result.returncode == 1
    assert result.stderr == f"error: cannot write {out / 'inner'}: Not a directory\n"


def test_the_current_folder_is_not_replaced(build, shared_llama, out, monkeypatch):
    out.mkdir()
    monkeypatch.chdir(out)
    result = build.run(*words("quantize", shared_llama.folder, ".", scheme="fp8"))
    assert (result.returncode, "is the current folder" in result.stderr) == (1, True)
    assert contents(out.parent) == {"out": False}


def test_a_private_folder_stays_private(build, shared_llama, out):
    out.mkdir(mode=0o700)
    for overwrite in [None, True]:
        report_of(build, "quantize", shared_llama.folder, out, scheme="fp8", overwrite=overwrite)
        assert out.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("locked", "cause"), [(".", "Permission denied"), ("..", "not writable")])
def test_a_write_protected_place_shows_before_the_long_work(
    build, shared_llama, taken, locked, cause
):
    capbset_drop, dac_override = 24, 1  # Makes root obey modes.
    prctl = ctypes.CDLL(None).prctl
    (taken / locked).chmod(0o555)
    with build.spawn(
        *words("quantize", shared_llama.folder, taken, scheme="fp8", overwrite=True),
        preexec_fn=lambda: prctl(capbset_drop, dac_override, 0, 0, 0),
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        error = process.communicate(timeout=TIMEOUT_S)[1]
    (taken / locked).chmod(0o755)
    assert (process.returncode, error.startswith("error: "), cause in error) == (1, True, True)


def test_a_lack_of_space_shows_before_the_long_work(build, shared_llama, taken, text_file):
    before = contents(taken.parent)
    with build.spawn(
        *words("quantize", shared_llama.folder, taken, text=text_file, overwrite=True),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        error = process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == 1
    assert "model.safetensors: File too large" in error
    assert "loading" not in error
    assert contents(taken.parent) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_everything_as_it_was(start_calibrating, taken, number):
    before = contents(taken.parent)
    process = start_calibrating(overwrite=True)
    assert contents(taken.parent) != before
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    assert process.wait(TIMEOUT_S) == 1
    assert contents(taken.parent) == before


def test_a_second_run_is_refused_and_clears_up_once_the_first_is_killed(
    build, shared_llama, start_calibrating, out
):
    process = start_calibrating()
    assert "another `weft quantize`" in refusal(build, shared_llama.folder, out)
    kill_group(process)
    (left,) = out.parent.iterdir()
    assert left.name == ".out.weft-partial"
    assert not list(left.rglob("config.json"))
    report_of(build, "quantize", shared_llama.folder, out, scheme="fp8")
    assert list(out.parent.iterdir()) == [out]


def test_a_checkpoint_that_appears_meanwhile_is_kept(shared_llama, start_calibrating, out):
    process = start_calibrating(calibration_windows=200)
    shutil.copytree(shared_llama.folder, out)
    process.send_signal(signal.SIGCONT)
    assert process.wait(TIMEOUT_S) == 1
    assert contents(out) == contents(shared_llama.folder)
    assert list(out.parent.iterdir()) == [out]


def test_a_file_that_is_removed_meanwhile_gives_no_checkpoint(start_calibrating, out):
    process = start_calibrating(calibration_windows=200)
    (weights,) = out.parent.rglob("model.safetensors")
    weights.unlink()
    process.send_signal(signal.SIGCONT)
    assert process.wait(TIMEOUT_S) == 1
    assert not contents(out.parent)


@pytest.mark.parametrize("made_again", [False, True])
def test_a_checkpoint_is_put_back_after_a_kill_between_two_renames(
    build, shared_llama, taken, made_again
):
    before = contents(taken.parent)
    left = taken.with_name(".out.weft-partial")
    (left / "new").mkdir(parents=True)
    taken.rename(left / "old")
    if made_again:
        taken.mkdir()
    result = build.run(*words("quantize", shared_llama.folder, taken, scheme="fp8"))
    assert (result.returncode, "--overwrite" in result.stderr) == (1, True)
    assert contents(taken.parent) == before


def test_a_quantized_model_is_refused(build, taken):
    assert "already quantized" in refusal(build, taken, taken.with_name("again"))


def test_what_the_format_cannot_hold_is_refused(build, checkpoint_named, llama, out):
    assert "Conv1D" in refusal(build, checkpoint_named("gpt2").folder, out)
    llama.edit_config(intermediate_size=650)
    assert "650 inputs" in refusal(build, llama.folder, out, scheme="int4")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model.layers.1.mlp.down_proj.weight", math.nan),
        ("model.layers.0.self_attn.v_proj.bias", math.inf),
        ("lm_head.weight", math.nan),
    ],
)
def test_a_weight_that_is_not_finite_is_named(build, llama, out, text_file, name, value):
    tensors = llama.tensors()
    tensors[name].flat[-1] = value
    llama.write_tensors(tensors)
    assert f"{name} in {llama.folder} has a value that is NaN or infinite" in refusal(
        build, llama.folder, out, scheme="int8", text=text_file
    )


def test_a_tensor_that_belies_the_config_is_named(build, llama, out):
    llama.edit_config(intermediate_size=640)
    assert "mlp.gate_proj.weight has the shape" in refusal(build, llama.folder, out)


def test_activations_that_overflow_give_no_checkpoint(build, llama, out, text_file):
    tensors = llama.tensors()
    tensors["model.layers.0.mlp.up_proj.weight"] *= 2**17
    llama.write_tensors(tensors)
    options = {"text": text_file, "dtype": "float16", "eval_windows": 0}
    result = build.run(*words("quantize", llama.folder, out, **options))
    assert (result.returncode, "overflow" in result.stderr) == (1, True)
    assert not contents(out.parent)


def test_int8_needs_enough_text(build, shared_llama, out, tmp_path):
    assert "--text" in refusal(build, shared_llama.folder, out, status=2, scheme="int8")
    (tmp_path / "short").write_text(random_text(100))
    error = refusal(build, shared_llama.folder, out, scheme="int8", text=tmp_path / "short")
    assert "too short to calibrate on" in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"group_size": 64}, "--group-size is for"),
        ({"smoothing_strength": 0.8}, "--smoothing-strength is for"),
        ({"config": "/dev/null"}, "--config must be a file"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(build, shared_llama, out, options, cause):
    assert cause in refusal(build, shared_llama.folder, out, status=2, **options)


def test_progress_is_redrawn_on_a_terminal_alone(build, shared_llama, out, text_file):
    command = words("quantize", shared_llama.folder, out, text=text_file, overwrite=True)
    log = build.run(*command).stderr
    phases = ["checking weights", "loading", "perplexity before", "calibrating", "writing"]
    phases += ["loading", "perplexity after"]
    assert [line for line in log.split("\n") if ":" not in line] == [*phases, ""]

    screen, terminal = pty.openpty()
    with build.spawn(*command, stderr=terminal), os.fdopen(screen, "rb", buffering=0) as reader:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal ends.
            while piece := reader.read(4096):
                shown += piece
    assert all(f"\r{phase}: done in".encode() in shown for phase in phases)
