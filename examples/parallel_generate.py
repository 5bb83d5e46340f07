"""Generates on many ranks: `torchrun --nproc-per-node 3 examples/parallel_generate.py --check`.

Without --model it makes a small DeepSeek-V3.2 with random weights. The prompts are random tokens.
"""

import argparse
import sys
import tempfile
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import transformers

from tilewright.torch import accelerate, parallelize

SMALL: dict[str, Any] = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 96,
    "moe_intermediate_size": 32,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "n_routed_experts": 10,
    "n_group": 2,
    "topk_group": 1,
    "num_experts_per_tok": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "index_n_heads": 16,
    "index_head_dim": 16,
    "index_topk": 24,
    "initializer_range": 0.1,
    "pad_token_id": 0,
}
MODELS: Any = transformers.AutoModelForCausalLM


def small_checkpoint(directory: str) -> str:
    MODELS.from_config(transformers.DeepseekV32Config(**SMALL)).save_pretrained(directory)
    return directory


def generate(model: Any, ids: torch.Tensor, mask: torch.Tensor, count: int) -> Any:
    return model.generate(
        ids,
        attention_mask=mask,
        max_new_tokens=count,
        min_new_tokens=count,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )


def run(checkpoint: str, options: argparse.Namespace) -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=options.timeout))
    model = parallelize(checkpoint)  # which reads only this rank's experts
    longest = max(options.lengths)
    ids = torch.randint(3, model.config.vocab_size, (len(options.lengths), longest))
    mask = (torch.arange(longest) >= longest - torch.tensor(options.lengths)[:, None]).long()

    start = time.perf_counter()
    found = generate(model, ids, mask, options.new_tokens)
    if first := dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks, {time.perf_counter() - start:.1f} s with any compiling:")
        print(found.sequences[:, longest:].tolist())
    dist.destroy_process_group()

    if options.check and first:
        alone = accelerate(MODELS.from_pretrained(checkpoint))
        expected = generate(alone, ids, mask, options.new_tokens)
        ours, theirs = (torch.stack(result.logits) for result in (found, expected))
        error = float((ours - theirs).abs().max() / theirs.abs().max())
        allowed = 1e-4 if model.dtype == torch.float32 else 3e-2
        if not (torch.equal(found.sequences, expected.sequences) and error < allowed):
            sys.exit(
                f"One process gives {expected.sequences[:, longest:].tolist()}; logits differ by {error:.1e}"
            )
        print(f"One process gives the same tokens, and logits within {error:.1e} of the largest.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a checkpoint's directory or name")
    parser.add_argument("--lengths", type=int, nargs="+", default=[131, 5, 77], help="of the prompts")
    parser.add_argument("--new-tokens", type=int, default=8)
    parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for another rank")
    parser.add_argument("--check", action="store_true", help="compare with one process, which holds it all")
    options = parser.parse_args()
    torch.manual_seed(0)  # so that every rank makes the same weights and prompts
    with tempfile.TemporaryDirectory() as scratch:
        run(options.model or small_checkpoint(scratch), options)


if __name__ == "__main__":
    main()
