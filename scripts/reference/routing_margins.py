"""Finds prompts on which no router is near a tie.

At a tie the last bit of a logit picks another expert, and the error is no longer one of rounding.
"""

import itertools
from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from make_model_cases import greedy, least_lead, score
from random_layers import random_integers

# Between the logits of the last expert that is chosen and the first that is not.
MIN_MARGIN = 0.4
MIN_LEAD = 0.05


def routers_of(model: PreTrainedModel) -> list[torch.nn.Module]:
    return [module for module in model.modules() if type(module).__name__.endswith("TopKRouter")]


def router_logits(model: PreTrainedModel, tokens: Sequence[int]) -> torch.Tensor:
    """[layer, position, expert]"""
    logits: list[torch.Tensor] = []
    hooks = [
        router.register_forward_hook(lambda _, __, output: logits.append(output[0].float()))
        for router in routers_of(model)
    ]
    model(torch.tensor([tokens]), logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    return torch.stack(logits)


def routes_clearly(model: PreTrainedModel, tokens: Sequence[int]) -> bool:
    best = router_logits(model, tokens).topk(model.config.num_experts_per_tok + 1).values
    return bool((best[..., -2] - best[..., -1]).min() >= MIN_MARGIN)


def extend(models: Sequence[PreTrainedModel], start: list[int], length: int, key: str) -> list[int]:
    tokens = list(start)
    for draw in itertools.count():
        if len(tokens) >= length:
            break
        token = int(random_integers(f"{key} {draw}", (), 0, models[0].config.vocab_size))
        if all(routes_clearly(model, [*tokens, token]) for model in models):
            tokens.append(token)
    return tokens


def find_prompt(models: Sequence[PreTrainedModel], length: int, new_tokens: int) -> list[int]:
    """One that all the models route clearly, as they do the first model's answer to it."""
    start = extend(models, [], length - 2, f"start of {length}")
    for attempt in itertools.count():
        prompt = extend(models, start, length, f"end of {length}, {attempt}")
        answer = greedy(models[0], prompt, new_tokens)
        clear = all(routes_clearly(model, prompt + answer[:-1]) for model in models)
        if clear and least_lead(score(models[0], prompt, answer), answer) >= MIN_LEAD:
            break
    return prompt


def require_same_routes(
    exact: PreTrainedModel, rounded: PreTrainedModel, tokens: Sequence[int]
) -> None:
    """Otherwise the rounded model's error would make too wide a bound."""
    if not routers_of(exact):
        return
    chosen = [
        router_logits(model, tokens).topk(model.config.num_experts_per_tok).indices.sort().values
        for model in (exact, rounded)
    ]
    if not torch.equal(*chosen):
        raise SystemExit(f"{rounded.dtype} routes a token otherwise; raise MIN_MARGIN")
