"""Projects TTFT and TPOT at 128K tokens for the full models: `python benchmarks/scaling.py`.

It times one layer of each kind on one thread, counts the bytes that ranks exchange, and scales by what it is
told of a node. docs/scaling.md has the assumptions.
"""

import argparse
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

import tilewright as tw
from tilewright.tools import machine, units
from tilewright.tools.timing import interleave
from tilewright.torch import accelerate
from tilewright.torch.models._sequences import Sequences

LENGTH, QUERIES, PER_EXPERT, EXPERTS = 131072, 256, 64, 8
NODES = (1, 2, 4, 8, 16, 32, 64, 128)
TARGET_TTFT, TARGET_TPOT = 2.0, 0.03


@dataclass(frozen=True)
class Node:
    compute: float  # over one thread here, as prefill scales
    memory: float  # its bandwidth over one thread's here, as decode scales
    network: float  # bytes a second, each way
    latency: float  # of an exchange


@dataclass(frozen=True)
class Attention:
    """Seconds on one thread: for a prompt's token, by how many it sees; and for a step at 128K."""

    layers: int
    prefill: dict[int, float]
    decode: float

    def prompt(self, tokens: int) -> float:
        seen, seconds = zip(*self.prefill.items(), strict=True)
        slope = (seconds[-1] - seconds[-2]) / (seen[-1] - seen[-2])
        positions = np.arange(tokens)
        each = np.interp(positions, seen, seconds) + max(slope, 0) * np.maximum(positions - seen[-1], 0)
        return self.layers * float(each.sum())


@dataclass(frozen=True)
class Model:
    attention: list[Attention]
    row_bytes: int  # that a token adds to all the caches, if a prompt is cut zigzag; else 0
    hidden: int
    routed_layers: int
    chosen: int
    # The shared experts and dense MLPs of all layers, and the head, in units of one expert's weights.
    unrouted: float
    head: float
    expert_prefill: float  # seconds for one token through one expert
    expert_decode: float

    def ttft(self, node: Node, ranks: int, tokens: int = LENGTH) -> float:
        sharers = ranks if self.row_bytes else 1  # of all but the routed experts
        own = (
            sum(kind.prompt(tokens) for kind in self.attention) + tokens * self.unrouted * self.expert_prefill
        )
        routed = self.routed_layers * tokens * self.chosen * self.expert_prefill
        visits = (ranks - 1) * (1 - (1 - 1 / ranks) ** self.chosen)  # the other ranks that a token goes to
        row = 2 * self.hidden
        sent = self.routed_layers * tokens / sharers * visits * 2 * row
        sent += tokens * (self.row_bytes + 2 * row) * (ranks - 1) / ranks
        return (own / sharers + routed / ranks) / node.compute + sent / node.network

    def tpot(self, node: Node, ranks: int) -> float:
        own = sum(kind.layers * kind.decode for kind in self.attention)
        own += (self.unrouted + self.head) * self.expert_decode
        homes = np.random.default_rng(0).integers(ranks, size=(1000, self.chosen))
        busiest = float(np.mean([np.bincount(step).max() for step in homes]))
        waits = (4 * self.routed_layers + 2) * node.latency * (ranks > 1)
        return (own + self.routed_layers * busiest * self.expert_decode) / node.memory + waits


def seconds_of(run: Any) -> float:
    run()
    return interleave({"": run})[""].seconds


def attention_seconds(block: Any, hidden: int, seen: int, tokens: int) -> float:
    sequences = Sequences([block], 1, torch.bfloat16)
    sequences.extend([seen - tokens], torch.arange(seen - tokens))
    batch = sequences.extend([tokens], torch.arange(seen - tokens, seen))
    for cache in sequences.caches[0]:
        cache.normal_()
    x = torch.randn(tokens, hidden, dtype=torch.bfloat16)
    return seconds_of(partial(block.self_attn, x, batch, sequences.caches[0]))


