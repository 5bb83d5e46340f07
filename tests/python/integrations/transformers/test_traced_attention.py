"""Traced models whose attention, cache or positions are not Llama's, against copies that are not traced."""

import copy
import pickle

import peft
import pytest
import torch
import transformers
from transformers import DynamicCache
from transformers.models.llama.modeling_llama import LlamaAttention, repeat_kv

from integrations.transformers.test_traced import IDS, interpreted, pair, reasons, same  # noqa: F401
from integrations.transformers.zoo import assert_same_logits, logits_of, prompts, small_model
from tilewright.torch import accelerate


def in_pieces(model, batch, cache, start, stop, **options):
    ids, mask = batch["input_ids"][:, start:stop], batch["attention_mask"][:, :stop]
    return model(ids, attention_mask=mask, cache=cache, **options).logits


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("deepseek_v2", {"num_hidden_layers": 1}),  # a latent cache, and complex numbers
        # Its own attention, and positions from the cache.
        pytest.param("roformer", {"num_hidden_layers": 1}, marks=pytest.mark.long),
        ("bloom", {}),  # ALiBi
        pytest.param("diffllama", {"num_hidden_layers": 1}, marks=pytest.mark.long),  # values of other heads
    ],
)
def test_compiled_with_padding_and_a_cache_that_passes_both_ways(monkeypatch, model_type, changes):
    ours, stock = pair(model_type, **changes)
    batch, cache, logits = prompts((14, 11)), DynamicCache(config=stock.config), []
    for model, start, stop, options in (
        (stock, 0, 6, {}),
        (ours, 6, 9, {}),
        (ours, 9, 10, {}),
        (ours, 10, 12, {"output_hidden_states": True}),
        (ours, 12, 14, {}),
    ):
        with monkeypatch.context() as patches:
            if options:  # or else each linear layer would be compiled too
                patches.setenv("TILEWRIGHT_CHECK", "1")
            logits.append(in_pieces(model, batch, cache, start, stop, **options))
        assert hasattr(cache.layers[0], "sequences") == (model is ours and not options)
    expected, real = stock(**batch).logits, batch["attention_mask"].bool()
    same(torch.cat(logits[1:], dim=1), expected[:, 6:])
    same(ours(**batch).logits[real], expected[real])


@pytest.mark.parametrize("model_type", ["bloom", "minicpm3"])
def test_bfloat16_is_about_as_close_to_float32_as_in_transformers(model_type):
    stock = small_model(model_type).bfloat16()
    ours, exact = accelerate(copy.deepcopy(stock)), copy.deepcopy(stock).float()(IDS).logits
    found, theirs = ((model(IDS).logits - exact).norm() for model in (ours, stock))
    assert found < 1.25 * theirs and not reasons(ours)


def test_a_latent_cache_stays_latent_until_an_adapter_changes_its_keys():
    ours, stock = pair("deepseek_v3")
    pools = ours(IDS).cache.layers[0].sequences.caches
    assert [[pool.shape[2:] for pool in layer] for layer in pools] == [[(24 + 4,)]] * 2

    def adapted(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=2, target_modules=["kv_b_proj"], init_lora_weights=False)
        return peft.get_peft_model(model, config).eval()

    ours, stock = adapted(ours), adapted(stock)
    same(ours(IDS).logits, stock(IDS).logits)
    assert "other keys and values" in reasons(ours)[0]


def test_positions_from_the_cache_count_padding_anywhere():
    ours, stock = pair("bart")
    batch = prompts((9, 9))
    batch["attention_mask"][1, 3:5] = 0
    real = batch["attention_mask"].bool()
    same(ours(**batch).logits[real], stock(**batch).logits[real])
    assert not reasons(ours, **batch)


def test_alibi_leaves_gaps_and_lengths_past_its_table_to_the_model():
    ours, stock = pair("mpt")
    gaps = prompts((9, 9))
    gaps["attention_mask"][1, 3:5] = 0
    for batch, reason in (prompts(), ""), (gaps, "between tokens"), (prompts((64,)), "more than 63 columns"):
        real = batch["attention_mask"].bool()
        same(ours(**batch).logits[real], stock(**batch).logits[real])
        assert [reason in each for each in reasons(ours, **batch)] == [True] * bool(reason)


