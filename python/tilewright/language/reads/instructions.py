"""Which instructions read, and where their operands are. This is all that depends on Python's bytecode."""

import dis
import functools
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import NamedTuple, TypeAlias

from tilewright.language.reads.calls import CallReader as Reader
from tilewright.language.reads.objects import Answer
from tilewright.language.rewriting.source import FRAME, RUNTIME

Handler: TypeAlias = Callable[..., Answer]


class Step(NamedTuple):
    """src/bindings/watch.cpp calls `handler(reader, argument, *operands)` before the instruction.

    A frame's slots are its variables and then its stack. Empty ones are left out of the operands.
    """

    handler: Handler | None
    argument: object
    first: int  # the slot of the first operand
    size: int
    top: int  # the slot of the previous instruction's result, or -1 if that is not used


def _each(names: str, handler: Handler, size: int) -> dict[str, tuple[Handler, int]]:
    return dict.fromkeys(names.split(), (handler, size))


# With the number of operands, which are on top of the stack.
_HANDLERS = {
    **_each("LOAD_GLOBAL", Reader.on_global, 0),
    **_each("LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS", Reader.on_name, 0),
    **_each("STORE_GLOBAL DELETE_GLOBAL", Reader.on_store_global, 0),
    **_each("LOAD_ATTR LOAD_METHOD IMPORT_FROM", Reader.on_attribute, 1),
    **_each("LOAD_SUPER_ATTR", Reader.on_super_attribute, 3),
    **_each("STORE_ATTR DELETE_ATTR", Reader.on_store_attribute, 1),
    **_each("BINARY_SUBSCR", Reader.on_item, 2),
    **_each("BINARY_SLICE", Reader.on_item, 3),
    **_each("STORE_SUBSCR DELETE_SUBSCR", Reader.on_store_item, 2),
    **_each("STORE_SLICE", Reader.on_store_item, 3),
    **_each("CONTAINS_OP", Reader.on_contains, 2),
    **_each("MATCH_CLASS", Reader.on_match_class, 3),
    **_each("MATCH_KEYS", Reader.on_match_keys, 2),
    **_each("BINARY_OP COMPARE_OP", Reader.on_operator, 2),
    **_each("UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT", Reader.on_operator, 1),
    **_each("GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX", Reader.on_iterate, 1),
    **_each("LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE", Reader.on_iterate, 1),
    **_each("TO_BOOL UNARY_NOT GET_LEN JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP", Reader.on_truth, 1),
    **{
        f"POP_JUMP_{direction}IF_{value}": (Reader.on_truth, 1)
        for direction in ("", "FORWARD_", "BACKWARD_")
        for value in ("TRUE", "FALSE")
    },
}
_OF_ANY_SIZE: dict[str, Handler] = {
    "CALL_FUNCTION_EX": Reader.on_unpacked_call,
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"), Reader.on_format),
    "BUILD_STRING": Reader.on_format,
}
_IN_LIBRARIES: dict[Handler, Handler] = {
    Reader.on_global: Reader.on_library_global,
    Reader.on_attribute: Reader.on_library_attribute,
}
_ON_CELLS: dict[str, Handler] = {
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), Reader.on_cell),
    **dict.fromkeys(("STORE_DEREF", "DELETE_DEREF"), Reader.on_store_cell),
}
# The hooks of rewritten code that read an argument, and its position.
_HOOKS: dict[str, tuple[Handler, int]] = {
    "callee": (Reader.on_callee, 0),
    "truth": (Reader.on_truth, 0),
    "both": (Reader.on_truth, 0),
    "either": (Reader.on_truth, 0),
    "for_": (Reader.on_iterate, 2),
    "backwards": (Reader.on_iterate, 1),
}
# In 3.11 a call is two instructions, and the stack's depth between them is not what `dis` says.
_CALL, _SECOND_HALF = ("PRECALL", "CALL") if sys.version_info < (3, 12) else ("CALL", None)
_IDLE = {"POP_TOP", "LOAD_CONST", "LOAD_FAST", "STORE_FAST", "LOAD_CLOSURE", "BUILD_TUPLE", "MAKE_FUNCTION"}
_JUMPS = frozenset(dis.hasjrel)
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"} | {
    "JUMP_BACKWARD_NO_INTERRUPT"
}


