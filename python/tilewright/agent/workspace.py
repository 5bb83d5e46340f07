"""A run's directory: one process at a time, and no file is lost that somebody else wrote or edited."""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tilewright.agent.errors import AgentError
from tilewright.agent.state import State, digest
from tilewright.files import replace_under_lock

STATE = "state.json"
NAMES = (STATE, "kernel.py", "reference.py", "test_kernel.py", "report.md", "tuning", "export")


class Workspace:
    def __init__(self, root: Path, state: State) -> None:
        self.root, self.state = root, state
        self._saved = self._present(STATE)

    def save(self, files: Mapping[str, str]) -> None:
        """The state goes first, and names both the old and the new hash of each file that is to change."""
        present = {name: self._present(name) for name in files}
        changed = [name for name, text in files.items() if present[name] != digest(text)]
        edited = [name for name in changed if self._is_foreign(name, present[name])]
        for name in sorted(files.keys() - edited):
            self.state.files[name] = sorted({digest(files[name]), present[name]} - {""})
        self._write_state()
        self._refuse(edited)
        for name in changed:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            replace_under_lock(self.root / name, [files[name].encode()])

    def check_unedited(self) -> None:
        self._refuse([name for name in self.state.files if self._is_foreign(name, self._present(name))])

    def lacks(self, folder: str) -> bool:
        return bool(self._absent(folder))

    def forget_absent(self, folder: str) -> None:
        """Before it is written again, perhaps with other files than an earlier release gave it."""
        for name in self._absent(folder):
            del self.state.files[name]

    def _absent(self, folder: str) -> list[str]:
        return [
            name for name in self.state.files if name.startswith(f"{folder}/") and not self._present(name)
        ]

    def _write_state(self) -> None:
        if self._present(STATE) not in ("", self._saved):
            raise AgentError(f"{self.root / STATE} was edited during the run; resume to go on from it")
        text = self.state.text()
        replace_under_lock(self.root / STATE, [text.encode()])
        self._saved = digest(text)

    def _present(self, name: str) -> str:
        """A file's hash, or nothing if it is absent. A link or a directory matches no hash."""
        path = self.root / name
        if not path.parent.resolve().is_relative_to(self.root.resolve()):
            raise AgentError(f"{path} is outside {self.root}")
        if path.is_symlink() or (path.exists() and not path.is_file()):
            return "not a file"
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""

    def _is_foreign(self, name: str, present: str) -> bool:
        return bool(present) and present not in self.state.files.get(name, ())

    def _refuse(self, edited: list[str]) -> None:
        if edited:
            raise AgentError(
                f"{self.root / edited[0]} is not as the agent wrote it, so no verdict applies to it. It has "
                "been left alone: move it away and resume, and the agent's own is written again"
            )


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    """The lock is on the directory itself, and goes with the process, however that ends."""
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentError(f"another run is at work in {root}") from None
        yield
    finally:
        os.close(folder)


@contextmanager
def create(root: Path, state: State) -> Iterator[Workspace]:
    if root.exists() and not root.is_dir():
        raise AgentError(f"{root} is not a directory")
    root.mkdir(parents=True, exist_ok=True)
    with _locked(root):
        if (root / STATE).exists():
            State.read(root / STATE)
            raise AgentError(f"{root} holds a run already: resume it, or choose another directory")
        if taken := [name for name in NAMES if os.path.lexists(root / name)]:
            raise AgentError(f"{root} has a {taken[0]}, which a run would replace; choose another directory")
        workspace = Workspace(root, state)
        workspace.save({})
        yield workspace


@contextmanager
def reopen(root: Path) -> Iterator[Workspace]:
    if not (root / STATE).is_file():
        raise AgentError(f"there is no run to resume in {root}: it has no {STATE}")
    with _locked(root):
        workspace = Workspace(root, State.read(root / STATE))
        workspace.check_unedited()
        yield workspace
