"""The caches of a model's requests, and which of their pages and slots each request has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tilewright.models.batch import Batch, Run

PAGE = 64
_DRAFTS = 16  # each width of a table of slots is compiled, so it is rounded up to a multiple of this


class Mixer(Protocol):
    """The part of a layer that mixes tokens, and so has a cache."""

    @property
    def recurrent(self) -> bool:
        """Whether it keeps a state for each request, and not a row for each token."""

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]: ...


class Pool:
    """Pages or slots: the items along the first axis of several layers' caches, which number them alike."""

    def __init__(self, layers: list[list[Tensor]]) -> None:
        self.layers = layers
        self._size = 0
        self._users: Counter[int] = Counter()
        self._free: list[int] = []

    def take(self, count: int) -> list[int]:
        """Unused items, which may hold anything."""
        if count > len(self._free):
            self._grow(max(count - len(self._free), self._size))
        items = [self._free.pop() for _ in range(count)]
        self._users.update(items)
        return items

    def zeros(self) -> int:
        [item] = self.take(1)
        for cache in self._caches():
            cache[item] = 0
        return item

    def copy(self, item: int) -> int:
        [copy] = self.take(1)
        for cache in self._caches():
            cache[copy] = cache[item]
        return copy

    def unshare(self, item: int) -> int:
        """The item for one of its users to write to: a copy, if there are others."""
        if self._users[item] == 1:
            return item
        self._users[item] -= 1
        return self.copy(item)

    def keep(self, uses: Iterable[int]) -> None:
        """Frees all other items."""
        self._users = Counter(uses)
        self._free = [item for item in reversed(range(self._size)) if item not in self._users]

    def _caches(self) -> Iterable[Tensor]:
        return (cache for caches in self.layers for cache in caches)

    @torch.inference_mode(False)  # so that a later call outside that mode may write to them
    def _grow(self, more: int) -> None:
        for caches in self.layers:
            for i, old in enumerate(caches):
                caches[i] = old.new_empty(self._size + more, *old.shape[1:])
                if self._size:
                    caches[i][: self._size] = old
        self._free[:0] = reversed(range(self._size, self._size + more))
        self._size += more


@dataclass
class Request:
    length: int = 0
    pages: list[int] = field(default_factory=list)
    slots: dict[int, int] = field(default_factory=dict)  # where its state is, at each length that was kept
    is_own: bool = True  # or else another rank has it, and it stays empty here


