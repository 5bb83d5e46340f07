"""The tile operations that take a block of threads many steps. Tiles lie in shared memory."""

import functools

import tilelang
import tilelang.language as T

TARGET = "cuda"


_OPTIONS = {
    "tl.disable_safe_memory_legalize": True,  # every access has its own guard
    "tl.disable_shared_memory_reuse": True,
    "tl.disable_warp_specialized": True,
}


def _keeping_guards(program: object) -> object:
    """TileLang's DecoupleTypeCast moves a load out of `x[i] if i < n else 0`, so that it reads past the end.

    No option turns that pass off, so it is made to skip the programs that this has marked.
    """
    original = tilelang.transform.DecoupleTypeCast

    def decouple(module: object) -> object:
        is_ours = any("keeps_guards" in function.attrs for function in module.functions.values())
        return module if is_ours else original()(module)

    if not hasattr(original, "keeps_guards"):
        tilelang.transform.DecoupleTypeCast = lambda: decouple
        tilelang.transform.DecoupleTypeCast.keeps_guards = True
    return program.with_attr("keeps_guards", True)


def _compiled(build: object, options: dict[str, bool] = _OPTIONS) -> object:
    @functools.cache
    def compiled() -> tilelang.JITKernel:
        return tilelang.compile(compiled.build(), target=TARGET, pass_configs=options)

    compiled.build, compiled.options = lambda: _keeping_guards(build()), options
    return compiled


def _compiled_with_copy_warps(build: object) -> object:
    """TileLang adds a warp group that drives the copy engine (TMA) for the pipelined loop."""
    return _compiled(build, _OPTIONS | {"tl.disable_warp_specialized": False})


@T.macro
def _take_registers_from_copy_warps() -> None:
    T.annotate_producer_reg_dealloc(24)
    T.annotate_consumer_reg_alloc(240)


_AHEAD = {  # asynchronous copies, which the program itself commits and waits for
    "prefer_async": True,
    "annotations": {"parallel_async_without_async_commit_wait": True},
}


@T.macro
def _wait_for_copies(but: int) -> None:
    """For all but the last few groups. The tensor cores then see what any thread has copied."""
    T.ptx_wait_group(but)
    T.fence_proxy_async()
    T.sync_threads()


