"""One self-contained HTML page. This gathers its data, and the scripts beside it draw that as text."""

import json
import linecache
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

from tilewright import _core
from tilewright.tools import output
from tilewright.tools.lines import Line, place, visible
from tilewright.tools.timeline import Timeline

KIND = output.Kind(
    "a page",
    start=rb"<!doctype html>\n.*<title>Tilewright</title>\n<style>\n",
    seal=lambda digest: f"<!-- {output.SEAL}: {digest} -->\n".encode(),
    unsealed=rb'.*\n<script id="data" type="application/json">.*\n</script>\n</body>\n</html>\n',
)

_SCRIPTS = ("links.js", "listing.js", "graph.js", "swimlane.js", "main.js")

_Json = dict[str, object]


class Kernel(NamedTuple):
    plan: _core.Plan
    report: Sequence[Line]


def render(kernels: Sequence[Kernel], summary: Sequence[Line] = (), timeline: Timeline | None = None) -> str:
    links = _Links(kernels)
    data = {
        "kernels": [_kernel(kernel, links) for kernel in kernels],
        "stages": [
            stage for number, kernel in enumerate(kernels) for stage in _stages(number, kernel.plan, links)
        ],
        "summary": _text(summary, links),
        "timeline": _timeline(timeline, links) if timeline and timeline.spans else None,
        "files": links.files(),
    }
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        # Only a "<" can end a script element early.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


class _Links:
    """Numbers source lines, as *places*, and stages, across all the kernels of a page."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._places: dict[tuple[str, int], int] = {}
        self.first_stage = [0]
        for kernel in kernels:
            self.first_stage.append(self.first_stage[-1] + len(kernel.plan.stages))

    def places(self, locations: Iterable[_core.Location]) -> list[int]:
        known = dict.fromkeys((location.file, location.line) for location in locations if location.file)
        return [self._places.setdefault(key, len(self._places)) for key in known]

    def files(self) -> list[_Json]:
        """Those that the places so far are in."""
        by_file: dict[str, dict[int, int]] = {}
        for (file, line), number in self._places.items():
            by_file.setdefault(file, {})[line] = number
        return [
            {"path": file, "text": "".join(linecache.getlines(file)), "places": places}
            for file, places in by_file.items()
        ]


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _kernel(kernel: Kernel, links: _Links) -> _Json:
    def listing(listing: _core.Listing) -> _Json:
        return {"text": listing.text, "places": list(map(links.places, listing.locations))}

    plan = kernel.plan
    return {
        "name": plan.name,
        "target": plan.target,
        "tensor": listing(plan.tensor_ir),
        "tile": listing(plan.tile_ir),
        "code": listing(plan.code),
        "report": _text(kernel.report, links),
    }


def _text(lines: Iterable[Line], links: _Links) -> list[_Json]:
    return [
        {
            "text": visible(line.text),
            "places": links.places(line.locations),
            "stage": line.stage and links.first_stage[line.stage[0]] + line.stage[1],
            "heading": line.heading,
        }
        for line in lines
    ]


def _stages(kernel: int, plan: _core.Plan, links: _Links) -> Iterator[_Json]:
    first, groups = links.first_stage[kernel], plan.groups
    for number, stage in enumerate(plan.stages):
        members = [member for group in stage.groups for member in groups[group].members]
        origins = [origin for member in members for origin in (member.origin, *member.inlined)]
        yield {
            "kernel": kernel,
            "number": number,
            "name": stage.name if number else plan.name,
            "source": place(stage.location),
            "places": links.places([stage.location, *(origin.location for origin in origins)]),
            "parent": first + stage.parent if number else None,
            "graph": stage.graph,
            "waits": [(first + earlier, whole) for earlier, whole in stage.waits],
            "conditions": [groups[group].condition for group in stage.groups if groups[group].condition],
        }


def _timeline(timeline: Timeline, links: _Links) -> _Json:
    """In columns, which are far shorter than an object for each task."""
    spans, names = timeline.spans, timeline.lanes()
    lanes = {lane: number for number, lane in enumerate(names)}
    return {
        "lanes": list(names.values()),
        "lane": [lanes[span.lane] for span in spans],
        "stage": [links.first_stage[span.kernel] + span.stage for span in spans],
        "task": [span.task for span in spans],
        "start": [span.start for span in spans],
        "length": [span.end - span.start for span in spans],
        "own": [span.own for span in spans],
        "parent": [span.parent.number if span.parent else -1 for span in spans],
        "after": [[earlier.number for earlier in span.after] for span in spans],
        "critical": [span.number for span in timeline.critical],
    }
