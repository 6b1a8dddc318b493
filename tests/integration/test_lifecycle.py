"""The processes of a server start, rest and end together."""

import os
import re
import signal
import time

import grpc
import pytest

from harness import START_TIMEOUT_S, TIMEOUT_S, wait_until
from processes import children, living_process

# "Within seconds", with room for a loaded machine.
END_TIMEOUT_S = 30


def worker_pids(server):
    return [rank.pid for rank in server.replica().ranks]


def assert_all_end(pids):
    wait_until(lambda: not any(map(living_process, pids)), "the workers to end", END_TIMEOUT_S)


@pytest.fixture
def endless_server(serve, llama):
    llama.edit_config(max_position_embeddings=16_384)
    return serve(llama.folder, tp=2, max_model_len=16_384)


def open_stream(server):
    stream = server.stream([1], ignore_eos=True)
    next(stream)
    return stream


def assert_ends_unavailable(stream):
    with pytest.raises(grpc.RpcError) as failure:
        list(stream)
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE


def test_each_rank_is_a_process_of_its_own(server):
    assert sorted(worker_pids(server)) == sorted(c.pid for c in children(server.process.pid))
    assert len(worker_pids(server)) == 2


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT], ids=lambda sent: sent.name)
def test_a_signal_shuts_everything_down_cleanly(endless_server, sent):
    workers = worker_pids(endless_server)
    stream = open_stream(endless_server)
    # A terminal sends Ctrl-C to the whole foreground group.
    (os.killpg if sent == signal.SIGINT else os.kill)(endless_server.process.pid, sent)
    assert_ends_unavailable(stream)
    assert endless_server.process.wait(TIMEOUT_S) == 0
    assert not any(map(living_process, workers))


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_no_worker_outlives_a_killed_front_end(endless_server, busy):
    workers = worker_pids(endless_server)
    streams = [open_stream(endless_server)] if busy else []
    endless_server.process.kill()
    assert_all_end(workers)
    for stream in streams:
        assert_ends_unavailable(stream)


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_worker_killed_while_serving_is_named_and_ends_the_group(endless_server, rank, busy):
    workers = worker_pids(endless_server)
    streams = [open_stream(endless_server)] if busy else []
    os.kill(workers[rank], signal.SIGKILL)
    for stream in streams:
        assert_ends_unavailable(stream)
    assert endless_server.process.wait(END_TIMEOUT_S) == 1
    assert re.search(f"error.*rank {rank}", endless_server.log)
    assert_all_end(workers)


def test_health_and_status_answer_in_the_middle_of_a_step(endless_server):
    straggler = worker_pids(endless_server)[1]
    os.kill(straggler, signal.SIGSTOP)
    answer = endless_server.submit([1] * 100, max_tokens=1)
    wait_until(lambda: endless_server.replica().running_requests, "the step to start")
    assert endless_server.is_healthy()
    assert not answer.done()
    os.kill(straggler, signal.SIGCONT)
    assert len(answer.result().token_ids) == 1


def test_the_peer_seam_gives_up_on_a_frozen_rank_and_names_it(serve, llama):
    server = serve(llama.folder, tp=2, reduce="peer")
    workers = worker_pids(server)
    os.kill(workers[1], signal.SIGSTOP)
    assert_ends_unavailable(server.stream([1, 2, 3], max_tokens=1))
    assert server.process.wait(END_TIMEOUT_S) == 1
    assert "gave up waiting for rank 1" in server.log
    assert_all_end(workers)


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
    pids, idle_s = [server.process.pid, *worker_pids(server)], 3
    before = [living_process(pid).cpu_s for pid in pids]
    time.sleep(idle_s)
    used = [living_process(pid).cpu_s - start for pid, start in zip(pids, before, strict=True)]
    assert max(used) < 0.02 * idle_s
