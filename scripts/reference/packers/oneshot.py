"""A whole run of SmoothQuant and GPTQ, by the recipe of llmcompressor's W8A8 example."""

import shutil
from pathlib import Path

from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.transform.smoothquant import SmoothQuantModifier
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from format_cases import ONESHOT_TENSORS, Case
from random_checkpoint import write_checkpoint
from random_layers import random_integers


def save(case: Case, folder: Path) -> None:
    write_checkpoint(case.recipe, folder / "source")
    model = AutoModelForCausalLM.from_pretrained(folder / "source")
    ids = random_integers("calibration", (16, 64), 0, model.config.vocab_size)
    oneshot(
        model=model,
        processor=PreTrainedTokenizerFast(tokenizer_file=str(folder / "source/tokenizer.json")),
        dataset=Dataset.from_dict({"input_ids": ids, "attention_mask": ids * 0 + 1}),
        recipe=[
            SmoothQuantModifier(smoothing_strength=0.8),
            GPTQModifier(targets="Linear", scheme="W8A8", ignore=["lm_head"]),
        ],
        num_calibration_samples=len(ids),
        shuffle_calibration_samples=False,
    )
    model.save_pretrained(folder, save_compressed=True)
    shutil.copyfile(folder / "model.safetensors", ONESHOT_TENSORS)
