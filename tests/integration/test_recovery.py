"""A lost worker costs its clients a pause."""

import os
import re
import shutil
import signal
import time

import grpc
import pytest

from faults import (
    END_TIMEOUT_S,
    LONG_ANSWER,
    FakeGpus,
    OpenStream,
    assert_all_end,
    endless_stream,
    wait_for_health,
)
from harness import wait_until
from http_clients import scrape
from processes import children

FAULTS = pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=lambda f: f.name)
CAUSES = {signal.SIGKILL: "was lost: its process was killed", signal.SIGSTOP: "failed: .*no sign"}


@pytest.fixture
def gpus(build, tmp_path):
    return FakeGpus(build, tmp_path, count=4)


@FAULTS
@pytest.mark.parametrize(("rank", "reduce"), [(0, "nccl"), (1, "peer")])
def test_a_stream_goes_on_as_if_its_worker_had_not_been_lost(serve_long, fault, rank, reduce):
    server = serve_long(worker_timeout=2, reduce=reduce)
    expected, workers = OpenStream(server).finish(), server.worker_pids()
    stream = OpenStream(server)
    os.kill(workers[rank], fault)
    assert stream.finish() == expected
    assert_all_end(workers)
    assert re.search(f"rank {rank} {CAUSES[fault]}.*restart 1 of 8", server.log)
    assert "up again, under epoch 2" in server.log
    metrics = scrape(server)
    assert metrics["weft_restarts_total"] == metrics["weft_requests_resumed_total"] == 1
    assert metrics["weft_generation_tokens_total"] == 2 * len(expected)
    server.wait_until_idle()


@pytest.mark.gpu
@FAULTS
def test_a_stream_outlives_a_rank_over_nccl(serve, llama, gpu_count, fault):
    # A prefill rounds unlike the decode steps that it replaces, so the seed decides these tokens.
    bias = dict.fromkeys((5, 6, 7), 100)
    settings = {"max_tokens": 100, "logit_bias": bias, "top_k": 3, "temperature": 1000}
    gpus = f"0,{1 % gpu_count}"
    server = serve(llama.folder, device="cuda", gpus=gpus, worker_timeout=5)
    expected, workers = OpenStream(server, **settings).finish(), server.worker_pids()
    stream = OpenStream(server, **settings)
    os.kill(workers[1], fault)
    assert stream.finish() == expected
    assert set(expected) == {5, 6, 7}
    assert_all_end(workers)
    assert scrape(server)["weft_requests_resumed_total"] == 1


def test_choices_penalties_and_scores_resume_too(serve_long):
    server = serve_long()
    settings = LONG_ANSWER | {"n": 3, "frequency_penalty": 0.1, "repetition_penalty": 1.2}
    settings |= {"max_tokens": 600, "min_tokens": 300, "logprobs": 2}
    expected = server.generate(([1, 2], [3]), **settings)
    answer = server.submit(([1, 2], [3]), **settings)
    before = server.status().generation_tokens
    wait_until(lambda: server.status().generation_tokens > before + 20, "some tokens")
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    assert answer.result() == expected
    assert scrape(server)["weft_requests_resumed_total"] == 1


@FAULTS
def test_health_fails_until_an_idle_group_is_back_and_requests_wait(serve_long, gpus, fault):
    server = serve_long(build=gpus.build, device="cuda", tp=1, worker_timeout=2, max_restarts=99)
    expected = server.generate([1, 2, 3], max_tokens=8)
    gpus.lose(0)
    os.kill(server.worker_pids()[0], fault)
    wait_for_health(server, False)
    answer = server.submit([1, 2, 3], max_tokens=8)
    wait_until(lambda: scrape(server)["vllm:num_requests_waiting"] == 1, "the request to wait")
    assert scrape(server)["weft_replicas_ready"] == 0
    gpus.mend(0)
    assert answer.result() == expected
    wait_for_health(server, True)


def test_a_gpu_that_stays_lost_is_left_out_and_tried_again_later(serve_long, gpus):
    server = serve_long(build=gpus.build, device="cuda", tp=3, max_restart_delay=0)
    stream = OpenStream(server)
    gpus.lose(1)
    os.kill(server.worker_pids()[1], signal.SIGKILL)
    assert len(stream.finish()) == LONG_ANSWER["max_tokens"]
    assert len(server.worker_pids()) == scrape(server)["weft_ranks"] == 2
    assert "up on only 2 of 3 ranks" in server.log

    gpus.mend(1)
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    server.wait_for_restarts(5)
    assert len(server.worker_pids()) == 3


