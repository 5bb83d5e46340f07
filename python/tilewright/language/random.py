"""Random numbers from an explicit seed, with no state.

A seed names a stream of 2**64 numbers, which Threefry-2x32-20 computes from their positions. The item at
row-major position i of a result is made from number `offset + i`. So equal arguments give equal results,
however the work is divided. For other numbers, use another seed, or an offset past those that were used.

`seed` and `offset` are integers, run-time ones too, or tensors of them that broadcast to `shape`.
"""

from tilewright import _core
from tilewright.language import operands
from tilewright.language.dtypes import as_dtype, float32
from tilewright.language.operands import Operand, value
from tilewright.language.shapes import Shape, Size
from tilewright.language.tensor import Tensor

__all__ = ["bits", "integers", "normal", "uniform"]


def _stream(seed: Operand, offset: Operand) -> _core.RandomStream:
    return _core.RandomStream(value(seed), value(offset))


def bits(seed: Operand, shape: Shape = (), *, offset: Operand = 0) -> Tensor:
    """The stream's numbers themselves, as int64."""
    return Tensor(_core.random_bits(_stream(seed, offset), operands.shape(shape)))


def uniform(seed: Operand, shape: Shape = (), dtype: object = float32, *, offset: Operand = 0) -> Tensor:
    """Uniform in [0, 1), as float32 or float64."""
    return Tensor(_core.random_uniform(_stream(seed, offset), operands.shape(shape), as_dtype(dtype)))


def normal(seed: Operand, shape: Shape = (), dtype: object = float32, *, offset: Operand = 0) -> Tensor:
    """Normal with mean 0 and variance 1, as float32 or float64. None is further than 6.7 from 0."""
    return Tensor(_core.random_normal(_stream(seed, offset), operands.shape(shape), as_dtype(dtype)))


def integers(seed: Operand, shape: Shape = (), *, low: Size = 0, high: Size, offset: Operand = 0) -> Tensor:
    """Uniform in [low, high), as int64. That range may have up to 2**32 values."""
    bounds = operands.index(low, "low"), operands.index(high, "high")
    return Tensor(_core.random_integers(_stream(seed, offset), operands.shape(shape), *bounds))
