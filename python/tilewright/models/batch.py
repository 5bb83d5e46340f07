"""What the layers need to know of the tokens that they are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


def _keep(rows: Tensor) -> Callable[[], Tensor]:
    return lambda: rows


def unpack(rows: Tensor, mask: Tensor) -> Tensor:
    """The rows where `mask` is true, and zeros elsewhere."""
    padded = rows.new_zeros(*mask.shape, *rows.shape[1:])
    padded[mask] = rows
    return padded


class Padding(NamedTuple):
    """Where the tokens are among transformers' columns."""

    new: Tensor  # [B, new columns]
    seen: Tensor  # [B, cached and new columns]
    add_up: Callable[[Tensor], None]  # fills in other ranks' tokens


class Run(NamedTuple):
    """Requests that a recurrent layer takes together. Its runs go one after another."""

    first: int
    stop: int
    is_stepped: bool  # in the pool, which suits single tokens and drafts; otherwise on a copy of each state
    source: int = -1  # a slot, whose state is then copied
    target: int = -1


@dataclass
class Batch:
    """The new tokens of B requests, packed without padding. Each request's are the last of its sequence.

    It serves one pass through the layers. Whoever makes it owns the caches, and has made room in them.
    """

    positions: Tensor  # [T]. They set RoPE's angles, and nothing else.
    cu_seqlens: Tensor  # [B + 1]

    # For paged caches, as `tw.ops.lightning_indexer` takes them; and each token's page and row in it.
    seqlens: Tensor
    block_table: Tensor
    places: tuple[Tensor, Tensor]

    # For pools of states: [B, S] as `tw.ops.kda_step` takes them, and a `Run` in each row of the other. A new
    # request's slot holds zeros.
    slots: Tensor | None = None
    runs: Tensor | None = None

    # The keys that the latest indexer chose, [T, topk], for layers that have no indexer of their own.
    selection: Tensor | None = None

    # Starts to join these tokens' rows with other ranks'. Its result waits for a row for each of `places`.
    share: Callable[[Tensor], Callable[[], Tensor]] = _keep

    # With it, hidden states are [B, columns, hidden], as hooks and others' modules expect, and only attention
    # itself is packed. Without it they are [T, hidden].
    padding: Padding | None = None

    def pack(self, x: Tensor) -> Tensor:
        return x if self.padding is None else x[self.padding.new]

    def unpack(self, x: Tensor) -> Tensor:
        if self.padding is not None:
            x = unpack(x, self.padding.new)
            self.padding.add_up(x)
        return x
