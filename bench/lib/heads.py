"""Model configs that differ in their attention alone, one for each kernel worth timing."""

from dataclasses import dataclass

from .programs import Json

# A family whose scores are made so.
FAMILIES = {"plain": "llama", "soft cap": "gemma2", "ALiBi": "bloom"}


@dataclass(frozen=True)
class Heads:
    queries: int
    kv: int
    size: int
    scores: str = "plain"

    def __str__(self) -> str:
        return f"{self.queries} / {self.kv} of {self.size}, {self.scores}"

    def config(self) -> Json:
        return {
            "model_type": FAMILIES[self.scores],
            "num_attention_heads": self.queries,
            "num_key_value_heads": self.kv,
            "head_dim": self.size,
            "hidden_size": self.queries * self.size,
            "intermediate_size": 128,
            "num_hidden_layers": 1,
            "vocab_size": 128,
        }


HEADS = [
    Heads(32, 8, 64),
    Heads(32, 32, 80),
    Heads(32, 32, 96),
    Heads(32, 8, 128),
    Heads(32, 8, 128, "soft cap"),
    Heads(32, 32, 128, "ALiBi"),
    Heads(16, 8, 256),
    Heads(16, 8, 256, "soft cap"),
]
