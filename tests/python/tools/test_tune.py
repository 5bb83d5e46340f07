"""Tuning and its records. Times are made up wherever it matters which schedule is faster."""

import json
import re
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, random, wide
from tilewright import Tensor, _core
from tilewright.language import records
from tilewright.tools.copies import Copies
from tilewright.tools.tune import search
from tilewright.tools.tune.trials import Trials

STORED = Path(__file__).with_name("records")


def layer(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "k n"]):
    return tw.relu(x @ w)


def fresh():
    return tw.jit(layer, dynamic="t")


def arguments(t=40):
    return random(t, 96), random(96, 80)


def is_tuned(kernel, t=40):
    return any(group.tuned for group in kernel._prepare(*arguments(t)).plan().groups)


def assert_right(kernel, t=40):
    x, w = arguments(t)
    assert_close(kernel(x, w), np.maximum(wide(x) @ wide(w), 0))


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path / "tuning"))
    return tmp_path / "tuning"


@pytest.fixture
def timed(monkeypatch):
    """Makes every candidate measure this ratio, and ends the search after two."""

    def pretend(ratio, confirmed=None):
        def compare(self, code, other, thorough=False):
            return ratio, 1.0

        def confirm(self, original=search.Search.confirm):
            monkeypatch.setattr(Trials, "compare", lambda *_, **__: (confirmed or ratio, 1.0))
            return original(self)

        monkeypatch.setattr(Trials, "compare", compare)
        monkeypatch.setattr(search.Search, "confirm", confirm)
        monkeypatch.setattr(search.Search, "_is_late", lambda self: self.tried >= 2)

    return pretend


@pytest.fixture
def record(timed):
    timed(0.5)
    return fresh().tune(*arguments()).record


def test_tuning_keeps_the_answer_and_never_reports_a_loss():
    kernel = fresh()
    tuned = kernel.tune(*arguments(), seconds=2)
    assert 0 < tuned.tuned_seconds <= tuned.default_seconds
    assert tuned.rejected == 0
    assert str(tuned.record) in str(tuned)
    assert_right(kernel)


def test_the_winner_is_used_at_once_and_by_later_processes(timed, python):
    timed(0.5)
    kernel = fresh()
    default = kernel.source(*arguments())
    tuned = kernel.tune(*arguments())
    assert (tuned.default_seconds, tuned.tuned_seconds, tuned.candidates) == (1, 0.5, 2)
    assert kernel.source(*arguments()) != default
    assert_right(kernel)
    later = python("""
        from tools.test_tune import arguments, fresh
        print(fresh().source(*arguments()))
    """)
    assert later == kernel.source(*arguments()).strip()


def test_a_tilde_in_a_variable_is_the_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", "~/records")
    assert records.directory() == Path("/home/me/records")
    monkeypatch.delenv("TILEWRIGHT_TUNING_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", "~/data")
    assert records.directory() == Path("/home/me/data/tilewright/tuning")


def test_a_record_serves_only_nearby_sizes(record):
    kernel = fresh()
    assert [t for t in (0, 1, 26, 27, 40, 60, 61, 4000) if is_tuned(kernel, t)] == [27, 40, 60]
    for t in (1, 27, 61):
        assert_right(kernel, t)


def test_tuning_at_other_sizes_adds_to_the_record(record, timed):
    timed(0.5)
    assert fresh().tune(*arguments(400)).record == record
    assert [entry["sizes"] for entry in json.loads(record.read_text())["entries"]] == [{"t": 400}, {"t": 40}]
    assert is_tuned(fresh(), 40)
    assert is_tuned(fresh(), 400)


def test_an_integer_argument_counts_as_a_size(timed):
    @tw.jit
    def head(x, w, n: tw.Int):
        return (x[:n] @ w).sum(axis=0)

    timed(0.5)
    head.tune(*arguments(400), 20)
    assert [n for n in (-20, 2, 14, 30, 400) if head._prepare(*arguments(400), n).plan().tuned] == [14, 30]


def test_finding_nothing_nearby_keeps_an_earlier_winner(record, timed):
    timed(1.1)
    fresh().tune(*arguments(41))
    assert [t for t in (40, 41, 42) if is_tuned(fresh(), t)] == [40, 42]


def test_a_counter_is_restored_before_every_call():
    @tw.jit
    def append(cache, position, x):
        cache[position[0]] = x
        position += 1

    cache, position = np.zeros((8, 1 << 16), np.float32), np.array([7])
    assert append.tune(cache, position, random(1 << 16), seconds=1).default_seconds > 0
    assert (position[0], cache.any()) == (7, False)


