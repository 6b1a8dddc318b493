"""Compares Weft with transformers on published checkpoints, in float32 on the CPU.

Needs build/bin/weft and the `reference` group of pyproject.toml. Exits with 1 on a difference.
"""

import argparse
import json
import math
import subprocess
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from make_model_cases import REAL_PROMPTS, greedy, load
from random_checkpoint import DATA
from text_perplexity import perplexity_of_model

ROOT = DATA.parents[1]
TEXT = ROOT / "docs" / "architecture.md"
WINDOW = 512
WINDOWS = 2
NEW_TOKENS = 16
RANKS = 3
TOLERANCE = 1e-3


def run_weft(*words: object) -> str:
    command = [ROOT / "build" / "bin" / "weft", *words, "--device=cpu", "--dtype=float32"]
    return subprocess.check_output(list(map(str, command)), text=True)


def agrees(name: str) -> bool:
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"]))
    model = load(folder, torch.float32, length=WINDOW)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    start = tokenizer.encode("").ids
    ids = tokenizer.encode(TEXT.read_text(encoding="utf-8"), add_special_tokens=False).ids
    size = WINDOW - len(start)
    windows = [start + ids[i * size : (i + 1) * size] for i in range(WINDOWS)]
    expected = perplexity_of_model(model, windows)
    measuring = [f"--text={TEXT}", f"--window={WINDOW}", f"--eval-windows={WINDOWS}", "--json"]
    actual = json.loads(run_weft("perplexity", folder, *measuring))["perplexity"]

    prompt = REAL_PROMPTS[-1]
    answer = tokenizer.decode(greedy(model, tokenizer.encode(prompt).ids, NEW_TOKENS))
    serving = [f"--model={folder}", f"--tp={RANKS}", f"--max-model-len={WINDOW}"]
    serving += ["--overlap=interleave", "--reduce=nccl"]
    text = run_weft("generate", prompt, *serving, "--temperature=0", f"--max-tokens={NEW_TOKENS}")

    print(f"{name}: perplexity {actual:.4f}, and {expected:.4f} in transformers")
    print(f"  on {RANKS} ranks {text!r}, and {answer!r} in transformers")
    return math.isclose(actual, expected, rel_tol=TOLERANCE) and text.strip() == answer.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="such as EleutherAI/pythia-70m")
    torch.set_grad_enabled(False)
    outcomes = [agrees(name) for name in parser.parse_args().names]
    raise SystemExit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
