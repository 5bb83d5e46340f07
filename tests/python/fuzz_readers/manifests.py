"""The manifest of an earlier export, in a directory that is exported to again."""

import json
import shutil

from tilewright.tools import export

from . import mutations

_IDENTITY = {"kernel": "add", "definition": "model:add"}
_OLD = {"same.cpp": b"same", "changed.cpp": b"old", "include/gone.h": b"gone"}
_NEW = {"same.cpp": b"same", "changed.cpp": b"new", "include/new.h": b"new"}
_WORDS = ["./", "../", "include/", "include/../", "/.", "//", "away/", "here/", "loop/", "mine.txt", *_OLD]
_WORDS += ["tilewright.json", "./same.cpp", "./changed.cpp", "here/same.cpp", "../gone.h", "away/gone.h"]


class Reader:
    REFUSALS = (FileExistsError,)

    def __init__(self, directory):
        self.top, self.root, self.before = directory / "top", directory / "top/export", None
        self._restore()
        self.manifest = json.loads((self.root / "tilewright.json").read_bytes())

    def _restore(self):
        shutil.rmtree(self.top, ignore_errors=True)
        export._write(self.root, _IDENTITY, {"eps": "1e-06"}, _OLD)
        (self.top / "gone.h").write_bytes(b"gone")
        (self.root / "mine.txt").write_bytes(b"mine")
        for name, target in ("away", ".."), ("here", "."), ("loop", "loop"):
            (self.root / name).symlink_to(target)
        self.before = self._contents()

    def _contents(self):
        paths = {name: self.root / name for name in [*_OLD, *_NEW, "mine.txt", "../gone.h"]}
        return {name: path.read_bytes() for name, path in paths.items() if path.exists()}

    def make(self, rng):
        return mutations.of_json(rng, self.manifest, _WORDS)

    def read(self, data):
        if self._contents() != self.before:
            self._restore()
        (self.root / "tilewright.json").write_bytes(data)
        try:
            export._write(self.root, _IDENTITY, {}, _NEW)
        except FileExistsError:
            assert self._contents() == self.before, "a refusal has changed a file"
            raise
        wanted = _NEW | {"mine.txt": b"mine", "../gone.h": b"gone"}
        assert wanted.items() <= self._contents().items(), "a file is missing or wrong"
