"""Writing a file for the user, without losing the one that is there."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path


def writable(path: str | os.PathLike[str]) -> Path:
    """The absolute path, or the OSError that `write` would raise."""
    target = Path(path).absolute()
    if target.is_dir():
        problem = errno.EISDIR
    elif target.exists() and not os.access(target, os.W_OK):
        problem = errno.EACCES
    elif _is_stream(target):
        return target
    else:
        try:
            draft = _draft_of(target)
            draft.touch()
            draft.unlink()
            return target
        except OSError as error:
            problem = error.errno or errno.EIO
    raise OSError(problem, os.strerror(problem), os.fspath(path))


def write(path: str | os.PathLike[str], pieces: Iterable[str]) -> None:
    target = writable(path)
    if _is_stream(target):
        return _fill(target, pieces)
    draft = _draft_of(target)
    try:
        replaces = target.exists()
        draft.touch(0o600 if replaces else 0o666)  # what replaces a private file is never less private
        _fill(draft, pieces)
        if replaces:
            shutil.copymode(target, draft)
        draft.replace(target.resolve())
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, which a rename would destroy."""
    return path.exists() and not path.is_file()


def _draft_of(target: Path) -> Path:
    return target.resolve().with_name(f".tilewright-{secrets.token_hex(8)}")


def _fill(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
