"""A chat's token ids, where both the template and the tokenizer add a BOS."""

import json
import shutil

import pytest

from http_clients import tokenize
from random_checkpoint import DATA

EXPECTED = json.loads((DATA / "chat/ids.json").read_text())


@pytest.mark.parametrize("case", EXPECTED["cases"], ids=lambda case: case["tokenizer"])
def test_strings_and_text_parts_give_the_ids_of_transformers_with_one_bos(serve, llama, case):
    shutil.copy(DATA / "tokenizers" / case["tokenizer"] / "tokenizer.json", llama.folder)
    shutil.copy(DATA / "chat/plain.jinja", llama.folder / "chat_template.jinja")
    llama.write_json("tokenizer_config.json", case["tokens"])
    llama.edit_config(vocab_size=1024)
    server = serve(llama.folder, load_format="dummy")

    messages = EXPECTED["messages"]
    parts = [one | {"content": [{"type": "text", "text": one["content"]}]} for one in messages]
    (bos,) = tokenize(server, prompt="")
    assert case["ids"].count(bos) == 1
    assert tokenize(server, messages=messages) == case["ids"]
    assert tokenize(server, messages=parts) == case["ids"]
    assert server.generate({"messages": messages}, max_tokens=1).usage.prompt_tokens == len(
        case["ids"]
    )
