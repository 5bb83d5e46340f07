"""Accelerated layers against transformers' own: `python benchmarks/layers.py [CONTEXT] [TURNS]`.

Each model has one attention layer of real width, and next to no vocabulary or MLP. All is float32, in which
transformers is fastest on a CPU without bfloat16 instructions. Its layers need up to 16 GB,
and a third more from an allocator that keeps what is freed.
"""

import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

import tilewright as tw
from tilewright.bench import products
from tilewright.tools import allocator, machine, units
from tilewright.tools.timing import Timing, interleave
from tilewright.torch import accelerate

ONE_LAYER: dict[str, Any] = {"num_hidden_layers": 1, "vocab_size": 16, "intermediate_size": 16}
ONE_LAYER |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
LONG, PROMPT, TOKEN = 131072, 4096, torch.tensor([[1]])
# Further on, transformers' float32 angles are coarse enough to change which keys are chosen.
POSITION = torch.tensor([[100]])

Step = Callable[[], Tensor]
Rows = list[Tensor]  # latents, their rotated parts and the indexer's keys, each [S, width]


def decoders(config: Any) -> tuple[Any, Any]:
    stock = transformers.AutoModelForCausalLM.from_config(config).eval()  # type: ignore[no-untyped-call]
    same_weights = {id(weight): weight for weight in stock.parameters()}
    return stock.model, accelerate(copy.deepcopy(stock, same_weights)).model


def cache_of(config: Any, rows: Rows) -> Any:
    """Prefilling so many tokens would take hours."""
    cache: Any = transformers.DynamicCache(config=config)
    cache.update(rows[0][None, None], rows[1][None, None], 0)
    cache.layers[0].compressed_states["indexer"] = rows[2][None]
    return cache


def decoding(decoder: Any, rows: Rows) -> Step:
    cache = cache_of(decoder.config, rows)

    def step() -> Tensor:
        output: Tensor = decoder(TOKEN, position_ids=POSITION, cache=cache).last_hidden_state
        cache.crop(-1)
        return output

    return step


def chosen_by(stock: Any, rows: Rows) -> Rows:
    """The rows that its indexer chooses: attending to them alone gives the same result, in little memory."""
    layer, count = stock.layers[0], len(rows[0])
    attention, x = layer.self_attn, layer.input_layernorm(stock.embed_tokens(TOKEN))
    q_latent, angles = attention.q_a_layernorm(attention.q_a_proj(x)), stock.rotary_emb(x, POSITION)
    cache = cache_of(stock.config, rows)
    indices = attention.indexer(x, q_latent, angles, torch.arange(count + 2)[None], cache).flatten()
    return [part[indices[indices < count]] for part in rows]


def measure(
    case: str, turns: int, ours: Step, *, stock: Step | None = None, expected: Tensor | None = None
) -> None:
    """The stock layer is timed as it is and with oneDNN. Without `expected`, it gives the right result."""
    runs = {"ours": ours}
    if stock:
        runs |= {"": stock, products.PACKED: products.packed(stock, torch)}
        runs[products.PACKED]()  # which packs the weights, and takes the pages that both forms reuse
    ours()
    total = {name: Timing() for name in runs}
    for _ in range(turns):
        for name, timing in interleave(runs).items():
            total[name] = Timing([*total[name].rounds, timing.seconds], timing.result)
    wanted: Any = total[""].result if stock else expected
    errors = {name: float((x.result - wanted).abs().max() / wanted.abs().max()) for name, x in total.items()}
    for name, error in errors.items():
        if not error < 1e-3:
            sys.exit(f"{case}, {name}: the results differ by {error:.2g} of the largest")
    mine, theirs = total.pop("ours"), ["", ""]
    if stock:
        form = min(total, key=lambda name: total[name].ratio_to(mine))
        time = f"{form}: {units.duration(total[form].seconds)}".removeprefix(": ")
        theirs = [time, units.speedup(total[form].ratio_to(mine))]
    cells = case, units.duration(mine.seconds), *theirs, f"{errors['ours']:.0e}"
    print("|", " | ".join(cells), "|", flush=True)


def sparse_decode(context: int, turns: int) -> None:
    config = transformers.DeepseekV32Config(**ONE_LAYER)
    stock, ours = decoders(config)
    widths = config.kv_lora_rank, config.qk_rope_head_dim, config.index_head_dim
    rows = [torch.randn(context - 1, width) for width in widths]
    case = "DeepSeek attention, decode at {:,}".format
    measure(case(context), turns, decoding(ours, rows), stock=decoding(stock, rows))
    rows = [torch.randn(LONG - 1, width) for width in widths]
    expected = decoding(stock, chosen_by(stock, rows))()
    measure(case(LONG), turns, decoding(ours, rows), expected=expected)


def delta_prefill(turns: int) -> None:
    def prefill(decoder: Any) -> Any:
        return decoder(inputs_embeds=x, use_cache=False).last_hidden_state

    stock, ours = decoders(transformers.KimiLinearConfig(**ONE_LAYER))
    x = 0.02 * torch.randn(1, PROMPT, stock.config.hidden_size)  # small beside what the layer adds to it
    measure(
        f"Kimi-Linear KDA, prefill of {PROMPT:,}",
        turns,
        partial(prefill, ours),
        stock=partial(prefill, stock),
    )


@torch.no_grad()
def main(context: str = "32768", turns: str = "3") -> None:
    torch.manual_seed(0)
    torch.set_num_threads(tw.get_num_threads())
    allocator.reuse_freed_memory()
    print(machine.describe(), "\n\n| Case | Ours | transformers | Speed-up | Error |\n|---|--:|--:|--:|--:|")
    sparse_decode(int(context), int(turns))
    delta_prefill(int(turns))


if __name__ == "__main__":
    main(*sys.argv[1:])
