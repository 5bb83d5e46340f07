"""The scalar functions whose meaning in Tilewright is not that of TileLang's own."""

import tilelang.language as T


def _negated(condition: T.PrimExpr) -> T.PrimExpr:
    """Unlike `not`, which TileLang would move into a comparison, though that differs for NaN."""
    return T.cast(condition, "int32") == 0


def _alone(condition: T.PrimExpr) -> T.PrimExpr:
    """The same, but never in a vector, since TileLang has none of more than four bools."""
    return T.call_pure_extern("bool", "", condition)


def _hidden(x: T.PrimExpr, divisor: T.PrimExpr = None) -> T.PrimExpr:
    """The same, in brackets that TileLang's prover cannot see into. A division by an unknown can hang it."""
    return x if type(divisor).__name__ in ("int", "IntImm") else T.call_pure_extern(x.dtype, "", x)


def _unsigned(x: T.PrimExpr) -> T.PrimExpr:
    """The same bits. TileLang casts no negative constant to unsigned, and may keep an int64 in 32 bits."""
    dtype = f"uint{x.dtype.bits}"
    if type(x).__name__ == "IntImm":
        return T.dtype(dtype)(x.value % 2**x.dtype.bits)
    return T.cast(_hidden(x), dtype) if x.dtype == "int64" else T.reinterpret(x, dtype)


def _wrapped(x: T.PrimExpr, dtype: str) -> T.PrimExpr:
    """Its low bits. Of a plain cast, TileLang would take it that the value fits."""
    return T.reinterpret(T.cast(_unsigned(x), dtype[1:] if dtype.startswith("u") else f"u{dtype}"), dtype)


def _opaque(x: T.PrimExpr, dtype: str) -> T.PrimExpr:
    """The same float. If TileLang found it to be zero, it would take 0 * inf for 0."""
    return T.reinterpret(_unsigned(T.cast(x, dtype)), dtype)


def _integer_abs(x: T.PrimExpr) -> T.PrimExpr:
    return T.Select(x < 0, _wrapped(0 - _unsigned(x), str(x.dtype)), x)


def _minimum(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    return T.Select(T.Or(a < b, T.isnan(a)), a, b)


def _maximum(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    return T.Select(T.Or(a > b, T.isnan(a)), a, b)


def _relu(x: T.PrimExpr) -> T.PrimExpr:
    return T.Select(x < 0, T.cast(0, x.dtype), x)


def _saturate(x: T.PrimExpr, least: T.PrimExpr, most: T.PrimExpr) -> T.PrimExpr:
    inside = T.if_then_else(T.isnan(x), T.cast(0, most.dtype), T.cast(x, most.dtype))
    above = T.if_then_else(x >= T.cast(most, x.dtype), most, inside)
    return T.if_then_else(x <= T.cast(least, x.dtype), least, above)


def _floor_divide(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    return T.if_then_else(b == 0, 0, _hidden(a // T.if_then_else(b == 0, 1, b), b))


def _remainder(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    return _hidden(a % T.if_then_else(b == 0, 1, b), b)


def _float_remainder(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    rest = T.fmod(a, b)
    return T.if_then_else(
        rest == 0, T.copysign(rest, b), T.if_then_else((rest < 0) != (b < 0), rest + b, rest)
    )


def _float_floor_divide(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    rest = T.fmod(a, b)
    whole = T.nearbyint((a - rest) / b) - T.cast(T.And(rest != 0, (rest < 0) != (b < 0)), a.dtype)
    return T.if_then_else(b == 0, a / b, whole)


@T.macro
def _power(base: T.PrimExpr, exponent: T.PrimExpr) -> T.PrimExpr:
    steps = T.alloc_local((3,), base.dtype)  # the product so far, the next factor, and the bits to come
    steps[0] = 0 if exponent < 0 and base != 1 and base != -1 else 1
    steps[1] = base
    steps[2] = exponent & 1 if exponent < 0 else exponent
    while steps[2] > 0:
        steps[0] *= steps[1] if steps[2] & 1 == 1 else 1
        steps[1] *= steps[1]
        steps[2] >>= 1
    return steps[0]


def _shift_left(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    last = 63 if a.dtype == "int64" else 31
    return T.if_then_else(
        T.Or(b < 0, b > last), 0, _wrapped(_unsigned(a) << _unsigned(b & last), str(a.dtype))
    )


def _shift_right(a: T.PrimExpr, b: T.PrimExpr) -> T.PrimExpr:
    last = 63 if a.dtype == "int64" else 31
    return a >> T.if_then_else(T.Or(b < 0, b > last), last, b)
