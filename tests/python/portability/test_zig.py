"""The compiler of the `compiler` extra."""

import pytest

from tilewright import _core

ATTENTION = """
import ml_dtypes

@tw.jit
def attention(q, k, v):
    return tw.topk(tw.softmax(q @ k.T) @ v, 3).values

q, k, v = np.random.default_rng(0).normal(size=(3, 37, 24)).astype(ml_dtypes.bfloat16)
p = np.exp(q.astype(float) @ k.astype(float).T)
exact = np.sort(p / p.sum(1, keepdims=True) @ v.astype(float))[:, :-4:-1]
print(np.allclose(attention(q, k, v).astype(float), exact, atol=0.03), tw._core.compiler()[-1])
"""


@pytest.mark.parametrize("target", sorted({_core.usable_targets()[0], "portable"}))
def test_it_is_used_when_the_system_has_no_compiler_and_leaves_nothing_behind(python, tmp_path, target):
    home = tmp_path / "home"
    home.mkdir()
    bare = {"PATH": "", "CXX": "", "HOME": str(home), "XDG_CACHE_HOME": ""}
    assert python(ATTENTION, TILEWRIGHT_TARGET=target, **bare) == "True c++"
    assert not list(home.iterdir()) and not python.builds()


def test_it_stands_in_for_a_system_compiler_that_is_too_old(python, tmp_path):
    old = tmp_path / "g++"
    old.write_text("#!/bin/sh\necho unrecognized option -std=c++20\nexit 1\n")
    old.chmod(0o755)
    assert python(ATTENTION, PATH=str(tmp_path), CXX="") == f"True {old}"
