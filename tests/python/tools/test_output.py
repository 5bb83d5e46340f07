"""What a tool may replace: only its own earlier output, unedited, and only once the new one is whole."""

import io
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from PIL import Image

import tilewright as tw
from bench.test_report import REPORT
from support import f32
from tilewright.bench import chart, report
from tilewright.tools import output
from tilewright.tools.emit import emit_call
from tools.disk import room_for

UNSEALED = Path(__file__).with_name("unsealed")


@tw.jit
def double(x):
    return x * 2


def trace(path):
    with tw.profile(path):
        pass


WRITERS = {
    "trace.json": trace,
    "page.html": lambda path: double.explain(f32(1)).write_html(path),
    "module.py": lambda path: emit_call(double, "cuda", [f32(1)], {}, path),
    "bench.json": lambda path: output.write(path, report.JSON, [REPORT.json().removesuffix("\n}\n")]),
    "bench.md": lambda path: output.write(path, report.MARKDOWN, [REPORT.markdown()]),
    **dict.fromkeys(["chart.svg", "chart.png", "chart.pdf"], lambda path: chart.draw(REPORT, path)),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    for name, write in WRITERS.items():
        write(folder / name)
    return {name: (folder / name).read_bytes() for name in WRITERS}


@pytest.fixture(autouse=True)
def blank_charts(written, monkeypatch):
    """A real one takes a while to lay out."""
    monkeypatch.setattr(chart, "figure", lambda _: Figure())


def assert_kept(write, path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(FileExistsError, match=f"{path.name} {message}"):
        write(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (contents, [path])


def test_a_seal_leaves_each_format_valid(written):
    assert json.loads(written["trace.json"])["traceEvents"]
    assert json.loads(written["bench.json"]).items() > json.loads(REPORT.json()).items()
    assert compile(written["module.py"], "module.py", "exec")
    assert written["module.py"].decode() == double.emit("cuda", f32(1))
    assert ElementTree.fromstring(written["chart.svg"]).tag.endswith("svg")
    Image.open(io.BytesIO(written["chart.png"])).verify()


@pytest.mark.parametrize("name", WRITERS)
def test_an_earlier_output_or_an_empty_file_is_replaced(written, tmp_path, name):
    path = tmp_path / name
    for contents in written[name], b"":
        path.write_bytes(contents)
        inode = path.stat().st_ino
        WRITERS[name](path)
        assert path.stat().st_ino != inode
        assert output.SEAL.encode() in path.read_bytes()[-120:]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", WRITERS)
def test_anything_else_is_kept(written, tmp_path, name):
    write, path, own = WRITERS[name], tmp_path / name, written[name]
    for foreign in (
        Path(__file__).read_bytes(),
        b"\0",
        *(written[other] for other in written if other != name),
    ):
        assert_kept(write, path, foreign, "is not ")
    middle = len(own) * 3 // 4
    for edited in own + b"mine\n", own[:middle] + b" " + own[middle:], own[:-1]:
        assert_kept(write, path, edited, "has been edited")


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_keeps_the_earlier_output(written, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(written[name])
    with pytest.raises(OSError, match="File too large") as raised, room_for(50):
        WRITERS[name](path)
    assert raised.value.filename == str(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (written[name], [path])


@pytest.mark.parametrize("stored", sorted(UNSEALED.iterdir()), ids=lambda path: path.name)
def test_an_output_from_before_seals_is_known(tmp_path, stored):
    path, contents = tmp_path / stored.stem, stored.read_bytes()
    is_source = path.suffix == ".py"
    if not is_source:
        assert_kept(WRITERS[path.name], path, contents + b"mine\n", "is not ")
    path.write_bytes(contents)
    WRITERS[path.name](path)
    assert output.SEAL.encode() in path.read_bytes()
    assert [old.read_bytes() for old in tmp_path.iterdir() if old != path] == [contents] * is_source


def test_a_module_is_replaced_only_by_one_of_the_same_kernel_and_target(tmp_path):
    def emitting(name, target="cuda", factor=2):
        def function(x):
            return x * factor

        function.__name__ = name
        return lambda path: emit_call(tw.jit(function), target, [f32(1)], {}, path)

    path = tmp_path / "module.py"
    emitting("加")(path)
    assert emitting("加", factor=3)(path) == path.read_text()
    for other in emitting("add"), emitting("减"), emitting("加", "ascend-a3"):
        assert_kept(other, path, path.read_bytes(), ".*is not the .* module of ")


def test_a_link_is_judged_by_what_it_leads_to(tmp_path):
    link, source = tmp_path / "trace.json", tmp_path / "source.py"
    link.symlink_to(source)
    source.write_text("mine")
    with pytest.raises(FileExistsError, match="is not a trace"), tw.profile(link):
        pytest.fail("the block ran")
    assert source.read_text() == "mine"


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    path = tmp_path / "trace.json"
    with pytest.raises(FileExistsError), tw.profile(path):
        path.write_text("mine")
    assert path.read_text() == "mine"


def test_an_open_file_is_written_where_it_stands(written, tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{file.fileno()}")
        WRITERS["module.py"](tmp_path / "stdout")
        file.write("later\n")
    assert log.read_bytes() == b"earlier\n" + written["module.py"] + b"later\n"


def test_a_device_is_written_to_and_stays_one():
    trace("/dev/null")
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        trace("/dev/full")
    assert Path("/dev/null").is_char_device()


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    trace("~/trace.json")
    double.export("~/export", f32(1))
    assert (os.listdir(), sorted(os.listdir(home))) == (["home"], ["export", "trace.json"])