def test_the_interpreter_is_not_tuned(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    with pytest.raises(ValueError, match="TILEWRIGHT_CHECK"):
        fresh().tune(*arguments())


def test_a_record_is_not_for_an_edited_kernel_or_another_processor(record, monkeypatch):
    def layer(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "k n"]):
        return tw.silu(x @ w)

    assert not is_tuned(tw.jit(layer, dynamic="t"))
    monkeypatch.setattr(records, "_processor", lambda: "another")
    assert not is_tuned(fresh())


@pytest.mark.parametrize(("ratio", "confirmed"), [(1.2, None), (0.99, None), (0.5, 1.01)])
def test_the_default_stays_unless_a_candidate_wins_clearly_and_twice(timed, ratio, confirmed):
    timed(ratio, confirmed)
    tuned = fresh().tune(*arguments())
    assert tuned.tuned_seconds == tuned.default_seconds
    assert not is_tuned(fresh())


def test_a_candidate_that_is_wrong_is_rejected(timed, monkeypatch):
    def outputs(self, code, original=Trials._outputs):
        found = original(self, code)
        found[0][-1, -1] += hasattr(self, "_expected")
        return found

    timed(0.5)
    monkeypatch.setattr(Trials, "_outputs", outputs)
    tuned = fresh().tune(*arguments())
    assert (tuned.candidates, tuned.rejected) == (2, 2)
    assert not is_tuned(fresh())


def test_copies_keep_the_strides_and_spare_the_arguments():
    @tw.jit
    def double(x):
        x *= 2

    x = np.arange(24, dtype=np.float32).reshape(4, 6)[::-1, 1::2].T
    before = x.copy()
    copies = Copies(double, (), {"x": x})
    copies.prepared.run([])
    assert copies.written["x"].strides == x.strides
    assert_equal(copies.written["x"], 2 * before)
    assert_equal(x, before)


def test_proposals_cover_sizes_order_packing_and_splits(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "_emulated")
    # Only those that may pay are made: splitting a deep product, and giving up the tasks of a small one.
    deep = np.zeros((40, 8192), np.float32), np.zeros((8192, 2048), np.float32)
    proposals = [p for x, w in (deep, arguments()) for p in fresh()._prepare(x, w).propose({})]
    for field in ("blocks", "parallel", "order", "forms", "split"):
        assert any(getattr(p.setting, field) != getattr(p.present, field) for p in proposals), field


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.name)
def test_a_stored_record_of_each_version_still_applies(path, directory, monkeypatch):
    stored = json.loads(path.read_text())
    monkeypatch.setenv("TILEWRIGHT_TARGET", stored["target"])
    monkeypatch.setattr(records, "_processor", lambda: stored["processor"])
    directory.mkdir()
    (directory / path.name).write_bytes(path.read_bytes())
    kernel = fresh()
    (group,) = (group for group in kernel._prepare(*arguments()).plan().groups if group.tuned)
    assert sorted(tile.size for tile in group.tiles) == [12, 32, 48]
    assert_right(kernel)


def test_a_record_that_was_saved_on_windows_is_the_same(record):
    record.write_bytes(record.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert is_tuned(fresh())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "line"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2 .* upgrade"),
        (lambda text: text.replace('"blocks"', '"bricks"'), "lacks 'blocks'"),
        (lambda text: text.replace('"t": 40', '"t": "many"'), "wrong type"),
        (lambda text: text.replace('"t": 40', '"\\ud800": 40'), "surrogates not allowed"),
    ],
)
def test_an_unreadable_record_is_named_and_kept(record, damage, message):
    damaged = damage(record.read_text())
    record.write_text(damaged)
    kernel = fresh()
    with pytest.warns(RuntimeWarning, match=f"{re.escape(record.name)}.*{message}.*runs untuned"):
        assert_right(kernel)
    with pytest.raises(ValueError, match=message):
        kernel.tune(*arguments())
    assert record.read_text() == damaged


@pytest.mark.parametrize(
    "change", [{"blocks": []}, {"order": [0, 0]}, {"forms": ["new"]}, {"split": 9}, {"tasks_per_worker": 0}]
)
def test_a_setting_that_does_not_fit_is_ignored(change):
    bound = fresh()._prepare(*arguments())
    proposal = bound.propose({})[0]
    fields = {field: getattr(proposal.setting, field) for field in records._SETTING_FIELDS}
    for changes, applies in (({}, True), (change, False)):
        bound.program.set_tunings([({}, {proposal.key: _core.Setting(**fields | changes)})])
        assert any(group.tuned for group in bound.plan().groups) == applies


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "30"])
def test_seconds_must_be_positive(seconds):
    with pytest.raises(ValueError, match="seconds must be a positive number"):
        fresh().tune(*arguments(), seconds=seconds)


def test_a_directory_that_cannot_be_made_is_refused_before_the_search(directory, monkeypatch):
    directory.write_text("")
    monkeypatch.setattr(search.Search, "__init__", None)
    with pytest.raises(ValueError, match="Not a directory"):
        fresh().tune(*arguments())
