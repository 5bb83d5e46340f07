"""`kernel.export`: writes the core's CMake project, and loses nothing that is in the directory."""

import fcntl
import hashlib
import inspect
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright import _core, files
from tilewright.language.arguments import Arguments
from tilewright.tools.cuda import cuda_project
from tilewright.tools.output import definition_of

# docs/export.md describes the format. Every later release must read each version of it.
_MANIFEST = "tilewright.json"
_FORMAT, _VERSION = "tilewright exported kernel", 1


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _present_digest(path: Path) -> str | None:
    """None for anything but a plain file. To write through a link would change a file elsewhere."""
    return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def _earlier_digests(root: Path, identity: Mapping[str, str]) -> dict[str, str]:
    """Of the files that an earlier export of this kernel wrote."""
    manifest, inside = root / _MANIFEST, root.resolve()
    if not os.path.lexists(manifest):
        return {}
    try:
        content = json.loads(manifest.read_bytes())
        if (content["format"], content["version"]) == (_FORMAT, _VERSION):
            for field, kernel in identity.items():
                if content.get(field, kernel) != kernel:
                    raise FileExistsError(
                        f"{root} holds the export of {content[field]}, which {kernel} would replace; "
                        "give each kernel a directory of its own, or remove this one"
                    )
            return {
                name: digest
                for name, digest in content["files"].items()
                if Path(os.path.realpath((root / name).parent)).is_relative_to(inside)
            }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise FileExistsError(
        f"{manifest} is not from an export that this release knows; choose another directory"
    )


def _changes(root: Path, wanted: Mapping[str, bytes], earlier: Mapping[str, str]) -> dict[str, bytes | None]:
    """What to write, and None for what to remove. An equal file is not touched, and so is not rebuilt."""
    present = {
        name: _present_digest(root / name) for name in [*earlier, *wanted] if os.path.lexists(root / name)
    }
    ours = {name for name, digest in present.items() if digest and digest == earlier.get(name)}
    changed = {name: contents for name, contents in wanted.items() if present.get(name) != _digest(contents)}
    for name in changed:
        if name in present and name not in ours:
            origin = "has been edited since it was exported" if name in earlier else "is not from an export"
            raise FileExistsError(f"{root / name} {origin}; move it away, or choose another directory")
    # A name such as "./a.cpp", or one that goes through a link, may be that of a file which is wanted.
    unused = [x for x in ours - wanted.keys() if os.path.realpath(root / x) == f"{root.resolve()}/{x}"]
    return {**changed, **dict.fromkeys(unused)}


def _write(
    root: Path, identity: Mapping[str, str], constants: Mapping[str, str], sources: Mapping[str, bytes]
) -> None:
    manifest = {
        "format": _FORMAT,
        "version": _VERSION,
        **identity,
        "constants": constants,
        "files": {name: _digest(contents) for name, contents in sources.items()},
    }
    root.mkdir(parents=True, exist_ok=True)
    folder = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # against another export to the same place
        changes = _changes(root, sources, _earlier_digests(root, identity))
        changes[_MANIFEST] = (json.dumps(manifest, indent=1) + "\n").encode()
        files.replace_together(root, changes, _MANIFEST)
    finally:
        os.close(folder)


def _spelling(constant: object) -> str:
    """Without the addresses and paths that are in the repr of a function or a module."""
    if isinstance(constant, tuple):
        return f"({', '.join(map(_spelling, constant))}{',' * (len(constant) == 1)})"
    if callable(constant) or inspect.ismodule(constant):
        return getattr(constant, "__name__", type(constant).__name__)
    return repr(constant)


def _constants(kernel: _core.Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
    """The arguments that are compiled in, and so are not parameters of the C function."""
    return {name: _spelling(value) for name, value in Arguments.of(kernel, args, kwargs).constants().items()}


def export(kernel: _core.Kernel, directory: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> Path:
    """`targets=` names the instruction sets, unless the kernel has a parameter of that name."""
    is_taken = any(parameter.name == "targets" for parameter in kernel._tracer.parameters)
    targets = () if is_taken else kwargs.pop("targets", ())
    return export_call(kernel, directory, args, kwargs, targets)


def export_call(
    kernel: _core.Kernel,
    directory: str | os.PathLike[str],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    targets: str | Iterable[str] | None,
) -> Path:
    targets = () if targets is None else targets
    if not isinstance(directory, str | os.PathLike):
        raise TypeError(f"export: the first argument is the directory, not {type(directory).__name__}")
    names = list(targets) if isinstance(targets, Iterable) and not isinstance(targets, str) else [targets]
    if not all(isinstance(name, str) for name in names):
        raise TypeError("export: targets= takes the names of instruction sets")
    if set(names) == {"cuda"}:
        sources = cuda_project(kernel._trace_dense(*args, **kwargs)).files
    else:
        sources = kernel._prepare(*args, **kwargs).export(names)
    root, constants = Path(os.path.expanduser(directory)), _constants(kernel, args, kwargs)
    identity = {"kernel": kernel._tracer.name, "definition": definition_of(kernel)}
    _write(root, identity, constants, {name: text.encode() for name, text in sources.items()})
    return root
