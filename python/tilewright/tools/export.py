"""`kernel.export`: writes the core's CMake project, and loses nothing that is in the directory."""

import hashlib
import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright import _core

_MANIFEST = "tilewright.json"
_FORMAT, _VERSION = "tilewright exported kernel", 1


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _earlier_files(root: Path) -> dict[str, str]:
    """The digest of each file that an earlier export wrote."""
    manifest = root / _MANIFEST
    if not manifest.exists():
        return {}
    try:
        content = json.loads(manifest.read_bytes())
        if (content["format"], content["version"]) == (_FORMAT, _VERSION):
            inside = root.resolve()
            return {
                path: digest
                for path, digest in content["files"].items()
                if inside in (root / path).resolve().parents
            }
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise FileExistsError(
        f"{manifest} is not from an export that this release knows; choose another directory"
    )


def export(
    kernel: _core.Kernel,
    directory: str | PathLike[str],
    /,
    *args: Any,
    targets: str | Iterable[str] | None = None,
    **kwargs: Any,
) -> Path:
    if not isinstance(directory, str | PathLike):
        raise TypeError(f"export: the first argument is the directory, not {type(directory).__name__}")
    names = targets.split() if isinstance(targets, str) else [str(name) for name in targets or ()]
    files = {path: text.encode() for path, text in kernel._bind(*args, **kwargs).export(names).items()}

    root = Path(directory)
    earlier = _earlier_files(root)
    ours = {
        path
        for path in earlier
        if (root / path).is_file() and _digest((root / path).read_bytes()) == earlier[path]
    }
    for path in files.keys() - ours:
        if (root / path).exists() and (root / path).read_bytes() != files[path]:
            origin = (
                "has been edited since it was exported"
                if path in earlier
                else "is not from an earlier export"
            )
            raise FileExistsError(f"{root / path} {origin}; move it away, or choose another directory")

    for path in ours - files.keys():
        (root / path).unlink()
    for path, contents in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if path not in ours or earlier[path] != _digest(contents):  # so that only what changed is rebuilt
            (root / path).write_bytes(contents)
    digests = {path: _digest(contents) for path, contents in files.items()}
    manifest = {"format": _FORMAT, "version": _VERSION, "kernel": kernel._tracer.name, "files": digests}
    (root / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return root
