"""Text for the random checkpoints to read, which follows from a hash as their weights do."""

import hashlib

LETTERS = "aabcdeeefghiiklmnnoopqrrssttuvwyzé.,ABC 0123      \n"
# The cases in tests/data/quantize measure on so many letters, in windows of so many tokens.
CASE_LETTERS = 2000
CASE_WINDOW = 100


def random_text(letters: int = CASE_LETTERS, seed: str = "") -> str:
    digest = hashlib.shake_128(f"text {seed}".encode()).digest(letters)
    return "".join(LETTERS[octet % len(LETTERS)] for octet in digest)