def measure(full: Any, **small: Any) -> Model:
    """`small` makes a model with one layer of each kind, whose last has a few experts."""
    config = type(full)(vocab_size=16, first_k_dense_replace=0, pad_token_id=0, eos_token_id=1, **small)
    models: Any = transformers.AutoModelForCausalLM
    blocks = accelerate(models.from_config(config, dtype=torch.bfloat16).eval()).model.layers
    hidden, attention = full.hidden_size, []
    for block, kind in zip(blocks, config.layer_types, strict=True):
        prefill = {
            seen - QUERIES // 2: attention_seconds(block, hidden, seen, QUERIES) / QUERIES
            for seen in (QUERIES, 2304, 65536)
        }
        attention.append(
            Attention(full.layer_types.count(kind), prefill, attention_seconds(block, hidden, LENGTH, 1))
        )

    def expert_seconds(tokens: int) -> float:
        x, ids = torch.randn(tokens, hidden, dtype=torch.bfloat16), torch.arange(EXPERTS).repeat(tokens, 1)
        return seconds_of(partial(blocks[-1].mlp.experts, x, ids, torch.ones(ids.shape))) / ids.numel()

    dense, inner = full.first_k_dense_replace, full.moe_intermediate_size
    caches = Sequences(blocks, 1, torch.bfloat16)
    return Model(
        attention,
        0
        if caches.recurrent
        else full.num_hidden_layers * sum(2 * cache.shape[2] for cache in caches.caches[0]),
        hidden,
        routed_layers=full.num_hidden_layers - dense,
        chosen=full.num_experts_per_tok,
        unrouted=full.num_hidden_layers - dense + dense * full.intermediate_size / inner,
        head=full.vocab_size / (3 * inner),
        expert_prefill=expert_seconds(PER_EXPERT),
        expert_decode=expert_seconds(1),
    )


def report(name: str, model: Model, node: Node) -> None:
    print(f"\n{name}\n\n| Nodes | TTFT | TPOT |\n|--:|--:|--:|")
    for ranks in NODES:
        times = (units.duration(time(model, node, ranks)) for time in (Model.ttft, Model.tpot))
        print(f"| {ranks} | {' | '.join(times)} |")
    ideal = replace(node, compute=math.inf, memory=math.inf)
    for what, time, target in (("TTFT", Model.ttft, TARGET_TTFT), ("TPOT", Model.tpot, TARGET_TPOT)):
        network = time(model, ideal, NODES[-1])
        local = time(model, node, NODES[-1]) - network
        print(
            f"{what} on {NODES[-1]}: {units.duration(local)} of work and "
            f"{units.duration(network)} of exchanges, against {units.duration(target)}"
        )
    for kind in model.attention:
        each = ", ".join(f"{units.duration(seconds)} at {seen}" for seen, seconds in kind.prefill.items())
        print(
            f"{kind.layers} attention layers: a prompt's token {each}; a step {units.duration(kind.decode)}"
        )
    print(
        f"An expert: a prompt's token {units.duration(model.expert_prefill)}; "
        f"a step {units.duration(model.expert_decode)}"
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=float, default=64, help="of a node, each as fast as one here")
    parser.add_argument("--memory", type=float, default=400, help="a node's bandwidth, in GB/s")
    parser.add_argument("--network", type=float, default=100, help="in Gbit/s")
    parser.add_argument("--latency", type=float, default=50, help="of an exchange, in microseconds")
    options = parser.parse_args()
    torch.set_num_threads(1)
    tw.set_num_threads(1)
    reading = machine.limit("memory")
    bandwidth = reading.work / seconds_of(reading.run)
    print(f"{machine.describe()}, reading {units.rate(bandwidth, 'memory')}")
    memory = min(options.memory * 1e9 / bandwidth, options.cores)
    node = Node(options.cores, memory, options.network * 1e9 / 8, options.latency * 1e-6)

    deepseek = measure(transformers.DeepseekV32Config(), num_hidden_layers=1, n_routed_experts=EXPERTS)
    report("DeepSeek-V3.2", deepseek, node)
    layer = replace(
        deepseek, attention=[replace(deepseek.attention[0], layers=1)], routed_layers=1, unrouted=1
    )
    layer = replace(layer, row_bytes=deepseek.row_bytes // deepseek.attention[0].layers)
    here = replace(node, compute=1)
    times = " and ".join(units.duration(layer.ttft(here, ranks, 509)) for ranks in (1, 2))
    print(f"For ranks.py, on one and two ranks, it predicts {times}")
    ling = measure(
        transformers.BailingHybridConfig(), num_hidden_layers=2, layer_group_size=2, num_experts=EXPERTS
    )
    report("Ling-3.0-flash", ling, node)


if __name__ == "__main__":
    main()
