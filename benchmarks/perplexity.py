"""What quantising costs in perplexity, and how much of that is our arithmetic's.

python benchmarks/perplexity.py TEXT [--model NAME] [--tokens 4096] [--context 512]

Each choice is also run by transformers itself, in float32, on the same weights dequantised.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
import transformers

from models import MODELS, load
from tilewright.models.packed import PackedTensor
from tilewright.torch import accelerate


@torch.no_grad()
def perplexity(model: Any, pieces: torch.Tensor) -> float:
    losses = [
        torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1].float(), ids[1:]) for ids in pieces
    ]
    return math.exp(sum(map(float, losses)) / len(losses))


def dequantized(name: str, model: Any) -> Any:
    reference = load(name).float()
    for key, weight in model.named_parameters():
        if isinstance(weight, PackedTensor):
            reference.get_parameter(key).data = weight.float().dequantize()
    return reference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default=MODELS[1])
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--context", type=int, default=512)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer(options.text.read_text(), return_tensors="pt", verbose=False).input_ids[
        0, : options.tokens
    ]
    if not (count := len(ids) // options.context):
        parser.error(f"there are {len(ids)} tokens, fewer than one context")
    pieces = ids[: count * options.context].view(count, -1)
    print("| Weights | Perplexity | The same weights dequantised | Our arithmetic adds |")
    print("|---|--:|--:|--:|")
    for choice in (None, "int8", "int4"):
        model = accelerate(load(options.model), quantize=choice)
        ours, exact = perplexity(model, pieces), perplexity(dequantized(options.model, model), pieces)
        print(f"| {choice or 'bfloat16'} | {ours:.3f} | {exact:.3f} | {ours / exact - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
