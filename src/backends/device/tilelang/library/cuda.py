"""What a block of threads needs of TileLang: its options, pipelines, layouts and barriers."""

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


def _shared_among_threads(*tensors: T.Buffer) -> None:
    T.annotate_restrict_buffers(*tensors)  # which, despite its name, drops __restrict__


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


def _by_rows(shape: tuple[int, ...], threads: int, lanes: int, run: int) -> object:
    """A parallel loop in which `lanes` threads share each row, in runs of that many items."""
    rows = threads // lanes  # at a time

    def owner(*point: T.PrimExpr) -> tuple[T.PrimExpr, T.PrimExpr]:
        row, column = point[0], point[-1]
        for at, size in zip(point[1:-1], shape[1:-1], strict=True):
            row = row * size + at
        place = row // rows * (shape[-1] // lanes) + column // (run * lanes) * run + column % run
        return row % rows * lanes + column // run % lanes, place

    return T.Parallel(*shape, loop_layout=T.Fragment(shape, forward_fn=owner))


def _by_columns(shape: tuple[int, int], threads: int) -> object:
    """One in which a column's sum takes a few shuffles and no barrier. A thread has runs of four rows."""
    columns = max(shape[1] // threads, 2)  # for each thread
    lanes = threads * columns // shape[1]

    def owner(i: T.PrimExpr, j: T.PrimExpr) -> tuple[T.PrimExpr, T.PrimExpr]:
        return j // columns * lanes + i // 4 % lanes, (i // (4 * lanes) * 4 + i % 4) * columns + j % columns

    return T.Parallel(*shape, loop_layout=T.Fragment(shape, forward_fn=owner))


def _own_turns(count: T.PrimExpr, threads: int) -> T.PrimExpr:
    """Where the threads deal out the iterations of a loop."""
    return T.truncdiv(T.max(count, 0) + threads - 1 - T.get_thread_binding(), threads)


def _own_iteration(turn: T.PrimExpr, threads: int) -> T.PrimExpr:
    return turn * threads + T.get_thread_binding()


@T.macro
def _copy_bools(source: T.Buffer, target: T.Buffer) -> None:
    for at in T.Parallel(*source.shape):
        target[at] = T.call_pure_extern("bool", "", source[at])  # see _alone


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
// The two warp groups that multiply are threads 128 to 383, unless TileLang declined to add the copy warps.
// Each waits for its turn at its own barrier.
__device__ __forceinline__ void tw_take_turn() {
  if (blockDim.x == 384) asm volatile("bar.sync %0, 256;" ::"r"(14 + (threadIdx.x >> 7 & 1)) : "memory");
}
__device__ __forceinline__ void tw_pass_turn() {
  if (blockDim.x == 384) asm volatile("bar.arrive %0, 256;" ::"r"(15 - (threadIdx.x >> 7 & 1)) : "memory");
}
__device__ __forceinline__ void tw_start_turns() {
  if (threadIdx.x >> 7 == 2) tw_pass_turn();
}
__device__ __forceinline__ void tw_end_turns() {
  if (threadIdx.x >> 7 == 1) tw_take_turn();
}
// The block's last `threads` threads call this. Any before those are the copy warps.
__device__ __forceinline__ int tw_is_last(int* counter, int count, int threads) {
  asm volatile("bar.sync 13, %0;" ::"r"(threads) : "memory");
  int earlier = -1, is_last;
  if (threadIdx.x == blockDim.x - 1)
    asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], 1;" : "=r"(earlier) : "l"(counter) : "memory");
  __syncwarp();
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %1, %2; bar.red.or.pred p, 13, %3, p; selp.s32 %0, 1, 0, p; }"
               : "=r"(is_last) : "r"(earlier), "r"(count - 1), "r"(threads) : "memory");
  return is_last;
}
#endif
"""


@T.macro
def _turns(step: str) -> None:
    T.call_extern("handle", f"tw_{step}")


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


def _is_last(counters: T.Buffer, place: T.PrimExpr, count: T.PrimExpr, threads: int) -> T.PrimExpr:
    """Counts this task in. The last of `count` then sees what the others stored."""
    return T.call_extern("int32", "tw_is_last", T.access_ptr(counters[place], "rw"), count, threads)
