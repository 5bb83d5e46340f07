"""Requests that keep a state in a shared pool, with a slot for each draft token if they have those."""

from collections.abc import Callable
from typing import NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_integer, check_offsets, require


class Slots(NamedTuple):
    """A description that has been checked: every slot exists, and none is named twice."""

    slots: Tensor  # [B], or [B, S] with drafts
    cu_seqlens: Tensor | None
    accepted: Tensor | None
    has_drafts: bool | Tensor  # whether the state after each token has a slot of its own

    @staticmethod
    def checked(
        slots: Tensor,
        cu_seqlens: Tensor | None,
        accepted: Tensor | None,
        tokens: tw.Int,
        pool: Tensor,
        name: str,
    ) -> "Slots":
        check_integer(slots=slots, **{} if accepted is None else {"accepted": accepted})
        require(
            slots.ndim <= 2 and slots.shape[1:] != (0,), "slots must be [B], or [B, S] for S draft tokens"
        )
        require(
            accepted is None or slots.ndim == 2, "accepted needs slots of [B, S], one for each draft token"
        )
        self = Slots(slots, cu_seqlens, accepted, slots.ndim == 2)
        requests, size = slots.shape[0], pool.shape[0]
        if cu_seqlens is None:
            needed = requests * self.width
            assert tokens == needed, f"without cu_seqlens, slots is for {needed} tokens, not {tokens}"
        else:
            count = check_offsets(cu_seqlens, tokens, "cu_seqlens")
            assert count == requests, f"cu_seqlens must have {requests} + 1 items"
        taken = tw.zeros((size,), tw.bool)
        for b in range(requests):
            if self.is_padding(b):
                continue
            lo, hi = self.tokens(b)
            assert slots.ndim == 1 or hi - lo <= self.width, f"request {b} has too many tokens for slots"
            if accepted is not None:
                assert 1 <= accepted[b] <= self.width, f"accepted holds {accepted[b]}, not 1 to {self.width}"
            for j in range(min(max(hi - lo, 1 if accepted is None else accepted[b]), self.width)):
                slot = self.after(b, j)
                assert 0 <= slot < size, f"slots holds {slot}, but {name} has {size} slots"
                assert not taken[slot], f"slots holds {slot} twice"
                taken[slot] = True
        return self

    def map_tokens(self, step: Callable[[tw.Int, Tensor, Tensor], Tensor], out: Tensor) -> Tensor:
        """Fills `out` with step(token, slot before, slot after), in each request's order. Padding gets 0."""
        for b in tw.parallel(self.slots.shape[0]):
            lo, hi = self.tokens(b)
            if self.is_padding(b):
                out[lo:hi] = 0
                continue
            for t in range(lo, hi):
                out[t] = step(t, self.before(b, t - lo), self.after(b, t - lo))
        return out

    def update(self, b: tw.Int, pool: Tensor, run: Callable[[Tensor, Tensor, Tensor], None]) -> None:
        """Calls run(state, first token, stop) for all of request b's tokens at once, or for each draft."""
        lo, hi = self.tokens(b)
        each = tw.where(self.has_drafts, 1, max(hi - lo, 1))
        for j in range((hi - lo) // each):
            before, after = self.before(b, j), self.after(b, j)
            if before != after:
                pool[after] = pool[before]
            run(pool[after], lo + j * each, lo + (j + 1) * each)

    @property
    def width(self) -> int:
        return 1 if self.slots.ndim == 1 else int(self.slots.shape[1])

    def tokens(self, b: int | tw.Int) -> tuple[int | tw.Int | Tensor, int | tw.Int | Tensor]:
        if self.cu_seqlens is None:
            return b * self.width, (b + 1) * self.width
        return self.cu_seqlens[b], self.cu_seqlens[b + 1]

    def is_padding(self, b: int | tw.Int) -> Tensor:
        return self.after(b, 0) == -1

    def before(self, b: int | tw.Int, j: int | tw.Int) -> Tensor:
        """The slot of the state that token j of request b starts from."""
        first = 0 if self.accepted is None else self.accepted[b] - 1
        return self.after(b, tw.where(j == 0, first, j - 1))

    def after(self, b: int | tw.Int, j: int | tw.Int | Tensor) -> Tensor:
        return self.slots[b] if self.slots.ndim == 1 else self.slots[b, j]
