"""The tables of types and functions, against what comes from them and the libraries that they name."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from language_tables import FUNCTIONS, ROOT, TYPES
from language_tables.modules import up_to_date
from tools.dlpack import tensor


def test_the_python_modules_are_up_to_date():
    for path, text in up_to_date():
        assert path.read_text() == text, "run `make format`"


def test_every_row_is_exported_and_in_the_guide():
    guide = set(
        re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", (ROOT / "docs" / "language.md").read_text())))
    )
    names = {row.name for row in (*TYPES, *FUNCTIONS)}
    assert names <= set(tw.__all__) & set(vars(tw))
    assert names <= guide


def test_the_docs_give_the_bounds_that_are_tested():
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \|", (ROOT / "docs" / "tilelib.md").read_text(), re.MULTILINE)
    documented = {name: float(bound) for names, bound in rows for name in re.findall(r"\w+", names)}
    assert documented == {function.name: function.ulps for function in FUNCTIONS if function.ulps}


@pytest.mark.parametrize("row", TYPES, ids=lambda row: row.name)
def test_a_type_is_what_numpy_and_pytorch_say(row):
    dtype = np.dtype(row.type)
    assert (getattr(tw, row.name), row.name, int(row.bytes)) == (dtype, dtype.name, dtype.itemsize)
    if row.kind == "Float":
        limits = ml_dtypes.finfo(dtype)
        assert (int(row.exponent), int(row.mantissa)) == (limits.nexp, limits.nmant)
        assert (row.infinity == "true") == np.isinf(np.array(np.inf).astype(dtype))
    else:
        assert row.kind == {"b": "Bool", "i": "Signed", "u": "Unsigned"}[dtype.kind]
    assert int(row.dlpack) == tensor(torch.empty(1, dtype=getattr(torch, row.name))).code


def test_the_public_headers_know_nothing_of_the_library_behind_them():
    inner = "|".join(path.name for path in (ROOT / "src").iterdir())
    for header in (ROOT / "include" / "tilewright").glob("*.h"):
        assert not re.findall(
            rf'\b(?:{inner})::|namespace (?:{inner})\b|#include "(?!tilewright/)', header.read_text()
        )
