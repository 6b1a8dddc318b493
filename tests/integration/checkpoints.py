"""The checkpoints that the tests serve, and what transformers made of them."""

import json
from pathlib import Path

import numpy as np

import random_checkpoint
from random_checkpoint import DATA, RECIPES

NAMES = sorted(recipe.name for recipe in RECIPES.iterdir())
# By prompt text: its ids, the greedy answer and its text, and each position's likeliest tokens.
REAL_MODEL_CASES = json.loads((DATA / "smollm2.json").read_text())


class Checkpoint:
    """A two-layer random checkpoint, written to a folder that a test may then edit."""

    def __init__(self, name: str, folder: Path):
        self.folder = folder
        self._recipe = RECIPES / name
        random_checkpoint.write_checkpoint(self._recipe, folder)
        self.config = json.loads((folder / "config.json").read_text())
        self.vocab_size = self.config["vocab_size"]
        expected = json.loads((self._recipe / "expected.json").read_text())
        self.prompts = expected["prompts"]
        self.answers = expected["answers"]
        self.bfloat16_error = expected["bfloat16_error"]

    def logprobs(self, variant="unquantized"):
        """The float32 reference, as [prompt, position in the answer, token]."""
        with np.load(self._recipe / "logprobs.npz") as arrays:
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
