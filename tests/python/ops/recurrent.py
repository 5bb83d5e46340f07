"""Recurrent layers in float64, each for one sequence, and the meaning of a pool of states."""

import numpy as np

from support import wide


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -wide(x)))


def silu(x):
    return wide(x) * sigmoid(x)


def offsets(*lengths):
    return np.cumsum([0, *lengths], dtype=np.int32)


def kda(q, k, v, g, beta, state=0, scale=None, l2norm=True):
    q, k, v, g, beta = map(wide, (q, k, v, g, beta))
    if l2norm:
        q, k = (x / np.sqrt((x * x).sum(axis=-1, keepdims=True) + 1e-6) for x in (q, k))
    state, o = np.zeros((*q.shape[1:], v.shape[2])) + state, np.empty_like(v)
    for t, h in np.ndindex(beta.shape):
        decayed = np.diag(np.exp(g[t, h])) @ state[h]
        state[h] = decayed + beta[t, h] * np.outer(k[t, h], v[t, h] - decayed.T @ k[t, h])
        o[t, h] = state[h].T @ q[t, h]
    return o * (q.shape[2] ** -0.5 if scale is None else scale), state


def conv(x, weight, state=0, activation=silu):
    weight = wide(weight).reshape(len(weight), -1)
    padded = np.concatenate([np.zeros((weight.shape[1] - 1, len(weight))) + wide(state), wide(x)])
    y = np.empty(x.shape)
    for t in range(len(x)):
        y[t] = (padded[t : t + weight.shape[1]].T * weight).sum(axis=1)
    return activation(y), padded[len(x) :]


def gate(x, a_log, dt_bias, lower_bound=None):
    z, rate = wide(x) + wide(dt_bias).reshape(x.shape[1:]), np.exp(wide(a_log))[:, None]
    return -rate * np.logaddexp(0, z) if lower_bound is None else lower_bound * sigmoid(rate * z)


def gated_norm(x, gate, weight, eps=1e-6):
    return wide(weight) * wide(x) / np.sqrt((wide(x) ** 2).mean(axis=-1, keepdims=True) + eps) * sigmoid(gate)


def step(advance, shape, pool, slots, cu_seqlens=None, accepted=None):
    """The output and the pool after a call, where `advance(tokens, state)` gives an output and a state."""
    out, pool = np.zeros(shape), wide(pool)
    starts = np.arange(len(slots) + 1) * np.prod(slots.shape[1:], dtype=int)
    starts = starts if cu_seqlens is None else cu_seqlens
    for b, own in enumerate(slots):
        if own.flat[0] != -1:
            state = pool[own.flat[0 if accepted is None else accepted[b] - 1]].copy()
            for j, t in enumerate(range(starts[b], starts[b + 1])):
                out[t : t + 1], state = advance(slice(t, t + 1), state)
                pool[own[j] if slots.ndim == 2 else own] = state
    return out, pool


def gated_delta(q, k, v, g, beta, state=0):
    q, k = (np.repeat(x, v.shape[1] // x.shape[1], axis=1) for x in (q, k))
    return kda(q, k, v, np.broadcast_to(g[..., None], k.shape), beta, state)


def mamba2(x, dt, a, b, c, d, state=0):
    x, dt, a, b, c, d = map(wide, (x, dt, a, b, c, d))
    (_, heads, width), (_, groups, size) = x.shape, b.shape
    state, y = np.zeros((heads, size, width)) + state, np.empty_like(x)
    for t, h in np.ndindex(dt.shape):
        group = h * groups // heads
        state[h] = np.exp(dt[t, h] * a[h]) * state[h] + dt[t, h] * np.outer(b[t, group], x[t, h])
        y[t, h] = c[t, group] @ state[h] + d[h] * x[t, h]
    return y, state


def selective_scan(x, dt, a, b, c, d, state=0):
    x, dt, a, b, c, d = map(wide, (x, dt, a, b, c, d))
    state, y = np.zeros(a.shape[::-1]) + state, np.empty_like(x)
    for t in range(len(x)):
        state = np.exp(dt[t] * a.T) * state + np.outer(b[t], dt[t] * x[t])
        y[t] = c[t] @ state + d * x[t]
    return y, state
