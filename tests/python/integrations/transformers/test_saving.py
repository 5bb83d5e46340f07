"""Saving a checkpoint whose MTP layer is no part of transformers' model."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config, modeling_utils

from integrations.transformers.cases import Case
from models.published import CONFIGS, FP8
from tilewright.torch import accelerate

MTP = {"num_nextn_predict_layers": 1}
LIMITS = {"expert_swiglu_limit_list": [0, 0, 0.5, 4]}


def read(directory):
    """The config and the MTP layer's tensors. The files must be one checkpoint, with nothing left over."""
    files, index = sorted(directory.glob("*.safetensors")), directory / "model.safetensors.index.json"
    places = {key: file.name for file in files for key in load_file(file)}
    if index.exists():
        assert json.loads(index.read_text())["weight_map"] == places
    assert {file.name for file in files} == (
        set(places.values()) if index.exists() else {"model.safetensors"}
    )
    assert not list(directory.glob(".*"))
    tensors = {key: x for file in files for key, x in load_file(file).items() if ".layers.3." in key}
    return json.loads((directory / "config.json").read_text()), tensors


def assert_whole(directory, case):
    config, tensors = read(directory)
    assert config["num_nextn_predict_layers"] == 1
    assert set(tensors) == {key for key in case.tensors if ".layers.3." in key}
    assert all(
        torch.equal(x.view(torch.uint8), case.tensors[k].view(torch.uint8)) for k, x in tensors.items()
    )
    return config


@pytest.mark.parametrize(
    "config",
    [
        CONFIGS["flash"] | LIMITS,
        CONFIGS["deepseek"] | MTP | {"quantization_config": FP8},
        CONFIGS["glm"] | MTP | {"indexer_types": None},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_mtp_layer_is_saved_over_its_checkpoint_and_elsewhere(tmp_path, config):
    case = Case(tmp_path / "model", config)
    model = case.ours
    model.lm_head.weight += 1
    for size in ("1GB", "200KB", "1GB"):
        model.save_pretrained(case.directory, max_shard_size=size)
        saved = assert_whole(case.directory, case)
        assert saved.get("expert_swiglu_limit_list") == config.get("expert_swiglu_limit_list")
    again = case.load()
    assert torch.equal(again.lm_head.weight, model.lm_head.weight)
    shutil.rmtree(case.directory)
    again.save_pretrained(tmp_path / "elsewhere", state_dict=again.state_dict())
    assert_whole(tmp_path / "elsewhere", case)
    assert not any(".layers.3." in key for key in again.state_dict())


def test_the_mtp_layer_of_a_widened_model_is_widened(tmp_path):
    widths = {"hidden_size": 256, "intermediate_size": 128, "moe_intermediate_size": 128, "kv_lora_rank": 112}
    widths |= {"num_attention_heads": 8, "num_key_value_heads": 8, "q_lora_rank": 128, "index_head_dim": 128}
    case = Case(tmp_path / "model", CONFIGS["deepseek"] | MTP | widths | {"quantization_config": FP8})
    case.load(quantization_config=FineGrainedFP8Config(dequantize=True)).save_pretrained(tmp_path / "wide")
    config, tensors = read(tmp_path / "wide")
    assert "quantization_config" not in config
    torch.testing.assert_close(tensors, {k: x for k, x in case.widened().items() if ".layers.3." in k})


def test_a_model_without_the_layer_declares_none_and_replaces_none(tmp_path):
    case = Case(tmp_path / "model", CONFIGS["flash"])
    model = accelerate(AutoModelForCausalLM.from_config(case.stock.config))
    for part in model, case.stock.model:
        with pytest.raises(ValueError, match="saving would drop the MTP layer in"):
            part.save_pretrained(case.directory)
    assert_whole(case.directory, case)
    model.save_pretrained(tmp_path / "elsewhere")
    config, tensors = read(tmp_path / "elsewhere")
    assert (config["num_nextn_predict_layers"], tensors) == (0, {})
    assert model.config.num_nextn_predict_layers == 1


def test_a_failed_save_leaves_the_checkpoint_as_it_was(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("the disk is full")

    case = Case(tmp_path, CONFIGS["flash"])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(modeling_utils, "safe_save_file", fail)
    with pytest.raises(OSError, match="the disk is full"):
        case.ours.save_pretrained(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
