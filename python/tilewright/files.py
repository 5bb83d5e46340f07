"""Replacing files, so that a full disk, an interrupt or a crash leaves the old contents or the new."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

LOCKED_DRAFT = ".tilewright-draft"


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Makes an OSError name the file that was asked for. Otherwise it names a draft, or nothing."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def replace(path: Path, pieces: Iterable[bytes]) -> None:
    """Creates or replaces the file, or the one that it links to. An old one's permissions are kept."""
    target = Path(os.path.realpath(path))
    with naming(path):
        _replace(target, pieces, _draft_beside(target))


def replace_under_lock(path: Path, pieces: Iterable[bytes]) -> None:
    """`replace`, for a caller that keeps other writers out of the directory.

    It removes what a killed process left there, and writes nowhere else: a link is itself replaced.
    """
    draft = path.with_name(LOCKED_DRAFT)
    with naming(path):
        draft.unlink(missing_ok=True)
        _replace(path, pieces, draft)


def check_replaceable(path: Path) -> None:
    """Raises what `replace` would in a directory that is missing or cannot be written."""
    draft = _draft_beside(Path(os.path.realpath(path)))
    with naming(path):
        draft.touch()
        draft.unlink()


def replace_together(root: Path, changes: Mapping[str, bytes | None], manifest: str) -> None:
    """Writes these files under `root`, and removes those that are None: all of them, or on a failure none.

    One of them is the `manifest`, which describes the rest. The old files leave before it changes and the new
    ones come afterwards. So a process that is killed can leave files missing, but never a mixture, and never
    one that the manifest does not know. The caller keeps other writers out of `root`.
    """
    drafts = root / ".tilewright-drafts"
    shutil.rmtree(drafts, ignore_errors=True)  # of a process that was killed
    new = {name: drafts / f"new{number}" for number, name in enumerate(changes)}
    old = {name: drafts / f"old{number}" for number, name in enumerate(changes) if (root / name).exists()}
    others = [name for name in changes if name != manifest]

    with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as undo:
        drafts.mkdir()
        cleanup.callback(shutil.rmtree, drafts, ignore_errors=True)
        for name, contents in changes.items():
            if contents is not None:
                with naming(root / name):
                    _fill(new[name], [contents], like=root / name)
        if manifest in old:
            shutil.copy2(root / manifest, old[manifest])

        # Each undoing is noted before its step, since an interrupt may come between the two.
        for name in filter(old.__contains__, others):
            undo.callback(_move_if_there, old[name], root / name)
            (root / name).replace(old[name])
        if manifest in old:
            undo.callback(old[manifest].replace, root / manifest)
        for name in manifest, *others:
            if changes[name] is None:
                continue
            for folder in reversed([folder for folder in (root / name).parents if not folder.is_dir()]):
                folder.mkdir()
                undo.callback(folder.rmdir)
            if name != manifest or name not in old:
                undo.callback((root / name).unlink, missing_ok=True)
            new[name].replace(root / name)
        undo.pop_all()


@contextlib.contextmanager
def staged(root: Path, outdated: Iterable[Path]) -> Iterator[Path]:
    """For files that another library writes: a directory to make and fill, which has the name of `root`.

    Once the block has succeeded they replace those in `root` one by one, JSON last since it lists the others.
    Any of the `outdated` files that none has replaced is then removed.
    """
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=root) as scratch:
        stage = Path(scratch, root.resolve().name)
        yield stage
        written = sorted((path.name for path in stage.iterdir()), key=lambda name: name.endswith(".json"))
        for name in written:
            with naming(root / name):
                _sync(stage / name)
        for name in written:
            (stage / name).replace(root / name)
    for path in outdated:
        if written and path.name not in written:
            path.unlink()


def _replace(target: Path, pieces: Iterable[bytes], draft: Path) -> None:
    try:
        _fill(draft, pieces, like=target)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _draft_beside(target: Path) -> Path:
    return target.parent / f".tilewright-{secrets.token_hex(8)}"


def _fill(draft: Path, pieces: Iterable[bytes], like: Path) -> None:
    replaces = like.exists()
    draft.touch(0o600 if replaces else 0o666, exist_ok=False)  # what replaces a private file is never less so
    with draft.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())  # some file systems report a full disk only now
    if replaces:
        shutil.copymode(like, draft)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move_if_there(source: Path, target: Path) -> None:
    if source.exists():
        source.replace(target)
