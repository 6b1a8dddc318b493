"""Compares Weft's prompts with those of transformers' apply_chat_template.

Each argument is a template file, a checkpoint's folder or a Hugging Face name. Build Weft's side
first: cmake --build build --target render_chats
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from chat_conversations import CONVERSATIONS, DATA, SPECIAL_TOKENS, Json, render, tokenizer_with


def load(source: str, scratch: Path) -> tuple[Any, Path]:
    """The reference's tokenizer, and a folder from which Weft reads the same."""
    folder = Path(source)
    if folder.is_file():
        template = folder.read_text()
        (scratch / "chat_template.jinja").write_text(template)
        (scratch / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))
        return tokenizer_with(template), scratch
    if not folder.is_dir():
        patterns = ["config.json", "*token*.json", "*chat_template*"]
        folder = Path(snapshot_download(source, allow_patterns=patterns))
    return AutoTokenizer.from_pretrained(folder), folder


def compare(source: str, renderer: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer, folder = load(source, Path(scratch))
        output = subprocess.check_output(
            [renderer, folder], input=json.dumps(CONVERSATIONS).encode()
        )
    ours: dict[str, Json] = json.loads(output)
    theirs = {name: render(tokenizer, case) for name, case in CONVERSATIONS.items()}
    differing = [name for name in theirs if ours[name].get("prompt") != theirs[name].get("prompt")]
    equal = sum("prompt" in theirs[name] for name in theirs if name not in differing)
    refused = len(theirs) - equal - len(differing)
    print(f"{source}: {equal} equal, {refused} refused by both, {len(differing)} different")
    for name in differing:
        print(f"  {name}\n    transformers: {theirs[name]}\n    Weft:         {ours[name]}")
    return not differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="TEMPLATE")
    parser.add_argument("--build-dir", type=Path, default=DATA.parents[1] / "build")
    arguments = parser.parse_args()
    renderer = arguments.build_dir / "tests/bin/render_chats"
    outcomes = [compare(source, renderer) for source in arguments.sources]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
