"""Several processes over loopback, started by torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from models import published
from tilewright.torch import parallelize

EXAMPLE = Path(__file__).parents[4] / "examples" / "parallel_generate.py"
RANK = Path(__file__).with_name("one_rank.py")
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}


def torchrun(ranks, *arguments):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *rendezvous,
        f"--nproc-per-node={ranks}",
        *arguments,
    ]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


@pytest.mark.parametrize("ranks", [3, *(pytest.param(count, marks=pytest.mark.long) for count in (2, 4))])
def test_the_example_matches_one_process(ranks):
    assert "One process gives the same tokens" in torchrun(ranks, EXAMPLE, "--check")


def test_a_model_behaves_on_two_ranks_as_on_one(cases, tmp_path):
    published.write(tmp_path, published.CONFIGS["flash"] | {"quantization_config": published.FP8})
    directories = [cases("glm").directory, tmp_path]
    assert torchrun(2, RANK, "behaviour", *directories).count("checked") == 2


def test_a_killed_rank_ends_the_other_with_an_error(cases, tmp_path):
    """Without torchrun, which would end it first."""
    processes = [
        subprocess.Popen(
            [sys.executable, RANK, "killed", cases("glm").directory],
            env=os.environ
            | ENVIRONMENT
            | {"RANK": str(rank), "WORLD_SIZE": "2", "STORE": f"file://{tmp_path}/store"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [process.communicate(timeout=600)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [1, -9]
    assert "by peer" in errors[0]


def test_it_needs_a_process_group(either):
    with pytest.raises(ValueError, match="start the ranks with torchrun"):
        parallelize(either.ours)
