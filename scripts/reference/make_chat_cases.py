"""Writes what transformers, and so Python's jinja2, makes of the templates in tests/data/chat.

language.json is for each line of expressions.txt, and for random runs of tags and white space.
prompts.json is for each NAME.jinja with each conversation.
ids.json is for plain.jinja, which prints a BOS, with tokenizers that add one of their own.
"""

import json
import random
from typing import Any

from transformers import PreTrainedTokenizerFast

from chat_conversations import CONVERSATIONS, DATA, SPECIAL_TOKENS, Json, render, tokenizer_with

OUT = DATA / "chat"
TOKENIZED = CONVERSATIONS["unicode"]["messages"] + CONVERSATIONS["several_turns"]["messages"][1:]
VARIABLES = {
    "text": "Straße 🧵 织e\u0301",
    "numbers": [3, 1, 2, 5, 1],
    "people": [{"name": "Ada", "age": 36, "pet": "cat"}, {"name": "Bjørn", "age": 7}],
    "largest": 2**64 - 1,
}


def white_space_templates() -> list[str]:
    rng = random.Random(0)

    def gap() -> str:
        return "".join(
            rng.choices([" ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "x"], k=rng.randrange(4))
        )

    def block(inside: str, mark: str = "%") -> str:
        left, right = rng.choices(["", "", "-", "+"], k=2)
        return f"{{{mark}{left} {inside} {right}{mark}}}{gap()}"

    def piece() -> str:
        left, right = rng.choices(["", "-"], k=2)
        return rng.choice(
            [
                block("if true") + block("endif"),
                block("note", "#"),
                f"{{{{{left} 1 {right}}}}}{gap()}",
                f"{{%{left} raw {right}%}}{gap()}" + block("endraw"),
            ]
        )

    return [gap() + piece() + piece() + piece() for _ in range(150)]


def language_cases() -> list[Json]:
    templates = (OUT / "expressions.txt").read_text().splitlines() + white_space_templates()
    tokenizer = tokenizer_with("")
    conversation = {**CONVERSATIONS["one_turn"], "variables": VARIABLES}
    return [
        {"template": text, **render(tokenizer, {**conversation, "chat_template": text})}
        for text in templates
    ]


def prompt_cases() -> list[Json]:
    cases = []
    for file in sorted(OUT.glob("*.jinja")):
        tokenizer = tokenizer_with(file.read_text())
        for name, conversation in CONVERSATIONS.items():
            cases.append({"file": file.name, "name": name, **render(tokenizer, conversation)})
    return cases


def id_cases() -> list[Json]:
    cases = []
    llama3 = {"bos_token": "<|begin_of_text|>", "eos_token": ""}
    for name, tokens in {
        "llama2": SPECIAL_TOKENS,
        "llama3": llama3,
        "mistral": SPECIAL_TOKENS,
    }.items():
        file = DATA / "tokenizers" / name / "tokenizer.json"
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file), **tokens)
        tokenizer.chat_template = (OUT / "plain.jinja").read_text()
        ids = tokenizer.apply_chat_template(TOKENIZED, add_generation_prompt=True)["input_ids"]
        cases.append({"tokenizer": name, "tokens": tokens, "ids": ids})
    return cases


def write(name: str, cases: list[Json], **shared: Any) -> None:
    """One case a line, so that a change shows in a diff."""
    lines = ",\n".join(json.dumps(case) for case in cases)
    (OUT / name).write_text(f'{json.dumps(shared)[:-1]}, "cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    write("language.json", language_cases(), variables=VARIABLES)
    write("prompts.json", prompt_cases(), tokens=SPECIAL_TOKENS, conversations=CONVERSATIONS)
    write("ids.json", id_cases(), messages=TOKENIZED)
