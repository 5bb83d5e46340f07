"""Convolutional models and layers through the `torch.compile` back end, against PyTorch's best forms.

python benchmarks/convolutions.py [NAME...]

The peers get their images with the channels last, which suits oneDNN. We get PyTorch's default layout.
"""

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import nn

from tilewright.tools import allocator
from tilewright.tools.timing import time_calls


def _resnet() -> nn.Module:
    from transformers import ResNetConfig, ResNetModel

    model: Any = ResNetModel(ResNetConfig())
    stages = [layer for stage in model.encoder.stages for layer in stage.layers]
    return nn.Sequential(model.embedder, *stages, model.pooler, nn.Flatten(), nn.Linear(2048, 1000))


def _inverted_residual() -> nn.Module:
    expand, spread = nn.Conv2d(32, 192, 1), nn.Conv2d(192, 192, 3, padding=1, groups=192)
    return nn.Sequential(expand, nn.ReLU6(), spread, nn.ReLU6(), nn.Conv2d(192, 32, 1))


def _with_tail(layer: Callable[..., nn.Module], *sizes: int, **options: int) -> Callable[[], nn.Module]:
    return lambda: nn.Sequential(layer(*sizes, **options), nn.ReLU())


CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet-50": (_resnet, (1, 3, 224, 224)),
    "conv-relu": (_with_tail(nn.Conv2d, 64, 64, 3), (2, 64, 96, 96)),
    "conv-relu-pool": (
        lambda: nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        (2, 64, 96, 96),
    ),
    "transposed": (_with_tail(nn.ConvTranspose2d, 64, 64, 3, stride=2), (2, 64, 96, 96)),
    "grouped": (_with_tail(nn.Conv2d, 256, 256, 3, padding=1, groups=32), (1, 256, 56, 56)),
    "depthwise": (_inverted_residual, (1, 32, 56, 56)),
    "conv1d": (_with_tail(nn.Conv1d, 384, 384, 3, stride=2, padding=1), (1, 384, 3000)),
    "conv3d": (_with_tail(nn.Conv3d, 32, 32, 3, padding=1), (1, 32, 16, 56, 56)),
}


def _peers(model: nn.Module, x: torch.Tensor) -> list[Callable[[], Any]]:
    """Eager in either layout, and Inductor with freezing."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim(), torch.contiguous_format)
    twin, image = copy.deepcopy(model), x.contiguous(memory_format=layout)
    twin.to(memory_format=layout)
    frozen = partial(torch.compile(twin), image)
    with torch._inductor.config.patch(freezing=True):
        frozen()
    return [partial(model, x), partial(twin, image), frozen]


def report(name: str, rounds: int) -> None:
    make, shape = CASES[name]
    model, x = make().eval(), torch.randn(shape)
    torch.compiler.reset()
    ours = partial(torch.compile(model, backend="tilewright"), x)
    start = time.perf_counter()
    found = ours()
    first_call = time.perf_counter() - start
    meant = copy.deepcopy(model).double()(x.double())
    torch.testing.assert_close(found.double(), meant, rtol=0, atol=1e-4 * meant.abs().max().item())
    runs: list[Callable[[], Any]] = [ours, *_peers(model, x)]
    times = [[time_calls(run)[0] for run in runs] for _ in range(rounds)]
    ratios = [median(each[peer] / each[0] for each in times) for peer in (1, 2, 3)]
    cells = [name, f"{median(t[0] for t in times) * 1e3:.1f} ms", f"{first_call:.1f} s"]
    print("|", " | ".join([*cells, *(f"{ratio:.2f}x" for ratio in ratios)]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    allocator.reuse_freed_memory()
    print("| Case | Time | First call | Against eager | Channels last | Inductor with freezing |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TILEWRIGHT_CACHE_DIR=cache, TILEWRIGHT_KERNELS="")  # so that first calls compile
        torch.compile(lambda x: x + 1, backend="tilewright")(torch.ones(1))  # imports what they need
        for name in options.names:
            report(name, options.rounds)


if __name__ == "__main__":
    main()