def test_alibi_may_be_in_the_mask():
    ours, stock = pair("falcon", alibi=True)
    assert_same_logits(logits_of(ours), logits_of(stock))
    assert not reasons(ours)


def test_a_cache_that_lets_go_of_visible_keys_stays_with_pytorch():
    ours, stock = pair("moshi")
    assert_same_logits(logits_of(ours), logits_of(stock))
    assert "lets go of keys" in reasons(ours)[0]

    sliding, batch, logits = small_model("mistral").config, prompts(), []
    for model in pair():
        cache = DynamicCache(config=sliding)
        logits.append([in_pieces(model, batch, cache, *span)[:, -1] for span in ((0, 8), (8, 9))])
    assert_same_logits(*logits)


def test_a_sliding_cache_with_gaps_is_not_taken_over():
    (ours, stock), batch, logits = pair("mistral"), prompts((9, 9)), []
    batch["attention_mask"][1, 5:7] = 0
    for model in ours, stock:
        cache = DynamicCache(config=stock.config)
        in_pieces(stock, batch, cache, 0, 8)
        logits.append(in_pieces(model, batch, cache, 8, 9))
    same(*logits)


def test_every_layer_of_our_cache_has_its_length():
    ours, _ = pair()
    cache = ours(IDS).cache
    for other in copy.deepcopy(cache), pickle.loads(pickle.dumps(cache)):
        other.crop(-2)
        assert (other.get_seq_length(1), cache.get_seq_length(layer_idx=1)) == (7, 9)
    ours(IDS, cache=cache, output_hidden_states=True)
    assert cache.get_seq_length(1) == 18


@pytest.mark.parametrize("kind", ["longrope", "dynamic"])
def test_rope_that_changes_with_the_length(kind):
    factors = {"short_factor": [1.5] * 6, "long_factor": [4.0] * 6, "original_max_position_embeddings": 8}
    rope = {"rope_type": kind, "rope_theta": 1e4, "factor": 2.0} | (factors if kind == "longrope" else {})
    ours, stock = pair(rope_parameters=rope, max_position_embeddings=16 if kind == "longrope" else 8)
    for length in 8, 9, 7, 8:
        batch = prompts((length,))
        assert kind == "dynamic" or not reasons(ours, **batch)
        same(ours(**batch).logits, stock(**batch).logits)
        assert bool(reasons(ours, **batch)) == (kind == "dynamic" and length > 8)
    assert_same_logits(logits_of(ours), logits_of(stock))


class OwnAttention(LlamaAttention):
    def forward(self, hidden_states, attention_mask, cache, **_):
        q, k, v = (
            project(hidden_states).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        past, change = cache.get_seq_length(self.layer_idx), self.change
        k, v = cache.update(k, v, self.layer_idx)
        k, v = (x.repeat(1, 2, 1, 1) if change == "heads" else repeat_kv(x, 2) for x in (k, v))
        if change == "keys":
            k = torch.cat([k[..., 1:], k[..., :1]], dim=-1)
        if change == "length":
            q = q * (torch.ones(1) + (past + q.shape[2]))
        scores = q @ k.mT * 0.3
        if change == "bias":
            scores = scores + torch.arange(k.shape[2]).clamp(max=100) * 0.1
        if change == "cap":
            scores = scores.clamp(max=0.5)
        weights = (scores if change == "mask" else scores + attention_mask).softmax(-1)
        return self.o_proj((weights @ v).transpose(1, 2).flatten(2)), None


class Own(transformers.LlamaForCausalLM):
    """A new architecture, whose file is modelling code."""


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("", ""),
        ("heads", ""),
        ("keys", "other keys and values"),
        ("length", "more than positions"),
        ("bias", "other than ALiBi"),
        ("cap", "is not softmax"),
        ("mask", "neither causal"),
    ],
)
def test_own_attention_is_one_kernel_only_if_it_is_the_usual_one(change, reason):
    stock = small_model("llama", attn_implementation="eager", num_hidden_layers=1)
    attention = stock.model.layers[0].self_attn
    stock.__class__, attention.__class__, attention.change = Own, OwnAttention, change
    ours = accelerate(copy.deepcopy(stock))
    assert_same_logits(logits_of(ours), logits_of(stock))
    assert [reason in each for each in reasons(ours)] == [True] * bool(reason)
