"""Makes tests/data/quantize: tiny checkpoints that `weft quantize` wrote, and perplexities.

A checkpoint that is there stays as it is, since every later release must open it. Needs
build/bin/weft and the `reference` group of pyproject.toml.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from transformers import LlamaConfig, LlamaForCausalLM

from random_checkpoint import DATA, RECIPES, write_checkpoint
from random_text import CASE_WINDOW, random_text
from text_perplexity import perplexity, windows_of

CASES = DATA / "quantize"
WEFT = DATA.parents[1] / "build" / "bin" / "weft"
# Its widths give int4 two sizes of group.
TINY = LlamaConfig(
    vocab_size=257,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=1,
    attention_bias=True,
    tie_word_embeddings=True,
    dtype="bfloat16",
)


def write_tiny_recipe(recipe: Path) -> None:
    TINY.save_pretrained(recipe)
    shapes = {
        name: list(tensor.shape) for name, tensor in LlamaForCausalLM(TINY).named_parameters()
    }
    (recipe / "tensors.json").write_text(json.dumps(shapes) + "\n")


def main(work: Path) -> None:
    text = work / "text.txt"
    text.write_text(random_text(), encoding="utf-8")
    write_tiny_recipe(CASES / "tiny")
    write_checkpoint(CASES / "tiny", work / "tiny")

    expected = {}
    for scheme in ["int8", "fp8", "int4"]:
        if not (CASES / scheme).exists():
            flags = [f"--scheme={scheme}", f"--text={text}", "--eval-windows=0", "--device=cpu"]
            subprocess.run([WEFT, "quantize", work / "tiny", work / scheme, *flags], check=True)
            shutil.copytree(work / scheme, CASES / scheme, ignore=lambda *_: ["tokenizer.json"])
        expected[scheme] = perplexity(CASES / scheme, windows_of(text, work / "tiny", CASE_WINDOW))
    for recipe in sorted(RECIPES.iterdir()):
        folder = work / recipe.name
        write_checkpoint(recipe, folder)
        expected[recipe.name] = perplexity(folder, windows_of(text, folder, CASE_WINDOW))
    (CASES / "perplexities.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
