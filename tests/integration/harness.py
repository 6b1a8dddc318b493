"""Runs the built `weft` program and talks to it as a gRPC client with no generated code would."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import grpc
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

# Bounds that turn a hang into a failure. A first start may download a model.
START_TIMEOUT_S = 600
TIMEOUT_S = 120

FINISH_UNSPECIFIED, FINISH_STOP, FINISH_LENGTH, FINISH_TOOL_CALLS = range(4)

# An answer runs to its max_tokens, but the scheduler cannot know that, and admits too many.
UNFORESEEN_LENGTH = {"ignore_eos": True, "stop_token_ids": [0], "logit_bias": {0: -100}}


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
        elif isinstance(value, list):
            words += [flag, *map(str, value)]
        elif value is not None:
            words += [flag, str(value)]
    return words


def gpus_in_turn(ranks, gpu_count):
    """For --gpus. Ranks share cards where there are too few."""
    return ",".join(str(rank % gpu_count) for rank in range(ranks))


SAMPLING_FIELDS = {"temperature", "top_k", "top_p", "min_p", "seed", "logit_bias"} | {
    f"{kind}_penalty" for kind in ["repetition", "presence", "frequency"]
}
STOPPING_FIELDS = {"max_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos"}


def prompt_fields(prompt):
    """A text, a list of ids, a dict of Chat's fields, or a tuple of any of those as a batch."""
    if isinstance(prompt, tuple):
        return {"batch": {"prompts": [prompt_fields(one) for one in prompt]}}
    if isinstance(prompt, list):
        return {"token_ids": {"ids": prompt}}
    return {"text" if isinstance(prompt, str) else "chat": prompt}


def request(prompt, **settings):
    """The fields of a GenerateRequest, greedy unless told otherwise."""
    fields = prompt_fields(prompt) | {"sampling": {"temperature": 0}, "stopping": {}}
    for name, value in settings.items():
        if name in SAMPLING_FIELDS:
            fields["sampling"][name] = value
        elif name in STOPPING_FIELDS:
            fields["stopping"][name] = value
        else:
            fields[name] = value
    return fields


class Answer:
    """A GenerateResponse. If it has one choice, that choice's fields are its own too."""

    def __init__(self, response):
        self.choices, self.usage = list(response.choices), response.usage

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        (choice,) = self.choices
        return getattr(choice, name)

    def __eq__(self, other):
        """The usage is left out, since its cached tokens depend on earlier requests."""
        return self.choices == other.choices

    __hash__ = None

    def __repr__(self):
        return repr(self.choices)


class Build:
    """A CMake build folder."""

    def __init__(self, folder: Path, cache_root: Path, prefix=()):
        self.programs = folder / "bin"
        self._cache_root = cache_root
        self._prefix = list(prefix)

    def under(self, *prefix):
        """Runs `weft` through a command, such as unshare."""
        return Build(self.programs.parent, self._cache_root, prefix)

    def spawn(self, *args, env=None, **popen):
        """Starts `weft` in a process group of its own, without the caller's WEFT_* settings."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("WEFT_")}
        inherited["WEFT_CACHE_ROOT"] = str(self._cache_root)
        command = [*self._prefix, self.programs / "weft", *map(str, args)]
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


def open_channel(address, credentials=None):
    options = [("grpc.enable_http_proxy", 0)]
    if credentials:
        return grpc.secure_channel(address, credentials, options)
    return grpc.insecure_channel(address, options)


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Server:
    """One `weft serve` and a client of it."""

    def __init__(self, build: Build, args, log_path: Path, env=None):
        self._log_path = log_path
        self.address = self.http_url = self.channel = self.service = None
        with log_path.open("w") as log:
            self.process = build.spawn("serve", *args, env=env, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_until_ready(self, credentials=None):
        """`credentials` are grpcio's, for a server with TLS."""

        def announced():
            assert self.process.poll() is None, f"the server ended before it was ready:\n{self.log}"
            return re.search(r'ready on (\S+:\d+)(?: .*(https?://[^\s"]+))?.*\n', self.log)

        ready = wait_until(announced, "the server to be ready", START_TIMEOUT_S)
        self.address, self.http_url = ready.groups()
        self.channel = open_channel(self.address, credentials)
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(self.channel))
        self.service = pool.FindServiceByName("weft.v1.Inference")

    def close(self):
        if self.channel:
            self.channel.close()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(TIMEOUT_S)
        kill_group(self.process)

    def method(self, name):
        """A callable of grpcio's that takes the request's fields as a dict."""
        method = self.service.methods_by_name[name]
        request_class = message_factory.GetMessageClass(method.input_type)
        parse = message_factory.GetMessageClass(method.output_type).FromString
        make = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        return make(
            f"/{self.service.full_name}/{name}",
            lambda fields: request_class(**fields).SerializeToString(),
            (lambda data: Answer(parse(data))) if name.startswith("Generate") else parse,
        )

    def call(self, name, **fields):
        return self.method(name)(fields, timeout=TIMEOUT_S)

    def submit(self, prompt, timeout_s=TIMEOUT_S, **settings):
        """Starts a Generate call and returns its future."""
        return self.method("Generate").future(request(prompt, **settings), timeout=timeout_s)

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

    def worker_pids(self, replica=0):
        return [rank.pid for rank in self.status().replicas[replica].ranks]

    def wait_for_restarts(self, count):
        """Until there have been so many in all, and every replica is up."""

        def is_back():
            replicas = self.status().replicas
            return sum(one.restarts for one in replicas) >= count and all(r.ready for r in replicas)

        wait_until(is_back, f"{count} restarts")

    def plans(self):
        """How many steps have run under each (schedule, chunks)."""
        counts = {}
        for steps in self.replica().steps:
            plan = steps.schedule, steps.chunks
            counts[plan] = counts.get(plan, 0) + steps.count
        return counts

    def wait_until_idle(self):
        def idle():
            return all(
                now.waiting_requests == now.running_requests == now.kv_blocks_in_use == 0
                for now in self.status().replicas
            )

        wait_until(idle, "no request and no KV block in use")
