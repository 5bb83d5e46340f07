"""Checkpoints in each scheme, and quantising one's own. The references hold the same values as floats."""

import copy
import json
from contextlib import nullcontext

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, modeling_utils

from integrations.transformers.cases import Case, tokens
from models import formulas, published
from models.quantizers import SCHEMES, quantized
from tilewright.integrations.transformers.loading import load, read_config
from tilewright.models.packed import PackedTensor
from tilewright.torch import accelerate, coverage

pytest.importorskip("compressed_tensors")

SIZES = {"vocab_size": 97, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "initializer_range": 0.1}
SIZES |= {"num_local_experts": 4, "num_experts_per_tok": 4, "bos_token_id": None, "eos_token_id": None}
QUERY = "model.layers.0.self_attn.q_proj"


def floats(directory, model_type="mixtral", **settings):
    """Every token takes every expert, so that rounding changes no choice."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **SIZES | settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return json.loads((directory / "config.json").read_text()), load_file(directory / "model.safetensors")


def write(directory, scheme, change=lambda tensors: None, **settings):
    """A checkpoint in `directory / "packed"`, and gives its tensors and the reference."""
    config, tensors = floats(directory / "floats")
    stored, wide = quantized(tensors, scheme)
    change(stored)
    published.write(
        directory / "packed", config | {"quantization_config": SCHEMES[scheme].settings | settings}, stored
    )
    published.write(directory / "wide", config, {name: x.contiguous() for name, x in wide.items()})
    return stored, AutoModelForCausalLM.from_pretrained(directory / "wide")


def packed_names(model):
    return {name for name, x in model.named_parameters() if isinstance(x, PackedTensor)}


def widened(model):
    wide = copy.deepcopy(model)
    for name in packed_names(wide):
        path, _, leaf = name.rpartition(".")
        setattr(
            wide.get_submodule(path), leaf, nn.Parameter(wide.get_parameter(name).dequantize().contiguous())
        )
    return wide


def assert_near(actual, expected, tolerance):
    assert torch.dist(actual.float(), expected.float()) <= tolerance * expected.float().norm()


def assert_weights(model, reference, tolerance=0.0):
    theirs = reference.state_dict()
    assert model.state_dict().keys() == theirs.keys()
    for name, x in model.state_dict().items():
        assert_near(x, theirs[name], tolerance)


def assert_stored(directory, tensors):
    saved = load_file(directory / "model.safetensors")
    assert saved.keys() == tensors.keys()
    for name, x in tensors.items():
        assert (saved[name].dtype, saved[name].shape) == (x.dtype, x.shape)
        assert torch.equal(*(each.reshape(-1).view(torch.uint8) for each in (saved[name], x)))


def assert_runs_packed(model, reference, monkeypatch, tolerance=0.03):
    """Eagerly and as one kernel. The tolerance is for activations in int8."""
    ids = tokens(2, 9)
    expected = reference(ids).logits
    with monkeypatch.context() as patch:
        patch.setattr(PackedTensor, "dequantize", lambda _: pytest.fail("a whole weight was decoded"))
        eager = model(ids).logits
        assert_near(eager, expected, tolerance)
        assert coverage(accelerate(model), ids).share == 1
        assert_near(model(ids).logits, expected, tolerance)


@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name != "int4-8"])
def test_a_scheme_loads_packed_and_is_saved_as_it_came(tmp_path, scheme, interpreted):
    stored, reference = write(tmp_path, scheme)
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "packed", output_loading_info=True)
    assert not any(report.values())
    assert len(packed_names(model)) == 6
    # The package decodes 4-bit floats to bfloat16.
    assert_weights(model, reference, 5e-3 if scheme in ("nvfp4", "mxfp4") else 1e-6)
    if "q" in scheme:
        with pytest.raises(ValueError, match=f"saving is not implemented for weights from a.* {scheme[:3]}"):
            model.save_pretrained(tmp_path / "saved")
        assert not (tmp_path / "saved").exists()
        return
    model.save_pretrained(tmp_path / "packed")
    assert_stored(tmp_path / "packed", stored)
    assert_weights(AutoModelForCausalLM.from_pretrained(tmp_path / "packed"), model)


@pytest.mark.parametrize(
    "scheme",
    [name if name == "int4-zeros" else pytest.param(name, marks=pytest.mark.long) for name in SCHEMES],
)
def test_a_scheme_runs_packed(tmp_path, scheme, monkeypatch):
    _, reference = write(tmp_path, scheme)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "packed")
    assert_runs_packed(model, reference, monkeypatch, 2e-5 if "fp8" in scheme else 0.03)


def test_gpt_oss(tmp_path, monkeypatch, interpreted):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config, stored = floats(tmp_path / "floats", "gpt_oss", sliding_window=64)
    wide = dict(stored)
    for name in [name for name in stored if name.endswith("_proj")]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = stored[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16)).byte()
        scales = stored[f"{name}_scales"] = torch.randint(121, 124, blocks.shape[:3]).byte()
        wide[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
    published.write(tmp_path / "packed", config | {"quantization_config": {"quant_method": "mxfp4"}}, stored)
    published.write(tmp_path / "wide", config, wide)
    model, reference = (AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in ("packed", "wide"))
    assert len(packed_names(model)) == 2
    assert_weights(model, reference)
    assert_runs_packed(model, reference, monkeypatch)
    model.save_pretrained(tmp_path / "saved")
    assert_stored(tmp_path / "saved", stored)


def own_case(directory, name):
    config = published.CONFIGS[name] | {"num_experts_per_tok": 8, "topk_group": 4, "index_topk": 64}
    config = {key: value for key, value in config.items() if key in published.CONFIGS[name]}
    stored, wide = quantized(published.random_tensors(config), "int4-8")
    settings = {"quantization_config": SCHEMES["int4-8"].settings}
    return Case(directory, config | settings, tensors=stored).load(), config, stored, wide


@pytest.mark.long
@pytest.mark.parametrize("name", ["flash", "deepseek"])
def test_our_own_layers_take_packed_weights(tmp_path, name, interpreted):
    (model, config, _, wide), ids = own_case(tmp_path, name), tokens(1, 12)
    expected = torch.from_numpy(formulas.logits(config, wide, ids[0]))
    assert coverage(model, ids).share == 1
    assert_near(model(ids).logits[0], expected, 0.05)
    assert_near(model(ids, output_hidden_states=True).logits[0], expected, 0.05)  # a module at a time


@pytest.mark.parametrize("name", ["flash", "deepseek"])
def test_our_own_layers_are_saved_packed_with_their_mtp_layer(tmp_path, name):
    model, _, stored, _ = own_case(tmp_path / "packed", name)
    model.save_pretrained(tmp_path / "saved")
    assert len(load_file(tmp_path / "saved" / "model.safetensors")) == len(stored)
    assert_weights(AutoModelForCausalLM.from_pretrained(tmp_path / "saved", dtype=torch.float32), model)


def shuffle_groups(tensors):
    tensors[f"{QUERY}.g_idx"] = tensors[f"{QUERY}.g_idx"].flip(0)


@pytest.mark.parametrize(
    ("scheme", "settings", "change", "message"),
    [
        ("int4", {"quant_method": "w2a8"}, None, "quant_method='w2a8' is not implemented"),
        ("int4", {"format": "marlin-24"}, None, "format='marlin-24' is not implemented"),
        ("int4", {"transform_config": {"config_groups": 1}}, None, "transform_config is not implemented"),
        ("gptq", {"bits": 3}, None, "bits=3 is not implemented"),
        ("gptq", {"desc_act": True}, shuffle_groups, "q_proj.weight cannot be read .* activation order"),
        ("awq", {"version": "gemv"}, None, "version='gemv' is not implemented"),
        ("awq", {"group_size": 64}, None, r"scales and .* zeros, not \[1, "),
        ("modelopt", {"quant_algo": "W4A8_AWQ"}, None, "quant_algo='w4a8_awq' is not implemented"),
        ("int4", {}, lambda x: x.pop(f"{QUERY}.weight_scale"), "q_proj.weight cannot be read .* no scales"),
        (
            "modelopt",
            {},
            lambda x: x.update({f"{QUERY}.pre_quant_scale": torch.ones(64)}),
            "pre_quant_scale is not implemented",
        ),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, scheme, settings, change, message):
    write(tmp_path, scheme, change or (lambda _: None), **settings)
    with pytest.raises(ValueError, match=message):
        accelerate(AutoModelForCausalLM.from_pretrained(tmp_path / "packed"))
    if not change and "group_size" not in settings:
        with pytest.raises(ValueError, match=message):
            read_config(str(tmp_path / "packed"))


@pytest.mark.parametrize(
    ("model_type", "kind", "settings"),
    [
        ("mixtral", "int4", {}),
        ("mixtral", "int8", {}),
        ("granitemoe", "int4", {"tie_word_embeddings": True}),
        pytest.param("granitemoe", "int8", {}, marks=pytest.mark.long),
        pytest.param("llama", "int4", {"intermediate_size": 36}, marks=pytest.mark.long),
        pytest.param("llama", "int8", {"intermediate_size": 37}, marks=pytest.mark.long),
        pytest.param("gpt2", "int4", {}, marks=pytest.mark.long),
        pytest.param("gpt_oss", "int4", {"sliding_window": 64}, marks=pytest.mark.long),
    ],
)
def test_a_model_is_quantised_and_saved(tmp_path, model_type, kind, settings, monkeypatch, interpreted):
    floats(tmp_path / "floats", model_type, **settings)
    original = AutoModelForCausalLM.from_pretrained(tmp_path / "floats")
    model = accelerate(copy.deepcopy(original), quantize=kind)
    assert len(packed_names(model)) == {"gpt2": 4, "llama": 7}.get(model_type, 6)
    assert_weights(model, original, {"int4": 0.1, "int8": 0.01}[kind])
    assert_weights(load(str(tmp_path / "floats"), kind), model)

    is_usual = model_type in ("llama", "mixtral")
    with nullcontext() if is_usual else pytest.warns(UserWarning, match="with tilewright.torch imported"):
        model.save_pretrained(tmp_path / "saved")
    assert not hasattr(model.config, "quantization_config")
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert packed_names(again) == packed_names(model)
    assert_weights(again, model)
    if model_type == "llama":  # by the package itself, which decodes at the first call
        with monkeypatch.context() as patch:
            patch.setattr(modeling_utils, "get_hf_quantizer", modeling_utils.get_hf_quantizer.__wrapped__)
            theirs = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
        assert not packed_names(theirs)
        assert_near(theirs(tokens(1, 5)).logits, widened(again)(tokens(1, 5)).logits, 1e-5)
    if model_type == "mixtral":
        request = transformers.CompressedTensorsConfig(dequantize=True)
        with pytest.warns(UserWarning, match="already has a `quantization_config`"):
            theirs = AutoModelForCausalLM.from_pretrained(tmp_path / "saved", quantization_config=request)
        assert not packed_names(theirs)
        assert_weights(theirs, model, 1e-6)
    if kind == "int4":
        assert_runs_packed(again, widened(again), monkeypatch)


def test_int8_of_one_word_a_row_is_not_taken_for_int4(tmp_path, interpreted):
    floats(tmp_path / "floats", "llama", intermediate_size=4)
    model = accelerate(AutoModelForCausalLM.from_pretrained(tmp_path / "floats"), quantize="int8")
    model.save_pretrained(tmp_path / "saved")
    assert_weights(AutoModelForCausalLM.from_pretrained(tmp_path / "saved"), model)


@pytest.mark.parametrize("count", [1, 7])
def test_weights_that_became_floats_are_saved_as_such(tmp_path, count, monkeypatch, interpreted):
    floats(tmp_path / "floats", "llama")
    load(str(tmp_path / "floats"), "int4").save_pretrained(tmp_path / "packed")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "packed")
    for name in sorted(packed_names(model))[:count]:
        layer = model.get_submodule(name.removesuffix(".weight"))
        layer.weight = nn.Parameter(layer.weight.dequantize())
    model.save_pretrained(tmp_path / "saved")
    assert_weights(AutoModelForCausalLM.from_pretrained(tmp_path / "saved"), model)
    expected = widened(model)(tokens(1, 5)).logits
    monkeypatch.setattr(modeling_utils, "get_hf_quantizer", modeling_utils.get_hf_quantizer.__wrapped__)
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert_near(theirs(tokens(1, 5)).logits, expected, 1e-5)


def test_load_state_dict_takes_the_same_format_only(tmp_path, interpreted):
    def change(tensors):
        tensors[f"{QUERY}.weight_zero_point"] ^= 0x13131313
        tensors[f"{QUERY}.weight_packed"] ^= 0x70707070

    names = ("old", "new", "other")
    _, wide = write(tmp_path / "old", "int4-zeros")
    stored, _ = write(tmp_path / "new", "int4-zeros", change)
    write(tmp_path / "other", "int4")
    model, new, other = (AutoModelForCausalLM.from_pretrained(tmp_path / name / "packed") for name in names)
    ids = tokens(1, 5)
    before = accelerate(model)(ids).logits
    model.load_state_dict(new.state_dict())
    assert torch.equal(model(ids).logits, accelerate(new)(ids).logits)
    assert not torch.allclose(model(ids).logits, before, atol=0.01)
    model.save_pretrained(tmp_path / "saved")
    assert_stored(tmp_path / "saved", stored)
    for source in (other, wide):
        with pytest.raises(RuntimeError, match="packed and read-only"):
            model.load_state_dict(source.state_dict())


def test_a_cloned_state_is_restored_and_memory_can_be_shared(tmp_path, interpreted):
    def change(tensors):
        tensors[f"{QUERY}.weight_zero_point"] ^= 0x13131313

    stored, _ = write(tmp_path / "old", "int4-zeros")
    write(tmp_path / "new", "int4-zeros", change)
    model, new = (AutoModelForCausalLM.from_pretrained(tmp_path / name / "packed") for name in ("old", "new"))
    snapshot = {name: x.clone() for name, x in model.state_dict().items()}
    model.load_state_dict(new.state_dict())
    model.share_memory().load_state_dict(snapshot)
    assert model.get_parameter(f"{QUERY}.weight").is_shared()
    model.save_pretrained(tmp_path / "saved")
    assert_stored(tmp_path / "saved", stored)


def test_quantising_is_refused_before_any_change(tmp_path):
    _, model = write(tmp_path, "fp8-ragged")
    with pytest.raises(ValueError, match="quantize='int3' is not implemented"):
        accelerate(model, quantize="int3")
    assert "forward" not in vars(model)
    with pytest.raises(ValueError, match="is in fp8 already"):
        load(str(tmp_path / "packed"), "int4")
    with pytest.raises(ValueError, match=r"q_proj\.weight is quantised already"):
        accelerate(accelerate(model, quantize="int4"), quantize="int8")


def test_a_packed_tensor_is_read_like_any_other_and_never_written(tmp_path, interpreted):
    _, reference = write(tmp_path, "fp8-ragged")
    torch.save(AutoModelForCausalLM.from_pretrained(tmp_path / "packed"), tmp_path / "pickled")
    model = torch.load(tmp_path / "pickled", weights_only=False)
    w, values = (each.get_parameter(f"{QUERY}.weight") for each in (model, reference))
    ids, x = torch.tensor([[3, 63, 0]]), torch.randn(3, 2, 64).transpose(0, 1)
    for read in (
        lambda w: w.T.reshape(-1)[5:70] * 2,
        lambda w: torch.tensor(w[1:3].tolist()),
        lambda w: nn.functional.embedding(ids, w),
        lambda w: nn.functional.linear(x, w, x[0, 0]),
        lambda w: w.double()[ids - 1],
    ):
        assert_near(read(w), read(values), 1e-6)
    with pytest.raises(IndexError, match="out of range"):
        nn.functional.embedding(ids + 1, w)
    for change in (
        lambda: w.mul_(2),
        lambda: w.data.copy_(values),
        lambda: w[0].zero_(),
        lambda: w.__setitem__(0, 1),
        lambda: setattr(w, "data", values),
        lambda: torch.add(values, 1, out=w),
    ):
        with pytest.raises(ValueError, match="packed and read-only"):
            change()
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.ones(1, 64, requires_grad=True)
        nn.functional.linear(x, w).sum().backward()
        assert_near(x.grad[0], values.sum(0), 1e-6)
