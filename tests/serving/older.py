"""Checks `accelerate` in an engine's environment, which has older libraries and no pytest.

`python -m serving.older DIRECTORY NAME...` takes model types, and the names of our own families' checkpoints.
"""

import sys
from pathlib import Path

import torch
import transformers

from integrations.transformers import zoo
from integrations.transformers.cases import Case, assert_logits, tokens
from models.published import CONFIGS, FP8
from tilewright.integrations.transformers.loading import read_config


def check_family(directory, name):
    case, ids, mask = (
        Case(directory / name, CONFIGS[name]),
        tokens(1, 18),
        torch.ones(1, 18, dtype=torch.long),
    )
    read_config(case.directory)
    mask[0, :2] = 0
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    made = case.ours.generate(ids, attention_mask=mask, **options)
    assert_logits(torch.cat(made.logits), case.exact(made.sequences[0, 2:-1])[-2:])

    # From a cache of transformers' own, and a module at a time.
    cache = case.stock(ids[:, :-1], attention_mask=mask[:, :-1]).past_key_values
    last = case.ours(ids[:, -1:], attention_mask=mask, past_key_values=cache, output_hidden_states=True)
    assert last.past_key_values is cache
    assert_logits(last.logits[0], case.exact(ids[0, 2:])[-1:])


def check_fp8(directory):
    case, ids = Case(directory / "fp8", CONFIGS["deepseek"] | {"quantization_config": FP8}), tokens(1, 3)
    case.load().save_pretrained(case.directory)
    assert case.ours.model.layers[1].mlp.experts.down_proj.parts[0].dtype == torch.float8_e4m3fn
    assert_logits(case.ours(ids).logits[0], case.exact(ids[0]))


@torch.no_grad()
def check(directory, name):
    if name == "fp8":
        check_fp8(directory)
    elif name in CONFIGS:
        check_family(directory, name)
    else:
        assert (result := zoo.check(name)) == zoo.Result("whole"), result


if __name__ == "__main__":
    print("->", transformers.__version__)
    for name in sys.argv[2:]:
        try:
            check(Path(sys.argv[1]), name)
            print("->", name, "is right")
        except ValueError as error:
            print("->", error)
