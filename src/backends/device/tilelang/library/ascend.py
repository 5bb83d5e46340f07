"""What takes an Ascend core many steps. Two buffers may not share a name, so none allocates its own."""

import functools

import tilelang
import tilelang.language as T
import torch

TARGET, PLATFORM = "ascendc", "A2"


_OPTIONS = {
    "tl.ascend_auto_sync": True,
    "tl.ascend_memory_planning": True,
    "tl.disable_safe_memory_legalize": True,  # every access has its own guard
}


def _compiled(build: object) -> object:
    @functools.cache
    @functools.wraps(build)
    def compiled() -> tilelang.JITKernel:
        return tilelang.compile(build(), target=TARGET, platform=PLATFORM, pass_configs=_OPTIONS)

    return compiled


_STATUS_TYPE = "int32"


def _matrix(tensor: torch.Tensor, width: int | None = None) -> torch.Tensor:
    """TileLang copies rows rightly only from tensors of two axes. With no width, this has one row."""
    if tensor.numel() >= 2**31:
        raise ValueError(
            f"a tensor of shape {tuple(tensor.shape)} is too large: it must have under 2**31 items"
        )
    tensor = tensor.view(torch.int8) if tensor.dtype == torch.bool else tensor
    return tensor.view(-1, width or tensor.numel()) if tensor.numel() else tensor.new_empty(1, width or 1)


def _int32(name: str, value: int) -> int:
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"{name} is {value}, but a kernel on this device takes integers of 32 bits")
    return value


def _negated(condition: object) -> object:
    return T.Not(condition)


def _relu(x: object) -> object:
    return T.max(x, 0)


def _divided(a: object, b: object) -> tuple[object, object]:
    """The floored quotient and the remainder. Both are 0 if b is."""
    a, b = a + (b - b), b + (a - a)  # of one type, though one may be a Python integer
    divisor = T.Select(b == 0, b + 1, b)
    rest = T.truncmod(a, divisor)
    overshot = T.cast(T.And(rest != 0, (rest < 0) != (divisor < 0)), rest.dtype)
    return T.Select(b == 0, b, T.truncdiv(a, divisor) - overshot), rest + overshot * divisor


def _floor_divide(a: object, b: object) -> object:
    return _divided(a, b)[0]


def _remainder(a: object, b: object) -> object:
    return _divided(a, b)[1]


def _shift_left(a: object, b: object) -> object:
    last = 63 if a.dtype == "int64" else 31
    return T.Select(T.Or(b < 0, b > last), a - a, a << (b & last))


def _shift_right(a: object, b: object) -> object:
    last = 63 if a.dtype == "int64" else 31
    return a >> T.Select(b < 0, T.cast(last, b.dtype), T.min(b, last))


@T.macro
def _pad_vector(tile: T.Buffer, count: int, value: float, spare: T.Buffer, mask: T.Buffer) -> None:
    """Puts `value` after the first `count` items."""
    if count < tile.shape[0]:
        T.tile.createvecindex(spare, 0.0)
        T.tile.compare(mask, spare, T.cast(count, "float32"), "LT")
        T.tile.select(tile, mask, tile, value, "VSEL_TENSOR_SCALAR_MODE")


@T.macro
def _pad_columns(tile: T.Buffer, count: int, value: float, spare: T.Buffer, mask: T.Buffer) -> None:
    if count < tile.shape[1]:
        T.tile.createvecindex(spare, 0.0)
        T.tile.compare(mask, spare, T.cast(count, "float32"), "LT")
        for row in T.serial(tile.shape[0]):
            T.tile.select(tile[row, :], mask, tile[row, :], value, "VSEL_TENSOR_SCALAR_MODE")


@T.macro
def _pad_rows(tile: T.Buffer, count: int, value: float) -> None:
    for row in T.serial(tile.shape[0] - count):
        T.tile.fill(tile[count + row, :], value)


@T.macro
def _mark_present(indices: T.Buffer, count: int, present: T.Buffer, spare: T.Buffer, mask: T.Buffer) -> None:
    """1 for each of the first `count` items whose index is not -1, and 0 for the rest."""
    T.tile.cast(present, indices, "CAST_RINT", present.shape[0])
    T.tile.add(present, present, 1.0)
    T.tile.min(present, present, 1.0)
    _pad_vector(present, count, 0.0, spare, mask)


@T.macro
def _tally(
    count: object,
    items: T.Buffer,
    relation: str,
    bound: float,
    present: T.Buffer,
    spare: T.Buffer,
    mask: T.Buffer,
) -> None:
    """How many of the items that are present stand in this relation to `bound`. No NaN does."""
    T.tile.compare(mask, items, bound, relation)
    T.tile.select(spare, mask, present, 0.0, "VSEL_TENSOR_SCALAR_MODE")
    T.reduce_sum(spare, count[:1], dim=-1)
    T.barrier_all()


