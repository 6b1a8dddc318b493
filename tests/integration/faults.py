"""What the tests of lost workers share."""

import shutil
import subprocess

import grpc
import pytest

from harness import Build, wait_until
from http_clients import ask
from processes import living_process

# "Within seconds", with room for a loaded machine.
END_TIMEOUT_S = 30
# Long enough for a fault to fall inside it. Sampled, so that it is no single repeated token.
LONG_ANSWER = {"max_tokens": 1500, "ignore_eos": True, "temperature": 1, "seed": 7}


class OpenStream:
    """A stream whose first token has come."""

    def __init__(self, server, prompt=(1, 2, 3), **settings):
        self._chunks = server.stream(list(prompt), **LONG_ANSWER | settings)
        self.ids = []
        while not self.ids:
            self._take(next(self._chunks))

    def _take(self, chunk):
        self.ids += [token for choice in chunk.choices for token in choice.token_ids]

    def finish(self):
        for chunk in self._chunks:
            self._take(chunk)
        return self.ids

    def error(self):
        with pytest.raises(grpc.RpcError) as failure:
            self.finish()
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
        return failure.value.details()


def endless_stream(server):
    return OpenStream(server, max_tokens=16_000)


def assert_all_end(pids):
    wait_until(lambda: not any(map(living_process, pids)), "the workers to end", END_TIMEOUT_S)


def wait_for_health(server, healthy):
    wait_until(lambda: server.is_healthy() == healthy, f"health to be {healthy}", END_TIMEOUT_S)
    assert ask(server, "/health").status == (200 if healthy else 503)
    assert server.status().ready == healthy


def need_namespaces(*flags):
    """Returns the words of an unshare that works here."""
    for words in (["unshare", *flags], ["unshare", "--map-root-user", *flags]):
        if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return words
    pytest.skip("this machine allows no namespaces")


class FakeGpus:
    """A copy of `weft` beside a script that runs each GPU's rank on the CPU, unless it is lost."""

    def __init__(self, build, folder, count):
        self._folder = folder
        self.build = Build(folder, folder / "cache")
        self.build.programs.mkdir()
        weft = shutil.copy(build.programs / "weft", self.build.programs)
        script = self.build.programs / "weft-worker-cuda"
        script.write_text(
            f"""#!/bin/sh
            [ "$1" = count ] && exec echo {count} a fake driver
            [ -e "{folder}/lost-${{2#--gpus=}}" ] && exit 7
            exec "{weft}" rank
            """
        )
        script.chmod(0o755)

    def lose(self, gpu):
        (self._folder / f"lost-{gpu}").touch()

    def mend(self, gpu):
        (self._folder / f"lost-{gpu}").unlink()
