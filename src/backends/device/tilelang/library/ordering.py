"""Scans, top-k and sorts by a block of threads. Their rows lie in shared memory."""

import tilelang.language as T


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


@T.macro
def _one_for_each_thread(threads: int) -> T.Buffer:
    counts = T.alloc_fragment((threads,), "int32")
    T.annotate_layout({counts: T.Fragment((threads,), forward_fn=lambda thread: (thread, 0))})
    return counts


@T.macro
def _count_before(counts: T.Buffer) -> T.PrimExpr:
    """Replaces each thread's count by the sum of those before it, and gives the sum of all."""
    threads = int(counts.shape[0])
    sums, warps = _one_for_each_thread(threads), T.alloc_shared((threads // 32,), "int32")
    for thread in T.Parallel(threads):
        sums[thread] = counts[thread]
        for level in T.unroll(5):
            earlier = T.shfl_up(sums[thread], 1 << level)
            sums[thread] += earlier if thread % 32 >= 1 << level else 0
        if thread % 32 == 31:
            warps[thread // 32] = sums[thread]
    T.sync_threads()
    for thread in T.Parallel(threads):
        counts[thread] = sums[thread] - counts[thread]
        for warp in T.unroll(threads // 32):
            counts[thread] += warps[warp] if warp < thread // 32 else 0
    return sum(warps[warp] for warp in range(threads // 32))


@T.macro
def _move(items: T.Buffer, slots: T.Buffer, row: T.Buffer) -> None:
    """Puts each thread's items in their slots of the row. A slot of -1 is none."""
    for thread in T.Parallel(items.shape[0]):
        for i in T.unroll(items.shape[1]):
            if slots[thread, i] >= 0:
                row[slots[thread, i]] = items[thread, i]


@T.macro
def _find_least(keys: T.Buffer, least: T.Buffer, wanted: T.Buffer) -> None:
    """The `wanted`-th largest key, a byte at a time. Leaves in `wanted` how many of its equals are."""
    threads = int(keys.shape[0])
    share = max(256 // threads, 1)  # of the bins, for each thread. The first counts the largest bytes
    bins, found = T.alloc_shared((threads * share,), "int32"), T.alloc_shared((2,), "int32")
    own, larger = T.alloc_fragment((threads, share), "int32"), _one_for_each_thread(threads)
    T.fill(bins, 0)
    T.sync_threads()
    least[0] = 0
    for byte in T.serial(4):
        shift = T.cast(24 - 8 * byte, "uint32")
        for thread in T.Parallel(threads):
            larger[thread] = 0
            for i in T.unroll(keys.shape[1]):
                rest = (keys[thread, i] ^ least[0]) >> shift
                if rest >> 8 == 0:
                    T.atomic_add(bins[255 - T.cast(rest, "int32")], 1)
        T.sync_threads()
        for thread in T.Parallel(threads):
            for i in T.unroll(share):
                own[thread, i] = bins[thread * share + i]
                bins[thread * share + i] = 0
                larger[thread] += own[thread, i]
        _count_before(larger)
        for thread in T.Parallel(threads):
            for i in T.unroll(share):
                if larger[thread] < wanted[0] and larger[thread] + own[thread, i] >= wanted[0]:
                    found[0] = 255 - (thread * share + i)
                    found[1] = wanted[0] - larger[thread]
                larger[thread] += own[thread, i]
        T.sync_threads()
        least[0] = least[0] | T.cast(found[0], "uint32") << shift
        wanted[0] = found[1]


@T.macro
def _keep_largest(
    values: T.Buffer,
    indices: T.Buffer,
    k: int,
    held: int,
    more: T.Buffer,
    more_indices: T.Buffer,
    count: int,
    threads: int,
) -> T.PrimExpr:
    """Leaves in `values` the k largest of the `held` that it has and `count` more, in order.

    A negative index is no item. Gives the key of the least.
    """
    each = -(-max(held + int(more.shape[0]), k) // threads) | 1  # odd, so that threads read different banks
    items = T.alloc_fragment((threads, each), values.dtype)
    places = T.alloc_fragment((threads, each), "int32")
    keys = T.alloc_fragment((threads, each), "uint32")
    slots = T.alloc_fragment((threads, each), "int32")
    counts = _one_for_each_thread(threads)
    least, wanted = T.alloc_local((1,), "uint32"), T.alloc_local((1,), "int32")
    T.sync_threads()
    for thread in T.Parallel(threads):
        counts[thread] = 0
        for i in T.unroll(each):
            at = thread * each + i - held
            items[thread, i] = (
                values[at + held] if at < 0 else more[at] if at < count else _lowest(more.dtype)
            )
            places[thread, i] = indices[at + held] if at < 0 else more_indices[at] if at < count else -1
            keys[thread, i] = _key(items[thread, i]) if places[thread, i] >= 0 else T.uint32(0)
    wanted[0] = k
    _find_least(keys, least, wanted)

    # All above it stay, and the first few ties. Each kind has 16 bits of a count.
    for thread in T.Parallel(threads):
        for i in T.unroll(each):
            is_tie = keys[thread, i] == least[0] and places[thread, i] >= 0
            counts[thread] += 1 << 16 if keys[thread, i] > least[0] else 1 if is_tie else 0
    T.fill(values, _lowest(values.dtype))
    T.fill(indices, -1)
    _count_before(counts)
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
    return least[0]


@T.macro
def _shortlist(
    values: T.Buffer,
    indices: T.Buffer,
    k: int,
    more: T.Buffer,
    more_indices: T.Buffer,
    count: int,
    threads: int,
) -> None:
    """Appends the items that may be among the k largest. It selects only when the next block might not fit.

    The last two places hold no item. Their indices, less than 0, say whether it has selected and how many
    items there are, and the last value is the key that an item must beat once it has.
    """
    last, block = int(values.shape[0]) - 1, int(more.shape[0])
    each = -(-block // threads) | 1
    items = T.alloc_fragment((threads, each), values.dtype)
    places = T.alloc_fragment((threads, each), "int32")
    slots = T.alloc_fragment((threads, each), "int32")
    counts = _one_for_each_thread(threads)
    used, mark, least = (
        T.alloc_local((1,), "int32"),
        T.alloc_local((1,), "int32"),
        T.alloc_local((1,), "uint32"),
    )
    T.sync_threads()
    used[0] = -1 - indices[last]
    mark[0] = indices[last - 1]
    least[0] = T.reinterpret(values[last], "uint32")
    for thread in T.Parallel(threads):
        counts[thread] = 0
        for i in T.unroll(each):
            at = thread * each + i
            items[thread, i] = more[at] if at < count else _lowest(more.dtype)
            passes = mark[0] == -1 or _key(items[thread, i]) > least[0]
            places[thread, i] = more_indices[at] if at < count and passes else -1
            counts[thread] += 1 if places[thread, i] >= 0 else 0
    added = _count_before(counts)
    for thread in T.Parallel(threads):
        for i in T.unroll(each):
            slots[thread, i] = used[0] + counts[thread] if places[thread, i] >= 0 else -1
            counts[thread] += 1 if places[thread, i] >= 0 else 0
    _move(items, slots, values)
    _move(places, slots, indices)
    used[0] += added
    if used[0] + block >= last:
        least[0] = _keep_largest(values, indices, k, 0, values, indices, used[0], threads)
        used[0] = k
        mark[0] = -2
    for _ in T.Parallel(1):
        values[last] = T.reinterpret(least[0], values.dtype)
        indices[last] = -1 - used[0]
        indices[last - 1] = mark[0]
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
