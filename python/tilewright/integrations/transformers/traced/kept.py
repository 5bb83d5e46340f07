"""What a traced model keeps between steps. Each kind has our pools for a part of a layer of transformers'."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicSlidingWindowLayer

from tilewright.models.batch import unpack
from tilewright.models.sequences import PAGE
from tilewright.torch.aten.tensors import need


class Where(NamedTuple):
    """The requests, among transformers' columns and in our pools."""

    real: Tensor  # [B, columns], false for padding
    places: tuple[Tensor, Tensor]  # every token's page and row
    slots: Tensor

    @property
    def lengths(self) -> Tensor:
        return self.real.sum(dim=1, keepdim=True)

    @property
    def positions(self) -> Tensor:
        return self.real.cumsum(dim=1) - 1


@dataclass(frozen=True)
class Kept:
    index: int  # of the layer
    recurrent: ClassVar[bool] = False  # whether it has a slot for each request, or else pages
    is_summary: ClassVar[bool] = False  # whether that stands for all its tokens, and not just the last few

    @property
    def names(self) -> tuple[str, ...]:
        """Of its pools, as inputs of the program."""
        raise NotImplementedError

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        raise NotImplementedError

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        """Fills the pools from transformers' layer."""
        raise NotImplementedError

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        """Fills a new layer of transformers' from the pools."""
        raise NotImplementedError

    def check_kept_by(self, layer: object) -> None:
        """That the layer has all that the step reads."""


@dataclass(frozen=True)
class KeysAndValues(Kept):
    keys: tuple[int, ...]
    values: tuple[int, ...]
    dtypes: tuple[torch.dtype, torch.dtype]
    window: int | None = None  # how far back its attention sees
    is_latent: bool = False  # then one pool has the keys and values side by side, with no axis for heads

    @property
    def names(self) -> tuple[str, ...]:
        return (f"keys{self.index}_", f"values{self.index}_")[: 2 - self.is_latent]

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        shapes = [(self.keys[1] + self.values[1],)] if self.is_latent else [self.keys, self.values]
        pairs = zip(shapes, self.dtypes, strict=False)
        return [torch.empty(0, page, *shape, dtype=own, device="cpu") for shape, own in pairs]

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        columns = where.real.shape[1]  # a sliding layer has let go of those before its window
        parts = [pad(x, (0, 0, columns - x.shape[2], 0)) for x in (layer.keys, layer.values)]
        parts = [x.transpose(1, 2)[where.real] for x in parts]
        for pool, rows in zip(pools, [torch.cat(parts, -1)[:, 0]] if self.is_latent else parts, strict=True):
            pool[where.places] = rows

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        parts = [unpack(pool[where.places], where.real) for pool in pools]
        if self.is_latent:
            parts = list(parts[0][:, :, None].split_with_sizes([self.keys[1], self.values[1]], dim=-1))
        layer.update(*(x.transpose(1, 2) for x in parts))

    def check_kept_by(self, layer: object) -> None:
        """transformers' attention sees a whole prompt, but then only what its layer of the cache has kept."""
        if isinstance(layer, DynamicSlidingWindowLayer):
            is_enough = self.window is not None and self.window <= layer.sliding_window
            need(is_enough, "its cache lets go of keys that its mask does not hide")


@dataclass(frozen=True)
class _OnePool(Kept):
    shape: tuple[int, ...]  # of a slot, or of a page
    dtype: torch.dtype
    part: int | str = 0  # which of the layer's, as transformers numbers or names them

    @property
    def names(self) -> tuple[str, ...]:
        return (f"{type(self).__name__.lower()}{self.index}_{self.part}_",)

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        return [torch.empty(0, *self.shape, dtype=self.dtype, device="cpu")]


@dataclass(frozen=True)
class Convolved(_OnePool):
    """The last W - 1 rows of a convolution's input. transformers has W columns, and never reads the first."""

    recurrent = True

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        columns = layer.conv_states[self.part]
        pools[0][where.slots] = pad(columns, (self.shape[0] - columns.shape[2], 0)).mT.to(self.dtype)

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        layer.update_conv_state(pad(pools[0][where.slots].mT, (1, 0)), state_idx=self.part)
        layer.cumulative_length_linear.fill_(where.real.shape[1])


@dataclass(frozen=True)
class Recurrent(_OnePool):
    is_transposed: bool = False  # in transformers
    recurrent = is_summary = True

    def check_kept_by(self, layer: object) -> None:
        need(hasattr(layer, "recurrent_states"), f"layer {self.index} of its cache keeps no recurrent state")

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        state = layer.recurrent_states[self.part].to(self.dtype)
        pools[0][where.slots] = state.mT if self.is_transposed else state

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        state = pools[0][where.slots]
        layer.update_recurrent_state((state.mT if self.is_transposed else state).contiguous(), self.part)
        layer.has_previous_state[self.part] = True
        layer.cumulative_length_linear.fill_(where.real.shape[1])


@dataclass(frozen=True)
class Window(_OnePool):
    """A ring of the last rows, each of which is a key and a value."""

    recurrent = True

    def _last(self, where: Where, columns: int) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Which of so many last columns are tokens, and where those are."""
        first = where.real.shape[1] - columns
        real, positions = where.real[:, first:], where.positions[:, first:]
        return real, (where.slots[real.nonzero()[:, 0]], positions[real] % self.shape[0])

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        rows = layer.keys[:, 0, -self.shape[0] :]
        real, places = self._last(where, rows.shape[1])
        pools[0][places] = rows[real]

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        real, places = self._last(where, min(self.shape[0], where.real.shape[1]))
        rows = unpack(pools[0][places], real)[:, None]
        layer.update(rows, rows)
        layer.cumulative_length = where.real.shape[1]


@dataclass(frozen=True)
class Tail(_OnePool):
    """A ring of a compressor's last inputs. In transformers they start at a group, and end in zeros."""

    ratio: int = 1
    recurrent = True

    def _positions(self, where: Where) -> Tensor:
        return (where.lengths // self.ratio + 1) * self.ratio + torch.arange(-self.shape[0], 0)

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        places = where.slots[:, None], self._positions(where) % self.shape[0]
        pools[0][places] = layer.compression_tails[self.part]

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        positions = self._positions(where)
        rows = pools[0][where.slots[:, None], positions % self.shape[0]]
        exists = (positions >= 0) & (positions < where.lengths)
        layer.compression_tails[self.part] = torch.where(exists[..., None], rows, 0)


@dataclass(frozen=True)
class Entries(_OnePool):
    """A row for each group of tokens, in the page of the group's last."""

    ratio: int = 1

    @staticmethod
    def like(rows: Tensor, index: int, part: str, ratio: int) -> "Entries":
        return Entries(index, (-(-PAGE // ratio), rows.shape[-1]), rows.dtype, part, ratio)

    def _complete(self, where: Where, room: int) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Which of so many entries of each request are there, and their places."""
        is_last = (where.positions[where.real] + 1) % self.ratio == 0
        page, row = (x[is_last] for x in where.places)
        return torch.arange(room) < where.lengths // self.ratio, (page, row // self.ratio)

    def read(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        entries = layer.compressed_states[self.part]
        exists, places = self._complete(where, entries.shape[1])
        pools[0][places] = entries[exists]

    def write(self, layer: Any, pools: list[Tensor], where: Where) -> None:
        exists, places = self._complete(where, -(-where.real.shape[1] // self.ratio))
        layer.compressed_states[self.part] = unpack(pools[0][places], exists)
