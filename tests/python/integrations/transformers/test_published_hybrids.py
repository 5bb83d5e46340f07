"""Models with recurrent layers or compressed attention, in the forms in which they are published.

The checkpoints are small and random. Each reference is transformers' model on the same values as floats.
"""

import copy
import json
import re
from functools import partial
from typing import Any, NamedTuple

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer
from tokenizers.models import BPE
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from integrations.transformers import zoo
from models import published, quantizers
from tilewright.cli.generate import run_generate
from tilewright.integrations.transformers.loading import load, read_config
from tilewright.models.packed import PackedTensor
from tilewright.torch import accelerate, coverage

pytestmark = pytest.mark.usefixtures("interpreted")

GREEDY = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True, "max_new_tokens": 3}
LENGTHS = 5, 2
IMAGE = 2  # the token that stands for a part of one
WIDE = {"hidden_size": 160, "moe_intermediate_size": 96}  # more than a block, but slow to interpret
NARROW = {"hidden_size": 32, "moe_intermediate_size": 32}
VISION = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 8, "patch_size": 2}
INDEXER = {"index_n_heads": 13, "index_head_dim": 6, "index_topk": 4, "hc_mult": 3, "hc_sinkhorn_iters": 2}
SETTINGS = {
    "deepseek_v4": INDEXER
    | {"layer_types": ["heavily_compressed_attention", "compressed_sparse_attention"], "index_topk": 2}
    | {"compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 3}}
    | {"mlp_layer_types": ["hash_moe", "moe"], "partial_rotary_factor": 1 / 3, "o_lora_rank": 72},
    "glm5_next": INDEXER | {"qk_rope_head_dim": 0, "index_kpool": 2},
    "granitemoehybrid": {"mamba_d_head": "auto"},
    "nemotron_h": {"moe_latent_size": 48},
}


def random_model(model_type, sizes=NARROW):
    kind, changes = transformers.CONFIG_MAPPING[model_type], sizes | SETTINGS.get(model_type, {})
    settings, models = zoo.small_settings(kind), AutoModelForCausalLM
    if "text_config" in settings:
        settings["text_config"] |= changes
        vision = VISION | {"out_hidden_size": sizes["hidden_size"], "projection_intermediate_size": 8}
        settings |= {"vision_config": vision, "image_token_id": IMAGE}
        models = AutoModelForImageTextToText
    else:
        settings |= changes
    torch.manual_seed(0)
    model = zoo.randomised(models.from_config(kind(**settings)))
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            table.copy_(torch.rand(len(table), 8).argsort()[:, :2])
    return model


def block_fp8(w, scale="weight_scale_inv", dtype=torch.float32):
    tensors, values = quantizers.fp8(w, (128, 128), dtype)
    return {"weight": tensors["weight"], scale: tensors["weight_scale_inv"]}, values


def scaled_fp8(w, scale):
    codes = (w / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scale}, codes.float() * scale.float()


def row_fp8(w):
    return scaled_fp8(w, (w.abs().amax(-1, keepdim=True) / 448).bfloat16())


def tensor_fp8(w):
    tensors, values = scaled_fp8(w, w.abs().max() / 448)
    return tensors | {"input_scale": torch.tensor(0.5)}, values


def deepseek_fp4(w):
    codes, powers = torch.randint(16, w.shape), torch.randint(120, 123, (len(w), w.shape[1] // 32))
    pairs = (codes[:, ::2] + 16 * codes[:, 1::2]).byte()
    values = quantizers.E2M1[codes] * 2.0 ** (powers - 127).repeat_interleave(32, 1)
    return {"weight": pairs.view(torch.int8), "scale": powers.byte().view(torch.float8_e8m0fnu)}, values


class Form(NamedTuple):
    model_type: str
    config: dict[str, Any]
    encoders: dict[str, Any]  # by patterns for the names of modules
    extra: str = "mtp.layers.0.mlp.down_proj"  # a matrix for multi-token prediction
    apart: dict[str, Any] | None = None  # hf_quant_config.json


def declared(**settings):
    return {"quantization_config": settings}


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128], "fmt": "e4m3"}
UE8M0 = declared(**FP8, scale_fmt="ue8m0")
DEEPSEEK = r"attn\.w(q_a|q_b|kv|o_a|o_b)|indexer\.wq_b|shared_experts\.w\d"
QWEN_FP8 = {r"(gate|up|down|[qkvo]|out)_proj|in_proj_(qkv|z|qkvz)": block_fp8}
GPTQ = quantizers.GPTQ | {"group_size": 128, "sym": True}
LEFT_OUT = {"lm_head": {}} | {f"-:.*{name}.*": {} for name in ("attn", "shared_expert", "mtp", "visual")}
MIXED = {"backbone.layers.0.mixer.in_proj": {"quant_algo": "FP8"}}
MIXED |= {"backbone.layers.2.mixer.experts.0.up_proj": {"quant_algo": "NVFP4", "group_size": 16}}
FORMS = {
    "deepseek-fp4": Form(
        "deepseek_v4",
        UE8M0 | {"expert_dtype": "fp4"},
        {
            DEEPSEEK: partial(block_fp8, scale="scale", dtype=torch.float8_e8m0fnu),
            r"experts\.\d+\.w\d": deepseek_fp4,
        },
        "mtp.0.attn.wq_a",
    ),
    "deepseek-fp8": Form(
        "deepseek_v4",
        UE8M0 | {"expert_dtype": "fp8"},
        {rf"{DEEPSEEK}|experts\.\d+\.w\d": partial(block_fp8, scale="scale")},
        "mtp.0.attn.wq_a",
    ),
    "glm-fp8": Form(
        "glm5_next",
        declared(**FP8),
        {r"(gate|up|down|q_a|q_b|kv_b|1\.self_attn\.o)_proj|with_mqa|wq_b|wk": block_fp8},
        "model.language_model.layers.45.mlp.down_proj",
    ),
    "qwen3.5": Form("qwen3_5", {}, {}),
    "qwen3.5-fp8": Form("qwen3_5", declared(**FP8), QWEN_FP8),
    "qwen3.5-moe-fp8": Form("qwen3_5_moe", declared(**FP8), QWEN_FP8),
    "qwen3.5-moe-gptq": Form(
        "qwen3_5_moe",
        declared(**GPTQ, dynamic=LEFT_OUT),
        {r"experts\.\d+\.\w+": partial(quantizers.reordered, method="gptq", size=128, symmetric=True)},
    ),
    "qwen3-next-fp8": Form("qwen3_next", declared(**FP8), QWEN_FP8),
    "nemotron-fp8": Form(
        "nemotron_h", {}, {r"(in|out|up|down)_proj": tensor_fp8}, apart={"quant_algo": "FP8"}
    ),
    "nemotron-mixed": Form(
        "nemotron_h",
        declared(quant_method="modelopt", quant_algo="MIXED_PRECISION", quantized_layers=MIXED),
        {r"experts\.\d+\.\w+|lm_head|embeddings": quantizers.modelopt, r"(in|out|up|down)_proj": tensor_fp8},
    ),
    "granite": Form("granitemoehybrid", {}, {}, ""),
    "granite-fp8": Form(
        "granitemoehybrid",
        declared(**quantizers.SCHEMES["fp8-rows"].settings),
        {"_proj|_linear": row_fp8},
        "",
    ),
}


def as_deepseek_has_it(name):
    """transformers does not restore these when it saves."""
    for saved, own in {
        "embed_tokens": "embed",
        "hc_head.hc_": "hc_head_",
        "attn.norm": "attn.kv_norm",
    }.items():
        name = name.replace(saved, own)
    return name.removeprefix("model.")


def write(directory, form, sizes=NARROW):
    """The checkpoint is in `directory / "published"`. Gives the reference."""
    model = random_model(form.model_type, sizes)
    model.save_pretrained(directory / "floats")
    config = json.loads((directory / "floats" / "config.json").read_text()) | {"dtype": "bfloat16"}
    stored, wide = {}, {}
    tensors = load_file(directory / "floats" / "model.safetensors")
    for name, x in (tensors | ({f"{form.extra}.weight": torch.randn(8, 32)} if form.extra else {})).items():
        if form.model_type == "deepseek_v4":
            name = as_deepseek_has_it(name)
        found = (f for key, f in form.encoders.items() if re.search(rf"({key})\.weight$", name))
        if "visual" not in name and (encode := next(found, None)):
            own, wide[name] = encode(x)
            stored |= {name.removesuffix("weight") + leaf: part.contiguous() for leaf, part in own.items()}
        else:
            stored[name] = wide[name] = x.bfloat16() if x.is_floating_point() else x
    published.write(directory / "published", config | form.config, stored)
    if form.apart:
        (directory / "published" / "hf_quant_config.json").write_text(
            json.dumps({"quantization": form.apart})
        )
    published.write(directory / "wide", config, {name: x.contiguous() for name, x in wide.items()})
    reference, report = type(model).from_pretrained(
        directory / "wide", dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    return reference


def errors(model, reference):
    """Of the logits after a padded batch and after each decode step, all of which must be one kernel."""
    batch, results = zoo.prompts(LENGTHS), []
    assert not coverage(
        torch.compiler.disable(lambda: results.append(model.generate(**batch, **GREEDY)))
    ).reasons
    [text] = results
    mask = torch.cat([batch["attention_mask"], torch.ones(2, 3).long()], dim=1)
    steps = reference(text.sequences, mask, position_ids=(mask.cumsum(1) - 1).clamp(0)).logits[:, -4:-1]
    return (torch.stack(text.logits, dim=1) - steps).norm(dim=-1) / steps.norm(dim=-1)


def reasons(model, **inputs):
    return coverage(torch.compiler.disable(model.generate), **inputs, max_new_tokens=2).reasons


def packed_weights(model):
    return sum(x.numel() for x in model.parameters() if isinstance(x, PackedTensor))


def usually(names, *usual):
    return [name if name in usual else pytest.param(name, marks=pytest.mark.long) for name in names]


@pytest.mark.parametrize("name", FORMS)
def test_a_published_form_is_read_exactly_and_stays_packed(tmp_path, name):
    reference = write(tmp_path, FORMS[name], WIDE)
    model, report = type(reference).from_pretrained(
        tmp_path / "published", dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values())
    assert (packed_weights(model) > model.num_parameters() / 4) == bool(FORMS[name].encoders)
    for key, x in reference.state_dict().items():
        found = model.get_parameter(key) if key in dict(model.named_parameters()) else model.get_buffer(key)
        torch.testing.assert_close(found + 0, x, rtol=1e-6, atol=0, msg=key)


@pytest.mark.parametrize("name", usually(FORMS, "deepseek-fp4"))
def test_a_published_form_runs_as_one_kernel(tmp_path, monkeypatch, name):
    reference = write(tmp_path, FORMS[name])
    monkeypatch.setattr(PackedTensor, "dequantize", lambda _: pytest.fail("a whole weight was decoded"))
    read_config(str(tmp_path / "published"))
    model = load(str(tmp_path / "published"), dtype=torch.float32)
    assert bool(packed_weights(model)) == bool(FORMS[name].encoders)
    assert not any("visual" in key for key in model.state_dict())
    # With 4 bits the activations are rounded to int8, which may also change a token's experts.
    if re.search("fp4|gptq|mixed", name):
        assert errors(model, reference).median() < 0.03
    else:
        assert errors(model, reference).max() < 1e-4


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["deepseek-fp4", "glm-fp8", "qwen3.5-moe-gptq", "nemotron-fp8", "granite-fp8"]
)
def test_the_command_runs_a_published_form_in_bfloat16(tmp_path, capsys, name):
    reference, directory = write(tmp_path, FORMS[name]), tmp_path / "published"
    letters = Tokenizer(BPE({chr(ord("!") + i): i for i in range(90)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(directory)
    run_generate(str(directory), "ape", tokens=2, chat=False, temperature=0, seed=0)
    assert "for 2 new tokens" in capsys.readouterr().err
    model = load(str(directory))
    assert model.dtype == torch.bfloat16
    assert errors(model, reference).median() < 0.08


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            GPTQ | {"dynamic": {"+:lm_head": {"bits": 8}}},
            r"dynamic\['\+:lm_head'\].bits=8 is not implemented",
        ),
        (
            {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"lm_head": {"quant_algo": "W4A8_AWQ"}}},
            "quant_algo='w4a8_awq' is not implemented",
        ),
    ],
)
def test_a_layer_in_a_scheme_that_we_lack_is_refused(tmp_path, settings, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen3_5"} | declared(**settings)))
    with pytest.raises(ValueError, match=message):
        read_config(str(tmp_path))


def test_scales_that_nothing_declares_are_refused(tmp_path):
    write(tmp_path, FORMS["deepseek-fp8"]._replace(config={}))
    with pytest.raises(ValueError, match=r"_proj\.scale, but its config has no quantization_config"):
        load(str(tmp_path / "published"))


def with_image():
    ids = torch.tensor([[5, 7, *[IMAGE] * 6, 9, 11]])
    pixels = torch.randn(24, 3 * 2 * 2 * 2, generator=torch.Generator().manual_seed(0))
    inputs = {"input_ids": ids, "mm_token_type_ids": (ids == IMAGE).int(), "pixel_values": pixels}
    return inputs | {"image_grid_thw": torch.tensor([[1, 4, 6]])}


@pytest.mark.parametrize("model_type", usually(["qwen3_5", "qwen3_5_moe", "glm5_next"], "qwen3_5"))
def test_a_model_for_images_runs_text_as_one_kernel_and_images_by_its_own_code(model_type):
    stock = random_model(model_type)
    model, batch = accelerate(copy.deepcopy(stock)), zoo.prompts(LENGTHS)
    batch["mm_token_type_ids"] = torch.zeros_like(batch["input_ids"])

    def conversation(model):
        """Each call finds what the one before it left in the model."""
        text, seen = model.generate(**batch, **GREEDY), model.generate(**with_image(), **GREEDY)
        longer = torch.cat([seen.sequences, batch["input_ids"][:1, :2]], dim=1)
        later = model.generate(longer, cache=seen.cache, **GREEDY)
        step = model(later.sequences[:, -1:], cache=later.cache).logits
        again = model.generate(**batch, **GREEDY)
        return [step, *(torch.stack(x.logits) for x in (text, seen, later, again))]

    zoo.assert_same_logits(conversation(model), conversation(stock))
    assert reasons(model, **with_image())
    steps = model.forward._steps
    assert not reasons(model, **batch)
    assert not reasons(model, input_ids=batch["input_ids"][:1])
    assert model.forward._steps is steps


@pytest.mark.long
def test_a_model_for_images_takes_padding_on_the_right():
    model, batch = (
        accelerate(random_model("qwen3_5")),
        {k: x.flip(1) for k, x in zoo.prompts(LENGTHS).items()},
    )
    alone = model.generate(batch["input_ids"][1:, :2], **GREEDY).logits
    zoo.assert_same_logits([x[1:] for x in model.generate(**batch, **GREEDY).logits], alone)
