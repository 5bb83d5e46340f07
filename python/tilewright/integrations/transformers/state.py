"""All that a model's forward can read: its modules, their classes, its config, and its code's globals.

The weights' values are no part of it, since a step reads them where they lie.
"""

import enum
import functools
import gc
import hashlib
import inspect
import operator
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils import output_capturing

from tilewright import _core
from tilewright.integrations.transformers import replacing
from tilewright.models.packed import PackedTensor

_LIBRARIES = (
    "torch",
    "transformers",
    "huggingface_hub",
    "peft",
    "accelerate",
    "kernels",
    "numpy",
    "tilewright",
)
_PLAIN = (type(None), int, float, str, bytes, slice, range, enum.Enum, np.generic, torch.dtype, torch.device)
_CALLED = ("forward", "__call__", "_call_impl")  # in a library's class, what a call of a module runs

# The parts of libraries that do a model's arithmetic. A patch to a function that they call must be noticed.
_LAYERS = (
    *(
        f"torch.nn.modules.{name}"
        for name in ("activation", "conv", "dropout", "linear", "normalization", "sparse")
    ),
    *(
        f"transformers.{name}"
        for name in ("activations", "masking_utils", "modeling_rope_utils", "pytorch_utils")
    ),
    *("transformers.integrations.sdpa_attention", "transformers.integrations.moe", "peft.tuners"),
)

HOOKS = frozenset(name for name in vars(nn.Module()) if "hook" in name)
_UNREAD = HOOKS | {"name_or_path", "_name_or_path", "generation_config", "_output_capturing_hooks_installed"}
_UNREAD |= {"transformers_version"}  # which saved the checkpoint
_UNREAD |= {"rope_deltas"}  # `generate` sets it, and only a call without positions reads it: see padded.py
# A model's own hooks and forward are around the code that is traced.
AROUND = ("forward", "_prepare_position_ids_for_generation")

_kind_of = operator.attrgetter("dtype", "shape", "is_cpu")


class State:
    """A snapshot. `key` is equal, in any process, for two models whose traces would be."""

    def __init__(self, model: nn.Module) -> None:
        walk = _Walk(model)
        self.tensors, self.obstacle = walk.tensors, walk.obstacle
        self.key = hashlib.sha256(ascii(walk.words).encode()).hexdigest()
        self._holders, self._referents = walk.holders, gc.get_referents(*walk.holders)
        self._scopes, self._names = list(walk.items.values()), [name for _, name in walk.items]
        self._values = list(map(dict.get, self._scopes, self._names))
        self._kinds = list(map(_kind_of, self.tensors))
        plain = tuple(x for x in self.tensors if type(x) is not PackedTensor)
        self._watch = _core.TensorWatch.over(plain)  # much quicker, but it minds any change

    def is_like(self, other: "State") -> bool:
        """Whether a step of one serves the other."""
        return self.key == other.key and all(map(operator.is_, self.tensors, other.tensors))

    def holds(self) -> bool:
        return (
            _core.refer_to(self._holders, self._referents)
            and all(map(operator.is_, map(dict.get, self._scopes, self._names), self._values))
            and (
                bool(self._watch and self._watch.holds()) or list(map(_kind_of, self.tensors)) == self._kinds
            )
        )


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from codes(inner)


def constants(code: CodeType) -> list[object]:
    others = (x for x in code.co_consts if not isinstance(x, CodeType))
    return [sorted(map(repr, x)) if isinstance(x, frozenset) else x for x in others]


