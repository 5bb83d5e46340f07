"""Every causal language model that transformers has, small and random, against its own logits.

`python -m integrations.transformers.zoo [MODEL_TYPE...]`, in tests/python, prints the table in the docs.
"""

import copy
import dataclasses
import sys
from typing import NamedTuple

import torch
import transformers
from transformers import CONFIG_MAPPING, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tilewright.torch import accelerate, coverage

MODEL_TYPES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
VOCABULARY, MOST_WEIGHTS = 97, 20_000_000

_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    64: "max_position_embeddings n_positions max_seq_len max_target_positions",
    48: """hidden_size d_model n_embd emb_dim embed_dim embedding_size word_embed_proj_dim lru_width
        input_embedding_size output_embedding_size attention_hidden_size mamba_d_ssm""",
    40: """intermediate_size ffn_dim n_inner d_ff dff d_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size
        intermediate_size_mlp dense_intermediate_size shared_intermediate_size moe_intermediate_size dim_ff
        shared_expert_intermediate_size moe_shared_expert_intermediate_size expert_ffn_hidden_size
        shared_experts_intermediate_size""",
    24: "q_lora_rank kv_lora_rank o_lora_rank",
    12: """head_dim v_head_dim global_head_dim swa_head_dim swa_v_head_dim kv_channels dim_head d_head
        linear_head_dim linear_key_head_dim linear_value_head_dim mamba_d_head mamba_head_dim
        index_head_dim""",
    8: """qk_nope_head_dim hidden_size_per_layer_input mamba_d_state state_size ssm_state_size chunk_size
        mamba_chunk_size laurel_rank num_experts num_local_experts n_routed_experts moe_num_experts""",
    5: "sliding_window sliding_window_size window_size attention_window_size attention_chunk_size",
    4: """num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads
        num_decoder_attention_heads num_encoder_attention_heads attention_heads qk_rope_head_dim rotary_dim
        linear_num_value_heads linear_num_heads mamba_n_heads mamba_num_heads index_n_heads
        swa_num_attention_heads""",
    2: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_decoder_layers
        num_encoder_layers num_key_value_heads swa_num_key_value_heads num_experts_per_tok moe_topk moe_k
        top_k top_k_experts num_experts_per_token linear_num_key_heads n_group n_groups o_groups""",
    1: "topk_group first_k_dense_replace bos_token_id n_shared_experts",
    0: "pad_token_id num_kv_shared_layers",
    None: "eos_token_id",
}
SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}
SMALL |= {"is_decoder": True, "is_encoder_decoder": False}
_NEVER_NONE = ("heads", "window", "_dim", "experts", "per_tok", "token_id")

# For sizes that must agree with each other.
_SPECIAL = {
    "bailing_hybrid": {"num_expert_group": 2, "num_experts": 8, "num_experts_per_token": 2},
    "bamba": {"mamba_n_heads": 8, "attn_layer_indices": [1]},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "dory": {
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 1,
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    },
    "gemma4_text": {"global_head_dim": 24},
    "gemma4_unified_text": {"global_head_dim": 24},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"mamba_n_heads": 8, "layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"head_dim": 32, "index_num_heads": 2, "index_layers": [1], "kv_source_layers": [0, 1]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 8},
    "nemotron_h": {"layers_block_type": ["mamba", "attention", "moe"]},
    **{name: {"partial_rotary_factor": 0.5} for name in ("qwen3_5_text", "qwen3_5_moe_text")},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 12,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds_dim": [16, 32], "axial_pos_shape": [8, 8], "attn_layers": ["local"] * 2},
    "stablelm": {"partial_rotary_factor": 0.5},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "attention_hidden_size": 96,
        "attention_head_dim": 24,
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "hybrid"] * 2,
    },
    "zaya": {"num_experts_per_tok": 1},
}


def small_settings(kind):
    """Two layers, which are of two kinds if the real model's are."""
    real, settings = kind(), {}
    for field in dataclasses.fields(kind):
        name, value = field.name, vars(real).get(field.name)
        if name in SMALL and (name in vars(real) or name in kind.attribute_map):
            if value is not None or name.endswith(_NEVER_NONE):
                settings[name] = SMALL[name]
        elif name.endswith(("layer_types", "block_type")) and isinstance(value, list) and value:
            settings[name] = [value[0], next((each for each in value if each != value[0]), value[0])]
        elif isinstance(value, transformers.PreTrainedConfig):
            settings[name] = {"model_type": value.model_type, **small_settings(type(value))}
    if "kv_lora_rank" in settings:
        settings |= {
            name: size for name, size in (("num_key_value_heads", 4), ("head_dim", 4)) if name in settings
        }
    return settings | _SPECIAL.get(kind.model_type, {})


def small_model(model_type, **changes):
    kind = CONFIG_MAPPING[model_type]
    config = kind(**small_settings(kind) | changes)
    with torch.device("meta"):
        if AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters() > MOST_WEIGHTS:
            raise ValueError("it is still large")
    torch.manual_seed(0)
    return randomised(AutoModelForCausalLM.from_config(config, dtype=torch.float32))


@torch.no_grad()
def randomised(model):
    """transformers' own initial weights are so small that attention would be uniform."""
    for weight in model.parameters():
        if weight.is_floating_point():
            weight += torch.randn_like(weight) * (0.1 if weight.ndim < 2 else 0.7 * weight.shape[-1] ** -0.5)
    return model.eval()


def prompts(lengths=(9, 6)):
    """Padded on the left."""
    ids = torch.randint(
        3, VOCABULARY, (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(1)
    )
    mask = (torch.arange(max(lengths)).flip(0) < torch.tensor(lengths)[:, None]).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


@torch.no_grad()
def logits_of(model):
    """Of a prompt, of a padded batch, and of cached decode steps after that."""
    batch = prompts()
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    return [
        model(batch["input_ids"][:1]).logits,
        model(**batch).logits[batch["attention_mask"].bool()],
        torch.stack(model.generate(**batch, max_new_tokens=3, **options).logits),
    ]


def assert_same_logits(found, expected, tolerance=2e-4):
    for ours, theirs in zip(found, expected, strict=True):
        largest = theirs[theirs.abs() < 1e30].abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=tolerance * largest)


class Result(NamedTuple):
    outcome: str  # "whole", "in part", "refused", or "not built" if transformers itself fails at this size
    reason: str = ""


def check(model_type):
    """Raises AssertionError for wrong logits."""
    try:
        model = small_model(model_type)
        expected = logits_of(model)
        assert_same_logits(logits_of(model), expected)
    except Exception as error:
        return Result("not built", f"{type(error).__name__}: {error}")
    try:
        accelerate(model)
    except ValueError as error:
        return Result("refused", str(error))
    assert_same_logits(logits_of(model), expected)
    counted = coverage(torch.compiler.disable(model.generate), **prompts(), max_new_tokens=2)
    return Result("in part", counted.reasons[0]) if counted.reasons else Result("whole")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    for name in sys.argv[1:] or MODEL_TYPES:
        try:
            result = check(name)
        except Exception as error:
            result = Result("WRONG", f"{type(error).__name__}: {error}")
        print(f"| `{name}` | {result.outcome} | {' '.join(result.reason.split())[:200]} |", flush=True)
