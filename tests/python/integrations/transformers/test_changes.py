"""Hooks, adapters and other changes to a model, against transformers' own layers with the same changes."""

import copy
from functools import partial
from types import MethodType

import peft
import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.utils import parametrize, prune
from transformers import AttentionInterface

from integrations.transformers.cases import Case, assert_logits, tokens
from models.published import CONFIGS, FP8
from tilewright.integrations.transformers import paged_cache
from tilewright.torch import accelerate

MASK = torch.ones(2, 31, dtype=torch.bool)
MASK[0, :7] = False
FUSED = ("rotary_emb", "indexer", "conv1d")


def logits_of(model):
    """Of a padded prompt and then of one more token."""
    ids = tokens(2, 31)
    start = model(ids[:, :30], attention_mask=MASK[:, :30])
    step = model(ids[:, 30:], attention_mask=MASK, cache=start.cache)
    return torch.cat([start.logits, step.logits], dim=1)[MASK]


def assert_honoured(case, change, when):
    def changed(model):
        torch.manual_seed(0)
        return change(model) or model

    expected, ours = logits_of(changed(copy.deepcopy(case.stock))), copy.deepcopy(case.stock)
    assert (expected - logits_of(case.stock)).abs().max() > 1e-3 * expected.abs().max()
    if when == "after":
        logits_of(accelerate(ours))
    assert_logits(logits_of(accelerate(changed(ours)) if when == "before" else changed(ours)), expected)


@pytest.fixture(params=["before", "after"])
def when(request):
    return request.param


def ramp(x):
    """It differs from column to column, so packed tokens would give another result."""
    return x * torch.linspace(0.9, 1.1, x.shape[-2])[:, None]


def halve(module, inputs, output):
    return output / 2


@pytest.mark.parametrize("when", ["after", pytest.param("before", marks=pytest.mark.long)])
def test_every_module_that_transformers_calls_takes_hooks(case, when, monkeypatch):
    def change_output(module, inputs, output):
        if not isinstance(output, tuple):
            return ramp(output)
        first = int(len(output) == 3 and output[0].ndim == 2)  # a router's weights
        return *output[:first], ramp(output[first]), *output[first + 1 :]

    def hook(model):
        for name, module in model.named_modules():
            if name.endswith("experts.act_fn"):  # which gets the tokens in no set order
                module.register_forward_hook(halve)
            elif "." in name and not name.endswith((*FUSED, "embed_tokens")):
                module.register_forward_hook(change_output)
                module.register_forward_pre_hook(lambda _, args: args and (ramp(args[0]), *args[1:]))

    monkeypatch.setattr(paged_cache, "TOKENS_AT_ONCE", 16)
    assert_honoured(case, hook, when)


def test_changes_that_bypass_pytorchs_methods_are_noticed_after_a_call(cases, monkeypatch):
    ours, ids = copy.deepcopy(cases("deepseek").ours), tokens(1, 5)
    usual, head = ours(ids).logits, type(ours.lm_head).forward
    ours.model.norm._forward_hooks["restored"] = halve
    assert_logits(ours(ids).logits, usual / 2)
    ours.model.norm._forward_hooks.clear()
    assert_logits(ours(ids).logits, usual)
    monkeypatch.setattr(type(ours.lm_head), "forward", lambda module, x: 3 * head(module, x))
    assert_logits(ours(ids).logits, usual * 3)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Shifted(nn.Module):
    def forward(self, weight):
        return weight + 0.05


def setting(name, value):
    return lambda module: setattr(module, name, value() if callable(value) else value)


def subclass(module):
    class Louder(type(module)):
        def forward(self, *args):
            return 1.5 * super().forward(*args)

    module.__class__ = Louder


def wrap_forward(module):
    inner = module.forward
    module.forward = lambda *args: ramp(inner(*args))


def shift(name):
    return lambda module: parametrize.register_parametrization(module, name, Shifted())


def plain_function(mlp):
    del mlp.act_fn
    mlp.act_fn = torch.relu


