"""What takes an Ascend core many steps. src/passes/device/cores.cpp counts the buffers that these allocate."""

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
        raise ValueError(f"a tensor of shape {tuple(tensor.shape)} is too large: it must have under 2**31 items")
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


def _floor_divide(a: object, b: object) -> object:
    divisor = T.Select(T.EQ(b, b - b), b + 1, b)
    rest = T.truncmod(a, divisor)
    whole = T.truncdiv(a, divisor) - T.cast(T.And(rest != 0, (rest < 0) != (divisor < 0)), rest.dtype)
    return T.Select(T.EQ(b, b - b), rest, whole)


def _remainder(a: object, b: object) -> object:
    divisor = T.Select(T.EQ(b, b - b), b + 1, b)
    rest = T.truncmod(a, divisor)
    return T.Select(T.And(rest != 0, (rest < 0) != (divisor < 0)), rest + divisor, rest)


def _shift_left(a: object, b: object) -> object:
    last = 63 if a.dtype == "int64" else 31
    return T.Select(T.Or(b < 0, b > last), a - a, a << (b & last))


def _shift_right(a: object, b: object) -> object:
    last = 63 if a.dtype == "int64" else 31
    return a >> T.Select(b < 0, T.cast(last, b.dtype), T.min(b, last))


@T.macro
def _mark_first(mask: T.Buffer, count: int) -> None:
    places = T.alloc_ub((8 * mask.shape[0],), "float32")
    T.tile.createvecindex(places, 0.0)
    T.tile.compare(mask, places, T.cast(count, "float32"), "LT")


