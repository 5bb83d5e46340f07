"""The first few seeds of each reader's fuzzing, and later ones that have found something."""

import pytest

from fuzz_readers import attempt, reader_of

COUNTS = {"shapes": 1500, "records": 60, "manifests": 300, "plans": 400, "checkpoints": 150}
FOUND = {
    "checkpoints": [20779, 26254],  # a name with 5,000 digits, and a Qwen3.5 with no key heads
    "plans": [176969],  # a comparison for an axis
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_mutated_input_is_accepted_or_clearly_refused(name, tmp_path, monkeypatch):
    if name == "plans":
        pytest.importorskip("pydantic")
    if name == "checkpoints":
        pytest.importorskip("gguf")
        pytest.importorskip("transformers", minversion="5.27")
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path / "tuning"))
    reader = reader_of(name, tmp_path)
    assert {attempt(reader, seed) for seed in range(COUNTS[name])} == {True, False}
    assert not any(attempt(reader, seed) for seed in FOUND.get(name, []))