ATTENTION = "layers.1.self_attn"
CHANGES = {
    "a norm of another kind": ("deepseek", "layers.1", setting("input_layernorm", lambda: nn.LayerNorm(144))),
    "a function for an activation": ("deepseek", "layers.0.mlp", plain_function),
    "a subclass of Linear": (
        "deepseek",
        f"{ATTENTION}.kv_b_proj",
        lambda m: setattr(m, "__class__", Doubled),
    ),
    "a subclass of a norm": ("deepseek", f"{ATTENTION}.kv_a_layernorm", subclass),
    "a subclass of the experts": ("deepseek", "layers.1.mlp.experts", subclass),
    "a subclass of the MoE": ("flash", "layers.1.mlp", subclass),
    "an instance's forward": ("flash", f"{ATTENTION}.o_norm", wrap_forward),
    "a parametrized projection": ("flash", "layers.2.self_attn.kv_b_proj", shift("weight")),
    "parametrized taps": ("flash", f"{ATTENTION}.conv1d", shift("weight")),
    "a parametrized gate": ("flash", f"{ATTENTION}.forget_gate", shift("A_log")),
    "pruning": (
        "deepseek",
        f"{ATTENTION}.kv_b_proj",
        partial(prune.l1_unstructured, name="weight", amount=0.3),
    ),
    "a bias": ("deepseek", f"{ATTENTION}.kv_b_proj", setting("bias", lambda: nn.Parameter(torch.randn(144)))),
    "an activation": ("flash", "layers.1.mlp.shared_experts", setting("act_fn", nn.GELU)),
    "the experts' activation": ("flash", "layers.2.mlp.experts", setting("act_fn", nn.Tanh)),
    "a norm": ("deepseek", ATTENTION, setting("kv_a_layernorm", lambda: nn.LayerNorm(40))),
    "the indexer's norm": ("deepseek", f"{ATTENTION}.indexer", setting("k_norm", nn.Identity)),
    "the last norm": ("deepseek", "", setting("norm", nn.Identity)),
    "no MLP": ("deepseek", "layers.0", setting("mlp", nn.Identity)),
    "a wrapped projection": (
        "flash",
        ATTENTION,
        lambda m: setattr(m, "o_proj", nn.Sequential(m.o_proj, nn.Tanh())),
    ),
    "fewer layers": ("deepseek", "", lambda m: setattr(m.config, "num_hidden_layers", 2)),
    "an epsilon": ("deepseek", f"{ATTENTION}.kv_a_layernorm", setting("variance_epsilon", 0.5)),
    "a scale": ("deepseek", ATTENTION, setting("scaling", 0.05)),
    "fewer keys": ("deepseek", f"{ATTENTION}.indexer", setting("index_topk", 5)),
    "fewer experts": ("deepseek", "layers.1.mlp.gate", setting("top_k", 2)),
    "a limit": ("flash", "layers.1.mlp.experts", setting("limit", 0.25)),
    "a bound": ("flash", f"{ATTENTION}.forget_gate", setting("lower_bound", -1.0)),
    "frequencies": ("deepseek", "rotary_emb", lambda m: m.inv_freq.mul_(0.5)),
    "RoPE's gain": ("deepseek", "rotary_emb", setting("attention_scaling", 1.25)),
}


