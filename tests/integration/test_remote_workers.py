"""`weft worker --join`: workers that a front-end does not start."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from certificates import Certificates
from faults import (
    END_TIMEOUT_S,
    LONG_ANSWER,
    OpenStream,
    assert_all_end,
    endless_stream,
    need_namespaces,
    wait_for_health,
)
from harness import flags, kill_group, wait_until
from processes import children, living_process

TOKEN = "a-made-up-token"
FOR_WORKERS = {"worker_port": 0, "join_token": TOKEN}


class Worker:
    def __init__(self, build, log_path, address, token, options):
        self._log_path = log_path
        words = flags(**{"join": address, "device": "cpu", "threads": 1} | options)
        with log_path.open("w") as log:
            self.process = build.spawn("worker", *words, "--join-token", token, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text()

    def refusal(self):
        assert self.process.wait(END_TIMEOUT_S) == 1
        return self.log


@pytest.fixture
def join(build, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(address, token=TOKEN, build=build, **options):
            log_path = tmp_path_factory.mktemp("worker") / "log"
            worker = Worker(build, log_path, address, token, options)
            stack.callback(lambda: print(worker.log))
            stack.callback(kill_group, worker.process)
            return worker

        yield start


def worker_address(server):
    return wait_until(lambda: re.search(r"workers on (\S+)\n", server.log), "the port")[1]


@pytest.fixture
def front_end(serve_long):
    """Returns a server that waits for its workers, and their address."""

    def start(**options):
        server = serve_long(**FOR_WORKERS | options, wait=False)
        return server, worker_address(server)

    return start


def test_joined_workers_give_the_reference_and_show_no_token(front_end, join, llama, tmp_path):
    server, address = front_end()
    workers = [join(address), join(address, model=shutil.copytree(llama.folder, tmp_path / "m"))]
    server.wait_until_ready()
    answer = server.generate(llama.prompts[1], max_tokens=len(llama.answers[1]), ignore_eos=True)
    assert answer.token_ids == llama.answers[1]
    assert not children(server.process.pid)
    assert {rank.host for rank in server.replica().ranks} == {os.uname().nodename}

    pids = [server.process.pid, *server.worker_pids(), *(one.process.pid for one in workers)]
    for pid in pids:
        assert TOKEN not in Path(f"/proc/{pid}/cmdline").read_text()
    before, idle_s = [living_process(pid).cpu_s for pid in pids], 3
    time.sleep(idle_s)
    for pid, start in zip(pids, before, strict=True):
        assert living_process(pid).cpu_s - start < 0.02 * idle_s
    assert all(TOKEN not in one.log for one in [server, *workers])

    ranks = server.worker_pids()
    for worker in workers:
        worker.process.terminate()
        assert worker.process.wait(END_TIMEOUT_S) == 0
    assert_all_end(ranks)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=lambda fault: fault.name)
def test_a_lost_rank_rejoins_by_itself(front_end, join, fault):
    server, address = front_end(worker_timeout=2)
    for _ in range(2):
        join(address, worker_timeout=3)
    server.wait_until_ready()
    expected, ranks = OpenStream(server).finish(), server.worker_pids()
    stream = OpenStream(server)
    os.kill(ranks[1], fault)
    assert stream.finish() == expected
    assert (len(server.worker_pids()), server.replica().restarts) == (2, 1)
    assert_all_end(ranks)


def test_workers_wait_for_a_front_end_and_for_the_next(front_end, join):
    first, address = front_end()
    first.close()
    workers = [join(address), join(address)]
    wait_until(lambda: "waiting for a front-end" in workers[0].log, "the worker to knock")
    for _ in range(2):
        server, _ = front_end(worker_port=address.rpartition(":")[2])
        server.wait_until_ready()
        OpenStream(server, max_tokens=2).finish()
        ranks = server.worker_pids()
        server.process.kill()
        assert_all_end(ranks)


def test_a_group_goes_on_without_a_worker_and_grows_when_one_joins(front_end, join):
    server, address = front_end(rejoin_timeout=3)
    workers = [join(address), join(address)]
    server.wait_until_ready()
    stream = OpenStream(server)
    kill_group(workers[0].process)
    wait_for_health(server, False)
    assert len(stream.finish()) == LONG_ANSWER["max_tokens"]
    assert "up on only 1 of 2 ranks" in server.log
    join(address)
    server.wait_for_restarts(2)
    assert len(server.worker_pids()) == 2


def test_a_spare_takes_over_at_once(front_end, join):
    server, address = front_end(dp=2, tp=1, rejoin_timeout=3600)
    workers = [join(address) for _ in range(3)]
    server.wait_until_ready()
    busy = living_process(server.worker_pids()[0]).parent
    kill_group(next(worker.process for worker in workers if worker.process.pid == busy))
    server.wait_for_restarts(1)


def test_a_spare_does_not_load_a_checkpoint_that_changed_while_it_waited(front_end, join, llama):
    server, address = front_end(tp=1, max_restarts=1)
    first = join(address)
    server.wait_until_ready()
    join(address)
    wait_until(lambda: server.log.count("has joined") == 2, "the spare")
    llama.write_tensors({name: -tensor for name, tensor in llama.tensors().items()})
    kill_group(first.process)
    assert server.process.wait(END_TIMEOUT_S) == 1
    assert "its checkpoint has changed on disk since it joined" in server.log


def test_a_replica_waits_for_its_workers_for_as_long_as_another_serves(front_end, join):
    server, address = front_end(dp=2, tp=1, rejoin_timeout=0.1, max_restarts=1)
    workers = [join(address), join(address)]
    server.wait_until_ready()
    kill_group(workers[0].process)
    time.sleep(1)
    join(address)
    server.wait_for_restarts(1)


def test_a_worker_that_has_served_outlasts_a_passing_fault(front_end, join, llama, tmp_path):
    server, address = front_end(tp=1)
    folder = shutil.copytree(llama.folder, tmp_path / "mounted")
    worker = join(address, model=folder)
    server.wait_until_ready()
    folder.rename(tmp_path / "away")
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    wait_until(lambda: "cannot serve" in worker.log, "the rank to be turned away")
    (tmp_path / "away").rename(folder)
    server.wait_for_restarts(1)


def test_a_worker_that_was_left_out_may_come_back_with_the_same_process_id(
    build, serve, real_model, join
):
    as_process_1 = build.under(*need_namespaces("--pid", "--fork", "--mount-proc"))
    # This model loads slowly enough for a kill to fall inside its start.
    server = serve(real_model, max_restarts=99, max_restart_delay=0, wait=False, **FOR_WORKERS)
    address = worker_address(server)
    worker = join(address, build=as_process_1)
    server.wait_until_ready()
    (supervisor,) = children(worker.process.pid)
    while "is left out" not in server.log:
        starts = server.log.count("rank 0 is process")
        (rank,) = children(supervisor.pid)
        os.kill(rank.pid, signal.SIGKILL)
        wait_until(
            lambda n=starts: (
                server.log.count("rank 0 is process") > n or "is left out" in server.log
            ),
            "the next start",
        )
    kill_group(worker.process)
    join(address, build=as_process_1)
    wait_for_health(server, True)


def test_without_workers_the_restarts_run_out(front_end, join):
    server, address = front_end(tp=1, rejoin_timeout=0.5, max_restarts=2)
    worker = join(address)
    server.wait_until_ready()
    stream = endless_stream(server)
    kill_group(worker.process)
    assert "no worker joined within 0.5 s" in stream.error()
    assert server.process.wait(END_TIMEOUT_S) == 1


def test_a_wrong_token_checkpoint_or_port_is_refused_and_harms_nobody(
    front_end, join, llama, tmp_path
):
    server, address = front_end(tp=1)
    join(address)
    server.wait_until_ready()
    assert "--join-token is not the front-end's" in join(address, token=TOKEN[:-1]).refusal()
    assert "not a port for workers" in join(server.address).refusal()

    llama.folder = shutil.copytree(llama.folder, tmp_path / "tuned")
    tensors = llama.tensors()
    tensors["model.layers.1.mlp.down_proj.weight"] *= 2
    llama.write_tensors(tensors)
    assert "its checkpoint is not the one" in join(address, model=llama.folder).refusal()
    (llama.folder / "model.safetensors").unlink()
    assert "model.safetensors" in join(address, model=llama.folder).refusal()

    assert server.log.count("is turned away") == 2
    OpenStream(server, max_tokens=2).finish()
    assert server.replica().restarts == 0


def test_a_front_end_of_another_version_is_refused(join):
    knock = grpc.unary_unary_rpc_method_handler(lambda *_: b"\x0a\x050.0.1")
    service = grpc.method_handlers_generic_handler("weft.wire.Coordinator", {"Knock": knock})
    mock = grpc.server(ThreadPoolExecutor(1), [service])
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    assert "but the front-end's is 0.0.1" in join(f"127.0.0.1:{port}").refusal()
    mock.stop(None)


def test_workers_join_over_tls_and_only_so(front_end, join, tmp_path):
    certs = Certificates(tmp_path)
    files = {"ssl_certfile": certs.server.certificate, "ssl_keyfile": certs.server.key}
    server, address = front_end(tp=1, **files)
    plain = join(address)
    wary = join(address, ssl_ca_certs=certs.other_authority.certificate)
    wait_until(lambda: "add --tls" in plain.log and "--ssl-ca-certs" in wary.log, "their advice")
    assert "has joined" not in server.log
    join(address, ssl_ca_certs=certs.authority.certificate)
    server.wait_until_ready(grpc.ssl_channel_credentials(certs.authority.certificate.read_bytes()))
    assert len(OpenStream(server, max_tokens=2).finish()) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["serve", "m", "--worker-port", "0"], "needs a --join-token"),
        (["serve", "m", "--worker-port", "0", "--join-token", TOKEN, "--gpus", "0"], "--gpus is"),
        (["worker", "--join", "127.0.0.1:1"], "needs a --join-token"),
        (["worker", "--join", "127.0.0.1:65536", "--join-token", TOKEN], "HOST:PORT"),
    ],
)
def test_a_wrong_command_line_is_refused(build, words, cause):
    result = build.run(*words)
    assert result.returncode == 2
    assert cause in result.stderr


def test_workers_in_networks_of_their_own_outlive_a_cut_cable(build, front_end, join, llama):
    unshare = need_namespaces("--net")
    if "--map-root-user" in unshare or not shutil.which("ip"):
        pytest.skip("wiring namespaces together needs root and the program ip")
    with contextlib.ExitStack() as stack:

        def new_network():
            holder = subprocess.Popen([*unshare, "sleep", "infinity"], start_new_session=True)
            stack.callback(kill_group, holder)
            name = Path(f"/proc/{holder.pid}/comm")
            wait_until(lambda: name.read_text() == "sleep\n", "the namespace")
            return holder.pid

        def inside(network):
            return ["nsenter", f"--net=/proc/{network}/ns/net"]

        def ip(network, command):
            subprocess.run([*inside(network), "ip", *command.split()], check=True)

        hub, ends = new_network(), [new_network(), new_network()]
        ip(hub, "link set lo up")
        for i, end in enumerate(ends):
            ip(hub, f"link add cable{i} type veth peer name cable netns {end}")
            for network, name, host in [(hub, f"cable{i}", 1), (end, "cable", 2)]:
                ip(network, f"address add 192.0.2.{4 * i + host}/30 dev {name}")
                ip(network, f"link set {name} up")

        at_hub = build.under(*inside(hub))
        server, address = front_end(build=at_hub, host="0.0.0.0", grpc_port=50051, worker_timeout=2)
        for i, end in enumerate(ends):
            port = address.rpartition(":")[2]
            join(f"192.0.2.{4 * i + 1}:{port}", build=build.under(*inside(end)))
        wait_until(lambda: "is ready on" in server.log, "the server to be ready")
        words = ["generate", "weft", "--max-tokens", 8, "--temperature", 0]
        expected = at_hub.run(*words)
        assert expected.returncode == 0

        ip(hub, "link set cable1 down")
        wait_until(lambda: "no sign of life" in server.log, "the cut to be noticed")
        ip(hub, "link set cable1 up")
        assert at_hub.run(*words).stdout == expected.stdout
        assert "up again" in server.log
