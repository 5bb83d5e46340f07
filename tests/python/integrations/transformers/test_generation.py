"""`generate`, and what it and its users do with a cache."""

import copy

import pytest
import torch
from transformers import DynamicCache

from integrations.transformers.cases import assert_logits, tokens


def test_greedy_on_a_left_padded_batch(case):
    ids, mask = tokens(2, 60), torch.ones(2, 60, dtype=torch.long)
    mask[0, :21] = 0
    options = {
        "attention_mask": mask,
        "max_new_tokens": 8,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    ours = case.ours.generate(ids, **options)
    assert torch.equal(ours.sequences, case.stock.generate(ids, **options).sequences)
    for b, first in enumerate([21, 0]):
        assert_logits(torch.stack(ours.logits)[:, b], case.exact(ours.sequences[b, first:-1])[-8:])


def test_greedy_on_a_right_padded_batch(either):
    ids, mask = tokens(2, 30), torch.ones(2, 30, dtype=torch.long)
    mask[0, 17:] = 0
    ours = either.ours.generate(ids, attention_mask=mask, max_new_tokens=6)
    for b, length in enumerate([17, 30]):
        assert torch.equal(ours[b, -6:], either.stock.generate(ids[[b], :length], max_new_tokens=6)[0, -6:])


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 3},
        {"use_cache": False},
        {"prefill_chunk_size": 25},
    ],
    ids=str,
)
def test_other_ways_to_generate(either, options):
    def generate(model):
        torch.manual_seed(0)
        return model.generate(tokens(2, 60), max_new_tokens=8, **options)

    assert torch.equal(generate(either.ours), generate(either.stock))


def test_drafts_are_rolled_back(either, cases):
    ids = torch.cat([torch.arange(1, 97), tokens(4)])[None]  # every token has a continuation to look up
    plain = either.stock.generate(ids, max_new_tokens=12)
    for options in (
        {"prompt_lookup_num_tokens": 4},
        {"assistant_model": cases("tiny").ours},
        {"assistant_model": copy.deepcopy(either.ours)},
    ):
        assert torch.equal(either.ours.generate(ids, max_new_tokens=12, **options), plain)


def test_generation_continues_from_its_cache(either):
    first = either.ours.generate(tokens(1, 30), max_new_tokens=4, return_dict_in_generate=True)
    ids = torch.cat([first.sequences, tokens(1, 11, seed=1)], dim=1)
    ours = either.ours.generate(ids, cache=first.cache, max_new_tokens=5)
    assert torch.equal(ours, either.stock.generate(ids, max_new_tokens=5))
    assert first.cache.get_seq_length() == 49


def test_continuing_with_any_number_of_tokens(case):
    ids, cache = tokens(2, 140), DynamicCache(config=case.ours.config)
    with torch.inference_mode():
        start = case.ours(ids[:, :2], cache=cache).logits
    parts = [case.ours(part, cache=cache).logits for part in ids[:, 2:].split([1, 3, 57, 1, 1, 75], dim=1)]
    assert_logits(torch.cat([start, *parts], dim=1), [case.exact(row) for row in ids])


def test_continuing_from_a_cache_of_transformers_own(case):
    ids, mask = tokens(2, 75), torch.ones(2, 75, dtype=torch.bool)
    mask[0, :9] = False
    cache = case.stock(ids[:, :70], attention_mask=mask[:, :70]).cache
    logits = case.ours(ids[:, 70:], attention_mask=mask, cache=cache).logits
    assert_logits(logits, [case.exact(ids[b, mask[b]])[-5:] for b in range(2)])


def test_copies_of_a_request_part_ways(either):
    ids, endings = tokens(2, 70), tokens(3, 5, seed=1)
    cache = either.ours(ids).cache
    saved = copy.deepcopy(cache)
    cache.batch_repeat_interleave(2)
    cache.reorder_cache(torch.tensor([3, 0, 2, 1]))
    cache.batch_select_indices(torch.tensor([0, 1, 2]))
    logits = torch.cat(
        [either.ours(part, cache=cache).logits for part in endings.split([2, 3], dim=1)], dim=1
    )
    assert_logits(logits, [either.exact(row)[70:] for row in torch.cat([ids[[1, 0, 1]], endings], dim=1)])
    assert_logits(
        either.ours(endings[[1, 0]], cache=saved).logits,
        either.ours(torch.cat([ids, endings[[1, 0]]], dim=1)).logits[:, 70:],
    )


