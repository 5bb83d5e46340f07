"""Prefill on many ranks against one: `torchrun --nproc-per-node 2 benchmarks/ranks.py [TOKENS] [ROUNDS]`.

The model is one DeepSeek-V3.2 layer of real width in bfloat16, with 16 experts. Each rank has one thread.
"""

import copy
import sys
import time
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
import transformers

import tilewright as tw
from tilewright.tools import machine, units
from tilewright.torch import accelerate, parallelize

LAYER: dict[str, Any] = {
    "num_hidden_layers": 1,
    "first_k_dense_replace": 0,
    "n_routed_experts": 16,
    "vocab_size": 1024,
}
LAYER |= {"n_group": 1, "topk_group": 1}
TOKENS = 509


def prefill(model: Any, ids: torch.Tensor) -> tuple[float, torch.Tensor]:
    start = time.perf_counter()
    states = model.model(ids, use_cache=False).last_hidden_state
    return time.perf_counter() - start, states.float()


@torch.no_grad()
def main(tokens: str = str(TOKENS), rounds: str = "5") -> None:
    dist.init_process_group("gloo")
    torch.set_num_threads(1)
    tw.set_num_threads(1)
    torch.manual_seed(0)
    models: Any = transformers.AutoModelForCausalLM
    alone = accelerate(
        models.from_config(transformers.DeepseekV32Config(**LAYER), dtype=torch.bfloat16).eval()
    )
    alone.model.layers[0].mlp.gate.weight.normal_(std=0.02)
    shared = parallelize(copy.deepcopy(alone, {id(weight): weight for weight in alone.parameters()}))
    ids = torch.randint(LAYER["vocab_size"], (1, int(tokens)))

    times = []
    for _ in range(int(rounds) + 1):  # the first compiles
        dist.barrier()
        together, found = prefill(shared, ids)
        if dist.get_rank() == 0:
            single, expected = prefill(alone, ids)
            if not (found - expected).abs().max() < 0.03 * expected.abs().max():
                sys.exit("the ranks' result differs from one process's")
            times.append((single, together))
    if times := times[1:]:
        one, many = (units.duration(median(column)) for column in zip(*times, strict=True))
        gain = units.speedup(median(single / together for single, together in times))
        print(machine.describe())
        print(f"One rank takes {one}, and {dist.get_world_size()} take {many}: a speed-up of {gain}.")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