class _Walk:
    """Modelling code is followed into the globals that it names. A library's is known by name and version.

    Any other code, such as a hook, may do what a trace cannot record, and is an obstacle.
    """

    def __init__(self, model: nn.Module) -> None:
        self.tensors: list[Tensor] = []
        self.holders: list[object] = []  # whose contents must stay the same objects
        self.items: dict[tuple[int, str], dict[str, Any]] = {}  # globals, which must too, and their scopes
        self.words: list[object] = []
        self.obstacle: str | None = None
        self._seen: dict[int, tuple[int, object]] = {}
        self._model = model
        models = {type(module) for module in model.modules() if isinstance(module, PreTrainedModel)}
        packages = {_package(base.__module__) for kind in models for base in kind.__mro__}
        self._authors = packages - {*_LIBRARIES, *sys.stdlib_module_names}
        self.words += [
            getattr(sys.modules.get(name), "__version__", None) for name in ("transformers", "peft")
        ]
        self.holders.append(replacing.OTHERS)
        self.words += replacing.OTHERS
        everywhere = torch.nn.modules.module
        self._hooks("every module", everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks)
        try:
            self._visit(model, "model")
        except RecursionError:
            self._refuse("the model's attributes are nested too deeply")

    def _refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def _is_modelling(self, module: str | None) -> bool:
        return _package(module) in self._authors or f"{module}".startswith("transformers.models.")

    def _is_known(self, module: str | None) -> bool:
        package = _package(module)
        return package in _LIBRARIES or package in sys.stdlib_module_names or package in self._authors

    def _visit(self, value: Any, path: str) -> None:
        if isinstance(value, _PLAIN):
            self.words.append(value)
            return
        if isinstance(value, tuple):
            self.words.append(("tuple", len(value)))
            return self._each(value, path)
        if seen := self._seen.get(id(value)):
            self.words.append(("again", seen[0]))
            return
        self._seen[id(value)] = len(self._seen), value
        self.words.append(type(value).__qualname__)
        match value:
            case Tensor():
                self._tensor(value, path)
            case nn.Module():
                self._module(value, path)
            case dict():
                self.holders.append(value)
                self._entries(value.items(), path)
            case list() | set() | frozenset():
                self.holders.append(value)
                self._visit(tuple(value if isinstance(value, list) else sorted(value, key=repr)), path)
            case type():
                self._class(value, path)
            case FunctionType():
                self._function(value, path)
            case MethodType():
                self._each((value.__func__, value.__self__), path)
            case staticmethod() | classmethod():
                self._visit(value.__func__, path)
            case property():
                self._visit(value.fget, path)
            case functools.partial():
                self._each((value.func, value.args, value.keywords), path)
            case CellType():
                self.holders.append(value)
                self._each(gc.get_referents(value), path)
            case np.ndarray():
                self._refuse(f"{path} is a NumPy array, whose changes a trace would miss")
            case ModuleType():
                self.words.append(value.__name__)
            case _:
                self._object(value, path)

    def _each(self, values: Iterable[object], path: str) -> None:
        for value in values:
            self._visit(value, path)

    def _entries(self, entries: Iterable[tuple[object, object]], path: str) -> None:
        for name, value in list(entries):
            self._visit(name, path)
            self._visit(value, path if name in ("_modules", "_parameters", "_buffers") else f"{path}.{name}")
        self.words.append("end")

    def _attributes(self, owner: object, path: str, unread: Iterable[str] = ()) -> None:
        self.holders += owner, vars(owner)
        skipped = _UNREAD.union(unread)
        self._entries(((name, x) for name, x in vars(owner).items() if name not in skipped), path)

    def _tensor(self, tensor: Tensor, path: str) -> None:
        self.tensors.append(tensor)
        if type(tensor) is PackedTensor:
            self.words.append(tensor.format)
            self.holders.append(vars(tensor))
        elif (
            type(tensor) not in (Tensor, nn.Parameter) or not tensor.is_cpu or tensor.layout != torch.strided
        ):
            return self._refuse(f"{path} is not a plain tensor on the CPU")
        self.words += tensor.dtype, tuple(tensor.shape), tensor.stride()

    def _hooks(self, owner: str, *tables: dict[int, Any]) -> None:
        for table in tables:
            self.holders.append(table)
            # transformers leaves its own behind, and they are idle unless a call asks for their outputs.
            if any(getattr(hook, "__module__", None) != output_capturing.__name__ for hook in table.values()):
                self._refuse(f"{owner} has a hook")

    def _module(self, module: nn.Module, path: str) -> None:
        if module is not self._model:
            self._hooks(path, module._forward_hooks, module._forward_pre_hooks)
        self._visit(type(module), path)
        self._attributes(module, path, AROUND if module is self._model else ())

    def _class(self, kind: type, path: str) -> None:
        self.words += kind.__module__, kind.__qualname__
        if not self._is_known(kind.__module__):
            return self._refuse(f"{path} is a {kind.__qualname__}, which is no part of the model's own code")
        is_modelling = self._is_modelling(kind.__module__)
        if is_modelling or issubclass(kind, nn.Module):
            self.holders += gc.get_referents(vars(kind))
            for name, member in list(vars(kind).items()):
                is_data = name.startswith("__") and not isinstance(member, FunctionType)
                if name in _CALLED or (is_modelling and not is_data and name != "__init__"):
                    self._entries([(name, member)], kind.__qualname__)
            self._each(kind.__bases__, path)

    def _function(self, function: FunctionType, path: str) -> None:
        module = function.__globals__.get("__name__", "")  # `__module__` is copied by functools.wraps
        self.words += module, function.__qualname__
        if not self._is_known(module):
            return self._refuse(
                f"{path} is the function {function.__qualname__}, from outside the model's code"
            )
        self._visit(getattr(function, "__wrapped__", None), path)
        if self._is_modelling(module):
            self.holders.append(function)
            self._each((function.__defaults__, function.__kwdefaults__, function.__closure__), path)
            for code in codes(function.__code__):
                self.words += code.co_code, code.co_names, constants(code)
                self._globals(function.__globals__, code.co_names)
            return
        held = gc.get_referents(*function.__closure__ or ())  # it may be a wrapper of modelling code
        self._each((inner for inner in held if isinstance(inner, FunctionType)), path)
        for code in codes(function.__code__) if module.startswith(_LAYERS) else ():
            self._globals(function.__globals__, code.co_names, only_functions=True)

    def _globals(
        self, scope: dict[str, Any], names: tuple[str, ...], only_functions: bool = False, depth: int = 0
    ) -> None:
        """A name may also be an attribute of a module, as in `torch.nn.functional.linear`."""
        for name in names:
            if name not in scope or name.startswith("__"):
                continue
            value = scope[name]
            if not only_functions or (callable(value) and not isinstance(value, type)):
                self.items[id(scope), name] = scope
                self._visit(value, f"{scope['__name__']}.{name}")
            if isinstance(value, ModuleType) and depth < 3:
                others = tuple(other for other in names if other != name)
                self._globals(vars(value), others, only_functions, depth + 1)

    def _object(self, value: Any, path: str) -> None:
        module = (
            value.__module__
            if inspect.isroutine(value) and hasattr(value, "__module__")
            else type(value).__module__
        )
        if isinstance(value, PreTrainedConfig):
            self._visit(type(value), path)
            self._attributes(value, path)
            self._implementations(value, path)
        elif _package(module) in (*_LIBRARIES, "builtins", "logging", "typing"):
            self.words.append(getattr(value, "__name__", None))
        else:
            if callable(value) or self._is_modelling(module):
                self._visit(type(value), path)
            if hasattr(value, "__dict__"):
                self._attributes(value, path)

    def _implementations(self, config: PreTrainedConfig, path: str) -> None:
        interfaces = ALL_ATTENTION_FUNCTIONS, ALL_MASK_ATTENTION_FUNCTIONS, ALL_EXPERTS_FUNCTIONS
        for option, functions in zip(("attn", "attn", "experts"), interfaces, strict=True):
            self.holders += functions._global_mapping, functions._local_mapping
            if (chosen := vars(config).get(f"_{option}_implementation_internal")) in functions:
                function = functions[chosen]
                if _package(getattr(function, "__globals__", {}).get("__name__")) not in (
                    "transformers",
                    "tilewright",
                ):
                    self._refuse(f"{path} has {option}_implementation={chosen!r}, which is another's")
                self._visit(function, path)
