"""Runs `weft` and its peers."""

import json
import re
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

Json = dict[str, Any]


class FailedError(Exception):
    """A part could not be measured."""


class SkippedError(Exception):
    """A part needs something that is not here."""


def flags(**options: object) -> list[str]:
    """tp=2, dtype=None becomes ["--tp=2"]."""
    return [f"--{k.replace('_', '-')}={v}" for k, v in options.items() if v is not None]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise FailedError(f"`{' '.join(words)}` failed:\n{done.stderr[-2000:]}")
    return done.stdout


def json_of(*command: object) -> Any:
    return json.loads(output_of(*command))


class Server:
    """One `weft serve` on free ports. `watch` is called every 10 ms until it is ready."""

    def __init__(
        self, weft: Path, *arguments: object, watch: Callable[[Self], None] = lambda _: None
    ):
        self._weft = weft
        self._lines: list[str] = []
        local = flags(host="127.0.0.1", port=0, grpc_port=0, log_level="info", log_format="text")
        started = time.monotonic()
        self.process = subprocess.Popen(
            [weft, "serve", *map(str, arguments), *local], stderr=subprocess.PIPE, text=True
        )
        reader = threading.Thread(target=self._read_log, daemon=True)
        reader.start()
        try:
            while not (ready := re.search(r"ready on (\S+:\d+)", self.log)):
                if not reader.is_alive():
                    raise FailedError(f"the server ended before it was ready:\n{self.log}")
                watch(self)
                time.sleep(0.01)
        except BaseException:
            self.close()
            raise
        self.ready_seconds = time.monotonic() - started
        self.address = ready[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    @property
    def log(self) -> str:
        return "".join(self._lines)

    def ask(self, *command: str, **options: object) -> Any:
        """The JSON of a client command."""
        return json_of(self._weft, *command, "--json", *flags(server=self.address, **options))

    def replica(self) -> Any:
        return self.ask("status")["replicas"][0]

    def device_name(self) -> str:
        return str(self.replica()["ranks"][0]["device_name"])

    def _read_log(self) -> None:
        assert self.process.stderr
        for line in self.process.stderr:
            self._lines.append(line)


def private_bytes(pid: int) -> int:
    """Resident memory without mapped files, or 0 if the process has ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return 0
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
