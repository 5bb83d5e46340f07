"""What the engines share, without an engine: building the model, loading it, and steps of mixed requests."""

import random
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig

import tilewright.torch  # noqa: F401 (for Ling's config)
from models import formulas, published
from models.published import CONFIGS, random_tensors
from support import assert_close
from tilewright.models.decoder import Decoder
from tilewright.models.layers import check_config
from tilewright.models.step import Memory, Step
from tilewright.models.weights import load_weights

EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"
FP8 = CONFIGS["deepseek"] | {"quantization_config": published.FP8}

LING = CONFIGS["flash"] | {"kda_lower_bound": None}
POWERS = CONFIGS["tiny"] | {
    "quantization_config": published.FP8 | {"scale_fmt": "ue8m0"},
    "rms_norm_eps": 1e-2,
}


def prompt(length, seed=0):
    return torch.randint(1, 97, [length], generator=torch.Generator().manual_seed(seed)).tolist()


@pytest.fixture
def build(tmp_path):
    def build(config, tensors=None, **options):
        tensors = tensors or random_tensors(config)
        published.write(tmp_path, config, tensors)
        decoder = Decoder(AutoConfig.from_pretrained(tmp_path), torch.float32, **options)
        load_weights(decoder, random.Random(0).sample(list(tensors.items()), len(tensors)))
        return decoder

    return build


def run(decoder, pieces):
    """The logits of two requests, which get these numbers of tokens in each step."""
    ids = [prompt(sum(counts), seed) for seed, counts in enumerate(zip(*pieces, strict=True))]
    layers = [block.self_attn for block in decoder.blocks]
    caches = [
        [x.new_zeros(8, *x.shape[1:]) for x in layer.empty_caches(64, torch.float32)] for layer in layers
    ]
    table, logits = torch.tensor([[5, 1, 7, 2], [3, 0, 6, 4]]), [torch.empty(0, 97)] * 2
    for counts in pieces:
        step = Step(counts, [len(done) + count for done, count in zip(logits, counts, strict=True)])
        batches = {False: step.in_pages(table, 64), True: step.in_slots(table[:, :1])}
        memories = [Memory(own, batches[layer.recurrent]) for layer, own in zip(layers, caches, strict=True)]
        new = torch.tensor([id for b in (0, 1) for id in ids[b][len(logits[b]) : step.lengths[b]]])
        made = decoder.lm_head(decoder(decoder.model.embed_tokens(new), memories)).split(counts)
        logits = [torch.cat(pair) for pair in zip(logits, made, strict=True)]
    return zip(ids, logits, strict=True)


@pytest.mark.parametrize(
    "config",
    [pytest.param(FP8, marks=pytest.mark.long), LING, POWERS],
    ids=["fp8", "ling", "e8m0 scales and an epsilon"],
)
def test_mixed_steps_match_float64(build, config):
    tensors = random_tensors(config)
    for ids, logits in run(build(config, tensors), [(1, 20), (200, 1), (3, 2), (1, 9)]):
        assert_close(logits.numpy(), formulas.logits(config, tensors, torch.tensor(ids)), tolerance=2e-5)


def test_a_request_reads_pages_that_a_later_one_fills_in_the_same_step(build):
    decoder, ids = build(FP8), torch.tensor(prompt(70))
    batch = Step([6, 200], [70, 200]).in_pages(torch.tensor([[0, 4, 0, 0], [0, 1, 2, 3]]), 64)
    empty = [block.self_attn.empty_caches(64, torch.float32) for block in decoder.blocks]
    memories = [Memory([x.new_zeros(5, *x.shape[1:]) for x in own], batch) for own in empty]
    hidden = decoder(
        decoder.model.embed_tokens(torch.cat([ids[64:], ids, torch.tensor(prompt(130))])), memories
    )
    assert_close(hidden[:6].numpy(), hidden[70:76].numpy(), tolerance=2e-5)


def test_fp8_weights_stay_narrow(build):
    layer = build(FP8).blocks[1]
    for weight in (layer.mlp.experts.gate_up_proj, layer.self_attn.o_proj.weight):
        assert sum(part.nbytes for part in weight.parts) < 1.01 * weight.numel()


@pytest.mark.parametrize(
    "yarn", [{}, {"mscale": 0.7, "mscale_all_dim": 1.3}, {"attention_factor": 1.1}], ids=str
)
def test_yarn_scales_as_in_transformers(build, tmp_path, yarn):
    from transformers import AutoModelForCausalLM

    ours = build(CONFIGS["deepseek"] | {"rope_scaling": published.YARN | yarn}).blocks[0].self_attn
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path).model
    expected = theirs.layers[0].self_attn.scaling, theirs.rotary_emb.attention_scaling
    assert (ours.scaling, ours.rotary.gain) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({EXPERT: None, f"{EXPERT}_scale_inv": None}, f"lacks 1 tensor, such as {EXPERT}"),
        ({EXPERT: None}, f"{EXPERT} cannot be read as fp8: it has no values"),
        ({f"{EXPERT}_scale_inv": None}, f"{EXPERT} cannot be read as fp8: it has no scales"),
        ({f"{EXPERT}_scale_inv": torch.ones(1, 2)}, r"scales are \[1, 2\], but should be \[2, 2\]"),
        ({EXPERT: torch.ones(136, 144)}, f"{EXPERT} is not quantised, but has scales"),
        ({f"{EXPERT}_scale_inv": torch.ones(2, 2, dtype=torch.uint8)}, f"{EXPERT} is not quantised as .* is"),
        ({EXPERT: torch.ones(136, 144, dtype=torch.int8)}, "scales must be uint8 or float8_e8m0fnu"),
        (
            {"model.norm.weight": torch.ones(144).to(torch.float8_e4m3fn)},
            "model.norm.weight cannot .* only matrices may be quantised",
        ),
        ({"lm_head.weight": torch.ones(144, 97)}, r"is \[144, 97\], but the model needs \[97, 144\]"),
        (
            {"model.layers.0.mlp.up_proj.bias": torch.ones(136)},
            "up_proj.bias, for which the model has no place",
        ),
    ],
)
def test_a_faulty_checkpoint_is_refused(build, changes, message):
    tensors = {name: x for name, x in (random_tensors(FP8) | changes).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        build(FP8, tensors)


def test_the_mtp_layer_has_its_own_limits(build):
    limits = {"expert_swiglu_limit_list": [0, 1, 2, 3], "share_expert_swiglu_limit_list": [0, 4, None, 6, 7]}
    layers = [block.mlp for block in build(CONFIGS["flash"] | limits, mtp=True).blocks[1:]]
    assert [(mlp.experts.limit, mlp.shared_experts.limit) for mlp in layers] == [(1, 4), (2, 0), (3, 6)]


def test_a_config_that_lacks_a_setting_is_refused_by_name():
    settings = {key: value for key, value in CONFIGS["deepseek"].items() if not key.startswith("index_")}
    with pytest.raises(ValueError, match="config lacks index_n_heads, index_head_dim, index_topk"):
        check_config(SimpleNamespace(**settings, rope_parameters={}))


def test_drafts_need_the_mtp_layer(build):
    with pytest.raises(ValueError, match=r"lacks \d+ tensors, such as model.layers.3"):
        build(CONFIGS["tiny"], mtp=True)


@pytest.mark.parametrize("setting", [{"attention_bias": True}, {"scoring_func": "softmax"}], ids=str)
def test_a_setting_that_is_not_implemented_is_refused_by_name(build, setting):
    with pytest.raises(ValueError, match=f"{min(setting)}=.* is not implemented"):
        build(CONFIGS["deepseek"] | setting)