def _depths(code: CodeType, instructions: Sequence[dis.Instruction]) -> dict[int, int]:
    """The depth of the stack before each instruction that can run, by its position."""
    positions = {instruction.offset: position for position, instruction in enumerate(instructions)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending = [(positions[entry.target], entry.depth + 1 + entry.lasti) for entry in handlers]
    pending.append((next(i for i, x in enumerate(instructions) if x.opname == "RESUME"), 0))
    depths: dict[int, int] = {}
    while pending:
        position, depth = pending.pop()
        while position not in depths and position < len(instructions):
            depths[position], x = depth, instructions[position]
            if x.opcode in _JUMPS:
                pending.append((positions[x.argval], depth + dis.stack_effect(x.opcode, x.arg, jump=True)))
            if x.opname in _ENDS:
                break
            position, depth = position + 1, depth + dis.stack_effect(x.opcode, x.arg, jump=False)
    return depths


class _Decoder:
    def __init__(self, code: CodeType, is_library: bool) -> None:
        self._code, self._is_library = code, is_library
        self._hooks: dict[int, str] = {}  # that are about to be called, by their slot

    def step(self, x: dis.Instruction, previous: dis.Instruction, end: int) -> Step:
        """`end` is the slot after the top of the stack."""
        if x.opname in _IDLE:
            return Step(None, None, 0, 0, -1 if x.opname == "POP_TOP" else end - 1)
        handler, argument, first, size = self._decode(x, previous, end)
        if handler and self._is_library:
            handler = _IN_LIBRARIES.get(handler, handler)
        return Step(handler, argument, first, size, end - 1)

    def _decode(
        self, x: dis.Instruction, previous: dis.Instruction, end: int
    ) -> tuple[Handler | None, object, int, int]:
        name, number, nothing = x.opname, x.arg or 0, (None, None, 0, 0)
        if name in _ON_CELLS:
            is_new = name == "LOAD_DEREF" and x.argval not in self._code.co_freevars
            is_fixed = x.argval in (RUNTIME, FRAME) or self._code.co_qualname.startswith("namedtuple.")
            return nothing if is_new or is_fixed else (_ON_CELLS[name], x.argval, number, 1)
        if name in ("LOAD_ATTR", "LOAD_METHOD") and _loaded(previous) in (RUNTIME, FRAME):
            if dis.stack_effect(x.opcode, number) > 0:
                self._hooks[end - 1] = x.argval
            return nothing
        if name in (_CALL, "CALL_KW"):
            first = end - number - 2 - (name == "CALL_KW")
            if hook := self._hooks.pop(first, None):
                handler, position = _HOOKS.get(hook, (None, 0))
                return handler, None, first + 2 + position, 1
            has_keywords = name == "CALL_KW" or previous.opname == "KW_NAMES"
            keywords = self._code.co_consts[previous.arg or 0] if has_keywords else ()
            return Reader.on_call, keywords, first, number + 2
        if name in _OF_ANY_SIZE:
            size = 1 - dis.stack_effect(x.opcode, x.arg)
            return _OF_ANY_SIZE[name], None, end - size, size
        if name == "YIELD_VALUE":
            return Reader.on_yield, self._code, end - 1, 1
        if name == "BINARY_OP" and x.argrepr == "[]":
            name = "BINARY_SUBSCR"
        if x.argrepr == "INTRINSIC_UNARY_POSITIVE":
            name = "UNARY_POSITIVE"
        handler, size = _HANDLERS.get(name, (None, 0))
        is_operator = handler is Reader.on_operator
        return (
            handler,
            (x.argrepr if name == "BINARY_OP" else "") if is_operator else x.argval,
            end - size,
            size,
        )


def _loaded(x: dis.Instruction) -> object:
    """The variable that it leaves on top of the stack, if any."""
    if x.opname != "LOAD_DEREF" and "LOAD_FAST" not in x.opname:
        return None
    return x.argval[-1] if isinstance(x.argval, tuple) else x.argval


@functools.lru_cache(maxsize=4096)
def steps(_identity: int, code: CodeType, is_library: bool) -> list[Step | None]:
    """For each unit of the code. The identity keeps the cache from comparing equal code, which is slow."""
    instructions = list(dis.get_instructions(code))
    depths, decoder = _depths(code, instructions), _Decoder(code, is_library)
    variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    table: list[Step | None] = [None] * (len(code.co_code) // 2)
    previous, start = instructions[0], 0
    for position, x in enumerate(instructions):
        if x.opname == "EXTENDED_ARG":
            continue
        if position in depths and x.opname != _SECOND_HALF:
            # Only 3.11 reports an instruction that has a prefix at the prefix.
            offset = instructions[start].offset if sys.version_info < (3, 12) else x.offset
            table[offset // 2] = decoder.step(x, previous, variables + depths[position])
        previous, start = x, position + 1
    return table
