"""What indexer.py should compute, in plain NumPy."""

import numpy as np


def indexer(q, k, w):
    score = (np.maximum(q @ k.T, 0) * w[:, :, None]).sum(axis=1)
    best = np.argsort(-score, axis=1, kind="stable")[:, :32]
    return np.pad(best, [(0, 0), (0, 32 - best.shape[1])], constant_values=-1)
