"""Has each format's own library write the checkpoints of format_cases.py, and records the result.

It fails unless the library's tensors are byte for byte those that the tests write with numpy. Run
it in each of the `reference` groups of pyproject.toml. docs/format-tests.md describes the files.
"""

import argparse
import importlib
import json
import tempfile
from importlib.metadata import version
from pathlib import Path

import torch

from format_cases import CASES, FORMATS, digest
from random_checkpoint import read_stored, write_json

SIDE_FILES = ["hf_quant_config.json", "quant_config.json", "quantize_config.json"]


def pack(name: str, folder: Path) -> None:
    case = CASES[name]
    packer = importlib.import_module(f"packers.{case.format.packer.module}")
    (FORMATS / name).mkdir(parents=True, exist_ok=True)
    packer.save(case, folder)
    theirs, ours = read_stored(folder / "model.safetensors"), case.stored()
    differing = [
        tensor
        for tensor in sorted(theirs.keys() | ours.keys())
        if tensor not in theirs.keys() & ours.keys()
        or digest({tensor: theirs[tensor]}) != digest({tensor: ours[tensor]})
    ]
    if differing:
        raise SystemExit(f"{name}: the library and format_layouts.py disagree on {differing}")

    library = case.format.packer.library
    config = json.loads((folder / "config.json").read_text())
    files = [folder / file for file in SIDE_FILES]
    saved = {
        "library": library and f"{library} {version(library)}",
        "sha256": digest(theirs),
        "quantization_config": config.get("quantization_config"),
        "files": {file.name: json.loads(file.read_text()) for file in files if file.exists()},
    }
    write_json(FORMATS / name / "saved.json", saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    groups = sorted({case.format.packer.group for case in CASES.values()})
    parser.add_argument("group", choices=groups, help="the group that is installed")
    parser.add_argument("cases", nargs="*", default=list(CASES), help="default: all of the group's")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.cases:
        if CASES[name].format.packer.group == arguments.group:
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                pack(name, Path(folder))


if __name__ == "__main__":
    main()
