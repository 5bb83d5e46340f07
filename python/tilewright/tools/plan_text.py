"""A plan and its estimate, for reading."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from tilewright import _core
from tilewright.tools import units
from tilewright.tools.lines import Line, placed

_ROLES = {
    "tasks": "per task",
    "loop": "per iteration",
    "split": "per iteration, or split if tasks are few",
    "whole": "whole",
}


def describe(
    plan: _core.Plan, estimate: _core.Estimate, sizes: Mapping[str, int], kernel: int = 0
) -> Iterator[Line]:
    stages, groups, works = plan.stages, plan.groups, estimate.stages
    at = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    yield Line(f"{plan.name}, for {plan.target}" + (f", with {at}" if at else ""), heading=True)
    yield _field("work", _work(works))
    workspace = units.size(estimate.workspace)
    if not estimate.workspace_known:
        workspace = f"at least {workspace}; the rest depends on computed data"
    yield _field("workspace", workspace)
    yield _field("tuning", _tuning(plan.tuned, groups))

    def describe_stage(number: int, name: str) -> Iterator[Line]:
        yield Line("")
        yield Line(f"stage {number}: {name}", stage=(kernel, number), heading=True)
        yield from _stage(stages[number], groups, works[number])

    for number, stage in enumerate(stages[1:], 1):
        yield from describe_stage(number, placed(stage.name, stage.location))
    if stages[0].groups:
        yield from describe_stage(0, "between graphs, on the calling thread")


def _tuning(applies: bool, groups: Sequence[_core.Group]) -> str:
    if tuned := sum(group.tuned for group in groups):
        return f"a record sets {tuned} of {units.count(len(groups), 'schedule')}"
    return "a record applies" if applies else "no record applies"


def _stage(stage: _core.Stage, groups: Sequence[_core.Group], work: _core.Work) -> Iterator[Line]:
    if stage.parent > 0:
        yield _field("within", f"each task of stage {stage.parent}")
    if stage.waits:
        waits = (f"{'all' if whole else 'its rows'} of stage {earlier}" for earlier, whole in stage.waits)
        yield _field("waits for", ", ".join(waits))
    for group in stage.groups:
        yield from _group(groups[group])
    yield _field("work", _work([work]))
    if widened := _widened([groups[group] for group in stage.groups], work):
        yield _field(
            "", f"  {' and '.join(widened)} operands are widened, as the target cannot multiply them"
        )
    if work.scratch:
        yield _field("scratch", f"{units.size(work.scratch)} for each worker")


def _group(group: _core.Group) -> Iterator[Line]:
    if group.condition:
        yield _field("when", group.condition)
    if group.band:
        yield _field("bands", f"{group.band} rows at a time")
    members = group.members
    for number, member in enumerate(members):
        origin = member.origin
        title = "" if number else "fuses" if len(members) > 1 else "makes"
        text = placed(f"{origin.name} = {origin.kind}" if origin.name else origin.kind, origin.location)
        if inlined := member.inlined:
            text += f", inlining {_inlined(inlined)}"
        yield _field(title, text, [origin.location, *(other.location for other in inlined)])
        if member.why_stored:
            yield _field("", f"  stored: {member.why_stored}", [origin.location])
    if group.tiles:
        yield _field("tiles", _tiles(group.tiles))
    for product in group.products:
        yield _field("matmul", product)
    for mask in group.masks:
        yield _field("skips", f"tiles in which nothing has {mask}")


def _widened(groups: Sequence[_core.Group], work: _core.Work) -> list[str]:
    """The types that matmuls read, but that their work does not count as."""
    products = " ".join(product for group in groups for product in group.products)
    read = set(re.findall(r"\b(b?float16|float8\w*|u?int8):", products))
    return sorted(read - work.products.keys()) if work.products else []


def _inlined(origins: Sequence[_core.Origin]) -> str:
    """Such as "rows, gate and 2 more (moe.py:54, 55; linear.py:31)"."""
    names = list(dict.fromkeys(origin.name for origin in origins if origin.name))
    unnamed = sum(not origin.name for origin in origins)
    if not names:
        text = units.count(unnamed, "operation")
    else:
        text = ", ".join(names) + (f" and {unnamed} more" if unnamed else "")
    files: dict[str, set[int]] = {}
    for origin in origins:
        if origin.location.file:
            files.setdefault(os.path.basename(origin.location.file), set()).add(origin.location.line)
    places = "; ".join(f"{file}:{', '.join(map(str, sorted(lines)))}" for file, lines in files.items())
    return f"{text} ({places})" if places else text


def _tiles(tiles: Sequence[_core.Tile]) -> str:
    """Such as "per task: 32 of h=128; whole: d=512"."""

    def describe_tile(tile: _core.Tile) -> str:
        axis = tile.axis if tile.axis == tile.extent else f"{tile.axis}={tile.extent}"
        return axis if tile.role == "whole" else f"{tile.size} of {axis}"

    by_role = {words: [describe_tile(t) for t in tiles if t.role == role] for role, words in _ROLES.items()}
    return "; ".join(f"{words}: {', '.join(texts)}" for words, texts in by_role.items() if texts)


def _work(works: Sequence[_core.Work]) -> str:
    products: dict[str, float] = {}
    for work in works:
        for dtype, operations in work.products.items():
            products[dtype] = products.get(dtype, 0) + operations
    parts = []
    if tasks := sum(work.tasks for work in works):
        parts.append(units.count(tasks, "task"))
    for dtype, operations in products.items():
        parts.append(f"{units.operations(operations, integer='int' in dtype)} in {dtype} matmuls")
    if arithmetic := sum(work.arithmetic for work in works):
        parts.append(f"{units.operations(arithmetic)}{' besides' if products else ''}")
    if nbytes := sum(work.bytes for work in works):
        parts.append(f"{units.size(nbytes)} read or written")
    if all(work.known for work in works):
        skipped = ", less what a mask's data exclude" if any(work.may_skip for work in works) else ""
        return ", ".join(parts) + skipped if parts else "none, with these arguments"
    return (
        f"at least {', '.join(parts)}; the rest depends on computed data"
        if parts
        else "depends on computed data"
    )


def _field(title: str, text: str, locations: Sequence[_core.Location] = ()) -> Line:
    return Line(f"  {title:<11}{text}", locations)