@pytest.mark.parametrize("restarts", [0, 2])
def test_when_restarts_run_out_requests_get_the_cause_and_the_server_fails(
    serve_long, gpus, restarts
):
    server = serve_long(build=gpus.build, device="cuda", max_restarts=restarts)
    stream, workers = endless_stream(server), server.worker_pids()
    gpus.lose(1)
    os.kill(workers[1], signal.SIGKILL)
    cause = f"rank 1 was lost: its process .*\n  no restart is left of --max-restarts {restarts}"
    assert re.match(cause, stream.error())
    assert server.process.wait(END_TIMEOUT_S) == 1
    assert re.search(f"error: {cause}", server.log)
    assert re.findall(r"follows in (\S+) s", server.log) == ["0", "0.5"][:restarts]
    assert_all_end(workers)


def test_a_checkpoint_that_changed_is_not_loaded_under_open_requests(serve_long, llama):
    server = serve_long(max_restarts=1)
    stream = endless_stream(server)
    os.kill(server.worker_pids()[0], signal.SIGSTOP)
    llama.write_tensors({name: -tensor for name, tensor in llama.tensors().items()})
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    assert "its checkpoint is not the one" in stream.error()


def test_a_request_that_ends_its_ranks_fails_alone_and_costs_no_restarts(serve_long, llama):
    server = serve_long(max_restarts=3, max_restart_delay=0)
    # As from a client that tries again, with no step finished in between.
    for earlier in (0, 3, 6):
        poison = server.submit([earlier] * 16_000, max_tokens=1)
        for losses in range(earlier + 1, earlier + 4):
            wait_until(lambda: server.replica().running_requests, "the request to run")
            os.kill(server.worker_pids()[1], signal.SIGKILL)
            server.wait_for_restarts(losses)
        assert poison.exception().code() == grpc.StatusCode.INTERNAL
        assert "lost 3 times in a row under this request" in poison.exception().details()
    answer = server.generate(llama.prompts[1], max_tokens=len(llama.answers[1]), ignore_eos=True)
    assert answer.token_ids == llama.answers[1]


def test_ranks_start_again_after_the_program_was_reinstalled(serve_long, gpus, build):
    server = serve_long(build=gpus.build, max_restarts=1)
    expected = server.generate([1, 2, 3], max_tokens=8)
    (gpus.build.programs / "weft").unlink()
    shutil.copy(build.programs / "weft", gpus.build.programs)
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    assert server.generate([1, 2, 3], max_tokens=8) == expected


def test_replicas_share_the_load_and_a_prefix_stays_with_one(serve_long):
    server = serve_long(dp=2, tp=1)
    assert len(children(server.process.pid)) == scrape(server)["weft_replicas"] == 2
    streams = [OpenStream(server, [token], max_tokens=16_000) for token in range(3)]
    assert sorted(one.running_requests for one in server.status().replicas) == [1, 2]

    # It goes to the replica with less to do, and then stays there though that is as busy.
    prefix = list(range(1, 257))
    streams.append(OpenStream(server, prefix, max_tokens=16_000))
    streams.append(OpenStream(server, [*prefix, 9], max_tokens=16_000))
    assert server.generate([*prefix, 8], max_tokens=1).usage.cached_tokens == len(prefix)


def test_the_requests_of_a_lost_replica_move_at_once_and_the_rest_serve_on(serve_long, gpus):
    server = serve_long(build=gpus.build, device="cuda", dp=2, max_restarts=0)
    expected = OpenStream(server).finish()
    streams = [OpenStream(server), OpenStream(server)]
    os.kill(server.worker_pids(replica=1)[0], signal.SIGKILL)
    assert [stream.finish() for stream in streams] == [expected, expected]
    assert [replica.ready for replica in server.status().replicas] == [True, False]
    wait_for_health(server, True)
    assert re.search("replica 1: rank 0 was lost(.|\n)*the other replicas go on", server.log)

    os.kill(server.worker_pids(replica=0)[0], signal.SIGKILL)
    assert server.process.wait(END_TIMEOUT_S) == 1


def test_a_pause_of_the_front_end_is_not_held_against_its_workers(serve_long):
    server = serve_long(worker_timeout=2)
    os.kill(server.process.pid, signal.SIGSTOP)
    time.sleep(3)
    os.kill(server.process.pid, signal.SIGCONT)
    OpenStream(server).finish()
    assert server.replica().restarts == 0
