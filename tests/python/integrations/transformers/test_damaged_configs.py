"""Kinds of damage to a checkpoint that `fuzz_readers` has found."""

import json

import pytest
import torch
from safetensors.torch import save_file

from integrations.transformers.gguf_files import MODELS, random_model
from models.published import CONFIGS
from tilewright.integrations.transformers.loading import load, read_config


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 2**31}, "num_hidden_layers=2147483648, but a model may have at most"),
        ({"linear_attn_config": 1.5}, r"the config\.json of .* has a value that is missing or wrong"),
        ({"quantization_config": "fp8"}, r"the config\.json of .* has a value that is missing or wrong"),
        ({"quantization_config": {"quant_method": "gptq", "dynamic": 1}}, "^quantization_config has a value"),
    ],
)
def test_a_damaged_config_is_refused(tmp_path, changes, message):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["flash"] | changes))
    with pytest.raises(ValueError, match=message):
        read_config(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.norm.weight", r"model\.norm\.weight is \[3, 5\] in .*, but the model needs \[64\]"),
        ("lm_head.weight", "has a tied weight whose shape does not fit"),
    ],
)
def test_a_tensor_of_another_shape_is_refused(tmp_path, name, message):
    tensors = {key: x.clone() for key, x in random_model("llama").state_dict().items()}
    save_file(tensors | {name: torch.ones(3, 5)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(MODELS["llama"][0]))
    with pytest.raises(ValueError, match=message):
        load(str(tmp_path))