def _dealt_by_columns(width: int, threads: int) -> object:
    columns = max(width // threads, 2)  # for each thread
    lanes = threads * columns // width
    return lambda i, j: (
        j // columns * lanes + i // 4 % lanes,
        (i // (4 * lanes) * 4 + i % 4) * columns + j % columns,
    )


def _own_turns(count: T.PrimExpr, threads: int) -> T.PrimExpr:
    """Where the threads deal out the iterations of a loop."""
    return T.truncdiv(T.max(count, 0) + threads - 1 - T.get_thread_binding(), threads)


def _own_iteration(turn: T.PrimExpr, threads: int) -> T.PrimExpr:
    return turn * threads + T.get_thread_binding()


@T.macro
def _keep_columns_within_warps(tile: T.Buffer, threads: int) -> None:
    """So that a sum along a column takes a few shuffles and no barrier. A thread has runs of four rows."""
    T.annotate_layout(
        {tile: T.Fragment(tile.shape, forward_fn=_dealt_by_columns(int(tile.shape[1]), threads))}
    )


_BAND = 16  # rows of tasks


def _band(place: T.PrimExpr, rows: T.PrimExpr, columns: T.PrimExpr) -> tuple[T.PrimExpr, ...]:
    """The first row of the band that holds task `place`, its number of rows, and the place within it."""
    first = T.truncdiv(T.truncdiv(place, columns), _BAND) * _BAND
    return first, T.min(_BAND, rows - first), place - first * columns


def _banded_row(place: T.PrimExpr, rows: T.PrimExpr, columns: T.PrimExpr) -> T.PrimExpr:
    first, count, within = _band(place, rows, columns)
    return first + T.truncmod(within, count)


def _banded_column(place: T.PrimExpr, rows: T.PrimExpr, columns: T.PrimExpr) -> T.PrimExpr:
    _, count, within = _band(place, rows, columns)
    return T.truncdiv(within, count)


_PRELUDE = """
#ifndef TW_PRELUDE
#define TW_PRELUDE
// One instruction, where exp2f takes four so as to give subnormal results.
__device__ __forceinline__ float tw_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif
"""


def _weight(x: T.PrimExpr) -> T.PrimExpr:
    """exp(x), for x up to 0 and where only the absolute error matters."""
    return T.call_pure_extern("float32", "tw_exp2", x * 1.4426950408889634)


_STATUS_TYPE = "int64"


@T.macro
def _report(status: T.Buffer, launch: T.PrimExpr, failure: int, values: tuple[T.PrimExpr, ...]) -> None:
    earlier = T.alloc_local((1,), "int64")
    earlier[0] = T.atomic_add(status[0], 1, return_prev=True)
    if earlier[0] == 0:
        status[1] = T.cast(launch, "int64")
        status[2] = T.int64(failure)
        for place, _ in enumerate([None] * len(values)):  # a loop over them would rename the values
            status[3 + place] = T.cast(values[place], "int64")


@T.macro
def _arrive(counters: T.Buffer, place: T.PrimExpr, earlier: T.Buffer) -> None:
    """Counts this task in. It then sees what the `earlier` ones stored."""
    T.sync_threads()
    for _ in T.Parallel(1):
        earlier[0] = T.atomic_add(counters[place], 1, memory_order="acq_rel", return_prev=True)
    T.sync_threads()


@T.macro
def _running_sums(items: T.Buffer, sums: T.Buffer) -> None:
    """Sklansky's scan, whose rounded sums never fall at an item that is not negative."""
    size = int(items.shape[0])
    moved = T.alloc_fragment((size,), items.dtype)
    T.copy(items, sums)
    for level in T.serial((size - 1).bit_length()):
        for i in T.Parallel(size):
            moved[i] = sums[(i >> level << level) - 1] if (i >> level) & 1 == 1 else T.cast(0, items.dtype)
        T.sync_threads()
        for i in T.Parallel(size):
            sums[i] += moved[i]
        T.sync_threads()


def _key(value: T.PrimExpr) -> T.PrimExpr:
    """A uint32 that is in the order of the values. That of NaN is 0."""
    if value.dtype == "int32":
        return T.reinterpret(value, "uint32") ^ T.uint32(1 << 31)
    bits = T.reinterpret(value, "uint32")
    ordered = T.if_then_else(value < 0, ~bits, bits | T.uint32(1 << 31))
    return T.if_then_else(T.isnan(value), T.uint32(0), ordered)


def _lowest(dtype: str) -> T.PrimExpr:
    return T.min_value(dtype) if dtype == "int32" else -T.infinity(dtype)


def _sum_of_group(counts: T.Buffer, group: T.PrimExpr) -> T.PrimExpr:
    return sum(counts[16 * group + (i + group) % 16] for i in range(16))  # each from another bank


@T.macro
def _sums_before(counts: T.Buffer, groups: T.Buffer, sums: T.Buffer) -> None:
    """For each count in shared memory, the sum of those before it. `groups` gets the sum of each 16."""
    T.sync_threads()
    for group in T.Parallel(groups.shape[0]):
        groups[group] = _sum_of_group(counts, group)
    T.sync_threads()
    for at in T.Parallel(counts.shape[0]):
        sums[at] = 0
        for i in T.unroll(groups.shape[0]):
            sums[at] += groups[i] if i < at // 16 else 0
        for i in T.unroll(15):
            sums[at] += counts[at // 16 * 16 + i] if i < at % 16 else 0


@T.macro
def _move(items: T.Buffer, slots: T.Buffer, row: T.Buffer) -> None:
    """Puts each thread's items in their slots of the row. A slot of -1 is none."""
    for thread in T.Parallel(items.shape[0]):
        for i in T.unroll(items.shape[1]):
            if slots[thread, i] >= 0:
                row[slots[thread, i]] = items[thread, i]


@T.macro
def _keep_largest(
    values: T.Buffer,
    indices: T.Buffer,
    k: int,
    more: T.Buffer,
    more_indices: T.Buffer,
    count: int,
    threads: int,
) -> None:
    """Leaves in `values` the k largest of its own and `count` more, in order. An index of -1 is no item."""
    each = -(-(k + int(more.shape[0])) // threads) | 1  # odd, so that threads read different banks
    items = T.alloc_fragment((threads, each), values.dtype)
    places = T.alloc_fragment((threads, each), "int32")
    keys = T.alloc_fragment((threads, each), "uint32")
    slots = T.alloc_fragment((threads, each), "int32")
    counts = T.alloc_fragment((threads,), "int32")
    own, own_groups = T.alloc_shared((threads,), "int32"), T.alloc_shared((threads // 16,), "int32")
    bins, bin_groups = T.alloc_shared((256,), "int32"), T.alloc_shared((16,), "int32")
    larger = T.alloc_fragment((256,), "int32")
    found = T.alloc_shared((2,), "int32")
    least, wanted = T.alloc_local((1,), "uint32"), T.alloc_local((1,), "int32")
    for thread in T.Parallel(threads):
        for i in T.unroll(each):
            at = thread * each + i
            items[thread, i] = (
                values[at] if at < k else more[at - k] if at < k + count else _lowest(more.dtype)
            )
            places[thread, i] = indices[at] if at < k else more_indices[at - k] if at < k + count else -1
            keys[thread, i] = _key(items[thread, i]) if places[thread, i] >= 0 else T.uint32(0)

    # The k-th largest key, a byte at a time. Bin 0 counts the largest bytes.
    least[0] = 0
    wanted[0] = k
    for byte in T.serial(4):
        shift = T.cast(24 - 8 * byte, "uint32")
        for at in T.Parallel(256):
            bins[at] = 0
        T.sync_threads()
        for thread in T.Parallel(threads):
            for i in T.unroll(each):
                rest = (keys[thread, i] ^ least[0]) >> shift
                if rest >> 8 == 0:
                    T.atomic_add(bins[255 - T.cast(rest, "int32")], 1)
        _sums_before(bins, bin_groups, larger)
        for at in T.Parallel(256):
            if larger[at] < wanted[0] and larger[at] + bins[at] >= wanted[0]:
                found[0] = 255 - at
                found[1] = wanted[0] - larger[at]
        T.sync_threads()
        least[0] = least[0] | T.cast(found[0], "uint32") << shift
        wanted[0] = found[1]

    # All above it stay, and the first few ties. Each kind has 16 bits of a count.
    for thread in T.Parallel(threads):
        counts[thread] = 0
        for i in T.unroll(each):
            is_tie = keys[thread, i] == least[0] and places[thread, i] >= 0
            counts[thread] += 1 << 16 if keys[thread, i] > least[0] else 1 if is_tie else 0
        own[thread] = counts[thread]
    _sums_before(own, own_groups, counts)
    T.fill(values, _lowest(values.dtype))
    T.fill(indices, -1)
    T.sync_threads()
    for thread in T.Parallel(threads):
        for i in T.unroll(each):
            is_above = keys[thread, i] > least[0]
            is_tie = keys[thread, i] == least[0] and places[thread, i] >= 0
            stays = is_above or (is_tie and counts[thread] & 0xFFFF < wanted[0])
            slots[thread, i] = (
                (counts[thread] >> 16) + T.min(counts[thread] & 0xFFFF, wanted[0]) if stays else -1
            )
            counts[thread] += 1 << 16 if is_above else 1 if is_tie else 0
    _move(items, slots, values)
    _move(places, slots, indices)
    T.sync_threads()


@T.macro
def _sort(
    values: T.Buffer, indices: T.Buffer, items: T.Buffer, places: T.Buffer, count: int, descending: bool
) -> None:
    """A bitonic network, on keys that end with the item's position, which makes it stable."""
    size = int(items.shape[0])
    absent, nan = T.int64(2 << 32), T.int64(1 << 32)
    keys = T.alloc_shared((size,), "int64")
    moved = T.alloc_fragment((size,), "int64")
    for i in T.Parallel(size):
        key = T.cast(~_key(items[i]) if descending else _key(items[i]), "int64")
        is_nan = items.dtype != "int32" and T.isnan(items[i])
        keys[i] = (absent if i >= count or places[i] < 0 else nan if is_nan else key) << 20 | T.cast(
            i, "int64"
        )
    for level in T.serial((size - 1).bit_length()):
        for step in T.serial(level + 1):
            distance = 1 << level - step
            for i in T.Parallel(size):
                takes_less = (i & distance == 0) == (i & 2 << level == 0)
                moved[i] = (
                    T.min(keys[i], keys[i ^ distance]) if takes_less else T.max(keys[i], keys[i ^ distance])
                )
            T.sync_threads()
            T.copy(moved, keys)
            T.sync_threads()
    # Within one loop, TileLang would fear that a gather reads what was just written.
    for i in T.Parallel(size):
        values[i] = (
            _lowest(items.dtype) if keys[i] >> 20 == absent else items[T.cast(keys[i] & 0xFFFFF, "int32")]
        )
    T.sync_threads()
    for i in T.Parallel(size):
        indices[i] = -1 if keys[i] >> 20 == absent else places[T.cast(keys[i] & 0xFFFFF, "int32")]
