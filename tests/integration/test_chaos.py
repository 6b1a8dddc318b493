"""Workers are killed and frozen at random under load, and memory stays flat."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import flags, wait_until
from http_clients import scrape
from processes import children, living_process

STREAMS = 32


class Listener:
    """Streams one request again and again."""

    def __init__(self, server, seed):
        chance = random.Random(seed)
        self._server = server
        self._prompt = " ".join(chance.choices(["warp", "weft", "loom"], k=chance.randint(1, 12)))
        self._settings = {"max_tokens": chance.randint(20, 200), "ignore_eos": True, "seed": seed}
        self._settings |= {"temperature": seed % 2, "frequency_penalty": 0.5}
        self.tokens = self.answers = 0

    def listen(self):
        ids, text = [], ""
        for chunk in self._server.stream(self._prompt, **self._settings):
            for choice in chunk.choices:
                ids += choice.token_ids
                text += choice.text
                self.tokens += len(choice.token_ids)
        self.answers += 1
        return ids, text

    def listen_until(self, done, expected):
        while not done.is_set():
            assert self.listen() == expected


@pytest.mark.parametrize("faults", [6, pytest.param(30, marks=pytest.mark.long)])
def test_every_stream_has_the_text_of_an_undisturbed_run(serve, llama, faults):
    limits = {"max_restarts": 100, "max_restart_delay": 0.5, "worker_timeout": 3}
    server = serve(llama.folder, dp=2, tp=2, dtype="float32", max_num_seqs=STREAMS, **limits)
    listeners = [Listener(server, seed) for seed in range(STREAMS)]
    chance, done = random.Random(1), threading.Event()

    def wait_for_tokens(listening):
        """A request that is lost three times without getting on would be taken for the cause."""
        goals = [listener.tokens + 8 for listener in listeners]
        for listener, goal, future in zip(listeners, goals, listening, strict=True):
            wait_until(lambda: listener.tokens >= goal or future.done(), "tokens")  # noqa: B023

    with ThreadPoolExecutor(STREAMS) as pool:
        expected = list(pool.map(Listener.listen, listeners))
        listening = [
            pool.submit(listener.listen_until, done, answer)
            for listener, answer in zip(listeners, expected, strict=True)
        ]
        try:
            made = 0
            while made < faults:
                wait_for_tokens(listening)
                # At times both replicas go at once.
                replicas = chance.sample([0, 1], k=min(chance.choice([1, 1, 2]), faults - made))
                for pids in [server.worker_pids(replica) for replica in replicas]:
                    os.kill(chance.choice(pids), [signal.SIGKILL, signal.SIGSTOP][made % 2])
                    made += 1
                server.wait_for_restarts(made)
        finally:
            done.set()
        for future in listening:
            future.result()

    server.wait_until_idle()
    metrics = scrape(server)
    print({name: metrics[name] for name in metrics if "restarts" in name or "resumed" in name})
    assert metrics["weft_restarts_total"] >= faults
    assert metrics["weft_requests_resumed_total"] >= faults
    assert metrics["weft_generation_tokens_total"] == sum(one.tokens for one in listeners)
    assert metrics['weft_requests_total outcome="length"'] == sum(one.answers for one in listeners)
    assert len(children(server.process.pid)) == 4


@pytest.mark.long
def test_memory_is_flat_over_20_000_requests(build, serve, llama):
    server = serve(llama.folder, dp=2, tp=2, max_num_seqs=16, kv_cache_memory_bytes="4M")
    pids = [server.process.pid, *server.worker_pids(0), *server.worker_pids(1)]

    def resident_after(requests, seed):
        load = {"input_len": 64, "output_len": 2, "max_concurrency": 32, "seed": seed}
        for where in (
            {"server": server.address},
            {"backend": "openai", "base_url": server.http_url},
        ):
            words = flags(num_prompts=requests // 2, **load, **where)
            result = build.run("bench", "serve", *words)
            assert result.returncode == 0, result.stderr
        return [living_process(pid).resident_bytes for pid in pids]

    warm = resident_after(4_000, seed=0)
    for seed in range(1, 6):
        end = resident_after(4_000, seed)
    growth = [after - before for before, after in zip(warm, end, strict=True)]
    print("resident bytes", warm, "grew by", growth)
    assert max(growth) < 100 * 20_000
