"""What a client sees of either engine. The indexer keeps 12 keys, and a step has at most 256 tokens."""

import re
import time
from functools import partial

import numpy as np
import openai
import pytest
import torch

from serving.checkpoints import END, prompt, text
from serving.replies import ask, check, expected_for, request, together
from serving.servers import run
from serving.setups import DRAFTS

PREEMPTIONS = {"vllm": "num_preemptions_total", "sglang": "num_retracted_requests_total"}
RUNNING = {"vllm": "num_requests_running", "sglang": "num_running_reqs"}
needs = pytest.mark.needs


def test_it_listens_only_on_loopback(server):
    assert server.listeners() == {"127.0.0.1"}


def test_the_kernels_keep_their_threads_when_the_engine_cuts_pytorchs(server):
    script = "import torch, tilewright; print(tilewright.get_num_threads())"
    is_limited = "OMP_NUM_THREADS" not in server.setup.environment
    expected = "1" if is_limited else run(server.engine, "python", "-c", script, OMP_NUM_THREADS=None)[1]
    assert re.findall(r"run on (\d+) thread", server.log.read_text()) == expected.split()[-1:]


def test_concurrent_requests_of_mixed_lengths_match_float64(server):
    lengths = [1, 2, 7, 11, 13, 40, 130, 200, 257, 600]
    calls = [
        partial(ask, server, prompt(n), 10 + n % 7, stream=n % 2 == 0, logprobs=1 + n % 4) for n in lengths
    ]
    for reply in together(calls):
        check(server, reply, 10 + len(reply.prompt) % 7)


@needs("float32")
def test_greedy_tokens_are_those_of_generate(server):
    ids = prompt(30, seed=1)
    made = server.checkpoint.model.generate(torch.tensor([ids]), max_new_tokens=20, do_sample=False)
    assert ask(server, ids, 20).ids == made[0, 30:].tolist()


def test_a_chat_streams(server):
    if server.setup.checkpoint == "gpt_oss":
        pytest.skip("vLLM renders its chats in the published vocabulary")
    messages = [{"role": "user", "content": text(prompt(20))}]
    chat = partial(server.client.chat.completions.create, model="model", messages=messages, temperature=0)
    chat = partial(chat, max_completion_tokens=40, extra_body={"ignore_eos": True})
    pieces = [piece.choices[0].delta.content or "" for piece in chat(stream=True)]
    assert "".join(pieces) == chat().choices[0].message.content
    assert len("".join(pieces).split()) > 30


@needs("float32")
def test_requests_that_outgrow_the_cache_are_preempted_and_finish(server):
    before = server.metric(PREEMPTIONS[server.engine])
    unknown = {"ignore_eos": False}  # or else SGLang would know the lengths, and admit only what fits
    for reply in together([partial(ask, server, prompt(100, seed), 300, unknown) for seed in range(4)]):
        check(server, reply, 300)
    assert server.metric(PREEMPTIONS[server.engine]) > before


@needs("prefixes")
def test_a_shared_prefix_is_reused(server):
    shared = prompt(530, seed=2)
    assert ask(server, shared, 2).cached == 0
    for own in ([], prompt(9), prompt(70)):
        reply = ask(server, shared + own, 8)
        assert reply.cached >= 256
        check(server, reply, 8)


@needs("prefixes", "float32")
def test_requests_that_arrive_together_share_a_new_prefix(server):
    shared = prompt(200, seed=8)
    prompts = [shared + prompt(count) for count in (1, 2, 20)]
    with request(server, prompt(3, seed=8), 200, stream=True) as busy:  # so that one step takes them all
        next(iter(busy))
        choices = request(server, prompts, 1).choices
    for ids, choice in zip(prompts, choices, strict=True):
        expected = server.checkpoint.log_probabilities(ids)[-1].max()
        assert choice.logprobs.token_logprobs == pytest.approx([expected], abs=1e-4)


@needs("prefixes")
@pytest.mark.parametrize("length", [230, 231, 232])
def test_a_later_turn_reuses_what_was_generated(server, length):
    first = ask(server, prompt(length, seed=3), 45)
    reply = ask(server, first.prompt + first.ids + prompt(5), 8)
    assert reply.cached >= 256
    check(server, reply, 8)


def test_a_client_that_disconnects_harms_no_other(server):
    def leave(length):
        with request(server, prompt(length, seed=4), 700 - length, stream=True) as stream:
            next(iter(stream))

    staying = [partial(ask, server, prompt(n, seed=5), 60) for n in (5, 50)]
    for reply in together([partial(leave, 20), *staying, partial(leave, 300)])[1:3]:
        check(server, reply, 60)
    check(server, ask(server, prompt(20, seed=4), 5), 5)
    deadline = time.monotonic() + 60
    while server.metric(RUNNING[server.engine]):
        assert time.monotonic() < deadline


