"""Runs the built `weft` program and talks to it as any gRPC client would."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Bounds that turn a hang into a failure. A first start may download a model.
START_TIMEOUT_S = 600
TIMEOUT_S = 120

FINISH_UNSPECIFIED, FINISH_STOP, FINISH_LENGTH = range(3)


def wait_until(condition, what, timeout_s=TIMEOUT_S):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.005)
    return value


def flags(**options):
    """tp=2, json=True, dtype=None becomes ["--tp", "2", "--json"]."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None:
            words += [flag, str(value)]
    return words


def request(prompt, *, temperature=0, top_k=None, top_p=None, seed=None, logprobs=None, **stopping):
    """The fields of a GenerateRequest, greedy unless told otherwise."""
    return {
        **({"text": prompt} if isinstance(prompt, str) else {"token_ids": {"ids": prompt}}),
        "sampling": {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed},
        "stopping": stopping,
        "logprobs": logprobs,
    }


class Build:
    """A CMake build folder."""

    def __init__(self, folder: Path, cache_root: Path):
        self.programs = folder / "bin"
        self._cache_root = cache_root
        descriptors = (folder / "tests/integration/api.binpb").read_bytes()
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
            pool.Add(file)
        self.service = pool.FindServiceByName("weft.v1.Inference")

    def spawn(self, *args, env=None, **popen):
        """Starts `weft` in a process group of its own, without the caller's WEFT_* settings."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("WEFT_")}
        inherited["WEFT_CACHE_ROOT"] = str(self._cache_root)
        command = [self.programs / "weft", *map(str, args)]
        return subprocess.Popen(
            command, env=inherited | (env or {}), start_new_session=True, **popen
        )

    def run(self, *args, env=None):
        with self.spawn(*args, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                output = [stream.decode() for stream in process.communicate(timeout=TIMEOUT_S)]
            finally:
                kill_group(process)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Server:
    """One `weft serve` and a client of it."""

    def __init__(self, build: Build, args, log_path: Path, env=None):
        self._service = build.service
        self._log_path = log_path
        self.address = self.channel = None
        with log_path.open("w") as log:
            self.process = build.spawn("serve", *args, env=env, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_until_ready(self):
        def announced():
            assert self.process.poll() is None, f"the server ended before it was ready:\n{self.log}"
            return re.search(r"ready on (\S+:\d+)\s", self.log)

        self.address = wait_until(announced, "the server to be ready", START_TIMEOUT_S)[1]
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])

    def close(self):
        if self.channel:
            self.channel.close()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(TIMEOUT_S)
        kill_group(self.process)

    def _method(self, name):
        method = self._service.methods_by_name[name]
        request_class = message_factory.GetMessageClass(method.input_type)
        make = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        return make(
            f"/{self._service.full_name}/{name}",
            lambda fields: request_class(**fields).SerializeToString(),
            message_factory.GetMessageClass(method.output_type).FromString,
        )

    def call(self, name, **fields):
        return self._method(name)(fields, timeout=TIMEOUT_S)

    def submit(self, prompt, timeout_s=TIMEOUT_S, **settings):
        """Starts a Generate call and returns its future."""
        return self._method("Generate").future(request(prompt, **settings), timeout=timeout_s)

    def generate(self, prompt, **settings):
        return self.submit(prompt, **settings).result()

    def generate_together(self, prompts, **settings):
        futures = [self.submit(prompt, **settings) for prompt in prompts]
        return [future.result() for future in futures]

    def stream(self, prompt, **settings):
        return self.call("GenerateStream", **request(prompt, **settings))

    def is_healthy(self, service=b""):
        """Spells out its few bytes of protobuf, to need no package for the health service."""
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        return check(b"\x0a" + bytes([len(service)]) + service, timeout=TIMEOUT_S) == b"\x08\x01"

    def status(self):
        return self.call("GetStatus")

    def replica(self):
        (replica,) = self.status().replicas
        return replica

    def plans(self):
        """How many steps have run under each (schedule, chunks)."""
        counts = {}
        for steps in self.replica().steps:
            plan = steps.schedule, steps.chunks
            counts[plan] = counts.get(plan, 0) + steps.count
        return counts

    def wait_until_idle(self):
        def idle():
            now = self.replica()
            return now.waiting_requests == now.running_requests == now.kv_blocks_in_use == 0

        wait_until(idle, "no request and no KV block in use")
