"""How the Python values that select a specialisation are told apart."""

from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from tilewright.language.reads.kinds import is_value


def parts(items: Iterable[Any]) -> Iterator[object]:
    """Tuples and bound methods are told apart by what they are made of."""
    for item in items:
        if issubclass(type(item), tuple):
            yield from parts(tuple.__iter__(item))
        elif type(item) is MethodType:
            yield from parts((item.__self__, item.__func__))
        else:
            yield item


def goes_by_value(item: object) -> bool:
    kind = type(item)
    return issubclass(kind, int | float | str | np.generic | np.dtype) or (
        is_value(kind) and not callable(item)
    )
