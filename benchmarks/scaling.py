"""Projects TTFT and TPOT at 128K tokens for the full models: `python benchmarks/scaling.py`.

It times one layer of each kind on one thread, counts the bytes that a step reads and that ranks exchange, and
scales by what it is told of a node. docs/scaling.md has the assumptions.
"""

import argparse
import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor, nn

import tilewright as tw
from ranks import LAYER, TOKENS
from tilewright.integrations.transformers.paged_cache import TOKENS_AT_ONCE
from tilewright.models.parallel import expert_bounds
from tilewright.models.sequences import Sequences
from tilewright.tools import machine, units
from tilewright.tools.timing import interleave
from tilewright.torch import accelerate

LENGTH, PER_EXPERT, EXPERTS = 131072, 64, 8
NODES = (1, 2, 4, 8, 16, 32, 64, 128)
TARGET_TTFT, TARGET_TPOT = 2.0, 0.03
ITEM = torch.bfloat16.itemsize


class Step(NamedTuple):
    """A layer's cost for one token of decode."""

    seconds: float  # on one thread
    read: int  # bytes of weights and cache


@dataclass(frozen=True)
class Node:
    cores: float
    memory: float  # bytes a second
    thread_memory: float  # the same for the one thread that was timed
    network: float  # bytes a second, each way
    latency: float  # of an exchange

    def run(self, step: Step) -> float:
        """Reading goes with the bandwidth, and the rest of the time with the cores."""
        rest = max(step.seconds - step.read / self.thread_memory, 0)
        return step.read / min(self.memory, self.cores * self.thread_memory) + rest / self.cores

    def send(self, size: float, exchanges: int) -> float:
        return size / self.network + exchanges * self.latency


@dataclass(frozen=True)
class Attention:
    layers: int
    prefill: dict[int, float]  # seconds on one thread for a prompt's token, by how many it sees
    decode: Step

    def prompt(self, tokens: int) -> float:
        seen, seconds = zip(*self.prefill.items(), strict=True)
        slope = (seconds[-1] - seconds[-2]) / (seen[-1] - seen[-2]) if len(seen) > 1 else 0
        positions = np.arange(tokens)
        each = np.interp(positions, seen, seconds) + slope * np.maximum(positions - seen[-1], 0)
        return self.layers * float(each.sum())


class Time(NamedTuple):
    work: float
    exchanges: float


