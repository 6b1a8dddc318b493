"""The processes of a server start, rest and end together."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from faults import (
    END_TIMEOUT_S,
    OpenStream,
    assert_all_end,
    endless_stream,
    need_namespaces,
    wait_for_health,
)
from harness import START_TIMEOUT_S, TIMEOUT_S, wait_until
from http_clients import ask, scrape
from processes import children, living_process


def test_each_rank_is_a_process_of_its_own(server):
    assert sorted(server.worker_pids()) == sorted(c.pid for c in children(server.process.pid))
    assert len(server.worker_pids()) == 2


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT], ids=lambda sent: sent.name)
def test_a_signal_drains_and_then_ends_everything(serve_long, sent):
    server = serve_long(shutdown_timeout=TIMEOUT_S)
    expected, workers = OpenStream(server).finish(), server.worker_pids()
    stream = OpenStream(server)
    os.kill(workers[0], signal.SIGSTOP)  # Holds the stream open meanwhile.
    # A terminal sends Ctrl-C to the whole foreground group.
    (os.killpg if sent == signal.SIGINT else os.kill)(server.process.pid, sent)
    wait_for_health(server, False)
    assert server.submit([1], max_tokens=1).exception().code() == grpc.StatusCode.UNAVAILABLE
    assert "shutting down" in ask(server, "/v1/completions", {"prompt": [1]}).error(503).message
    assert scrape(server)["vllm:num_requests_running"] == 1
    os.kill(workers[0], signal.SIGCONT)
    assert stream.finish() == expected
    assert server.process.wait(END_TIMEOUT_S) == 0
    assert not any(map(living_process, workers))


def test_a_worker_lost_while_draining_costs_no_answer(serve_long):
    server = serve_long(shutdown_timeout=TIMEOUT_S)
    expected, workers = OpenStream(server).finish(), server.worker_pids()
    stream = OpenStream(server)
    os.kill(workers[1], signal.SIGSTOP)
    server.process.terminate()
    wait_for_health(server, False)
    os.kill(workers[1], signal.SIGKILL)
    assert stream.finish() == expected
    assert server.process.wait(END_TIMEOUT_S) == 0


def test_draining_ends_at_the_shutdown_timeout(serve_long):
    server = serve_long(shutdown_timeout=0.2)
    stream, workers = endless_stream(server), server.worker_pids()
    server.process.terminate()
    assert "shutting down" in stream.error()
    assert server.process.wait(END_TIMEOUT_S) == 0
    assert not any(map(living_process, workers))


def test_a_second_signal_ends_the_server_at_once(serve_long):
    server = serve_long(shutdown_timeout=3600, worker_timeout=3600)
    stream, workers = endless_stream(server), server.worker_pids()
    os.kill(workers[0], signal.SIGSTOP)
    server.process.terminate()
    wait_for_health(server, False)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(END_TIMEOUT_S) == 128 + signal.SIGINT
    stream.error()
    assert_all_end(workers)


@pytest.mark.parametrize("state", ["idle", "busy", "restarted"])
def test_nothing_outlives_a_killed_front_end(serve_long, tmp_path, state):
    server = serve_long(env={"TMPDIR": str(tmp_path)})
    if state == "restarted":
        os.kill(server.worker_pids()[0], signal.SIGKILL)
        server.wait_for_restarts(1)
    workers = server.worker_pids()
    streams = [endless_stream(server)] if state == "busy" else []
    for pid in [server.process.pid, *workers]:
        assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
    server.process.kill()
    assert_all_end(workers)
    for stream in streams:
        stream.error()
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_shutdown_gives_back_the_memory_of_the_gpus(serve, llama, gpu_count):
    def used_mib():
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return sum(map(int, subprocess.check_output(query).split()))

    # Far more than other tests may take meanwhile.
    before, cache = used_mib(), {"kv_cache_memory_bytes": "16G", "max_num_seqs": 1024}
    llama.edit_config(max_position_embeddings=65_536)
    gpus = f"0,{1 % gpu_count}"
    server = serve(llama.folder, device="cuda", gpus=gpus, max_model_len=65_536, **cache)
    assert used_mib() > before + 24_000
    server.process.terminate()
    assert server.process.wait(END_TIMEOUT_S) == 0
    assert used_mib() < before + 8_000


def with_dev_shm(build, size):
    """In a /dev/shm of `size` that holds 4 KiB already."""
    fill = "head -c 4096 /dev/zero > /dev/shm/fill"
    mount = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && {fill} && exec "$@"'
    return build.under(*need_namespaces("--mount"), "sh", "-c", mount, "sh")


@pytest.mark.parametrize("size", ["64m", "4k"])
def test_two_cpu_ranks_serve_with_a_small_or_full_dev_shm(build, serve, llama, size):
    server = serve(llama.folder, build=with_dev_shm(build, size), tp=2, reduce="peer")
    assert len(server.generate([1, 2, 3], max_tokens=4, ignore_eos=True).token_ids) == 4


@pytest.mark.gpu
@pytest.mark.parametrize("size", ["64m", "4k"])
def test_two_gpu_ranks_say_how_much_dev_shm_nccl_needs(build, serve, llama, size):
    server = serve(
        llama.folder, build=with_dev_shm(build, size), device="cuda", gpus="0,0", wait=False
    )
    assert server.process.wait(START_TIMEOUT_S) == 1
    assert "No space left on device" in server.log
    assert "give it 1 GiB in /dev/shm" in server.log


def test_health_and_status_answer_in_the_middle_of_a_step(serve_long):
    server = serve_long()
    straggler = server.worker_pids()[1]
    os.kill(straggler, signal.SIGSTOP)
    answer = server.submit([1] * 100, max_tokens=1)
    wait_until(lambda: server.replica().running_requests, "the step to start")
    wait_for_health(server, True)
    assert not answer.done()
    os.kill(straggler, signal.SIGCONT)
    assert len(answer.result().token_ids) == 1


def test_a_step_that_outlasts_the_worker_timeout_is_no_freeze(serve, real_model):
    sizes = {"max_model_len": 8192, "max_num_batched_tokens": 8192, "kv_cache_memory_bytes": "1G"}
    server = serve(real_model, tp=2, dtype="float32", worker_timeout=2, **sizes)
    # However fast the machine is, one of these prompts takes long enough.
    for tokens in (64, 256, 1024, 2048, 4096, 8000):
        start, answer = time.monotonic(), server.submit([tokens] * tokens, max_tokens=1)
        while not answer.done():
            assert ask(server, "/health").status == 200
            time.sleep(0.1)
        assert len(answer.result().token_ids) == 1
        if time.monotonic() - start > 4:
            break
    assert server.replica().restarts == 0


def test_a_worker_killed_while_loading_is_named_and_ends_the_group(serve, real_model):
    server = serve(real_model, tp=2, dtype="float32", wait=False)

    def workers_in_mid_load():
        assert server.process.poll() is None
        workers = children(server.process.pid)
        # A worker starts far below this, and its shard takes 270 MB.
        return len(workers) == 2 and workers[1].resident_bytes > 80e6 and workers

    workers = wait_until(workers_in_mid_load, "the workers to load", START_TIMEOUT_S)
    os.kill(workers[1].pid, signal.SIGKILL)
    assert server.process.wait(END_TIMEOUT_S) == 1
    assert re.search(r"error.*rank \d.*(signal 9|SIGKILL|[Kk]illed)", server.log)
    assert "ready on" not in server.log
    assert_all_end([worker.pid for worker in workers])


def test_an_idle_server_uses_under_two_percent_of_a_core(serve, llama):
    server = serve(llama.folder, tp=2, threads=2, overlap="interleave")
    server.generate([1, 2, 3], max_tokens=8)
    pids, idle_s = [server.process.pid, *server.worker_pids()], 3
    before = [living_process(pid).cpu_s for pid in pids]
    time.sleep(idle_s)
    used = [living_process(pid).cpu_s - start for pid, start in zip(pids, before, strict=True)]
    assert max(used) < 0.02 * idle_s
