"""What cannot be compiled is an error at the user's line, never a different meaning."""

import inspect
import random as pseudorandom
import types

import pytest

import tilewright as tw
from support import assert_equal, f32, random

CALLS = 0
LOG = []
MISTAKES = []


def mistake(message):
    """The function takes a float32 [4, 3] and a run-time integer. Its faulty line ends in "# here"."""

    def register(function):
        function.__annotations__ = {"n": tw.Int}
        MISTAKES.append(pytest.param(function, message, id=function.__name__))

    return register


@mistake("cannot change a list")
def append(x, n):
    rows = []
    for i in range(n):
        row = x[i]
        rows.append(row)  # here


@mistake("cannot change a list")
def append_to_a_global_in_an_expression(x, n):
    return n > 0 and not LOG.append(n)  # here


@mistake("cannot change a dict")
def set_item(x, n):
    totals = {"x": 0}
    if n > 0:
        totals["x"] += 1  # here


@mistake("cannot change an attribute")
def set_attribute(x, n):
    state = types.SimpleNamespace(y=x)
    while n > 0:
        state.y = state.y * 2  # here
        n -= 1


@mistake("cannot change a global variable")
def set_global(x, n):
    global CALLS
    for _ in range(n):
        CALLS += 1  # here


@mistake("cannot change the nonlocal variable 'x'")
def set_nonlocal(x, n):
    def double():
        nonlocal x
        if n > 0:
            x = x * 2  # here

    double()


@mistake("cannot change an iterator")
def advance(x, n):
    scales = iter([1, 2, 3])
    for _ in range(n):
        x = x * next(scales)  # here
    return x


@mistake("cannot change a random generator")
def draw(x, n):
    for _ in range(n):
        x = x * pseudorandom.random()  # here
    return x


@mistake("'y' is None before an iteration.*hold tensors or numbers")
def carry_none(x, n):
    y = None
    for i in range(n):
        y = x[i] if y is None else y + x[i]  # here
    return y


@mistake("'mode' is 'a' or 'b', depending on a run-time condition")
def choose_a_string(x, n):
    mode = "b"
    if n > 0:
        mode = "a"
    return x * len(mode)  # here


@mistake(r"y must keep its shape.*\(4, 3\).*\(3, 3\)")
def carry_another_shape(x, n):
    y = x
    for _ in range(n):  # here
        y = y[1:]
    return y


@mistake("y.*(float32.*int32|int32.*float32)")
def choose_another_type(x, n):
    y = x
    if n > 0:  # here
        y = x.astype(tw.int32)
    return y


@mistake("rebinds [ab].*shares its elements.*copy")
def swap_buffers(x, n):
    a, b = x[0], x[1]
    for _ in range(n):
        b[...] = a + 1  # here
        a, b = b, a


@mistake("'y' is first bound in a run-time loop")
def first_bound_in_a_loop(x, n):
    for i in range(n):
        y = x[i]
    return y  # here


@mistake("'i' is first bound in a run-time loop")
def loop_variable(x, n):
    for i in range(n):
        x[i] = 0
    return i  # here


@mistake("'y' is bound on only one side")
def bound_on_one_side(x, n):
    if n > 0:
        y = x
    return y  # here


@mistake("the returned value is .*None")
def return_on_one_side(x, n):
    if n > 0:  # here
        return x


@mistake("tw.parallel.*cannot rebind 'total'")
def parallel_sum(x, n):
    total = 0
    for i in tw.parallel(n):
        total += x[i, 0]  # here
    return total


@mistake("tw.parallel.*none can break or return")
def parallel_break(x, n):
    for i in tw.parallel(n):  # here
        if x[i, 0] > 0:
            break


@mistake("can only be what a `for` statement loops over")
def comprehension(x, n):
    return tw.stack([x[i] for i in range(n)])  # here


@mistake("not a comprehension, `in`")
def membership(x, n):
    return x if n in (1, 2) else -x  # here


@mistake("must be a scalar.*tw.where")
def tensor_condition(x, n):
    if x > 0:  # here
        x = -x


@mistake("ValueError.*whatever its condition.*assert")
def raise_in_a_branch(x, n):
    if n < 0:
        raise ValueError("negative")  # here


@mistake("IndexError when the kernel runs.*`try`")
def catch_a_run_time_error(x, n):
    try:
        return x[n]  # here
    except IndexError:
        return x[0]


@mistake("caught KeyError")
def catch_around_a_loop(x, n):
    try:
        for _ in range(n):
            x *= {}["scale"]  # here
    except KeyError:
        x += 1


@mistake("because it is a generator")
def generator(x, n):
    def rows():
        if n > 0:  # here
            yield x[0]

    return tw.stack(list(rows()))


@mistake("nested at most")
def recursion(x, n):
    def factorial(k):
        return 1 if k < 2 else k * factorial(k - 1)  # here

    return factorial(n)


@mistake("operations")
def too_long_to_unroll(x, n):
    for i in range(10**9):
        x = x + [1, 2][i % 2]  # here
    return x


@pytest.mark.parametrize(("function", "message"), MISTAKES)
def test_a_mistake_is_explained_at_its_line(function, message):
    lines, first = inspect.getsourcelines(function)
    (line,) = (first + i for i, text in enumerate(lines) if text.endswith("# here\n"))
    with pytest.raises(tw.CompileError, match=message) as caught:
        tw.jit(function).interpret(random(4, 3), 2)
    assert f"test_control_errors.py:{line})" in str(caught.value)
    assert (CALLS, LOG) == (0, [])


def test_objects_made_in_a_loop_may_change_and_tensors_in_others_may_be_written(jit):
    @jit
    def kernel(x, n: tw.Int):
        state = types.SimpleNamespace(total=tw.zeros(2))
        for i in range(n):
            with tw.label("pair"):
                parts = [x[i]]
                try:
                    parts.append({}["scale"])
                except KeyError:
                    parts.append(-x[i])
                state.total += tw.stack(parts)
        return state.total

    assert_equal(kernel(f32(1, 2, 4), 3), [7, -7])


def test_effects_in_a_long_constant_loop_happen_once_each():
    seen = []

    def function(x):
        for i in range(20):
            seen.append(i)
            x = x + i
        return x

    assert_equal(tw.jit(function).interpret(f32(0)), [190])
    assert seen == list(range(20))
