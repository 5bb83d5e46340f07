"""The small random checkpoints, with a tokenizer, and an MTP layer that guesses right about half the time."""

import functools

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    CONFIG_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

from integrations.transformers.zoo import randomised, small_model, small_settings
from models import formulas, published
from models.quantizers import SCHEMES, quantized
from tilewright.torch import accelerate

END = 0
CONFIGS = {
    "deepseek": published.CONFIGS["deepseek"] | {"num_nextn_predict_layers": 1},
    "ling": published.CONFIGS["flash"] | {"expert_swiglu_limit_list": [0, 0, 0.5, 0.25]},
    "deepseek-fp8": published.CONFIGS["deepseek"] | {"quantization_config": published.FP8},
    "ling-fp8": published.CONFIGS["tiny"] | {"quantization_config": published.FP8 | {"scale_fmt": "ue8m0"}},
}


def text(ids):
    return " ".join(f"t{id}" for id in ids)


def prompt(length, seed=0):
    return np.random.default_rng([length, seed]).integers(1, 97, length).tolist()


def tensors_for(config):
    """The layers add less to the embedding than random ones would, and the MTP layer passes it on."""
    tensors, width = published.random_tensors(config), config["hidden_size"]
    for name, x in tensors.items():
        if (
            name.removesuffix(".weight_scale_inv")
            .removesuffix(".weight")
            .endswith(("down_proj", "o_proj", "dense"))
        ):
            tensors[name] = x if x.dtype == torch.float8_e4m3fn else (x.float() / 8).to(x.dtype)
    if config.get("num_nextn_predict_layers"):
        mtp = f"model.layers.{config['num_hidden_layers']}"
        tensors.pop(f"{mtp}.eh_proj.weight_scale_inv", None)
        mixing = torch.randn(width, 2 * width, generator=torch.Generator().manual_seed(1)) / 100
        tensors[f"{mtp}.eh_proj.weight"] = (torch.eye(width, 2 * width) + mixing).bfloat16()
        tensors[f"{mtp}.enorm.weight"] = torch.ones(width, dtype=torch.bfloat16)
        tensors[f"{mtp}.final_layernorm.weight"] = tensors["model.norm.weight"] * 1.25
        if config["model_type"] == "deepseek_v32":
            tensors[f"{mtp}.shared_head.norm.weight"] = tensors.pop(f"{mtp}.final_layernorm.weight")
            tensors[f"{mtp}.shared_head.head.weight"] = tensors["lm_head.weight"].clone()
            tensors[f"{mtp}.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
    return tensors


def write_tokenizer(directory, size):
    words = Tokenizer(models.WordLevel({f"t{id}": id for id in range(size)}, unk_token="t1"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}t2 {{ message.content }} {% endfor %}t3"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token=f"t{END}", chat_template=template)
    tokenizer.save_pretrained(directory)


def make_checkpoint(directory, name):
    if name == "ling-int4":
        return Checkpoint(directory, published.CONFIGS["tiny"], "int4-8")
    return Checkpoint(directory, CONFIGS[name]) if name in CONFIGS else TracedCheckpoint(directory, name)


def with_images(model_type):
    """As Qwen3.5 is published: with a vision tower, and M-RoPE."""
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 1], "mrope_interleaved": True}
    text = small_settings(CONFIG_MAPPING[f"{model_type}_text"]) | {"rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 8, "out_hidden_size": 48}
    config = CONFIG_MAPPING[model_type](text_config=text, vision_config=vision)
    torch.manual_seed(0)
    return randomised(AutoModelForImageTextToText.from_config(config, dtype=torch.float32))


def traced_model(model_type):
    """Its window, if it has one, is a little more than a page."""
    if model_type in ("qwen3_5", "qwen3_5_moe"):
        return with_images(model_type)
    if model_type in ("deepseek_v4", "glm5_next"):
        from integrations.transformers import (
            test_mixers,
        )  # which needs more packages than `make test-vllm` has

        return getattr(test_mixers, model_type)()
    sizes = {"max_position_embeddings": 768, "sliding_window": 70}
    if model_type not in ("gemma2", "gemma4_text", "gpt_oss", "mistral", "qwen2_moe"):
        del sizes["sliding_window"]  # their caches would obey a window that their attention ignores
    return small_model(model_type, **sizes, tie_word_embeddings=False)


class TracedCheckpoint:
    """One of transformers' own architectures."""

    def __init__(self, directory, name):
        model_type, _, kind = name.partition("-")
        self.directory, self.model = directory, traced_model(model_type)
        config = self.model.config.get_text_config()
        config.max_position_embeddings = 768
        self.model.get_output_embeddings().weight.data[END] = 0  # so that no greedy reply ends early
        self.model.save_pretrained(directory)
        for place in directory, directory / "tokenizer":
            write_tokenizer(place, config.vocab_size)
        self._exact = type(self.model).from_pretrained(
            directory, dtype=torch.float64, attn_implementation="eager", experts_implementation="eager"
        )
        if kind:
            accelerate(self.model, quantize=kind).save_pretrained(directory)
            self._exact.load_state_dict(self.model.state_dict())

    @torch.no_grad()
    def log_probabilities(self, ids):
        return self._exact(torch.tensor([ids])).logits[0].log_softmax(-1).numpy()


class Checkpoint:
    def __init__(self, directory, config, scheme=None):
        self.directory, self.config = directory, config
        stored = self.tensors = tensors_for(config)
        if scheme:
            stored, self.tensors = quantized(stored, scheme)
            config = config | {"quantization_config": SCHEMES[scheme].settings}
        published.write(directory, config, stored)
        write_tokenizer(directory, config["vocab_size"])

    @functools.cached_property
    def model(self):
        return accelerate(AutoModelForCausalLM.from_pretrained(self.directory, dtype=torch.float32))

    def log_probabilities(self, ids):
        """In float64: row i is for the token after ids[i]."""
        logits = formulas.logits(self.config, self.tensors, torch.tensor(ids))
        return torch.from_numpy(logits).log_softmax(-1).numpy()

    def draft(self, following, hidden):
        """The MTP layer in float64: its hidden states, and the logits of the last one."""
        config, model = self.config, formulas.Weights(self.tensors, "model.")
        number, eps = config["num_hidden_layers"], config["rms_norm_eps"]
        w, embedded = (
            model.under(f"layers.{number}"),
            model.under("embed_tokens", "word_embeddings")["weight"],
        )
        both = formulas.rms(embedded[following], w, "enorm", eps), formulas.rms(hidden, w, "hnorm", eps)
        h, count = w.apply(np.concatenate(both, 1), "eh_proj"), len(following)
        x, attention = formulas.rms(h, w, "input_layernorm", eps), w.under("self_attn", "attention")
        h = h + formulas.mla(config, attention, x, np.arange(count), np.tri(count) > 0)[0]
        h = h + formulas.moe(
            config, w.under("mlp"), formulas.rms(h, w, "post_attention_layernorm", eps), number
        )
        h = formulas.rms(h, w, "shared_head.norm" if w.under("shared_head") else "final_layernorm", eps)
        return h, formulas.Weights(self.tensors).apply(h[-1], "lm_head")

    @torch.no_grad()
    def accepted_drafts(self, ids, start, most):
        """How many of up to `most` drafts stand in each step that makes ids[start + 1:]."""
        hidden = self.model.model(torch.tensor([ids])).last_hidden_state[0].double().numpy()
        steps, last = [], start
        while last + 1 < len(ids):
            states, count = hidden[:last], 0
            while count < most and last + count + 1 < len(ids):
                made, logits = self.draft(ids[1 : last + count + 1], states)
                if logits.argmax() != ids[last + count + 1]:
                    break
                states, count = np.concatenate([states, made[-1:]]), count + 1
            steps.append(count)
            last += count + 1
        return steps
