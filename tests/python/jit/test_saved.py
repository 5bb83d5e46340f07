"""Kernels that are saved, and shipped to a machine with no compiler."""

import shutil

import pytest

KERNEL = """
@tw.jit(dynamic="t")
def norm(x: Annotated[tw.Tensor, "t d"], w):
    return tw.softmax(x @ w)

x, w = np.linspace(-1, 1, 60, dtype=np.float32).reshape(5, 12), np.eye(12, 7, dtype=np.float32)
exact = np.exp(x[:, :7].astype(float))
try:
    print(np.allclose(norm(x, w), exact / exact.sum(1, keepdims=True)))
except tw.CompileError as error:
    print(error)
"""
KERNEL = "from typing import Annotated" + KERNEL
BARE = {"PATH": "", "CXX": "no-such-compiler", "TILEWRIGHT_CACHE_DIR": "/proc/nowhere"}


@pytest.fixture
def saved(python, tmp_path):
    assert python(KERNEL, TILEWRIGHT_SAVE_KERNELS="made/here", TILEWRIGHT_CORES="16") == "True"
    return shutil.move(tmp_path / "made/here", tmp_path / "shipped $LIB")


def run(python, saved, **environment):
    return python.start(KERNEL, TILEWRIGHT_KERNELS=str(saved), **environment).communicate(timeout=300)


def test_they_need_no_compiler_and_no_cache_and_suit_other_core_counts(python, saved):
    assert run(python, saved, **BARE) == ("True\n", "")
    assert all(path.stat().st_mode & 0o066 == 0o044 for path in saved.rglob("*"))


def test_a_kernel_from_the_cache_is_saved_too_and_saving_adds_to_what_is_there(python, saved):
    (saved / "notes.txt").write_text("mine")
    assert python(KERNEL, TILEWRIGHT_TARGET="portable") == "True"
    assert python(KERNEL, TILEWRIGHT_TARGET="portable", TILEWRIGHT_SAVE_KERNELS=str(saved)) == "True"
    assert run(python, saved, TILEWRIGHT_TARGET="portable", **BARE) == ("True\n", "")
    assert run(python, saved, **BARE) == ("True\n", "")
    assert (saved / "notes.txt").read_text() == "mine"


def test_what_does_not_fit_is_ignored_with_one_line(python, saved):
    def complaint(directory=saved, **environment):
        out, err = run(python, directory, TILEWRIGHT_CORES="16", **environment)
        assert out == "True\n"
        (line,) = err.splitlines()
        return line

    (folder,) = saved.iterdir()
    assert "-portable" in complaint(TILEWRIGHT_TARGET="portable").partition(" need ")[2]
    assert "No such file or directory" in complaint(saved / "missing")
    for path in saved, next(folder.glob("*.so")):
        path.chmod(0o777)
        assert "any user can write there" in complaint()
        path.chmod(0o755)
    for library in folder.glob("*.so"):
        library.write_bytes(library.read_bytes()[:999])
    assert "damaged" in complaint()
    folder.rename(saved / "kernels-v1-0.0.9+0123456789ab-avx2")
    assert "they are for 0.0.9+0123456789ab-avx2, and this version" in complaint()

    out, _ = run(python, saved, **BARE)
    assert out.startswith(f"the kernel norm is not among the usable kernels in {saved}. Save them again")
    assert "let it compile here: the C++ compiler" in out


def test_a_directory_that_cannot_be_written_is_an_error(python, tmp_path):
    (tmp_path / "file").touch()
    assert (
        python(KERNEL, TILEWRIGHT_SAVE_KERNELS="file/x") == "cannot save kernels in file/x: Not a directory"
    )


def test_a_trace_that_was_not_saved_needs_no_cache(python, saved):
    script = "print(tw._core.load_or_trace('new', lambda: b'traced').decode())"
    assert python(script, TILEWRIGHT_KERNELS=str(saved), **BARE) == "traced"
