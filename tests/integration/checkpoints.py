"""The checkpoints that the tests serve, and what transformers made of them."""

import json
from pathlib import Path

import numpy as np

import random_checkpoint
from format_cases import CASES, FORMATS
from random_checkpoint import DATA, FAMILIES, RECIPES, text_config

NAMES = sorted(recipe.name for recipe in RECIPES.iterdir())
FAMILY_NAMES = sorted(recipe.name for recipe in FAMILIES.iterdir())
# By prompt text: its ids, the greedy answer and its text, and each position's likeliest tokens.
REAL_MODEL_CASES = json.loads((DATA / "smollm2.json").read_text())
# The reference of a W8A8 checkpoint on 2 ranks, had its activations not been quantized.
WEIGHT_ONLY = "weight_only_tp2"


class Checkpoint:
    """A small random checkpoint, written to a folder that a test may then edit."""

    def __init__(self, name: str, folder: Path):
        recipe = (RECIPES if name in NAMES else FAMILIES) / name
        self._write(recipe, recipe, folder)

    def _write(self, recipe: Path, results: Path, folder: Path):
        self.folder, self._recipe, self._results = folder, recipe, results
        self.name = results.name
        random_checkpoint.write_checkpoint(recipe, folder)
        self.config = json.loads((folder / "config.json").read_text())
        self.vocab_size = text_config(self.config)["vocab_size"]
        expected = json.loads((results / "expected.json").read_text())
        self.prompts = expected["prompts"]
        self.answers = expected["answers"]
        self.bfloat16_error = expected["bfloat16_error"]
        self.float16_error = expected.get("float16_error")
        self.perplexity = expected.get("perplexity")

    def logprobs(self, variant="unquantized"):
        """The float32 reference, as [prompt, position in the answer, token]."""
        with np.load(self._results / "logprobs.npz") as arrays:
            return arrays[variant]

    def tensors(self):
        return random_checkpoint.random_tensors(self._recipe)

    def write_tensors(self, tensors, file="model.safetensors"):
        random_checkpoint.write_safetensors(self.folder / file, tensors)

    def write_json(self, file, content):
        (self.folder / file).write_text(json.dumps(content))

    def edit_config(self, **changes):
        self.config.update(changes)
        self.write_json("config.json", self.config)


class QuantizedCheckpoint(Checkpoint):
    """One of format_cases.py, with the config that its format's library saved."""

    def __init__(self, name: str, folder: Path):
        self.case = CASES[name]
        self._write(self.case.recipe, FORMATS / name, folder)
        self.saved = json.loads((FORMATS / name / "saved.json").read_text())
        self.stored = self.case.stored()
        self.write_stored()
        self.edit_config(dtype=self.case.format.dtype)
        if self.saved["quantization_config"]:
            self.edit_config(quantization_config=self.saved["quantization_config"])
        for file, content in self.saved["files"].items():
            self.write_json(file, content)

    def write_stored(self):
        random_checkpoint.write_stored(self.folder / "model.safetensors", self.stored)

    def edit_quantization(self, **changes):
        self.edit_config(quantization_config=self.config["quantization_config"] | changes)

    def variant(self, ranks):
        """The name of the reference for that many ranks."""
        return "any" if "any" in self.bfloat16_error else f"tp{ranks}"

    @property
    def rounds_activations(self):
        return WEIGHT_ONLY in self.bfloat16_error or self.case.cache_scales is not None
