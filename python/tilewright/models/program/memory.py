"""A layer's caches, with where a step's requests are in them."""

from typing import Annotated, NamedTuple

from tilewright import Tensor


class Pages(NamedTuple):
    rows: Annotated[Tensor, "pages ..."]
    keys: Annotated[Tensor, "pages ..."] | None  # an indexer's
    cu_seqlens: Annotated[Tensor, "b1"]
    seqlens: Annotated[Tensor, "b"]
    block_table: Annotated[Tensor, "b width"]


class States(NamedTuple):
    rows: Annotated[Tensor, "slots ..."]  # the convolution's
    states: Annotated[Tensor, "slots ..."]
    cu_seqlens: Annotated[Tensor, "pieces1"]
    slots: Annotated[Tensor, "pieces ..."]
    runs: Annotated[Tensor, "runs 5"]  # each a `tilewright.models.batch.Run`
