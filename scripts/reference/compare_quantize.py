"""Prints the perplexity table of docs/quantize.md, and fails unless two claims hold.

transformers gives the perplexity that Weft gives for each checkpoint of `weft quantize`, and Weft's
calibrated int8 is as good as llmcompressor's. Needs the `reference` group of pyproject.toml.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from text_perplexity import perplexity, windows_of

SCHEMES = ["int8", "fp8", "int4"]
WINDOW = 512
MOST_DISAGREEMENT = 0.005
MOST_BEHIND_LLMCOMPRESSOR = 0.01


def run_llmcompressor(model: Path, windows: list[list[int]], out: Path) -> None:
    """The recipe of its W8A8 example."""
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.transform.smoothquant import SmoothQuantModifier

    masks = [[1] * len(window) for window in windows]
    oneshot(
        model=AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
        processor=AutoTokenizer.from_pretrained(model),
        dataset=Dataset.from_dict({"input_ids": windows, "attention_mask": masks}),
        recipe=[
            SmoothQuantModifier(smoothing_strength=0.8),
            GPTQModifier(targets="Linear", scheme="W8A8", ignore=["lm_head"]),
        ],
        max_seq_length=WINDOW,
        num_calibration_samples=len(windows),
        output_dir=str(out),
    )


class Comparison:
    """Keeps checkpoints and figures in the work folder, so that a second run goes on from there."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.work: Path = args.work
        self.work.mkdir(parents=True, exist_ok=True)
        self.model = Path(args.model)
        if not self.model.is_dir():
            self.model = Path(
                snapshot_download(args.model, allow_patterns=["*.json", "model*.safetensors"])
            )

    def weft(self, *words: object) -> str:
        command = [self.args.weft, *words, "--window", WINDOW]
        return subprocess.check_output([str(word) for word in command], text=True)

    def remembered(self, name: str, measure: Callable[[], float]) -> float:
        file = self.work / f"{name}.txt"
        if not file.exists():
            file.write_text(repr(measure()))
        return float(file.read_text())

    def in_weft(self, name: str, folder: Path, *flags: str) -> float:
        def measure() -> float:
            text = ["--text", self.args.eval_text, "--eval-windows", self.args.windows]
            report = self.weft("perplexity", folder, *text, "--dtype=bfloat16", "--json", *flags)
            return float(json.loads(report)["perplexity"])

        return self.remembered(f"{name}-weft", measure)

    def in_transformers(self, name: str, folder: Path) -> float:
        def measure() -> float:
            windows = windows_of(self.args.eval_text, self.model, WINDOW)
            return perplexity(folder, windows[: self.args.windows])

        return self.remembered(f"{name}-transformers", measure)

    def written_by_weft(self, scheme: str) -> Path:
        out = self.work / scheme
        if not out.exists():
            text = ["--text", self.args.text, "--calibration-windows", self.args.windows]
            self.weft("quantize", self.model, out, "--scheme", scheme, *text, "--eval-windows", 0)
        return out

    def written_by_llmcompressor(self) -> Path:
        out = self.work / "llmcompressor"
        if not out.exists():
            windows, count = windows_of(self.args.text, self.model, WINDOW), self.args.windows
            spread = [windows[i * len(windows) // count] for i in range(count)]
            run_llmcompressor(self.model, spread, out)
        return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, required=True, help="to calibrate on")
    parser.add_argument("--eval-text", type=Path, required=True, help="to measure on")
    parser.add_argument("--windows", type=int, default=16, help="of each text")
    parser.add_argument("--weft", type=Path, default=Path("build/bin/weft"))
    parser.add_argument("--work", type=Path, default=Path("build/compare_quantize"))
    run = Comparison(parser.parse_args())

    folders = {scheme: run.written_by_weft(scheme) for scheme in SCHEMES}
    folders["llmcompressor"] = run.written_by_llmcompressor()
    weft = {name: run.in_weft(name, folder) for name, folder in folders.items()}
    theirs = {name: run.in_transformers(name, folder) for name, folder in folders.items()}
    baseline = run.in_weft("unquantized", run.model)

    def row(label: str, value: float, reference: float | None = None) -> None:
        other = f"{reference:.2f} ({reference / value - 1:+.2%})" if reference else ""
        print(f"| {label} | {value:.2f} | {value / baseline - 1:+.1%} | {other} |", flush=True)

    print("| Setting | Weft | Change | transformers |\n|---|---|---|---|")
    row("bfloat16", baseline)
    for scheme in SCHEMES:
        row(f"`weft quantize --scheme {scheme}`", weft[scheme], theirs[scheme])
    row("llmcompressor's int8", weft["llmcompressor"], theirs["llmcompressor"])
    for flag, value in [*(("quantization", s) for s in SCHEMES), ("kv-cache-dtype", "fp8")]:
        row(f"`--{flag} {value}`", run.in_weft(f"{flag}-{value}", run.model, f"--{flag}", value))

    failures = [
        f"transformers and Weft disagree on {scheme}"
        for scheme in SCHEMES
        if not abs(theirs[scheme] / weft[scheme] - 1) <= MOST_DISAGREEMENT
    ] + [
        f"in {runner}, our int8 is behind llmcompressor's"
        for runner, figures in [("Weft", weft), ("transformers", theirs)]
        if not figures["int8"] <= figures["llmcompressor"] * (1 + MOST_BEHIND_LLMCOMPRESSOR)
    ]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
