"""One call of an accelerated model, against float64 and against transformers' own layers."""

import copy
import pickle

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from integrations.transformers.cases import Case, assert_logits, tokens
from models.published import CONFIGS, YARN
from tilewright.integrations.transformers import paged_cache
from tilewright.models.program.step import step
from tilewright.torch import accelerate, coverage


def test_logits(case):
    ids = tokens(2, 70)
    logits = case.ours(ids).logits
    assert_logits(logits, [case.exact(row) for row in ids])
    assert_logits(logits, case.stock(ids).logits)


def test_a_step_is_one_kernel_for_every_batch_and_length(case, monkeypatch):
    case.ours(tokens(1, 3))
    monkeypatch.setattr(step._tracer, "specialise", None)
    for shape in (1, 1), (3, 1), (2, 80):
        counted = coverage(case.ours, tokens(*shape))
        assert (counted.compiled, counted.others, counted.reasons) == (1, {}, [])


def test_the_prompts_are_long_enough_for_sparsity_to_show(cases):
    case, ids = cases("deepseek"), tokens(1, 70)
    dense = case.load(index_topk=70)(ids).logits
    assert (case.ours(ids).logits - dense).abs().max() > 0.1 * dense.abs().max()


@pytest.mark.parametrize("name", ["deepseek", "flash"])
def test_bfloat16_is_as_accurate_as_transformers(tmp_path, name):
    case, ids = Case(tmp_path, CONFIGS[name], "auto"), tokens(1, 70)
    exact = case.exact(ids[0])

    def error(model):
        """Of the median token, since rounding changes a few tokens' experts or keys."""
        start = model(ids[:, :35])
        steps = [model(ids[:, [t]], cache=start.cache).logits for t in range(35, 70)]
        assert start.logits.dtype == torch.bfloat16
        errors = np.abs(torch.cat([start.logits, *steps], dim=1)[0].double().numpy() - exact).max(axis=-1)
        return np.array([np.median(errors[:35]), np.median(errors[35:])]) / np.abs(exact).max()

    assert (error(case.ours) < np.minimum(1.5 * error(case.stock).max(), 0.05)).all()


def test_padding_on_either_side_or_within(case):
    ids, mask = tokens(5, 40), torch.ones(5, 40, dtype=torch.bool)
    mask[0, :9] = mask[1, 25:] = mask[2, 10:17] = mask[3] = False
    logits = case.ours(ids, attention_mask=mask.long()).logits
    assert logits.isfinite().all()
    for b in (0, 1, 2, 4):
        assert_logits(logits[b, mask[b]], case.exact(ids[b, mask[b]], mask[b].nonzero()[:, 0]))
    assert_logits(logits[:2][mask[:2]], case.stock(ids[:2], attention_mask=mask[:2]).logits[mask[:2]])


def test_positions_are_honoured(either):
    ids, positions = tokens(2, 30), torch.stack([torch.arange(30) ** 2, 131000 - 3 * torch.arange(30)])
    logits = either.ours(ids, position_ids=positions).logits
    assert_logits(logits, [either.exact(*row) for row in zip(ids, positions, strict=True)])


def test_packed_sequences_are_refused(cases):
    with pytest.raises(ValueError, match="mark packed sequences"):
        cases("flash").ours(tokens(1, 10), position_ids=torch.arange(10)[None] % 5, use_cache=False)


def test_yarn_that_scales_the_rotation(tmp_path, interpreted):
    case, ids = Case(tmp_path, CONFIGS["deepseek"] | {"rope_scaling": YARN}), tokens(1, 30)
    assert case.stock.model.rotary_emb.attention_scaling > 1.3
    assert_logits(case.ours(ids).logits, case.stock(ids).logits)


@pytest.mark.parametrize("name", ["glm", "kimi", "flash"])
def test_a_long_prompt_goes_through_in_pieces(cases, monkeypatch, name):
    monkeypatch.setattr(paged_cache, "TOKENS_AT_ONCE", 400)
    case, ids, mask = cases(name), tokens(2, 430), torch.ones(2, 430, dtype=torch.long)
    mask[0, :200] = 0
    logits = case.ours(ids, attention_mask=mask, use_cache=False).logits
    assert_logits(logits[0, 200:], case.exact(ids[0, 200:]))
    assert_logits(logits[1], case.exact(ids[1]))