@dataclass(frozen=True)
class Model:
    config: Any
    attention: list[Attention]
    cached: int  # bytes that a token adds to a layer's caches, if a prompt is cut zigzag; else 0
    expert_prefill: float  # seconds for one token through one expert
    expert_decode: Step

    @property
    def routed_layers(self) -> int:
        return int(self.config.num_hidden_layers - self.config.first_k_dense_replace)

    @property
    def unrouted(self) -> float:
        """All the routers, shared experts and dense MLPs, in units of one expert's weights."""
        config, inner = self.config, self.config.moe_intermediate_size
        dense = config.first_k_dense_replace * config.intermediate_size / inner
        return float(self.routed_layers * (1 + config.num_local_experts / (3 * inner)) + dense)

    def routing(self, ranks: int) -> tuple[float, float]:
        """For a token in a layer: the bytes that go to other ranks and back, and its most experts on a rank.

        They are means over the model's own rule, groups included, on random scores.
        """
        config = self.config
        count, chosen = config.num_local_experts, config.num_experts_per_tok
        scores = torch.randn(4096, count, generator=torch.Generator().manual_seed(0))
        ids, _ = tw.ops.moe_route(scores, topk=chosen, groups=config.n_group, topk_groups=config.topk_group)
        homes = torch.bucketize(ids, torch.tensor(expert_bounds(count, ranks)[1:]), right=True)
        loads = nn.functional.one_hot(homes, ranks).sum(dim=1).double()
        visits = float(loads.sign().sum(dim=1).mean()) * (ranks - 1) / ranks
        trip = 2 * ITEM * config.hidden_size + 8 * chosen  # a row each way, and its ids and weights
        return visits * trip, float(loads.amax(dim=1).mean())

    def exchanges(self, node: Node, ranks: int, tokens: int, sharers: int) -> float:
        """`sharers` ranks have the tokens. Each sends its own to the experts, and gets as many rows back."""
        if ranks == 1:
            return 0
        gathers = self.config.num_hidden_layers if sharers > 1 else 0
        pieces = math.ceil(tokens / (TOKENS_AT_ONCE * sharers))
        size = self.routed_layers * tokens / sharers * self.routing(ranks)[0]
        # The caches' all-gathers, and an all-reduce of the last states, which moves them twice.
        size += tokens * (gathers * self.cached + 2 * ITEM * self.config.hidden_size) * (ranks - 1) / ranks
        return node.send(size, pieces * (2 * gathers + 4 * self.routed_layers) + 2)

    def ttft(self, node: Node, ranks: int, tokens: int = LENGTH) -> Time:
        sharers = ranks if self.cached else 1  # of all but the routed experts
        own = sum(kind.prompt(tokens) for kind in self.attention)
        own += tokens * self.unrouted * self.expert_prefill
        routed = tokens * self.routed_layers * self.config.num_experts_per_tok * self.expert_prefill
        work = (own / sharers + routed / ranks) / node.cores
        return Time(work, self.exchanges(node, ranks, tokens, sharers))

    def tpot(self, node: Node, ranks: int) -> Time:
        head = self.config.vocab_size / (3 * self.config.moe_intermediate_size)
        experts = self.unrouted + head + self.routed_layers * self.routing(ranks)[1]
        work = sum(kind.layers * node.run(kind.decode) for kind in self.attention)
        return Time(work + experts * node.run(self.expert_decode), self.exchanges(node, ranks, 1, 1))


def seconds_of(run: Callable[[], object]) -> float:
    return interleave({"": run})[""].seconds


def attending(block: Any, seen: int, tokens: int) -> Callable[[], Tensor]:
    """A call of its attention on the last `tokens` of `seen`."""
    sequences = Sequences([block.self_attn], 1, torch.bfloat16)
    sequences.extend([seen - tokens], torch.arange(seen - tokens))
    batch = sequences.extend([tokens], torch.arange(seen - tokens, seen))
    for cache in sequences.caches[0]:
        cache.normal_()
    x = torch.randn(tokens, len(block.input_layernorm.weight), dtype=torch.bfloat16)
    return partial(block.self_attn, x, batch, sequences.caches[0])


def weight_bytes(module: nn.Module) -> int:
    return sum(weight.nbytes for weight in module.parameters())


def cache_bytes(layer: Any) -> list[int]:
    """Of each of its caches: a token's row, or a request's state."""
    return [math.prod(cache.shape[1:]) * cache.itemsize for cache in layer.empty_caches(1, torch.bfloat16)]


def measure_attention(block: Any, layers: int) -> Attention:
    layer = block.self_attn
    sizes, queries = cache_bytes(layer), TOKENS_AT_ONCE
    contexts: Sequence[int]
    if layer.recurrent:
        contexts, read = [queries], 2 * sum(sizes)  # and written
    elif layer.sparse:  # A whole piece would take a minute, and fewer queries can only overstate its cost.
        queries, contexts, read = (
            256,
            [256, 2304, 65536],
            layer.indexer.index_topk * sizes[0] + LENGTH * sizes[1],
        )
    else:  # It expands the cache once for each piece, so fewer queries would overstate its cost greatly.
        contexts, read = [queries, 4 * queries], LENGTH * sizes[0]
    step = attending(block, LENGTH, 1)
    step()
    attending(block, 256, 256)()  # to compile
    prefill = {
        seen - queries // 2: seconds_of(attending(block, seen, queries)) / queries for seen in contexts
    }
    return Attention(layers, prefill, Step(seconds_of(step), weight_bytes(layer) + read))