@T.macro
def _pad_vector(tile: T.Buffer, count: int, value: float) -> None:
    """Puts `value` after the first `count` items."""
    if count < tile.shape[0]:
        mask = T.alloc_ub((tile.shape[0] // 8,), "uint8")
        _mark_first(mask, count)
        T.tile.select(tile, mask, tile, value, "VSEL_TENSOR_SCALAR_MODE")


@T.macro
def _pad_columns(tile: T.Buffer, count: int, value: float) -> None:
    if count < tile.shape[1]:
        mask = T.alloc_ub(((tile.shape[1] + 63) // 64 * 8,), "uint8")
        _mark_first(mask, count)
        for row in T.serial(tile.shape[0]):
            T.tile.select(tile[row, :], mask, tile[row, :], value, "VSEL_TENSOR_SCALAR_MODE")


@T.macro
def _pad_rows(tile: T.Buffer, count: int, value: float) -> None:
    for row in T.serial(tile.shape[0] - count):
        T.tile.fill(tile[count + row, :], value)


@T.macro
def _mark_present(present: T.Buffer, ones: T.Buffer, mask: T.Buffer, indices: T.Buffer, count: int) -> None:
    """1 for each of the first `count` items whose index is not -1, and 0 for the rest."""
    T.tile.cast(present, indices, "CAST_RINT", present.shape[0])
    T.tile.add(present, present, 1.0)
    T.tile.min(present, present, 1.0)
    T.tile.createvecindex(ones, 0.0)
    T.tile.compare(mask, ones, T.cast(count, "float32"), "LT")
    T.tile.select(present, mask, present, 0.0, "VSEL_TENSOR_SCALAR_MODE")


@T.macro
def _tally(
    total: T.Buffer, items: T.Buffer, present: T.Buffer, ones: T.Buffer, mask: T.Buffer, relation: str, bound: float
) -> None:
    """How many of the items that are present stand in this relation to `bound`. No NaN does."""
    T.tile.compare(mask, items, bound, relation)
    T.tile.select(ones, mask, present, 0.0, "VSEL_TENSOR_SCALAR_MODE")
    T.reduce_sum(ones, total[:1], dim=-1)
    T.barrier_all()


@T.macro
def _keep_if_room(
    values: T.Buffer, indices: T.Buffer, room: T.Buffer, least: float, item: float, index: int
) -> None:
    """`room` is what is left for items above `least`, ties, items below it and NaN; and then how many are kept."""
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
    values: T.Buffer, indices: T.Buffer, k: int, more: T.Buffer, more_indices: T.Buffer, count: int
) -> None:
    """Leaves in `values` the k largest of its own and `count` more, in order. An index of -1 is no item."""
    present = T.alloc_ub(values.shape, "float32")
    ones = T.alloc_ub(values.shape, "float32")
    mask = T.alloc_ub((values.shape[0] // 8,), "uint8")
    more_present = T.alloc_ub(more.shape, "float32")
    more_ones = T.alloc_ub(more.shape, "float32")
    more_mask = T.alloc_ub((more.shape[0] // 8,), "uint8")
    total = T.alloc_ub((64,), "float32")
    more_total = T.alloc_ub((64,), "float32")
    room = T.alloc_ub((8,), "int32")
    low = T.alloc_var("int32")
    _mark_present(present, ones, mask, indices, k)
    _mark_present(more_present, more_ones, more_mask, more_indices, count)

    # The k-th largest, or -inf, by bisection. A float's key is the bits of its magnitude, with its sign.
    low = -0x7F800000
    for bit in T.serial(32):
        key = T.cast(T.min(T.cast(low, "int64") + (T.int64(1 << 31) >> bit), 0x7F800000), "int32")
        bits = T.Select(key < 0, -key | T.int32(-(1 << 31)), key)
        trial = T.reinterpret("float32", bits)
        _tally(total, values, present, ones, mask, "GE", trial)
        _tally(more_total, more, more_present, more_ones, more_mask, "GE", trial)
        if T.cast(total[0] + more_total[0], "int32") >= k:
            low = key
    last = low
    least_bits = T.Select(last < 0, -last | T.int32(-(1 << 31)), last)
    least = T.reinterpret("float32", least_bits)

    _tally(total, values, present, ones, mask, "GT", least)
    _tally(more_total, more, more_present, more_ones, more_mask, "GT", least)
    room[0] = T.cast(total[0] + more_total[0], "int32")
    _tally(total, values, present, ones, mask, "EQ", least)
    _tally(more_total, more, more_present, more_ones, more_mask, "EQ", least)
    room[1] = T.min(T.cast(total[0] + more_total[0], "int32"), k - room[0])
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
    values: T.Buffer, indices: T.Buffer, items: T.Buffer, places: T.Buffer, count: int, descending: bool, lowest: float
) -> None:
    """A merge sort on the scalar unit, since the vector unit's promises nothing of ties and NaN."""
    kinds = T.alloc_ub(items.shape, "int32")  # numbers, then NaN, then what is absent
    orders = T.alloc_ub((2, items.shape[0]), "int32")
    left = T.alloc_var("int32")
    right = T.alloc_var("int32")
    T.barrier_all()
    for i in T.serial(count):
        kind = T.Select(places[i] < 0, 2, T.Select(items[i] >= lowest, 0, 1))
        kinds[i] = kind
        orders[0, i] = i
    for level in T.serial(int(items.shape[0] - 1).bit_length()):
        for at in T.serial(count):
            first = at >> level + 1 << level + 1
            middle = T.min(first + (1 << level), count)
            if at == first:
                left = first
                right = middle
            a = orders[level & 1, T.min(left, count - 1)]
            b = orders[level & 1, T.min(right, count - 1)]
            wins = kinds[b] < kinds[a] or (kinds[b] == 0 and _precedes(items[b], items[a], descending))
            if right < T.min(first + (2 << level), count) and (left >= middle or wins):
                orders[1 - (level & 1), at] = b
                right = right + 1
            else:
                orders[1 - (level & 1), at] = a
                left = left + 1
    for i in T.serial(count):
        source = orders[int(items.shape[0] - 1).bit_length() & 1, i]
        values[i] = items[source]
        indices[i] = places[source]
        if places[source] < 0:
            values[i] = lowest
    T.barrier_all()