class Sequences:
    """A step writes only its own rows, and the pools double when they are full.

    Copies of a request, as beam search makes, share pages and slots until they write to them.
    """

    def __init__(self, layers: Sequence[Mixer], requests: int, dtype: torch.dtype) -> None:
        self.caches = [layer.empty_caches(PAGE, dtype) for layer in layers]
        pairs = list(zip(layers, self.caches, strict=True))
        self._pages = Pool([caches for layer, caches in pairs if not layer.recurrent])
        self._slots = Pool([caches for layer, caches in pairs if layer.recurrent])
        self.recurrent = bool(self._slots.layers)
        self.spread = False  # whether each request is on only one rank
        self.changes = 0  # counts them, for whoever keeps a batch
        self.requests = [Request(slots={0: self._slots.zeros()}) for _ in range(requests)]

    def suits(self, mixers: Iterable[Mixer], dtype: torch.dtype) -> bool:
        def layout(layers: Iterable[list[Tensor]]) -> list[object]:
            return [[(cache.shape[1:], cache.dtype) for cache in caches] for caches in layers]

        return layout(self.caches) == layout(mixer.empty_caches(PAGE, dtype) for mixer in mixers)

    def extend(self, counts: Sequence[int], positions: Tensor, *, drafts: bool = False) -> Batch:
        """Makes room for each request's new tokens. Recurrent layers can be cut back only over drafts."""
        self.changes += 1
        slots, pages, rows = [], list[int](), list[int]()
        for request, count in zip(self.requests, counts, strict=True):
            slots.append(self._extend_slots(request, count, drafts))
            self._extend_pages(request, count)
            new = range(request.length, request.length + count)
            pages += (request.pages[at // PAGE] for at in new)
            rows += (at % PAGE for at in new)
            request.length += count
        batch = Batch(
            positions,
            cu_seqlens=_integers([0, *accumulate(counts)]),
            seqlens=_integers([request.length for request in self.requests]),
            block_table=torch.from_numpy(_table([request.pages for request in self.requests])),
            places=(_integers(pages), _integers(rows)),
        )
        if self.recurrent:
            batch.slots = torch.from_numpy(_table(slots, _DRAFTS if drafts else 1))
            batch.runs = _integers([Run(0, len(counts), drafts or max(counts) <= 1)])
        return batch

    def advance(self) -> bool:
        """Straight after each request got one token, gives each another, unless that needs a new page.

        The last batch then serves again, with its `seqlens` and the rows of its `places` greater by one.
        """
        if not all(request.length % PAGE for request in self.requests):
            return False
        self.changes += 1
        for request in self.requests:
            request.slots[request.length + 1] = request.slots.pop(request.length)
            request.length += 1
        return True

    def places(self) -> tuple[Tensor, Tensor]:
        """The page and the row of every token, request by request."""
        lengths = [request.length for request in self.requests]
        row, owner = np.concatenate(list(map(np.arange, lengths))), np.arange(len(lengths)).repeat(lengths)
        table = _table([request.pages for request in self.requests])
        return torch.from_numpy(table[owner, row // PAGE]), torch.from_numpy(row % PAGE)

    def select(self, indices: Iterable[int]) -> None:
        """Keeps these requests, in this order. An index may repeat."""
        chosen = [self.requests[i] for i in indices]
        self.requests = [Request(old.length, list(old.pages), dict(old.slots), old.is_own) for old in chosen]
        self._collect()

    def truncate(self, lengths: Sequence[int]) -> None:
        """Cuts each request back to a length, and forgets its states at other lengths."""
        pairs = [
            (request, length * request.is_own) for request, length in zip(self.requests, lengths, strict=True)
        ]
        if self.recurrent and any(length and length not in request.slots for request, length in pairs):
            raise ValueError(
                "cannot crop a recurrent state over tokens that were not recorded: before them, call the "
                "cache's activate_past_recording(recurrent_states_to_keep=N)"
            )
        for request, length in pairs:
            slot = request.slots[length] if length in request.slots else self._slots.zeros()
            request.length, request.slots = length, {length: slot}
            del request.pages[-(-length // PAGE) :]
        self._collect()

    def check_together(self) -> None:
        if self.spread:
            raise ValueError("the cache was filled on many ranks, and this one has only its own requests")

    def spread_over(self, rank: int, ranks: int) -> None:
        """Leaves other ranks' requests to them, unless that is done. Copies stay where their original is."""
        if not self.spread:
            self.spread = True
            for number, request in enumerate(self.requests):
                if number % ranks != rank:
                    self.requests[number] = Request(slots={0: request.slots[request.length]}, is_own=False)
            self._collect()

    def _extend_pages(self, request: Request, count: int) -> None:
        if count and request.length % PAGE:
            request.pages[-1] = self._pages.unshare(request.pages[-1])
        request.pages += self._pages.take(-(-(request.length + count) // PAGE) - len(request.pages))

    def _extend_slots(self, request: Request, count: int, drafts: bool) -> list[int]:
        length = request.length
        if not drafts:
            slot = request.slots[length + count] = self._slots.unshare(request.slots.pop(length))
            return [slot]
        slots = [self._slots.copy(request.slots[length]), *self._slots.take(count - 1)] if count else []
        request.slots.update(enumerate(slots, start=length + 1))
        return slots

    def _collect(self) -> None:
        self.changes += 1
        self._pages.keep(page for request in self.requests for page in request.pages)
        self._slots.keep(slot for request in self.requests for slot in request.slots.values())


def _integers(items: Sequence[object]) -> Tensor:
    return torch.from_numpy(np.array(items, np.int64))


def _table(rows: list[list[int]], multiple: int = 1) -> NDArray[np.int64]:
    width = -(-max(1, *map(len, rows)) // multiple) * multiple
    return np.array([row + [-1] * (width - len(row)) for row in rows])
