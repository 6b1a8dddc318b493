"""A model that says what a test tells it to, and what the tests of tool calls share."""

import json

import numpy as np

from random_checkpoint import DATA

TEMPLATES = DATA / "tools"
MARKERS = [
    *["<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>"],
    *["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
]
QUESTION = [{"role": "user", "content": "How warm is it in Oslo?"}]


def tool(name, strict=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    parameters = schema | {"additionalProperties": False}
    function = {"name": name, "description": f"Gives the {name}.", "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def for_grpc(tools):
    functions = [one["function"] for one in tools]
    return [one | {"parameters": json.dumps(one["parameters"])} for one in functions]


class Puppet:
    """All its logits are 0. Its tokens are the bytes, `pieces`, and the markers as special ones."""

    def __init__(self, checkpoint, pieces=()):
        self.folder = checkpoint.folder
        checkpoint.edit_config(max_position_embeddings=4096)
        tensors = checkpoint.tensors()
        tensors["lm_head.weight"] = np.zeros_like(tensors["lm_head.weight"])
        checkpoint.write_tensors(tensors)

        tokenizer = json.loads((self.folder / "tokenizer.json").read_text())
        (end,) = tokenizer["added_tokens"]
        self._end = end["id"]
        self._ids = {text: 256 + i for i, text in enumerate([*MARKERS, *sorted(set(pieces))])}
        assert max(self._ids.values()) < self._end
        tokenizer["added_tokens"] += [
            end | {"id": id, "content": text, "special": text in MARKERS}
            for text, id in self._ids.items()
        ]
        model = tokenizer["model"]
        model |= {"merges": [], "vocab": {t: id for t, id in model["vocab"].items() if id < 256}}
        checkpoint.write_json("tokenizer.json", tokenizer)

    def id_of(self, piece):
        return self._ids[piece]

    def says(self, *pieces):
        """The settings under which it says each of these once, and then ends."""
        ids = [*map(self.id_of, pieces), self._end]
        bias = {id: 1.9 - 0.01 * place for place, id in enumerate(ids)}
        return {"logit_bias": bias, "presence_penalty": 2, "temperature": 0}
