"""What it means for a server to agree with the reference, and to have run the schedule named."""

import numpy as np

from checkpoints import REAL_MODEL_CASES

SCHEDULES = ["off", "split", "interleave"]
FLOAT32_TOLERANCE = 2e-3
# The real model's best five must be found among these, in case near ties change places.
REAL_MODEL_ALTERNATIVES = 8


def distributions(response, vocab_size):
    """[position, token] from a response that lists the whole vocabulary as alternatives."""
    rows = np.full((len(response.logprobs), vocab_size), np.nan)
    for row, logprobs in zip(rows, response.logprobs, strict=True):
        row[[top.token_id for top in logprobs.top]] = [top.logprob for top in logprobs.top]
    return rows


def score_answers(server, checkpoint):
    """The server's distributions along the reference's answers, shaped as Checkpoint.logprobs().

    The prompts run together. Where the server prefers another token, it is asked to go on from the
    reference's instead, so that both always have the same history.
    """
    cases = zip(checkpoint.prompts, checkpoint.answers, strict=True)
    cases = [(prompt, answer, []) for prompt, answer in cases]
    while unfinished := [case for case in cases if len(case[2]) < len(case[1])]:
        futures = [
            server.submit(
                prompt + answer[: len(rows)],
                max_tokens=len(answer) - len(rows),
                ignore_eos=True,
                logprobs=checkpoint.vocab_size,
            )
            for prompt, answer, rows in unfinished
        ]
        for (_, answer, rows), future in zip(unfinished, futures, strict=True):
            response = future.result()
            assert len(response.token_ids) == len(answer) - len(rows)
            scored = distributions(response, checkpoint.vocab_size)
            for token, row in zip(response.token_ids, scored, strict=True):
                assert row[token] == row.max(), "a greedy token is not the likeliest"
                rows.append(row)
                if token != answer[len(rows) - 1]:
                    break
    return np.array([rows for _, _, rows in cases])


def assert_float32_agrees(server, checkpoint):
    actual = score_answers(server, checkpoint)
    assert actual.argmax(axis=-1).tolist() == checkpoint.answers
    np.testing.assert_allclose(actual, checkpoint.logprobs(), rtol=0, atol=FLOAT32_TOLERANCE)


def assert_within_twice_bfloat16_error(server, checkpoint, variant):
    error = score_answers(server, checkpoint) - checkpoint.logprobs(variant)
    assert_error_is_small(error, checkpoint.bfloat16_error[variant])


def assert_error_is_small(error, reference_error):
    """The largest error finds a wrong row or column, and the mean one a small, general fault."""
    measured = {"max": np.abs(error).max(), "rms": np.sqrt(np.square(error).mean())}
    ratios = {kind: measured[kind] / reference_error[kind] for kind in measured}
    summary = ", ".join(f"{kind} {ratio:.2f}" for kind, ratio in ratios.items())
    print(f"logit error as a multiple of the 16-bit reference's: {summary}")
    assert all(ratio <= 2 for ratio in ratios.values()), f"logit error too large: {summary}"


def assert_quantized_agrees(actual, checkpoint, variant, dtype):
    """Where activations are rounded to 8 bits, the last bit of a sum can tip one of them.

    That tips more in each later layer and position, until the error is near bfloat16's. So those
    checkpoints get bfloat16's bound in every dtype, and in float32 must also be exact at a third of
    the positions, which a scale or a shard of any other size leaves none of.
    """
    error = actual - checkpoint.logprobs(variant)
    tips = checkpoint.rounds_activations
    if dtype == "float32":
        exact = (np.abs(error).max(axis=-1) <= FLOAT32_TOLERANCE).mean()
        print(f"share of the positions within {FLOAT32_TOLERANCE}: {exact:.2f}")
        assert exact >= (1 / 3 if tips else 1), f"logit error too large: {exact:.0%} are exact"
    own = checkpoint.float16_error if dtype == "float16" and not tips else checkpoint.bfloat16_error
    assert_error_is_small(error, own[variant])


def assert_real_model_agrees(server):
    cases = REAL_MODEL_CASES.values()
    responses = server.generate_together(
        REAL_MODEL_CASES,
        max_tokens=len(next(iter(cases))["answer"]),
        logprobs=REAL_MODEL_ALTERNATIVES,
    )
    for case, response in zip(cases, responses, strict=True):
        assert response.usage.prompt_tokens == len(case["prompt"])
        assert list(response.token_ids) == case["answer"]
        assert response.text == case["text"]
        expected = np.array(case["top_logprobs"])
        rows = distributions(response, server.status().model.vocab_size)
        actual = np.take_along_axis(rows, np.array(case["top_ids"]), axis=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=FLOAT32_TOLERANCE)
        chosen = [token.logprob for token in response.logprobs]
        np.testing.assert_allclose(chosen, expected[:, 0], rtol=0, atol=FLOAT32_TOLERANCE)


def assert_ran(server, ranks, schedule, chunks, reduce="nccl"):
    """A step with fewer rows than `chunks` has one chunk to a row, and a single row is not cut."""
    assert [rank.rank for rank in server.replica().ranks] == list(range(ranks))
    assert {steps.reduce for steps in server.replica().steps} == {reduce}
    plans = set(server.plans())
    if schedule == "off":
        assert plans == {("off", 1)}
    else:
        assert (schedule, chunks) in plans
        assert plans <= {("off", 1)} | {(schedule, fewer) for fewer in range(2, chunks + 1)}