def _float_of(key: object) -> object:
    """A float's key is the bits of its magnitude, with its sign."""
    return T.reinterpret("float32", T.Select(key < 0, -key | T.int32(-(1 << 31)), key))


@T.macro
def _keep_if_room(
    values: T.Buffer, indices: T.Buffer, room: T.Buffer, least: float, item: float, index: int
) -> None:
    """`room` has what is left for items above `least`, ties, items below and NaN; then how many are kept."""
    value = item
    place = index
    kind = T.Select(value > least, 0, T.Select(value == least, 1, T.Select(value < least, 2, 3)))
    if place >= 0 and room[kind] > 0:
        kept = room[4]
        values[kept] = value
        indices[kept] = place
        room[kind] = room[kind] - 1
        room[4] = kept + 1


@T.macro
def _keep_largest(
    values: T.Buffer,
    indices: T.Buffer,
    k: int,
    more: T.Buffer,
    more_indices: T.Buffer,
    count: int,
    room: T.Buffer,
    old: tuple[T.Buffer, ...],
    new: tuple[T.Buffer, ...],
) -> None:
    """Leaves in `values` the k largest of its own and `count` more, in order. An index of -1 is no item.

    `old` and `new` are working space for the two: a count, and then what `_tally` takes last.
    """
    _mark_present(indices, k, old[1], old[2], old[3])
    _mark_present(more_indices, count, new[1], new[2], new[3])

    # The key of the k-th largest, or of -inf, by bisection.
    room[0] = -0x7F800000
    for bit in T.serial(32):
        key = T.cast(T.min(T.cast(room[0], "int64") + (T.int64(1 << 31) >> bit), 0x7F800000), "int32")
        trial = _float_of(key)
        _tally(old[0], values, "GE", trial, old[1], old[2], old[3])
        _tally(new[0], more, "GE", trial, new[1], new[2], new[3])
        if T.cast(old[0][0] + new[0][0], "int32") >= k:
            room[0] = key
    last = room[0]
    least = _float_of(last)

    _tally(old[0], values, "GT", least, old[1], old[2], old[3])
    _tally(new[0], more, "GT", least, new[1], new[2], new[3])
    room[0] = T.cast(old[0][0] + new[0][0], "int32")
    _tally(old[0], values, "EQ", least, old[1], old[2], old[3])
    _tally(new[0], more, "EQ", least, new[1], new[2], new[3])
    room[1] = T.min(T.cast(old[0][0] + new[0][0], "int32"), k - room[0])
    room[2] = 0
    room[3] = k - room[0] - room[1]
    room[4] = 0
    for i in T.serial(k):
        _keep_if_room(values, indices, room, least, values[i], indices[i])
    for i in T.serial(count):
        _keep_if_room(values, indices, room, least, more[i], more_indices[i])
    for i in T.serial(k - room[4]):
        values[k - 1 - i] = T.float32(float("-inf"))
        indices[k - 1 - i] = -1
    T.barrier_all()


def _precedes(a: object, b: object, descending: bool) -> object:
    return a > b if descending else a < b


@T.macro
def _sort(
    values: T.Buffer,
    indices: T.Buffer,
    items: T.Buffer,
    places: T.Buffer,
    count: int,
    descending: bool,
    lowest: float,
    orders: T.Buffer,
    heads: T.Buffer,
) -> None:
    """A merge sort on the scalar unit, since the vector unit's promises nothing of ties and NaN.

    Two rows of `orders` take turns. The third ranks numbers before NaN, and that before what is absent.
    """
    T.barrier_all()
    for i in T.serial(count):
        kind = T.Select(places[i] < 0, 2, T.Select(items[i] >= lowest, 0, 1))
        orders[2, i] = kind
        orders[0, i] = i
    for level in T.serial(int(items.shape[0] - 1).bit_length()):
        for at in T.serial(count):
            first = at >> level + 1 << level + 1
            middle = T.min(first + (1 << level), count)
            if at == first:
                heads[0] = first
                heads[1] = middle
            a = orders[level & 1, T.min(heads[0], count - 1)]
            b = orders[level & 1, T.min(heads[1], count - 1)]
            wins = orders[2, b] < orders[2, a] or (
                orders[2, b] == 0 and _precedes(items[b], items[a], descending)
            )
            if heads[1] < T.min(first + (2 << level), count) and (heads[0] >= middle or wins):
                orders[1 - (level & 1), at] = b
                heads[1] = heads[1] + 1
            else:
                orders[1 - (level & 1), at] = a
                heads[0] = heads[0] + 1
    for i in T.serial(count):
        source = orders[int(items.shape[0] - 1).bit_length() & 1, i]
        values[i] = items[source]
        indices[i] = places[source]
        if places[source] < 0:
            values[i] = lowest
    T.barrier_all()
