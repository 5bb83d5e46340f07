"""Loading checkpoints as they are published, and saving them again."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config, LlamaConfig, modeling_utils
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from integrations.transformers.cases import Case, assert_logits, tokens
from models import published
from models.published import CONFIGS, FP8
from tilewright.torch import accelerate


def by_name(tensors):
    """transformers reads either name of these pairs, and saves one of them for every kind of layer."""
    return {
        k.replace(".dense.", ".o_proj.").replace("block_sparse_moe", "mlp"): x for k, x in tensors.items()
    }


def assert_saves_what_it_loaded(case, directory):
    case.ours.save_pretrained(directory)
    saved, loaded = by_name(load_file(directory / "model.safetensors")), by_name(case.tensors)
    assert set(saved) == set(loaded)
    assert all(torch.equal(tensor.float(), loaded[name].float()) for name, tensor in saved.items())
    again, report = AutoModelForCausalLM.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values())
    assert torch.equal(accelerate(again)(tokens(1, 20)).logits, case.ours(tokens(1, 20)).logits)


def test_every_tensor_is_loaded_and_saved(case, tmp_path):
    _, report = case.load(output_loading_info=True)
    assert not any(report.values())
    assert_saves_what_it_loaded(case, tmp_path)


@pytest.mark.parametrize(
    ("name", "extra"),
    [("deepseek", {}), ("flash", {"scale_fmt": "ue8m0"}), pytest.param("kimi", {}, marks=pytest.mark.long)],
)
def test_fp8_stays_fp8(tmp_path, name, extra):
    case = Case(tmp_path / "published", CONFIGS[name] | {"quantization_config": FP8 | extra})
    model, report = case.load(output_loading_info=True)
    assert not any(report.values())

    def narrow(tensors):
        own = (x for name, x in tensors.items() if ".layers.3." not in name)
        return sum(x.numel() for x in own if x.dtype == torch.float8_e4m3fn)

    parts = {name: getattr(x, "parts", [x])[0] for name, x in model.state_dict().items()}
    assert narrow(parts) == narrow(case.tensors) > 0.9 * model.num_parameters()
    ids = tokens(1, 40)
    start = model(ids[:, :-1])
    logits = torch.cat([start.logits, model(ids[:, -1:], cache=start.cache).logits], dim=1)
    assert_logits(logits[0], case.exact(ids[0]))
    assert_saves_what_it_loaded(case, tmp_path / "saved")


@pytest.mark.filterwarnings("ignore:Current model requires")
def test_fp8_with_a_device_map_that_comes_to_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    case = Case(tmp_path, CONFIGS["deepseek"] | {"quantization_config": FP8})
    for devices in ("auto", "sequential", {"model": "cpu", "lm_head": "cpu"}):
        model = case.load(device_map=devices, max_memory={"cpu": "1GB"})
        assert model.model.layers[1].mlp.experts.down_proj.parts[0].dtype == torch.float8_e4m3fn
    assert_logits(model(tokens(1, 39)).logits[0], case.exact(tokens(1, 39)[0]))
    with pytest.raises(ValueError, match=r"device_map puts .* on disk"):
        case.load(device_map="auto", max_memory={"cpu": "1MB"}, offload_folder=tmp_path)


@pytest.mark.parametrize("name", ["glm", "kimi", pytest.param("tiny", marks=pytest.mark.long)])
def test_the_latent_norms_have_their_publishers_epsilon(tmp_path, name, interpreted):
    """The latents are so small that it shows."""
    config, ids = CONFIGS[name] | {"rms_norm_eps": 1e-5}, tokens(1, 30)
    tensors = published.random_tensors(config)
    tensors |= {k: x / 512 for k, x in tensors.items() if k.endswith(("q_a_proj.weight", "_mqa.weight"))}
    case = Case(tmp_path, config, tensors=tensors)
    logits = case.ours(ids).logits
    assert_logits(logits[0], case.exact(ids[0]))
    assert torch.allclose(logits, case.stock(ids).logits, atol=1e-2) == (name == "kimi")


def test_other_fp8_loads_are_left_to_transformers(cases, monkeypatch):
    checks = []
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda _, **kw: checks.append(kw))
    for config, request, devices in [
        (LlamaConfig(), None, {"": "cuda:0"}),
        (cases("tiny").load().config, FineGrainedFP8Config(dequantize=True), None),
        (cases("tiny").load().config, None, {"": "cuda:0"}),
    ]:
        config.quantization_config = FP8
        quantizer, *_ = modeling_utils.get_hf_quantizer(config, request, devices, True, {})
        assert type(quantizer) is FineGrainedFP8HfQuantizer
        assert checks.pop()["device_map"] == devices


@pytest.mark.parametrize(
    "settings",
    [
        {"num_hidden_layers": 5, "share_expert_swiglu_limit_list": [0, 1]},
        {"kda_lower_bound": None},
        {"kda_lower_bound": -2.5, "rope_scaling": published.YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    ],
    ids=["an unfinished group", "no bound", "yarn"],
)
def test_variants_of_ling(tmp_path, settings, interpreted):
    case, ids = Case(tmp_path / "published", CONFIGS["tiny"] | settings), tokens(1, 30)
    assert_logits(case.ours(ids).logits[0], case.exact(ids[0]))
    assert_saves_what_it_loaded(case, tmp_path / "saved")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tiny", {"use_nGPT": True}, "use_nGPT=True is not implemented"),
        ("tiny", {"tie_word_embeddings": True}, "tie_word_embeddings=True"),
        ("tiny", {"no_kda_lora": False}, "no_kda_lora=False"),
        ("tiny", {"score_function": "softmax"}, "score_function='softmax'"),
        ("tiny", {"rope_interleave": False}, "rope_interleave=False"),
        (
            "tiny",
            {"gated_attention_proj_granularity_type": "element_wise"},
            "granularity_type='element_wise'",
        ),
        ("tiny", {"moe_shared_expert_intermediate_size": 64}, "moe_shared_expert_intermediate_size=64"),
        ("tiny", {"rotary_dim": 8}, "rotary_dim=8"),
        ("tiny", {"kda_lower_bound": 1}, "kda_lower_bound must be negative"),
        ("tiny", {"architectures": ["BailingMoeV2_5ForCausalLM"]}, "unknown architecture BailingMoeV2_5"),
        (
            "tiny",
            {"quantization_config": FP8 | {"weight_block_size": [0, 32]}},
            "weight_block_size must give two positive sizes",
        ),
        (
            "tiny",
            {"quantization_config": FP8 | {"activation_scheme": "sparse"}},
            "activation_scheme='sparse'",
        ),
        ("tiny", {"quantization_config": {"quant_method": "w4a8"}}, "quant_method='w4a8'"),
        ("deepseek", {"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ("deepseek", {"rope_scaling": {"type": "linear", "factor": 2.0}}, "rope_type='linear'"),
        ("deepseek", {"index_topk_freq": 4}, "index_topk_freq=4"),
        ("deepseek", {"index_topk_pattern": "FSF"}, "index_topk_pattern='FSF'"),
        ("deepseek", {"llama_4_scaling": {"beta": 0.1}}, "llama_4_scaling="),
        ("glm", {"swiglu_limit": 10.0}, "swiglu_limit=10.0"),
        ("kimi", {"use_grouped_topk": False}, "use_grouped_topk=False"),
        (
            "kimi",
            {"linear_attn_config": CONFIGS["kimi"]["linear_attn_config"] | {"gate_lower_bound": -5}},
            "gate_lower_bound=-5",
        ),
        ("glm", {"indexer_rope_interleave": False}, "indexer_rope_interleave=False"),
        ("kimi", {"mla_use_nope": False}, "mla_use_nope=False"),
    ],
)
def test_settings_are_refused_by_name(tmp_path, cases, name, settings, message):
    published.write(tmp_path, CONFIGS[name] | settings, cases(name).tensors)
    with pytest.raises(ValueError, match=message):
        accelerate(AutoModelForCausalLM.from_pretrained(tmp_path))


def test_an_fp8_weight_needs_its_scales(tmp_path):
    config = CONFIGS["tiny"] | {"quantization_config": FP8}
    tensors = published.random_tensors(config)
    del tensors["model.layers.2.attention.dense.weight_scale_inv"]
    published.write(tmp_path, config, tensors)
    with pytest.raises(
        ValueError, match=r"layers\.2\.attention\.dense\.weight cannot be read as fp8: it has no scales"
    ):
        AutoModelForCausalLM.from_pretrained(tmp_path)
