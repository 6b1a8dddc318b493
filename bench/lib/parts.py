"""The measurements. Each returns its device, the settings that shape it, and its figures."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from . import weights
from .heads import HEADS
from .llama_cpp import LlamaCpp, write_gguf
from .programs import (
    FailedError,
    Json,
    Server,
    SkippedError,
    flags,
    json_of,
    output_of,
    private_bytes,
)
from .tokenizer import made_up_tokenizer

SHORT_PROMPT = 16
GGUF_KINDS = {"bfloat16": None, "int8": "Q8_0", "int4": "Q4_0"}


class Parts:
    def __init__(self, options: Namespace):
        self._options = options
        self._on_gpu = options.device == "cuda"
        self._shared: tuple[str, Server] | None = None

    def measure(self, name: str) -> Json:
        """Two parts in a row that want the same server share it."""
        if name not in ("load", "steps"):
            self.close()
        part: Callable[[], Json] = getattr(self, name.replace(".", "_"))
        return part()

    def close(self) -> None:
        if self._shared:
            self._shared[1].close()
        self._shared = None

    def single(self) -> Json:
        o, figures = self._options, {}
        for form in o.weights:
            with self._serve_random(form) as server:
                long = self._latency(server, o.input_len)
                figures[form] = {
                    "prefill": long["prefill"],
                    "decode": self._latency(server, SHORT_PROMPT)["decode"],
                    "decode_after_prefill": long["decode"],
                }
                device = server.device_name()
        return {"device": device, "settings": self._single_settings(), "figures": figures}

    def llama_cpp(self) -> Json:
        o, figures = self._options, {}
        peer = LlamaCpp(o.llama_cpp, on_gpu=self._on_gpu)
        config = weights.read_config(o.model)
        with self._scratch() as folder:
            original = folder / "BF16.gguf"
            write_gguf(config, weights.random_tensors(config), original)
            for form in (form for form in o.weights if form in GGUF_KINDS):
                kind = GGUF_KINDS[form]
                model = peer.quantize(original, kind) if kind else original
                figures[model.stem] = {
                    "prefill": peer.prefill(model, o.input_len, o.repeats),
                    "decode": peer.decode(model, SHORT_PROMPT, o.output_len, o.repeats),
                    "decode_after_prefill": peer.decode(
                        model, o.input_len, o.output_len, o.repeats
                    ),
                }
        settings = self._single_settings() | {"version": peer.version}
        return {"device": peer.device, "settings": settings, "figures": figures}

    def transformers(self) -> Json:
        o = self._options
        probe = (
            f"import torch, transformers; assert {not self._on_gpu} or torch.cuda.is_available()"
        )
        if subprocess.run([o.python, "-c", probe], capture_output=True).returncode != 0:
            raise SkippedError(f"{o.python} lacks transformers, or PyTorch for {o.device}")
        settings = self._single_settings() | {"compile": o.compile}
        task = settings | {"device": o.device, "repeats": o.repeats, "short_len": SHORT_PROMPT}
        script = Path(__file__).with_name("time_transformers.py")
        found = json_of(o.python, script, json.dumps(task | {"model": str(o.model)}))
        settings["version"] = found["version"]
        return {
            "device": found["device"],
            "settings": settings,
            "figures": {"bfloat16": found["rates"]},
        }

    def load(self) -> Json:
        figures = {}
        for form in self._options.load_weights:
            server = self._server_for_load(form)
            figures[form] = self._loads(*flags(backend="grpc", server=server.address))
            device = server.device_name()
        return {"device": device, "settings": self._load_settings(), "figures": figures}

    def openai(self) -> Json:
        if not (url := self._options.openai_url):
            raise SkippedError("--openai-url names no running server, such as vLLM")
        return {"device": url, "settings": {}, "figures": self._loads(*flags(base_url=url))}

    def steps(self) -> Json:
        """While all decode, the median time between two tokens is that of a step."""
        o, figures = self._options, {}
        server = self._server_for_load(o.load_weights[-1])
        lengths = {"input_len": o.step_lengths[0], "output_len": o.step_lengths[1]}
        for count in o.sequences:
            found = server.ask(
                "bench",
                "serve",
                backend="grpc",
                num_prompts=count,
                metric_percentiles="0,100",
                **lengths,
            )
            # Unless all have begun before any ends, they took turns.
            together = found["p100_ttft_ms"] < found["p0_e2el_ms"]
            if not together:
                print(f"warning: {count} sequences did not decode together", file=sys.stderr)
            figures[str(count)] = found["median_itl_ms"] if together else None
        settings = self._load_settings() | lengths | {"weights": o.load_weights[-1]}
        return {"device": server.device_name(), "settings": settings, "figures": figures}

    def schema(self) -> Json:
        """One server takes turns without and with a schema whose end no answer reaches."""
        o, config = self._options, weights.read_config(self._options.model)
        form, size = o.load_weights[-1], config["vocab_size"]
        input_len, output_len, sequences = o.schema_load
        load = {"input_len": input_len, "output_len": output_len, "max_concurrency": sequences}
        load |= {"backend": "grpc", "temperature": 1, "num_prompts": 2 * sequences}
        sides = {"without": None, "with": o.schema.read_text()}
        runs: dict[str, list[Json]] = {side: [] for side in sides}
        with self._scratch() as folder:
            (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": size - 1}))
            (folder / "tokenizer.json").write_text(json.dumps(made_up_tokenizer(size)))
            with self._serve_random(form, folder, max_num_seqs=sequences) as server:
                warm_up = load | {"output_len": 2, "json_schema": sides["with"]}
                server.ask("bench", "serve", **warm_up)
                for _ in range(o.rounds):
                    for side, schema in sides.items():
                        runs[side].append(server.ask("bench", "serve", json_schema=schema, **load))
                device = server.device_name()
        if any(run["completed_with_other_length"] for side in runs.values() for run in side):
            raise FailedError("some answers do not have the length that was asked for")
        figures = {
            side: {
                key: statistics.median(run[key] for run in found)
                for key in ("output_throughput", "median_itl_ms")
            }
            for side, found in runs.items()
        }
        settings = {"model": o.model.name, "weights": form, "schema": o.schema.name}
        settings |= {"input_len": input_len, "output_len": output_len, "sequences": sequences}
        return {"device": device, "settings": settings, "figures": figures}

    def attention(self) -> Json:
        context = self._options.context
        found = self._kernels(kernels="decode_attention", contexts=context, rows="1,4,12")
        figures: Json = {}
        for timing in found["timings"]:
            rate = timing["bytes"] / timing["us"] * 1e6
            figures.setdefault(timing["form"], {})[str(timing["rows"])] = {
                "bytes_per_s": rate,
                "share": rate / found["ceilings"]["memory"]["bytes_per_s"],
            }
        settings = {"model": self._options.model.name, "context": context}
        return {"device": found["device"], "settings": settings, "figures": figures}

    def heads(self) -> Json:
        o = self._options
        sequences, context = o.heads_decode
        prefill = {"kernels": "prefill_attention", "rows": o.input_len, "contexts": o.input_len}
        decode = {"kernels": "decode_attention", "rows": sequences, "contexts": context}
        runs: dict[str, tuple[str, Json]] = {
            "Prefill, TFLOP/s": ("flops", prefill),
            "Decode, TB/s": ("bytes", decode),
        }
        if self._on_gpu:
            runs["Older prefill, TFLOP/s"] = ("flops", prefill | {"max_compute_capability": "8.0"})
        figures: Json = {}
        with self._scratch() as folder:
            for heads in HEADS:
                (folder / "config.json").write_text(json.dumps(heads.config()))
                for column, (amount, options) in runs.items():
                    found = self._kernels(folder, **options)
                    rates = [timing[amount] / timing["us"] * 1e6 for timing in found["timings"]]
                    figures.setdefault(str(heads), {})[column] = rates
        settings = {"input_len": o.input_len, "sequences": sequences, "context": context}
        return {"device": found["device"], "settings": settings, "figures": figures}

    def layer(self) -> Json:
        rows = ",".join(map(str, self._options.rows))
        found = self._kernels(kernels="qkv,attention_out,mlp_up,mlp_down", rows=rows)
        figures: Json = {}
        for timing in found["timings"]:
            times = {timing["form"]: timing["us"]}
            if timing["cublaslt_form"] == timing["form"]:
                times[f"{timing['form']}, by cuBLASLt"] = timing["cublaslt_us"]
                times[f"{timing['form']}, roofline"] = timing["roofline_us"]
            for name, microseconds in times.items():
                sums = figures.setdefault(name, {})
                sums[str(timing["rows"])] = sums.get(str(timing["rows"]), 0) + microseconds
        settings = {"model": self._options.model.name}
        return {"device": found["device"], "settings": settings, "figures": figures}

    def deterministic(self) -> Json:
        o, figures = self._options, {}
        form = o.load_weights[-1]
        for side, flag in {"without": None, "with": "true"}.items():
            options = {"max_num_seqs": o.deterministic_seqs, "deterministic": flag}
            with self._serve_random(form, **options) as server:
                target = flags(backend="grpc", server=server.address)
                figures[side] = self._loads(*target, loads=o.deterministic_loads)
                for length in (SHORT_PROMPT, o.input_len):
                    task = f"One sequence decoding after {length:,} tokens"
                    figures[side][task] = self._latency(server, length)["decode"]
                device = server.device_name()
        settings = {"model": o.model.name, "weights": form, "sequences": o.deterministic_seqs}
        return {"device": device, "settings": settings, "figures": figures}

    def startup(self) -> Json:
        """An earlier start brings the programs and CUDA's libraries into the page cache."""
        config = weights.read_config(self._options.model)
        with self._scratch() as folder:
            size = weights.write_int8_checkpoint(config, folder)
            starts = [self._time_start(folder, config) for _ in range(self._options.starts)]
        device, figures = starts[-1]
        return {"device": device, "settings": {"checkpoint_bytes": size}, "figures": figures}

    def cpu(self) -> Json:
        """Weft and llama.cpp take turns, so that both meet the same noise."""
        o, figures = self._options, {}
        peer = LlamaCpp(o.llama_cpp, on_gpu=False)
        model = self._real_model()
        length, tokens = o.cpu_lengths
        with self._scratch() as folder:
            original = folder / "BF16.gguf"
            write_gguf(weights.read_config(model), weights.stored_tensors(model), original)
            quantized = peer.quantize(original, "Q8_0")
            for threads in o.threads:
                ours, theirs = [], []
                for _ in range(o.rounds):
                    settings = flags(device="cpu", quantization="int8", threads=threads)
                    with Server(o.weft, model, *settings) as server:
                        ours.append(self._latency(server, length, tokens))
                    theirs.append(
                        {
                            "prefill": peer.prefill(quantized, length, o.repeats, threads),
                            "decode": peer.decode(quantized, length, tokens, o.repeats, threads),
                        }
                    )
                figures[str(threads)] = {
                    phase: [
                        statistics.median(r[phase] for r in rounds) for rounds in (ours, theirs)
                    ]
                    for phase in ("prefill", "decode")
                }
        lengths = {"input_len": length, "output_len": tokens}
        return {
            "device": peer.device,
            "settings": lengths | {"model": o.real_model, "version": peer.version},
            "figures": figures,
        }

    def _single_settings(self) -> Json:
        o = self._options
        return {
            "model": o.model.name,
            "on": o.device,
            "input_len": o.input_len,
            "output_len": o.output_len,
        }

    def _load_settings(self) -> Json:
        o = self._options
        slots = o.max_num_seqs or "default"
        return {"model": o.model.name, "max_num_seqs": slots}

    def _serve_random(self, form: str, model: Path | None = None, **options: object) -> Server:
        o = self._options
        quantization = None if form == "bfloat16" else form
        settings = flags(
            device=o.device, load_format="dummy", dtype="bfloat16", quantization=quantization
        )
        return Server(o.weft, model or o.model, *settings, *flags(**options))

    def _server_for_load(self, form: str) -> Server:
        if not self._shared or self._shared[0] != form:
            self.close()
            slots = self._options.max_num_seqs
            self._shared = form, self._serve_random(form, kv_cache_dtype="fp8", max_num_seqs=slots)
        return self._shared[1]

    def _latency(self, server: Server, input_len: int, output_len: int | None = None) -> Json:
        lengths = {"input_len": input_len, "output_len": output_len or self._options.output_len}
        found = server.ask(
            "bench", "latency", num_iters_warmup=1, num_iters=self._options.repeats, **lengths
        )
        return {phase: found[f"{phase}_tokens_per_s"]["median"] for phase in ("prefill", "decode")}

    def _loads(self, *target: str, loads: list[list[int]] | None = None) -> Json:
        figures = {}
        for input_len, output_len, prompts in loads or self._options.loads:
            load = flags(input_len=input_len, output_len=output_len, num_prompts=prompts)
            found = json_of(self._options.weft, "bench", "serve", "--json", *target, *load)
            if found["completed_with_other_length"]:
                raise FailedError("some answers do not have the length that was asked for")
            task = f"{prompts:,} requests, {input_len:,} in / {output_len:,} out"
            figures[task] = found["output_throughput"]
        return figures

    def _kernels(self, model: Path | None = None, **options: object) -> Json:
        o = self._options
        settings = flags(device=o.device, duration=o.kernel_duration, **options)
        found: Json = json_of(o.weft, "bench", "kernels", model or o.model, "--json", *settings)
        return found

    def _time_start(self, checkpoint: Path, config: Json) -> tuple[str, Json]:
        # The rank's peaks before and after it has loaded, which is when it takes its swap space.
        peaks = {"front_end": 0, "loading": 0, "loaded": 0}

        def watch(server: Server) -> None:
            peaks["front_end"] = max(peaks["front_end"], private_bytes(server.process.pid))
            if rank := re.search(r"rank 0 is process (\d+)", server.log):
                size = private_bytes(int(rank[1]))
                phase = "loaded" if "the KV cache holds" in server.log else "loading"
                peaks[phase] = max(peaks[phase], size)

        o = self._options
        with Server(o.weft, checkpoint, *flags(device=o.device), watch=watch) as server:
            server.ask("bench", "latency", input_len=o.input_len, output_len=2, num_iters=1)
            watch(server)
            replica = server.replica()
        token_bytes = (
            4 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
        )
        # A CPU rank does not touch its swap space until it swaps.
        swap = replica["swap_blocks"] * replica["kv_block_tokens"] * token_bytes * self._on_gpu
        return replica["ranks"][0]["device_name"], {
            "ready_seconds": server.ready_seconds,
            "rank_bytes": max(peaks["loading"], peaks["loaded"] - swap),
            "front_end_bytes": peaks["front_end"],
        }

    def _real_model(self) -> Path:
        """A folder as it is, or what Weft leaves in the Hugging Face cache."""
        name, env = self._options.real_model, os.environ.get
        if Path(name).is_dir():
            return Path(name)
        settings = flags(model=name, device="cpu", max_tokens=1)
        output_of(self._options.weft, "generate", "Hello", *settings)
        home = Path(env("HF_HOME") or Path(env("XDG_CACHE_HOME") or "~/.cache", "huggingface"))
        hub = Path(env("HF_HUB_CACHE") or env("HUGGINGFACE_HUB_CACHE") or home / "hub")
        cached = hub.expanduser() / f"models--{name.replace('/', '--')}"
        return cached / "snapshots" / (cached / "refs" / "main").read_text().strip()

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="weft-speed-", dir=self._options.scratch) as folder:
            yield Path(folder)
