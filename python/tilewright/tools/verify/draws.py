"""Fresh arguments at given sizes: like the example's, or from the user's own function."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilewright.tools.verify import floats, integers
from tilewright.tools.verify.call import Call, is_float, unpack
from tilewright.tools.verify.errors import describe
from tilewright.tools.verify.example import Example, Sizes
from tilewright.tools.verify.integers import Undrawable


class Draw(NamedTuple):
    call: Call
    guessed: tuple[str, ...] = ()  # integers that may not be valid


class Drawer:
    def __init__(self, example: Example, inputs: Callable[..., object] | None, seed: int) -> None:
        self._example, self._seed = example, seed
        parameters = inspect.signature(inputs).parameters if inputs else {}
        taken = {dim: size for dim, size in example.sizes.items() if dim in parameters}
        named = {name: value for name, value in example.integers.items() if name in parameters.keys() - taken}
        self._takes_seed = "seed" in parameters and "seed" not in {*taken, *named}
        self._inputs = inputs if taken or ((named or self._takes_seed) and not example.sizes) else None
        # The dimensions and the `tw.Int` arguments that `draw` takes, as the example has them.
        self.sizes: Sizes = taken or example.free_sizes
        self.integers: Sizes = named if self._inputs else example.integers

    def draw(self, sizes: Sizes, cautious: bool, chosen: Sizes | None = None) -> Draw:
        """A cautious draw stays as near to the example's structure as it can. `chosen` sets integers."""
        chosen = chosen or {}
        rng = np.random.default_rng([self._seed, cautious, *sizes.values()])
        if self._inputs:
            seed = {"seed": int(rng.integers(2**31))} if self._takes_seed else {}
            try:
                return Draw(Call.of(self._example.kernel, *unpack(self._inputs(**sizes, **chosen, **seed))))
            except (Exception, SystemExit) as error:
                raise Undrawable(f"no inputs could be made: {describe(error)}") from None

        example, sizes = self._example, self._example.complete(sizes)
        values: dict[str, Any] = {}
        guessed = []
        for name, x in example.call.tensors.items():
            shape = example.shape(name, sizes)
            if is_float(x.dtype):
                values[name] = floats.like(x, shape, rng)
                # Where NaN and inf lie, as in a mask or in unused rows, goes with the rest of the structure.
                if cautious and shape == x.shape:
                    np.copyto(values[name], x, where=~np.isfinite(x))
            elif not integers.has_structure(x):
                values[name] = integers.plain(x, shape, rng)
            elif not (cautious and integers.still_fits(example, name, sizes)):
                values[name] = integers.structured(example, name, sizes, rng, cautious)
                guessed.append(name)
        for name, value in example.integers.items():
            values[name] = chosen.get(name, integers.clamp(example, name, value, sizes))
        for name, value in example.call.values.items():
            if value is not None and example.kinds[name] == "Float":
                values[name] = float(value) * rng.uniform(0.5, 1)
        return Draw(example.call.replacing(values), (*guessed, *chosen))
