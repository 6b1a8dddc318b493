"""A made-up tokenizer whose tokens are of the kinds that large vocabularies have.

Grammars depend on that: what a mask costs follows from how many tokens start alike, and how many go
on past a quote or a bracket.
"""

import random
import string
from collections.abc import Callable

from .programs import Json

LETTERS = string.ascii_lowercase + 2 * "ldchump" + 6 * "taoinsr" + 11 * "e"
MARKS = '""""' + "''(((())))),,,,;;;;..::[[]]{{}}==--//**<<>>\\" + string.punctuation
SPECIAL_SHARE = 1 / 501  # Llama 3's 256 of 128,256.


def byte_spellings() -> list[str]:
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = iter(range(256, 512))
    return [chr(byte if byte in visible else next(hidden)) for byte in range(256)]


def made_up_tokens(count: int) -> list[bytes]:
    """Each token is an earlier one and one more byte."""
    rng = random.Random(0)
    tokens = dict.fromkeys(bytes([byte]) for byte in range(256))

    def add(share: float, make: Callable[[], str]) -> None:
        goal = min(count, len(tokens) + round(share * count))
        for _ in range(20 * count):
            if len(tokens) >= goal:
                return
            text = make().encode()
            for size in range(2, len(text) + 1):
                tokens.setdefault(text[:size])

    def word(longest: int = 11) -> str:
        return "".join(rng.choices(LETTERS, k=rng.randint(2, longest)))

    def foreign() -> str:
        first, letters, longest = rng.choice([(0x430, 32, 6), (0x627, 30, 4), (0x4E00, 3000, 2)])
        size = rng.randint(1, longest)
        return rng.choice(["", " "]) + "".join(
            chr(first + rng.randrange(letters)) for _ in range(size)
        )

    def marks() -> str:
        run = "".join(rng.choices(MARKS, k=rng.randint(1, 4)))
        return rng.choice(["", "", " "]) + run + rng.choice(["", "", "\n", "\n\n"])

    add(0.002, lambda: rng.choice(" \t") * rng.randint(1, 64) + rng.choice(["", "\n", "\n\n"]))
    add(0.008, lambda: f"{rng.randrange(1000):03}")
    add(0.05, marks)
    add(0.10, lambda: rng.choice("......_____(((--/,=[\"'\t") + word(8))
    add(0.20, foreign)
    add(0.13, lambda: " " + word().capitalize())
    add(0.07, lambda: word().capitalize())
    add(0.16, lambda: word(8))
    add(1, lambda: " " + word())
    return list(tokens)[:count]


def made_up_tokenizer(size: int) -> Json:
    """With a merge for each token past the bytes. The last tokens are special."""
    specials = max(1, round(size * SPECIAL_SHARE))
    spellings = byte_spellings()
    tokens = ["".join(spellings[byte] for byte in one) for one in made_up_tokens(size - specials)]
    return {
        "added_tokens": [
            {"id": index, "content": f"<|special_{index}|>", "special": True}
            for index in range(len(tokens), size)
        ],
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": [[token[:-1], token[-1]] for token in tokens[256:]],
        },
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
    }
