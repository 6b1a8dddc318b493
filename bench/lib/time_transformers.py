"""Prints transformers' tokens per second as JSON. It runs in a Python that has transformers."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers


class Stopwatch:
    """A streamer that notes when the prompt and each token come."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main(task: dict[str, Any]) -> None:
    device = task["device"]
    config = transformers.AutoConfig.from_pretrained(task["model"])
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def answer(context: int, tokens: int, **options: object) -> list[float]:
        prompt = torch.randint(config.vocab_size, (1, context), device=device)
        watch = Stopwatch()
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=tokens,
            min_new_tokens=tokens,
            do_sample=False,
            streamer=watch,
            **options,
        )
        return watch.times

    def prefill() -> float:
        asked, answered = answer(task["input_len"], 1)
        return float(task["input_len"] / (answered - asked))

    # On a GPU, a static cache has transformers compile the step.
    def decode(context: int) -> float:
        cache = "static" if task["compile"] else None
        _, *times = answer(context, task["output_len"], cache_implementation=cache)
        return (len(times) - 1) / (times[-1] - times[0])

    def median(rate: Callable[[], float]) -> float:
        return statistics.median([rate() for _ in range(1 + task["repeats"])][1:])

    rates = {
        "prefill": median(prefill),
        "decode": median(lambda: decode(task["short_len"])),
        "decode_after_prefill": median(lambda: decode(task["input_len"])),
    }
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(json.dumps({"device": name, "version": transformers.__version__, "rates": rates}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
