"""What was refused and what then passed, kept for later operators.

docs/agent-workspace.md describes the format. Every later release must read each version of it.
"""

import fcntl
import os
import re
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from tilewright import files
from tilewright.agent import store
from tilewright.agent.specification import Model
from tilewright.agent.state import Stage

_MOST_KEPT, _MOST_SHOWN, _LONGEST = 200, 6, 400
_SEED = re.compile(r"^Seed \d+;.*", re.MULTILINE)  # which would make each of `verify`'s refusals a new one
_CODING = {Stage.CONSTRUCTION, Stage.VERIFICATION, Stage.OPTIMISATION}


class Lesson(Model):
    stage: Stage
    operator: str
    refusal: str
    cure: str


class Lessons(store.Stored):
    FORMAT: ClassVar = "tilewright agent lessons"
    VERSION: ClassVar = 1

    lessons: list[Lesson] = Field(default_factory=list)  # the newest last


def location() -> Path:
    if chosen := os.environ.get("TILEWRIGHT_LESSONS_FILE"):
        return Path(os.path.expanduser(chosen)).resolve()
    data = os.path.expanduser(os.environ.get("XDG_DATA_HOME", ""))
    home = data if os.path.isabs(data) else os.path.expanduser("~/.local/share")
    return Path(home, "tilewright", "lessons.json").resolve()


def read() -> list[Lesson]:
    return Lessons.read(location()).lessons if location().exists() else []


def recall(stage: Stage) -> list[Lesson]:
    """The newest. What one writer of kernels has learnt serves the others."""
    stages = _CODING if stage in _CODING else {stage}
    return [lesson for lesson in read() if lesson.stage in stages][-_MOST_SHOWN:]


def learn(stage: Stage, operator: str, refusal: str, cure: str) -> None:
    refusal = _SEED.sub("", refusal)
    refusal, cure = (" ".join(text.split())[:_LONGEST] for text in (refusal, cure))
    path = location()
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # against runs in other directories
        lessons = [old for old in read() if (old.stage, old.refusal) != (stage, refusal)]
        lessons.append(Lesson(stage=stage, operator=operator, refusal=refusal, cure=cure))
        files.replace_under_lock(path, [Lessons(lessons=lessons[-_MOST_KEPT:]).text().encode()])
    finally:
        os.close(folder)
