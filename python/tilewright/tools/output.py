"""Writing a file for the user. It replaces only our own earlier output of the same kind, if that is unedited.

An output ends with a *seal*: the SHA-256 of all that comes before, in a form that its format ignores.
"""

import errno
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tilewright import files

SEAL = "tilewright-sha256"

_START_BYTES = 4096
_MOST_LINKS = 40  # as in Linux


@dataclass(frozen=True)
class Kind:
    """A kind of output, and how to know it again."""

    name: str  # as in "is not a trace that Tilewright wrote"
    start: bytes  # a pattern that its first bytes match
    seal: Callable[[str], bytes]  # its last bytes, given the digest of the rest
    unsealed: bytes | None = None  # a pattern for the whole of one from before there were seals
    is_source: bool = False  # people edit it, so an unsealed one is kept under another name


def sealed(kind: Kind, pieces: Iterable[str | bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for piece in pieces:
        encoded = piece.encode() if isinstance(piece, str) else piece
        digest.update(encoded)
        yield encoded
    yield kind.seal(digest.hexdigest())


def definition_of(kernel: Callable[..., object]) -> str:
    """Such as "model:Encoder.forward". It tells kernels of one name apart, and stays when one is edited."""
    function = inspect.unwrap(kernel)
    module = Path(getattr(function, "__globals__", {}).get("__file__") or "").stem
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if name.endswith("<lambda>"):
        line, _, column, _ = list(function.__code__.co_positions())[-2]
        name += f":{line}:{column}"
    return f"{module}:{name}"


def absolute(path: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ in `--out=~/x` to us."""
    return Path(os.path.expanduser(path)).absolute()


def writable(path: str | os.PathLike[str], kind: Kind) -> Path:
    """The absolute path, or the OSError that `write` would raise."""
    target = absolute(path)
    if not is_stream(target):
        with files.naming(path):
            _check_file(target, kind)
    return target


def write(path: str | os.PathLike[str], kind: Kind, pieces: Iterable[str | bytes]) -> None:
    target = absolute(path)
    with files.naming(path):
        if is_stream(target):
            return _send(target, sealed(kind, pieces))
        if (unsealed := _check_file(target, kind)) and kind.is_source:
            _keep(target, unsealed)
        files.replace(target, sealed(kind, pieces))


def is_stream(path: Path) -> bool:
    """A pipe, a device such as /dev/null, or a file that is open already, such as /dev/stdout."""
    return path.is_fifo() or path.is_char_device() or _descriptor(path) is not None


def _check_file(target: Path, kind: Kind) -> bytes | None:
    """Gives the contents of an earlier output that has no seal."""
    try:
        size = target.stat().st_size
    except FileNotFoundError:
        files.check_replaceable(target)
        return None
    if target.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    files.check_replaceable(target)
    if target.is_file() and size == 0:
        return None

    problem = f"is not {kind.name} that Tilewright wrote"
    if target.is_file() and (contents := _read_if_it_starts(target, kind.start)):
        body = contents[: -len(kind.seal(hashlib.sha256().hexdigest()))]
        if contents.endswith(kind.seal(hashlib.sha256(body).hexdigest())):
            return None
        if SEAL.encode() in contents:
            problem = f"has been edited since Tilewright wrote it, or is not {kind.name}"
        elif kind.unsealed and re.fullmatch(kind.unsealed, contents, re.DOTALL):
            return contents
    raise FileExistsError(f"{target} {problem}; move it away, or choose another path")


def _read_if_it_starts(path: Path, pattern: bytes) -> bytes | None:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
        return start + file.read() if re.match(pattern, start, re.DOTALL) else None


def _keep(target: Path, contents: bytes) -> None:
    """Its name follows its contents, so it replaces nothing else."""
    files.replace(Path(f"{target}.{hashlib.sha256(contents).hexdigest()[:8]}.old"), [contents])


def _descriptor(path: Path) -> int | None:
    """The descriptor of ours that the path leads to, if it does."""
    for _ in range(_MOST_LINKS):
        if not path.is_symlink():
            break
        if os.path.realpath(path.parent) == os.path.realpath("/proc/self/fd"):
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def _send(stream: Path, pieces: Iterable[bytes]) -> None:
    """To open a descriptor's file again would empty it, even if the shell had been told to append."""
    descriptor = _descriptor(stream)
    if descriptor is not None:
        sys.stdout.flush()
    with open(stream if descriptor is None else os.dup(descriptor), "wb") as file:
        file.writelines(pieces)