def measure(full: Any, **small: Any) -> Model:
    """`small` makes a model with one layer of each kind, and a few experts."""
    config = type(full)(vocab_size=16, first_k_dense_replace=0, pad_token_id=0, eos_token_id=1, **small)
    models: Any = transformers.AutoModelForCausalLM
    blocks = accelerate(models.from_config(config, dtype=torch.bfloat16).eval()).model.layers
    counts = map(full.layer_types.count, config.layer_types)
    experts = blocks[0].mlp.experts

    def expert_seconds(tokens: int) -> float:
        x = torch.randn(tokens, full.hidden_size, dtype=torch.bfloat16)
        ids = torch.arange(EXPERTS).repeat(tokens, 1)
        run = partial(experts, x, ids, torch.ones(ids.shape))
        run()
        return seconds_of(run) / ids.numel()

    zigzag = not any(block.self_attn.recurrent for block in blocks)
    return Model(
        full,
        list(map(measure_attention, blocks, counts)),
        cached=sum(cache_bytes(blocks[0].self_attn)) if zigzag else 0,
        expert_prefill=expert_seconds(PER_EXPERT),
        expert_decode=Step(expert_seconds(1), weight_bytes(experts) // EXPERTS),
    )


def print_table(head: str, rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {head} |\n|---|{'--:|' * head.count('|')}")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|")


def layer_rows(name: str, model: Model) -> Iterator[Sequence[object]]:
    def step(cost: Step) -> tuple[str, str]:
        return units.duration(cost.seconds), f"{cost.read / 1e6:.0f} MB"

    for kind in model.attention:
        each = ", ".join(f"{units.duration(seconds)} at {seen:,}" for seen, seconds in kind.prefill.items())
        yield f"{name}: one of {kind.layers} attention layers", each, *step(kind.decode)
    yield f"{name}: an expert", units.duration(model.expert_prefill), *step(model.expert_decode)


def report(models: dict[str, Model], node: Node) -> None:
    times = {
        f"{name}: {what}": (time, target)
        for name, model in models.items()
        for what, time, target in (("TTFT", model.ttft, TARGET_TTFT), ("TPOT", model.tpot, TARGET_TPOT))
    }
    print_table(
        f"Nodes | {' | '.join(times)}",
        ([ranks, *(units.duration(sum(time(node, ranks))) for time, _ in times.values())] for ranks in NODES),
    )
    print_table(
        f"On {NODES[-1]} nodes | Work | Exchanges | Target",
        ([what, *map(units.duration, [*time(node, NODES[-1]), aim])] for what, (time, aim) in times.items()),
    )
    print_table(
        f"Measured layer | Prompt token, by context length | Decode step at {LENGTH:,} | Bytes read",
        (row for name, model in models.items() for row in layer_rows(name, model)),
    )
    routed = (f"{model.routing(NODES[-1])[0] / 1e3:.0f} kB for {name}" for name, model in models.items())
    print(f"\nOn {NODES[-1]} nodes, a token's trip to a layer's experts takes {' and '.join(routed)}.")


def check(deepseek: Model, node: Node) -> None:
    """The same sums for what ranks.py runs."""
    config = copy.copy(deepseek.config)
    config.update(LAYER)
    layer = replace(deepseek, config=config, attention=[replace(deepseek.attention[0], layers=1)])
    times = (units.duration(sum(layer.ttft(replace(node, cores=1), ranks, TOKENS))) for ranks in (1, 2))
    print(f"For `ranks.py`, on one and two ranks, the projection is {' and '.join(times)}.")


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
    reading.run()
    bandwidth = reading.work / seconds_of(reading.run)
    print(f"{machine.describe()}, reading {units.rate(bandwidth, 'memory')}")
    node = Node(
        options.cores, options.memory * 1e9, bandwidth, options.network * 1e9 / 8, options.latency * 1e-6
    )

    deepseek = measure(transformers.DeepseekV32Config(), num_hidden_layers=1, n_routed_experts=EXPERTS)
    ling = measure(
        transformers.BailingHybridConfig(), num_hidden_layers=2, layer_group_size=2, num_experts=EXPERTS
    )
    report({"DeepSeek-V3.2": deepseek, "Ling-3.0-flash": ling}, node)
    check(deepseek, node)


if __name__ == "__main__":
    main()
