"""Runs a container's command line as a process, with the settings of the Dockerfile's images."""

import itertools
import os
import re
import subprocess
from pathlib import Path

from harness import TIMEOUT_S, Server, kill_group

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What keeps a server of a two-layer model small and quick to start.
SMALL = {"WEFT_OVERLAP": "off", "WEFT_REDUCE": "nccl", "WEFT_KV_CACHE_MEMORY_BYTES": "64M"}

_hosts = itertools.count(1)


def own_address():
    """A loopback address that no other test has, so the usual ports are free on it."""
    pid = os.getpid()
    return f"127.{1 + (pid >> 8) % 254}.{pid % 256}.{next(_hosts)}"


def instruction(name):
    """The first of its kind in the Dockerfile's stage `runtime`."""
    stage = (ROOT / "Dockerfile").read_text().replace("\\\n", "").partition(" AS runtime\n")[2]
    return re.search(rf"(?m)^{name} (.*)", stage)[1]


class Host:
    """Stands for a container network in which `names` lead to the front-end."""

    def __init__(self, build, folder, names):
        self.address = own_address()
        self.server = None
        self.workers = []
        self._build, self._folder, self._names = build, folder, names

    def _local(self, text):
        for name in map(re.escape, [*self._names, "0.0.0.0", "127.0.0.1"]):
            text = re.sub(rf"^{name}$|(?<=[=/]){name}(?=:)", self.address, text)
        return re.sub(r"^/models", str(self._folder / "models"), text)

    def _environment(self, own):
        image = dict(setting.split("=") for setting in instruction("ENV").split())
        given = {name: value for name, value in own.items() if value is not None}
        return {name: self._local(value) for name, value in (image | SMALL | given).items()}

    def start(self, command, environment):
        assert instruction("ENTRYPOINT") == '["weft"]'
        words, env = [self._local(word) for word in command], self._environment(environment)
        if words[0] == "serve":
            self.server = Server(self._build, words[1:], self._folder / "log", env)
        else:
            self.workers.append(self._build.spawn(*words, env=env))

    def passes_health_check(self):
        command = self._local(instruction("HEALTHCHECK").partition(" CMD ")[2])
        assert self.address in command
        env = {"PATH": os.environ["PATH"]} | self._environment({})
        return subprocess.run(["sh", "-c", command], env=env, timeout=TIMEOUT_S).returncode == 0

    def close(self):
        if self.server:
            self.server.close()
            print(self.server.log)
        for worker in self.workers:
            kill_group(worker)
