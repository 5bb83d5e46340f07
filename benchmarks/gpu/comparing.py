"""How far a result is from its float64 reference."""

import torch
from torch import Tensor


def selection_error(positions: Tensor, scores: Tensor) -> float:
    """By how much a key that was left out beats a chosen one, as a fraction of its row's largest score.

    It is infinite unless each row names as many distinct, visible keys as it can, and then holds -1.
    """
    is_visible, keys = scores > -torch.inf, scores.shape[1]
    is_used = torch.arange(positions.shape[1], device=scores.device) < is_visible.sum(1, keepdim=True)
    if not torch.where(is_used, (positions >= 0) & (positions < keys), positions == -1).all():
        return torch.inf
    is_chosen = is_visible.new_zeros(len(scores), keys + 1)
    is_chosen = is_chosen.scatter_(1, torch.where(is_used, positions, keys).long(), True)[:, :keys]
    if not torch.equal((is_chosen & is_visible).sum(1), is_used.sum(1)):
        return torch.inf
    if not is_visible.any():
        return 0
    gap = scores.masked_fill(is_chosen, -torch.inf).amax(1) - scores.masked_fill(~is_chosen, torch.inf).amin(
        1
    )
    return float((gap / scores.masked_fill(~is_visible, 0).abs().amax(1)).clamp(min=0).max())


def first_difference(actual: Tensor, expected: Tensor, tolerance: Tensor) -> str | None:
    if actual.shape != expected.shape:
        return f"has shape {tuple(actual.shape)}, not {tuple(expected.shape)}"
    actual = actual.to(expected.dtype)
    right = actual == expected
    if expected.is_floating_point():
        right |= ((actual - expected).abs() <= tolerance) | (actual.isnan() & expected.isnan())
    if right.all():
        return None
    at = tuple((~right).nonzero()[0].tolist())
    count = f"{(~right).sum()} of {right.numel()}"
    return f"is wrong in {count} places: at {at} it is {actual[at]}, not {expected[at]}"


def mistake(result: Tensor, reference: Tensor) -> str | None:
    """For a workload: within one step of bfloat16 at the largest value, as in the tests."""
    if result.is_floating_point():
        return first_difference(result, reference, reference.abs().max() * torch.finfo(result.dtype).eps)
    error = selection_error(result, reference)
    return None if error < 1e-5 else f"leaves out a key that is better by {error:.3g} of the largest score"


def spoil(result: Tensor) -> None:
    """Its memory may be the next result's, which must not start out right."""
    result.reshape(-1).view(torch.uint8).fill_(0xFF)