@pytest.mark.parametrize(("name", "path", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect(cases, name, path, change, when):
    def apply(model):
        change(model.model.get_submodule(path))

    assert_honoured(cases(name), apply, when)


def adapt(model, targets="all-linear", **options):
    return peft.get_peft_model(
        model, peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False, **options)
    )


def test_adapters_take_effect(either, when):
    linear = [name for name, module in either.stock.named_modules() if isinstance(module, nn.Linear)]
    assert_honoured(either, partial(adapt, targets=linear, target_parameters=["experts.down_proj"]), when)


def test_an_adapter_can_be_turned_off_and_merged(cases):
    case = cases("deepseek")
    model = adapt(copy.deepcopy(case.ours), ["kv_b_proj", "o_proj"])
    adapted = logits_of(model)
    with model.disable_adapter():
        assert_logits(logits_of(model), logits_of(case.stock))
    assert_logits(logits_of(model.merge_and_unload()), adapted)


@pytest.mark.long
def test_changes_to_an_fp8_model(tmp_path):
    def change(model):
        model.model.layers[1].mlp.experts.act_fn = nn.GELU()
        model.model.layers[1].self_attn.kv_b_proj.register_forward_hook(halve)
        return logits_of(model)

    case = Case(tmp_path / "narrow", CONFIGS["deepseek"] | {"quantization_config": FP8})
    wide = Case(tmp_path / "wide", CONFIGS["deepseek"], tensors=case.widened())
    assert_logits(change(case.load()), change(wide.load()))


def test_references_and_handles_stay_good(cases):
    case, seen = cases("deepseek"), []
    model = case.load()
    model(tokens(1, 5), output_hidden_states=True)  # which leaves hooks of transformers' own
    mlp = model.model.layers[0].mlp
    with mlp.register_forward_hook(halve):
        accelerate(model)
    assert torch.equal(logits_of(model), logits_of(case.ours))
    mlp.register_forward_hook(lambda module, inputs, output: seen.append((module, output.shape)))
    model(tokens(2, 5))
    assert seen == [(mlp, (2, 5, 144))]


def test_drafts_from_an_early_exit_skip_the_later_layers(cases):
    case, calls = cases("deepseek"), []
    model = copy.deepcopy(case.ours)
    for number in (0, 1):
        model.model.layers[number].register_forward_hook(lambda *_, number=number: calls.append(number))
    found = model.generate(tokens(1, 9), max_new_tokens=6, assistant_early_exit=1)
    assert torch.equal(found, case.stock.generate(tokens(1, 9), max_new_tokens=6))
    assert calls.count(0) > calls.count(1) > 0


def hooked(module):
    module.register_forward_pre_hook(lambda *_: None)


REFUSED = [
    ("deepseek", "layers.1", subclass, r"layers\.1 is a .*Louder, which Tilewright cannot run"),
    ("flash", ATTENTION, subclass, r"layers\.1\.self_attn is a .*Louder"),
    ("deepseek", "", subclass, "model is a .*Louder"),
    ("deepseek", ATTENTION, wrap_forward, r"self_attn has a forward of its own"),
    ("deepseek", ATTENTION, lambda m: setattr(m, "expand_kv", MethodType(ramp, m)), "expand_kv of its own"),
    (
        "deepseek",
        "layers.1",
        lambda m: m.register_forward_pre_hook(halve, with_kwargs=True),
        "1 has a hook with_kwargs",
    ),
    ("deepseek", f"{ATTENTION}.indexer", hooked, r"layers\.1\.self_attn\.indexer has a hook"),
    ("deepseek", "rotary_emb", hooked, r"model\.rotary_emb has a hook"),
    ("deepseek", "rotary_emb", subclass, r"model\.rotary_emb is a .*Louder"),
    ("deepseek", "rotary_emb", setting("rope_type", "dynamic"), "rope_type='dynamic'"),
    (
        "deepseek",
        ATTENTION,
        lambda m: setattr(m.train(), "attention_dropout", 0.1),
        "training mode, with dropout",
    ),
    ("flash", f"{ATTENTION}.conv1d", hooked, "conv1d has a hook"),
    (
        "flash",
        f"{ATTENTION}.conv1d",
        setting("bias", lambda: nn.Parameter(torch.ones(432))),
        "conv1d has a bias",
    ),
    ("flash", ATTENTION, setting("activation", "relu"), "self_attn has activation='relu'"),
    ("flash", f"{ATTENTION}.o_norm", setting("activation", "silu"), "o_norm has activation='silu'"),
]


@pytest.mark.parametrize(("name", "path", "change", "message"), REFUSED, ids=[case[-1] for case in REFUSED])
def test_other_changes_are_refused_by_name(cases, name, path, change, message, when):
    model = copy.deepcopy(cases(name).stock if when == "before" else cases(name).ours)
    change(model.model.get_submodule(path))
    kinds = list(map(type, model.modules()))
    with pytest.raises(ValueError, match=message):
        accelerate(model) if when == "before" else model(tokens(1, 5))
    assert list(map(type, model.modules())) == kinds


def test_changes_for_all_modules_are_refused(cases, monkeypatch):
    case, ids = cases("deepseek"), tokens(1, 5)
    model = copy.deepcopy(case.ours)
    for register in (register_module_forward_hook, register_module_forward_pre_hook):
        with register(lambda *_: None), pytest.raises(ValueError, match="a global forward hook"):
            model(ids)
    for kind in (nn.Linear, type(case.stock.model.norm), type(model.model.norm)):
        with (
            monkeypatch.context() as patch,
            pytest.raises(ValueError, match=f"{kind.__name__}.forward is replaced"),
        ):
            patch.setattr(kind, "forward", lambda self, x: x)
            model(ids)
    with (
        monkeypatch.context() as patch,
        pytest.raises(ValueError, match="eager_attention_forward is replaced"),
    ):
        patch.setattr(f"{type(case.stock).__module__}.eager_attention_forward", ramp)
        model(ids)
    monkeypatch.setitem(AttentionInterface._global_mapping, "mine", ramp)
    model.config._attn_implementation = "mine"
    with pytest.raises(ValueError, match="attn_implementation='mine' cannot run"):
        model(ids)


def test_a_layer_from_another_model_is_taken_by_accelerating_again(cases):
    case = cases("deepseek")
    model = copy.deepcopy(case.ours)
    model.model.layers[1] = copy.deepcopy(case.stock.model.layers[1])
    with pytest.raises(ValueError, match=r"layers\.1 is a transformers\..*: call accelerate again"):
        model(tokens(1, 5))
    assert torch.equal(logits_of(accelerate(model)), logits_of(case.ours))


def test_a_weight_that_takes_over_pytorchs_functions_is_refused(cases):
    class Doubling(nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs or {})
            return 2 * result if function is nn.functional.linear else result

    model = copy.deepcopy(cases("deepseek").ours)
    model.model.layers[0].self_attn.o_proj.weight.__class__ = Doubling
    with pytest.raises(ValueError, match="o_proj has a weight of type Doubling"):
        model(tokens(1, 5))


def test_a_slight_change_to_the_frequencies_is_not_taken_for_rounding(cases):
    def stretch(model):
        rotary = model.model.rotary_emb
        rotary.original_inv_freq = rotary.inv_freq = rotary.inv_freq * 1.007

    assert_honoured(cases("deepseek"), stretch, "before")
