"""Traced models with recurrent layers or compressed attention, against copies that run their own code."""

import copy
import functools
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers import DynamicCache

from integrations.transformers import zoo
from integrations.transformers.zoo import assert_same_logits, prompts, small_model
from ops import recurrent
from tilewright import ops
from tilewright.integrations.transformers import paged_cache, replacing
from tilewright.torch import accelerate, coverage, replaces

IDS = prompts([75])["input_ids"]  # more than a page
GREEDY = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
INDEXER = {"index_n_heads": 23}  # with few heads, many scores would tie at 0


def deepseek_v4():
    rates = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 11}
    model = small_model(
        "deepseek_v4",
        num_hidden_layers=3,
        layer_types=["sliding_attention", *rates],
        mlp_layer_types=["hash_moe", "moe", "moe"],
        compress_rates=rates,
        partial_rotary_factor=0.5,
        hc_mult=3,
        index_topk=3,
        **INDEXER,
    )
    table = model.model.layers[0].mlp.gate.tid2eid
    table.copy_(torch.rand(len(table), 8).argsort()[:, :2])
    return model


def glm5_next():
    text = zoo.small_settings(transformers.Glm5NextTextConfig) | INDEXER
    text |= {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "indexed_attention", "indexed_attention"],
        "mlp_layer_types": ["dense", "sparse", "dense"],
        "indexer_types": ["full", "full", "shared"],
        "qk_rope_head_dim": 0,
        "index_kpool": 3,
        "index_topk": 9,
    }
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 8, "out_hidden_size": 48}
    config = transformers.Glm5NextConfig(text_config=text, vision_config=vision)
    torch.manual_seed(0)
    return zoo.randomised(transformers.Glm5NextForConditionalGeneration(config))


@functools.cache
def _stock(name):
    return globals()[name]() if name in ("deepseek_v4", "glm5_next") else small_model(name)


def pair(name):
    return accelerate(copy.deepcopy(_stock(name))), _stock(name)


def families(*usual):
    names = "deepseek_v4 glm5_next qwen3_5_text nemotron_h qwen3_5_moe_text qwen3_next granitemoehybrid jamba"
    marked = [pytest.param(name, marks=() if name in usual else pytest.mark.long) for name in names.split()]
    return pytest.mark.parametrize("name", marked)


each_kind = families("deepseek_v4", "glm5_next", "qwen3_5_text", "nemotron_h", "jamba")


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch):
    if "compiled" not in request.node.name:
        monkeypatch.setenv("TILEWRIGHT_CHECK", "1")


def same(found, expected):
    assert_same_logits([found], [expected])


def check_batch(ours, stock):
    batch = prompts((70, 2, 31))
    real = batch["attention_mask"].bool()
    same(ours(**batch).logits[real], stock(**batch).logits[real])
    found, expected = (model.generate(**batch, max_new_tokens=5, **GREEDY) for model in (ours, stock))
    same(torch.stack(found.logits), torch.stack(expected.logits))
    assert not coverage(torch.compiler.disable(ours.generate), **prompts(), max_new_tokens=2).reasons


@each_kind
def test_a_ragged_batch_past_every_window_and_top_k_is_one_kernel(name):
    check_batch(*pair(name))


@families("qwen3_5_text")
def test_compiled(name):
    check_batch(*pair(name))


@families()
def test_compiled_in_bfloat16_is_as_close_to_float32_as_transformers_is(name):
    rounded = copy.deepcopy(_stock(name)).bfloat16()
    exact, theirs = copy.deepcopy(rounded).float()(IDS).logits, rounded(IDS).logits
    errors = [(x - exact).abs().mean(-1).median() for x in (accelerate(rounded)(IDS).logits, theirs)]
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize(
    ("name", "function"),
    [("qwen3_5_text", "torch_chunk_gated_delta_rule"), ("nemotron_h", "mamba2_scan_forward")],
)
def test_against_a_float64_model_on_our_own_formulas(monkeypatch, name, function):
    def delta(q, k, v, g, beta, **_):
        out, _ = recurrent.gated_delta(*(x[0].numpy() for x in (q, k, v, g, beta)))
        return torch.from_numpy(out)[None], None

    def scan(module, x, b, c, dt, *_, **__):
        x = x[0].unflatten(1, (module.num_heads, -1))
        b, c = (each[0].unflatten(1, (module.n_groups, -1)) for each in (b, c))
        dt, a = np.logaddexp(0, (dt[0] + module.dt_bias).numpy()), -module.A_log.exp()
        return torch.from_numpy(recurrent.mamba2(x, dt, a, b, c, module.D.detach())[0]).flatten(1)[None]

    ours, stock = pair(name)
    found, wide = ours(IDS).logits, copy.deepcopy(stock).double()
    wide.set_experts_implementation("eager")
    monkeypatch.setattr(sys.modules[type(stock).__module__], function, delta if "delta" in function else scan)
    same(found, wide(IDS, use_cache=False).logits.float())


