"""Changes to bytes, to text and to JSON's values."""

import copy
import json
import math

INTEGERS = [0, 1, -1, 2, 3, 7, 255, 65536, 10**6, 2**31 - 1, 2**31, 2**32 - 1, 2**62, 2**63 - 1, 2**63]
INTEGERS += [-(2**31), -(2**63), 2**64 - 1, 10**400]
FLOATS = [0.0, -0.5, 1.5, 1e-320, 1e308, math.inf, math.nan]
TEXTS = [
    "",
    " ",
    "\0",
    "\n",
    "\ud800",
    "\u0663",
    "\xb2",
    "\uff54",
    "..",
    "/",
    "{}",
    "%s",
    "x" * 300,
    "9" * 5000,
]
_DEEP, _LONG = "<deep>", "<long>"  # what json.dumps cannot write
_VALUES = [None, True, False, [], {}, [[]], [None], {"": None}, _DEEP, _LONG, *INTEGERS, *FLOATS, *TEXTS]


def few(rng):
    return range(rng.choice([1, 1, 1, 2, 2, 3, 6]))


def _spliced(rng, items, new):
    start = rng.randint(0, len(items))
    end = start + rng.choice([0, 1, 1, 2, 8, 64])
    piece = items[start:end]
    middle = rng.choice([new, new, new, piece[:0], piece * 2, piece * rng.choice([3, 50, 2000])])
    return items[:start] if rng.random() < 0.05 else items[:start] + middle + items[end:]


def of_bytes(rng, data):
    for _ in few(rng):
        if data and rng.random() < 0.5:
            at = rng.randrange(len(data))
            data = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        else:
            data = _spliced(rng, data, rng.randbytes(rng.choice([1, 1, 4])))
    return data


def of_text(rng, text, words=()):
    for _ in few(rng):
        new = rng.choice(words if words and rng.random() < 0.7 else [*TEXTS, chr(rng.randrange(0x250))])
        text = _spliced(rng, text, new)
    return text


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def of_value(rng, value, words=()):
    """Replaces, nudges, removes, renames or repeats a few of its parts. `words` are the format's own."""
    root = [copy.deepcopy(value)]
    for _ in few(rng):
        places = list(_places(root))
        (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
        old, action = parent[key], rng.randrange(10)
        if action == 0 and parent is not root:
            del parent[key]
        elif action == 1 and isinstance(parent, dict):
            name = rng.choice([of_text(rng, key, words), str(other_key), *rng.sample(words, bool(words))])
            parent[name] = copy.deepcopy(old) if rng.random() < 0.5 else parent.pop(key)
        elif action == 1 and parent is not root:
            parent[key:key] = [copy.deepcopy(old) for _ in range(rng.choice([1, 1, 2, 70]))]
        elif action == 2:
            parent[key] = copy.deepcopy(other[other_key])
        elif action > 4 and type(old) is int:
            parent[key] = rng.choice(
                [old + 1, old - 1, old * 2, rng.randrange(100), *rng.sample(INTEGERS, 3)]
            )
        elif action > 4 and type(old) is float:
            parent[key] = rng.choice([-old, old * 2, *FLOATS])
        elif action > 4 and type(old) is str:
            parent[key] = rng.choice([of_text(rng, old, words), *rng.sample(words, bool(words))])
        else:
            parent[key] = copy.deepcopy(rng.choice(_VALUES))
    return root[0]


def of_json(rng, value, words=()):
    """Bytes. A quarter are changed as bytes, and the rest as values."""
    if rng.random() < 0.25:
        return of_bytes(rng, json.dumps(value).encode())
    text = json.dumps(of_value(rng, value, words)).replace(f'"{_LONG}"', "9" * 5000)
    depth = rng.choice([100, 900, 20_000])
    return text.replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()
