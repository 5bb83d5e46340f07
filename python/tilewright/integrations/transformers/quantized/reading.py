"""Fills a model from safetensors files, with its quantised parameters packed.

The files are read and not mapped, so that only one matrix at a time is in memory twice.
"""

from collections.abc import Sequence
from typing import Any

from safetensors import safe_open
from torch import Tensor
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from tilewright.integrations.transformers.quantized.quantizing import candidates, is_transposed, put
from tilewright.models.arena import Arena
from tilewright.models.quantized.layouts import UNUSED, find_matrices, name_of, read_matrix
from tilewright.models.quantized.matrices import Matrix, join
from tilewright.models.quantized.rounding import quantize
from tilewright.models.quantized.schemes import Scheme
from tilewright.models.settings import interpreting

_BYTES = ("F8", "U8", "I8", "F4")
# Those of transformers' conversions that only put one matrix's rows after another's, with their axes.
_JOINS: tuple[list[tuple[str, int]], ...] = (
    [],
    [("MergeModulelist", 0)],
    [("MergeModulelist", 0), ("Concatenate", 1)],
    [("Concatenate", 0)],
)


class _Unread:
    """A tensor in a file, which transformers reads if it has a place for it."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name, header = file, name, file.get_slice(name)
        self.get_dtype, self.get_shape = header.get_dtype, header.get_shape

    def read(self) -> Tensor:
        tensor: Tensor = self._file.get_tensor(self._name)
        return tensor

    def __getitem__(self, key: Any) -> Tensor:
        return self.read()[key].clone()  # which aligns it


class Checkpoint:
    def __init__(self, model: Any, files: Sequence[str], conversions: Any, how: Scheme | str) -> None:
        """`how` is the files' scheme, or else the kind to quantise their floats to."""
        self._model, self._how, self._state = model, how, model.state_dict()
        self._arena = Arena()
        opened: list[Any] = [safe_open(file, "pt", backend="pread") for file in files]
        self._tensors = {name: _Unread(file, name) for file in opened for name in file.keys()}  # noqa: SIM118
        self._roles: dict[str, list[str]] = {}  # of each matrix that is ours to read
        self._sources: dict[str, list[str]] = {}  # the matrices of each parameter, in order
        with interpreting("the checkpoint's list of tensors"):
            self._plan(conversions or [])

    def _plan(self, conversions: list[Any]) -> None:
        tensors, how = self._tensors, self._how
        narrow = (name for name, x in tensors.items() if x.get_dtype().startswith(_BYTES))
        found = find_matrices(tensors, narrow)
        if isinstance(how, str) and found:
            raise ValueError(f"{min(found)} is quantised already, in a scheme that the config does not name")
        companions = {name_of(matrix, role) for matrix, roles in found.items() for role in roles}
        wanted = set(candidates(self._model)) if isinstance(how, str) else set()
        for parameter, (names, converter) in self._places(
            tensors.keys() - companions | set(found), conversions
        ).items():
            steps = [
                (type(step).__name__, getattr(step, "dim", None))
                for step in getattr(converter, "operations", ())
            ]
            if parameter in wanted:
                if steps not in _JOINS or is_transposed(self._model, parameter):
                    continue  # it is quantised once it is loaded
            elif found.keys().isdisjoint(names):
                continue
            elif wide := set(names) - found.keys():
                raise ValueError(
                    f"{min(wide)} is not quantised, unlike other weights that make up {parameter}"
                )
            elif steps not in _JOINS:
                raise ValueError(
                    f"{names[0]} is quantised, but transformers converts it by "
                    f"{' and '.join(name for name, _ in steps)}, which is not implemented for packed weights"
                )
            self._sources[parameter] = names
            self._roles |= {name: found.get(name, [""]) for name in names}
        if not isinstance(how, str):
            self._check_companions(tensors.keys() - companions)

    def _places(self, names: set[str], conversions: list[Any]) -> dict[str, tuple[list[str], Any]]:
        """For each parameter, the checkpoint's names for what it is made of, and their converter."""
        renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        converters = [each for each in conversions if isinstance(each, WeightConverter)]
        prefix, state = self._model.base_model_prefix, self._state
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
        found: dict[str, dict[str | None, list[str]]] = {}
        for name in sorted(names, key=dot_natural_key):
            parameter, pattern = rename_source_key(name, renamings, converters, prefix, state)
            if parameter not in state and name in state:
                parameter, pattern = name, None
            if parameter in state:
                found.setdefault(parameter, {}).setdefault(pattern, []).append(name)
        places = {}
        for parameter, own in found.items():
            converter = by_pattern.get(next(iter(own)) or "")
            columns = [
                own.get(pattern, []) for pattern in (converter.source_patterns if converter else [None])
            ]
            if len(set(map(len, columns))) > 1 or (converter is None and len(columns[0]) > 1):
                raise ValueError(
                    f"the checkpoint has too few or too many of the tensors that make up {parameter}"
                )
            places[parameter] = [name for row in zip(*columns, strict=True) for name in row], converter
        return places

    def _check_companions(self, others: set[str]) -> None:
        """transformers would only warn of a tensor that changes a matrix, such as a scale for its inputs."""
        for name in others:
            module, _, leaf = name.rpartition(".")
            if f"{module}.weight" in self._roles and "bias" not in leaf and not UNUSED.fullmatch(name):
                raise ValueError(f"{name} is not implemented for a quantised weight")

    def take_unused(self) -> dict[str, Tensor]:
        names = [name for name in self._tensors if UNUSED.fullmatch(name) and name not in self._state]
        return {name: self._tensors.pop(name).read() for name in names}

    def plain(self) -> dict[str, Any]:
        """The tensors that are left to transformers."""
        ours = {name_of(matrix, role) for matrix, roles in self._roles.items() for role in roles}
        return {name: x for name, x in self._tensors.items() if name not in ours}

    def fill(self) -> set[str]:
        """Gives the names of the parameters."""
        for parameter, sources in self._sources.items():
            self._fill(parameter, sources)
        return set(self._sources)

    def _fill(self, parameter: str, sources: list[str]) -> None:
        like, how = self._state[parameter], self._how

        def read(name: str) -> Matrix:
            tensors = {role: self._tensors[name_of(name, role)].read() for role in self._roles[name]}
            if isinstance(how, str):
                return quantize(tensors[""], how, like.dtype)
            return read_matrix(name, tensors, how)

        if like.ndim < 2:
            raise ValueError(f"{sources[0]} is quantised, but only matrices may be")
        # FP8 keeps a module's order of axes. Codes always run along the inputs.
        first = self._tensors.get(sources[0])
        swaps = is_transposed(self._model, parameter) and not (first and first.get_dtype().startswith("F8"))
        made = join(sources, read, (like.mT if swaps else like).shape, self._arena).packed(like.dtype)
        put(self._model, parameter, made.mT if swaps else made)