def test_other_inputs_and_outputs(either):
    ids = tokens(2, 20)
    options = {
        "inputs_embeds": either.stock.model.embed_tokens(ids),
        "labels": ids,
        "output_hidden_states": True,
    }
    ours, stock = either.ours(**options), either.stock(**options)
    assert_logits(ours.loss, stock.loss)
    assert_logits(torch.stack(ours.hidden_states), torch.stack(stock.hidden_states))
    some = either.ours(ids, output_hidden_states=[1, -1]).hidden_states
    assert [state is not None for state in some] == [False, True, False, True]
    logits, *rest = either.ours(ids, logits_to_keep=1, use_cache=False, return_dict=False)
    assert_logits(logits, stock.logits[:, -1:])
    assert not rest


def test_the_weights_are_shared_and_keep_their_names(case):
    model = case.load()
    before = model.state_dict(keep_vars=True)
    assert accelerate(accelerate(model)) is model
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before)
    assert all(after[name] is weight for name, weight in before.items())


def test_a_copy_runs_on_its_own_weights(either):
    ids = tokens(1, 20)
    for model in (copy.deepcopy(either.ours), pickle.loads(pickle.dumps(either.ours))):
        assert_logits(model(ids).logits, [either.exact(ids[0])])
        model.model.norm.weight *= 2
        assert_logits(model(ids).logits, 2 * either.ours(ids).logits)


def test_biases_and_tied_embeddings(cases, interpreted):
    config, ids = cases("deepseek").load(attention_bias=True, tie_word_embeddings=True).config, tokens(1, 30)
    torch.manual_seed(0)
    stock = AutoModelForCausalLM.from_config(config)
    for name, weight in stock.named_parameters():
        if name.endswith(".bias"):
            weight.normal_(std=0.1)
    ours = accelerate(copy.deepcopy(stock))
    assert ours.lm_head.weight is ours.get_input_embeddings().weight
    assert_logits(torch.compile(ours, backend="eager")(ids).logits, stock(ids).logits)


def test_a_call_needs_no_no_grad_but_gradients_are_an_error(either):
    ids = tokens(1, 20)
    with torch.enable_grad():
        output = either.ours(ids, labels=ids)
        assert_logits(output.logits, [either.exact(ids[0])])
        for result in (output.loss, either.ours.model(ids).last_hidden_state.sum()):
            with pytest.raises(RuntimeError, match="for inference only, and has no gradients"):
                result.backward()
        with pytest.raises(ValueError, match="inputs_embeds requires grad"):
            either.ours(inputs_embeds=torch.zeros(1, 3, 144, requires_grad=True))
        output.logits[..., 0] = -torch.inf  # as samplers do


def test_the_graph_is_not_cut_at_frozen_weights(cases):
    """As in prompt tuning."""
    model, ids = accelerate(cases("deepseek").load()).requires_grad_(False), tokens(1, 20)
    with torch.enable_grad():
        assert not model(ids).logits.requires_grad
        model.enable_input_require_grads()
        with pytest.raises(RuntimeError, match="for inference only, and has no gradients"):
            model(ids).logits.sum().backward()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention_mask": torch.ones(2, 1, 5, 5)}, r"attention_mask must be \[2, 5\].*not \[2, 1, 5, 5\]"),
        ({"position_ids": torch.arange(4)[None]}, r"position_ids must be integers of \[2, 5\]"),
        ({"output_attentions": True}, "does not take output_attentions"),
        ({"cu_seq_lens_q": torch.tensor([0, 2, 5])}, "does not take cu_seq_lens_q"),
        ({"is_causal": False}, "does not take is_causal=False"),
        ({"input_ids": tokens(2, 0)}, r"one or more tokens, not \[2, 0\]"),
        ({"input_ids": None}, "exactly one of input_ids and inputs_embeds"),
    ],
)
def test_bad_arguments(cases, options, message):
    with pytest.raises(ValueError, match=message):
        cases("deepseek").ours(**{"input_ids": tokens(2, 5)} | options)


def test_only_transformers_models_are_taken():
    with pytest.raises(ValueError, match="one of transformers' models, not a Linear"):
        accelerate(torch.nn.Linear(2, 2))


def test_a_refused_model_is_unchanged(cases):
    case, ids = cases("deepseek"), tokens(1, 20)
    model = case.load()
    model.model.layers[2].self_attn.indexer.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="indexer has a hook"):
        accelerate(model)
    assert torch.equal(model(ids).logits, case.stock(ids).logits)
    with pytest.raises(ValueError, match="is on meta, but Tilewright's layers run on the CPU"):
        accelerate(model.to("meta"))