@needs("float32")
def test_a_request_may_fill_the_context_but_not_pass_it(server):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        ask(server, prompt(769), 1)
    count = {"vllm": 18, "sglang": 12}[server.engine]
    check(server, ask(server, prompt(750), count), count)


def test_a_token_outside_the_vocabulary_is_refused(server):
    with pytest.raises(openai.BadRequestError, match=r"97.* vocabulary"):
        ask(server, [3, 97, 5], 1)
    assert len(ask(server, [3, 96, 5], 2).ids) == 2


@needs("float32")
def test_the_prompt_has_log_probabilities(server):
    ids = prompt(300, seed=6)
    given = request(server, ids, 1, echo=True).choices[0].logprobs.token_logprobs
    expected = server.checkpoint.log_probabilities(ids)[np.arange(299), ids[1:]]
    np.testing.assert_allclose(given[1:300], expected, atol=1e-4)


@needs("float32")
def test_sampling_follows_the_distribution(server):
    replies = together(
        [partial(ask, server, prompt(9, seed), 60, temperature=0.7, seed=seed) for seed in range(4)]
    )
    surprise = variance = 0
    for reply in replies:
        check(server, reply, 60, greedy=False)
        logs = torch.from_numpy(expected_for(server, reply) / 0.7).log_softmax(1)
        mean = (logs.exp() * logs).sum(1)
        surprise += (logs[range(60), reply.ids] - mean).sum()
        variance += ((logs.exp() * logs**2).sum(1) - mean**2).sum()
    assert abs(surprise) < 4.5 * variance**0.5


@needs("float32")
def test_top_k_bias_and_penalties_apply_to_each_token(server):
    narrow = ask(server, prompt(10), 30, {"top_k": 2}, temperature=1, seed=0)
    ranks = (-expected_for(server, narrow)).argsort().argsort()[range(30), narrow.ids]
    assert set(ranks) == {0, 1}

    steered = ask(server, prompt(10), 30, frequency_penalty=0.3, logit_bias={"7": 1.5})
    scores = expected_for(server, steered)
    scores[:, 7] += 1.5
    for i, token in enumerate(steered.ids):
        scores[i + 1 :, token] -= 0.3
    assert steered.ids == scores.argmax(1).tolist()


@needs("float32")
def test_other_sampling_options_run_side_by_side(server):
    extras = [{"top_p": 0.5}, {"min_p": 0.2}, {"repetition_penalty": 1.5}, {"presence_penalty": 1}, {"n": 2}]
    extras += [extra | {"seed": 1} for extra in extras]
    answers = together([partial(request, server, prompt(8), 12, extra, temperature=0.8) for extra in extras])
    assert [answer.usage.completion_tokens for answer in answers] == [12, 12, 12, 12, 24] * 2
    assert (
        answers[5].choices[0].text
        == request(server, prompt(8), 12, extras[5], temperature=0.8).choices[0].text
    )


@needs("float32")
def test_the_end_token_waits_for_min_tokens(server):
    extra = {"ignore_eos": False, "min_tokens": 6}
    answer = request(server, prompt(10), 30, extra, logit_bias={str(END): 50})
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (7, "stop")


@needs("float32")
def test_a_grammar_binds_only_its_own_request(server):
    pattern = "(t[2-4][0-9]?)+"
    extra = {"vllm": {"structured_outputs": {"regex": pattern}}, "sglang": {"regex": pattern}}[server.engine]
    biased = {"logit_bias": {str(END): -50}}
    bound, free = together([partial(ask, server, prompt(12), 30, own, **biased) for own in (extra, None)])
    allowed = [2, 3, 4, *range(20, 50)]
    assert bound.ids == [allowed[i] for i in expected_for(server, bound)[:, allowed].argmax(1)]
    assert free.ids == (1 + expected_for(server, free)[:, 1:].argmax(1)).tolist() != bound.ids


@needs("drafts")
def test_drafts_are_those_of_the_mtp_layer_in_float64(server):
    name = "spec_decode_num_accepted_tokens_total"
    before, reply = server.metric(name), ask(server, prompt(270, seed=7), 40)
    steps = server.checkpoint.accepted_drafts(reply.prompt + reply.ids, 270, DRAFTS)
    assert set(steps) == set(range(DRAFTS + 1))
    assert (
        sum(steps) <= server.metric(name) - before <= sum(steps[:-1]) + DRAFTS
    )  # the last may go on further
