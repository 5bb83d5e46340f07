"""Asks a server for tokens, and checks them against float64."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np


class Reply(NamedTuple):
    prompt: list[int]
    ids: list[int]
    logprobs: list[float]
    best: list[dict[str, float]]
    cached: int


def request(server, prompt, count, extra=None, **options):
    options = {"temperature": 0, "logprobs": 3, "max_tokens": count} | options
    extra = {"ignore_eos": True} | (extra or {})
    return server.client.completions.create(model="model", prompt=prompt, extra_body=extra, **options)


def ask(server, prompt, count, extra=None, **options):
    answer = request(server, prompt, count, extra, **options)
    parts = list(answer) if options.get("stream") else [answer]
    given = [part.choices[0].logprobs for part in parts if part.choices and part.choices[0].logprobs]
    details = parts[-1].usage and parts[-1].usage.prompt_tokens_details
    return Reply(
        prompt,
        [int(token.strip()[1:]) for part in given for token in part.tokens],
        [value for part in given for value in part.token_logprobs],
        [best for part in given for best in part.top_logprobs],
        details.cached_tokens if details else 0,
    )


def together(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def expected_for(server, reply):
    return server.checkpoint.log_probabilities(reply.prompt + reply.ids)[len(reply.prompt) - 1 : -1]


def check(server, reply, count, greedy=True):
    assert len(reply.ids) == len(reply.best) == count
    expected = expected_for(server, reply)
    chosen = expected[np.arange(count), reply.ids]
    errors = [*(reply.logprobs - chosen)]
    for row, best in zip(expected, reply.best, strict=True):
        errors += [value - row[int(token.strip()[1:])] for token, value in best.items()]
    if "float32" in server.setup.features:
        assert np.abs(errors).max() < 1e-4
        assert not greedy or reply.ids == expected.argmax(1).tolist()
    else:  # bfloat16 rounds a logit of 3 by up to 0.008, and now and then turns a close choice of experts
        assert np.median(np.abs(errors)) < 0.02 and np.abs(errors).max() < 0.3
        assert not greedy or (expected.max(1) - chosen).max() < 0.3