@each_kind
def test_a_cache_passes_between_our_pools_and_transformers_layers(name):
    ours, stock = pair(name)
    batch = prompts((75, 74, 40))
    ids, mask = batch.values()
    expected, cache, first = stock(**batch).logits, DynamicCache(config=stock.config), 0
    # transformers' Mamba-1 forgets its state when it gets several tokens.
    for number, stop in enumerate([3, 37, 38 if name == "jamba" else 42, 44, 45, 66, 67, 75]):
        own_code = {"output_hidden_states": True} if number % 2 == 0 else {}
        found = ours(ids[:, first:stop], attention_mask=mask[:, :stop], cache=cache, **own_code).logits
        assert isinstance(cache.layers[0], paged_cache.PagedLayers) != bool(own_code)
        real = mask[:, first:stop].bool()
        same(found[real], expected[:, first:stop][real])
        first = stop


@families("deepseek_v4", "qwen3_5_text")
def test_beam_search_reorders_the_cache(name):
    options = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 6}
    assert torch.equal(*(model.generate(IDS[:, :61], **options) for model in pair(name)))


@families("deepseek_v4", "glm5_next", "nemotron_h")
def test_drafts_are_cropped(name, monkeypatch):
    monkeypatch.setattr(paged_cache, "TOKENS_AT_ONCE", 25)
    ours, stock = pair(name)
    expected, cache = stock(IDS).logits, DynamicCache(config=stock.config)
    ours(IDS[:, :58], cache=cache)
    with pytest.raises(ValueError, match="activate_past_recording"):
        cache.crop(-1)
    cache.activate_past_recording(recurrent_states_to_keep=9)
    found = ours(torch.cat([IDS[:, 58:61], IDS[:, :7]], dim=1), cache=cache).logits
    same(found[:, :3], expected[:, 58:61])
    with pytest.raises(ValueError, match="crop the cache first"):
        ours(IDS[:, :1], cache=cache, output_hidden_states=True)
    cache.crop(-7)
    same(ours(IDS[:, 61:], cache=cache).logits, expected[:, 61:])


@families("deepseek_v4", "nemotron_h")
def test_prompt_lookup(name):
    ids, options = IDS[:, :20].repeat(1, 3), {"prompt_lookup_num_tokens": 3, "max_new_tokens": 8}
    assert torch.equal(*(model.generate(ids, **options) for model in pair(name)))


def test_windows_are_cropped_with_no_count():
    ours, stock = pair("deepseek_v4")
    cache = DynamicCache(config=stock.config)
    cache.activate_past_recording()
    ours(torch.cat([IDS[:, :61], IDS[:, :7]], dim=1), cache=cache)
    cache.crop(-7)
    same(ours(IDS[:, 61:], cache=cache).logits, stock(IDS).logits[:, 61:])


def test_an_adapter_on_a_matrix_that_a_replacement_reads_is_left_to_the_models_code():
    config = peft.LoraConfig(target_modules=["kv_b_proj"], init_lora_weights=False)
    stock = peft.get_peft_model(copy.deepcopy(_stock("glm5_next")), config).eval()
    ours = accelerate(copy.deepcopy(stock))
    same(ours(IDS).logits, stock(IDS).logits)
    assert "in place of a plain Linear" in coverage(ours, IDS).reasons[0]


def test_a_function_of_the_same_name_with_other_code_is_not_replaced(monkeypatch):
    from transformers.models.qwen3_next import modeling_qwen3_next as modeling

    monkeypatch.setattr(modeling.l2norm, "__code__", (lambda x, dim=-1, eps=0: x / 3).__code__)
    ours, stock = pair("qwen3_next")
    same(ours(IDS).logits, stock(IDS).logits)
    assert coverage(ours, IDS).reasons


@pytest.fixture
def guide(monkeypatch):
    """Runs the page's code as a module, after an edit."""
    page = (Path(__file__).parents[4] / "docs" / "new-architecture.md").read_text()
    code, module = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), ModuleType("guide")
    monkeypatch.setitem(sys.modules, "guide", module)
    yield lambda old="", new="": exec(code.replace(old, new), vars(module)) or module
    replacing.OTHERS.clear()


def test_the_guides_replacement_takes_the_place_of_ours(guide):
    assert not coverage((module := guide()).model, module.ids).reasons
    with pytest.raises(AssertionError, match="not close"):
        guide("+ d[:, None] * x", "- d[:, None] * x")


def test_a_rule_that_cannot_be_kept_leaves_the_model_to_its_own_code(guide):
    with pytest.raises(AssertionError):
        guide("mamba2, *inputs,", "lambda *x: mamba2(*x), *inputs,")
    module = sys.modules["guide"]
    assert "pickle" in coverage(module.model, module.ids).reasons[0]


def test_a_class_is_replaced_by_a_call_of_a_kernel(guide):
    ours, stock = pair("llama")
    ours(IDS)

    @replaces(type(stock.model.norm))
    def doubled(step, module, x):
        return 2 * step.call(ops.rms_norm, x, module.weight, eps=module.variance_epsilon, like=x)

    changed = copy.deepcopy(stock)
    for name, weight in changed.named_parameters():
        weight *= 2 if "norm" in name else 1
    same(ours(IDS).logits, changed(IDS).logits)


def test_replaces_refuses_what_it_cannot_find():
    for targets in (), (3,), ("forward",):
        with pytest.raises(TypeError, match="replaces"):
            replaces(*targets)
    with pytest.raises(ValueError, match=r"cannot find .*LlamaMlp"):
        replaces("transformers.models.llama.modeling_llama.LlamaMlp")(same)