def test_cropping_a_padded_batch(either):
    ids, mask, cache = (
        tokens(2, 68),
        torch.ones(2, 68, dtype=torch.bool),
        DynamicCache(config=either.ours.config),
    )
    mask[0, 64:] = False
    cache.activate_past_recording(recurrent_states_to_keep=7)
    either.ours(ids, attention_mask=mask, cache=cache)
    cache.batch_repeat_interleave(2)
    cache.crop(-7)
    endings = tokens(4, 6, seed=1)
    whole = torch.cat([ids[[0, 0, 1, 1], :61], endings], dim=1)
    assert_logits(either.ours(endings, cache=cache).logits, [either.exact(row)[61:] for row in whole])


def test_a_state_that_was_not_recorded_cannot_be_restored(cases):
    case, ids = cases("flash"), tokens(1, 20)
    cache = case.ours(ids[:, :15]).cache
    with pytest.raises(ValueError, match="activate_past_recording"):
        cache.crop(-1)
    assert_logits(case.ours(ids[:, 15:], cache=cache).logits[0], case.exact(ids[0])[15:])
    cache.reset()
    assert_logits(case.ours(ids, cache=cache).logits[0], case.exact(ids[0]))


def test_the_cache_is_latent_and_is_seldom_moved(cases):
    model, ids = cases("deepseek").ours, tokens(1, 260)
    cache, buffers = model(ids[:, :130]).cache, []
    for t in range(130, 260):
        model(ids[:, [t]], cache=cache)
        rows, keys = cache.layers[0].sequences.caches[0]
        buffers.append(rows)
    assert len(set(map(id, buffers))) == 2
    assert (rows.shape[-1], keys.shape[-1]) == (40 + 16, 32)


def test_beams_share_their_prompt(cases):
    model = cases("deepseek").ours
    cache = model(tokens(1, 640)).cache
    cache.batch_repeat_interleave(4)
    for step in range(20):
        model(tokens(4, 1, seed=step), cache=cache)
        cache.reorder_cache(torch.tensor([1, 1, 0, 2]))
    assert len(cache.layers[0].sequences.caches[0][0]) <= 20  # pages, of which the prompt has 10


def test_misuse_of_a_cache(cases):
    case, ids = cases("deepseek"), tokens(2, 5)
    cache = case.ours(ids).cache
    hidden = torch.ones(2, 10).index_fill(1, torch.tensor(0), 0)
    for call, message in [
        (lambda: case.ours(ids[:1], cache=cache), "holds a batch of 2, but the input is one of 1"),
        (lambda: case.ours(ids, attention_mask=hidden, cache=cache), "differs, for cached tokens"),
        (lambda: cache.crop(3), "minus the number of tokens"),
        (lambda: case.stock(ids, cache=cache), "filled by an accelerated model"),
        (lambda: cases("flash").ours(ids, cache=cache), "filled by a model with other layers"),
        (lambda: case.ours(ids[:1], cache=case.stock(ids).cache), "holds a batch of 2"),
        (
            lambda: case.ours.generate(ids, max_new_tokens=2, cache_implementation="static"),
            "not a StaticCache",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_an_interrupted_call_spoils_its_cache(cases):
    def interrupt(*_):
        raise KeyboardInterrupt

    model, ids = cases("flash").ours, tokens(1, 5)
    cache = model(ids).cache
    with model.model.layers[1].register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        model(ids, cache=cache)
    with pytest.raises(ValueError, match="failed part of the way through"):
        model(ids, cache=cache)


def test_the_mtp_layer_is_refused(cases):
    with pytest.raises(ValueError, match="does not take use_mtp"):
        cases("flash").ours.generate(tokens(1, 5), max_new_tokens=3, use_mtp=True)
