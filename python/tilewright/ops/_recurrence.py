"""What every recurrent token mixer shares: ragged batches, pools of states, drafts and bounded workspace."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_offsets, check_same
from tilewright.ops._precision import working_type
from tilewright.ops._slots import Slots

_BAND = 96  # tokens that are prepared at a time, so that workspace does not grow with the sequence


class Recurrence(NamedTuple):
    """A state that each token updates in turn. Build one in a kernel, and call one of its methods.

    Attributes:
        inputs: tensors with a row for each token. A token's output has the shape and type of the first's row.
        state_shape: that of one sequence's state.
        prepare: gets the inputs' rows in float32, or in float64 if any input is. It returns what `advance`
            needs of them. It runs on one token and on bands of tokens, so count its axes from the end.
        advance: gets the state and one token's prepared values. It updates the state in place, and returns
            the token's output.
    """

    inputs: tuple[Tensor, ...]
    state_shape: tuple[int | tw.Int, ...]
    prepare: Callable[..., Sequence[Tensor]]
    advance: Callable[..., Tensor]

    def over_sequences(
        self, initial_state: Tensor | None = None, cu_seqlens: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and the state after each sequence. The arguments are as for `kda`."""
        self._check("initial_state", initial_state)
        tokens = self.inputs[0].shape[0]
        sequences = 1 if cu_seqlens is None else check_offsets(cu_seqlens, tokens, "cu_seqlens")
        if initial_state is not None:
            check_float(initial_state=initial_state)
            assert initial_state.shape[0] == sequences, (
                f"initial_state must have one state for each of {sequences} sequences"
            )
        out = tw.empty_like(self.inputs[0])
        state = tw.empty((sequences, *self.state_shape), working_type(*self.inputs, initial_state))
        for n in tw.parallel(sequences):
            lo, hi = (0, tokens) if cu_seqlens is None else (cu_seqlens[n], cu_seqlens[n + 1])
            own = state[n]
            own[...] = 0 if initial_state is None else initial_state[n]
            self._run(own, lo, hi, out)
        return out, state

    def over_slots(
        self, states: Tensor, slots: Tensor, cu_seqlens: Tensor | None = None, accepted: Tensor | None = None
    ) -> Tensor:
        """The outputs of a few tokens of each request, in place on a pool. The arguments are `kda_step`'s."""
        self._check_pool(states)
        requests = Slots.checked(slots, cu_seqlens, accepted, self.inputs[0].shape[0], states, "states")

        def step(t: tw.Int, before: Tensor, after: Tensor) -> Tensor:
            if before != after:
                states[after] = states[before]
            return self.advance(states[after], *self._prepared([x[t] for x in self.inputs]))

        return requests.map_tokens(step, tw.empty_like(self.inputs[0]))

    def in_pool(self, states: Tensor, requests: Slots) -> Tensor:
        """For a model's step, whose requests have been checked and may have any number of tokens."""
        self._check_pool(states)
        out = tw.empty_like(self.inputs[0])
        for b in tw.parallel(requests.slots.shape[0]):
            requests.update(b, states, lambda state, lo, hi: self._run(state, lo, hi, out))
        return out

    def _check(self, name: str, states: Tensor | None) -> None:
        tokens = self.inputs[0].shape[0]
        for number, x in enumerate(self.inputs):
            assert x.shape[0] == tokens, f"input {number} has {x.shape[0]} rows, but the first has {tokens}"
        if states is not None:
            check_same(states.shape[1:], tuple(self.state_shape), f"{name} must be [N, *state_shape]")

    def _check_pool(self, states: Tensor) -> None:
        self._check("states", states)
        wide = working_type(*self.inputs, states)
        if states.dtype != wide:
            raise TypeError(f"states must be {wide}, not {states.dtype}")

    def _prepared(self, rows: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.prepare(*(x.astype(working_type(*rows)) for x in rows))

    def _run(self, state: Tensor, lo: int | tw.Int | Tensor, hi: int | tw.Int | Tensor, out: Tensor) -> None:
        for first in range(lo, hi, _BAND):
            band = slice(first, min(first + _BAND, hi))
            # The second slice changes nothing, but tells the compiler how much room a band needs.
            *inputs, outputs = (x[band][:_BAND] for x in (*self.inputs, out))
            prepared = self._prepared(inputs)
            for t in range(outputs.shape[0]):
                outputs[t] = self.advance(state, *(x[t] for x in prepared))


def for_each_head(x: Tensor, heads: int | tw.Int) -> Tensor:
    """From [..., groups, D] to [..., heads, D]. Neighbouring heads share a group's row."""
    groups = x.shape[-2]
    return x if (groups == heads) is True else tw.repeat(x, heads // groups, axis=-2)
