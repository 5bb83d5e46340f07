"""How checkpoints store a quantised matrix.

Its tensors have roles. One is what follows the matrix's name, as "_scale" does in `o_proj.weight_scale`; or,
with a dot, what takes the place of its `.weight`, as ".qzeros" does in `o_proj.qzeros`.
"""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from tilewright.models.quantized.matrices import Matrix, Part, Stored, finer
from tilewright.models.quantized.schemes import Scheme

_VALUES = ("_packed", "_blocks", ".qweight", "")
_SCALES = ("_scale_inv", "_scale", "_scales", ".scales", ".scale")
_OTHERS = ("_global_scale", "_scale_2", "_zero_point", "_shape", "_g_idx", ".qzeros", ".g_idx")
_ROLES = [role for role in (*_OTHERS, *_SCALES, *_VALUES) if role]
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)  # where in a word each of its columns is

# Scales of activations and of the cache. We keep those in floats, or find their scales as they come.
UNUSED = re.compile(r".*[._](input|activation|output|[qkv])_(global_)?(scale|zero_point)")


def name_of(matrix: str, role: str) -> str:
    return (matrix.removesuffix(".weight") if role.startswith(".") else matrix) + role


def split_name(name: str) -> tuple[str, str]:
    """The matrix that a tensor would belong to, and its role."""
    role = next((role for role in _ROLES if name.endswith(role)), "")
    return name.removesuffix(role) + ".weight" * role.startswith("."), role


def find_matrices(names: Iterable[str], narrow: Iterable[str]) -> dict[str, list[str]]:
    """The quantised ones, and the roles that each has. `narrow` are the tensors of one byte an item."""
    roles: dict[str, list[str]] = {}
    for name in names:
        matrix, role = split_name(name)
        roles.setdefault(matrix, []).append(role)
    narrow = set(narrow)

    def is_quantized(matrix: str, own: list[str]) -> bool:
        has_codes = not {"_packed", ".qweight"}.isdisjoint(own) or {"_blocks", "_scales"} <= set(own)
        is_weight = matrix.endswith((".weight", "_proj"))
        has_scales = "" in own and not {"_scale", "_scale_inv"}.isdisjoint(own)
        return has_codes or (is_weight and (has_scales or matrix in narrow))

    return {matrix: own for matrix, own in roles.items() if is_quantized(matrix, own)}


def read_matrix(name: str, tensors: Mapping[str, Tensor], scheme: Scheme) -> Matrix:
    """From its tensors by their roles. The large ones are not copied, unless they must be reordered."""
    try:
        matrix = _Reader(tensors, scheme).matrix()
        matrix.weight()  # which checks the parts' types and shapes
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} cannot be read as {scheme.method}: {error}") from None
    return matrix


def pack_nibbles(nibbles: Tensor) -> Tensor:
    """uint8 [..., K] as int32 [..., ⌈K / 8⌉], the lowest first."""
    nibbles = torch.nn.functional.pad(nibbles, (0, -nibbles.shape[-1] % 8))
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).contiguous().view(torch.int32)


def _nibbles(words: Tensor) -> Tensor:
    pairs = words.flatten().view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], dim=-1).view(*words.shape[:-1], -1)


def _awq_nibbles(words: Tensor) -> Tensor:
    return torch.unflatten(_nibbles(words), -1, (-1, 8))[..., _AWQ_NIBBLES].flatten(-2)


class _Reader:
    def __init__(self, tensors: Mapping[str, Tensor], scheme: Scheme) -> None:
        self._tensors, self._scheme, self._unread = tensors, scheme, set(tensors)
        self._parts: dict[str, Part] = {}  # by their roles

    def matrix(self) -> Matrix:
        role = self._role("values", _VALUES)
        values = self._take(role)
        if values.ndim < 2 or values.numel() == 0:
            raise ValueError(f"it is {list(values.shape)}, and only matrices may be quantised")
        if values.is_floating_point() and values.itemsize > 1:
            raise ValueError(f"it has scales, but is {values.dtype}")
        scales_role = self._role("scales", _SCALES)
        scales = self._take(scales_role)
        if role == ".qweight":
            matrix = self._reordered(values, scales)
        else:
            self._parts[role] = Part("values", values.shape, values.dtype)
            matrix = self._as_stored(role, values, scales)
            if matrix.parts["scales"].numel() == scales.numel():
                self._parts[scales_role] = Part("scales", scales.shape, scales.dtype)
            stored: Stored = {role: self._parts.get(role) or x.clone() for role, x in self._tensors.items()}
            matrix.pieces.append(stored)
        if self._unread:
            raise ValueError(f"its {min(self._unread).lstrip('._')} is not implemented for {matrix.kind}")
        return matrix

    def _role(self, what: str, roles: Iterable[str]) -> str:
        if (role := next((role for role in roles if role in self._tensors), None)) is None:
            raise ValueError(f"it has no {what}")
        return role

    def _take(self, role: str) -> Tensor:
        if role not in self._tensors:
            raise ValueError(f"it has no {role.lstrip('._')}")
        self._unread.discard(role)
        return self._tensors[role]

    def _as_stored(self, role: str, values: Tensor, scales: Tensor) -> Matrix:
        if values.dtype == torch.int32 and role == "_packed":
            return self._words(values, scales)
        self._unread.discard("_shape")
        if "_zero_point" in self._tensors and not self._tensors["_zero_point"].float().any():
            self._unread.discard("_zero_point")
        if values.dtype in _FLOAT8:
            return self._fp8(values, scales)
        if values.dtype == torch.int8 and self._scheme.method == "compressed-tensors":
            return self._int8(values, scales)
        if values.itemsize != 1:
            raise ValueError(f"its values are {values.dtype}")
        codes = (values.flatten(-2) if role == "_blocks" else values).view(torch.uint8)
        *rows, pairs = codes.shape
        parts = {"values": codes, "scales": scales}
        if (whole := next((x for x in ("_global_scale", "_scale_2") if x in self._tensors), None)) is None:
            return Matrix("mxfp4", (*rows, 2 * pairs), parts)
        parts["global_scale"] = _for_each_row(whole.strip("_"), self._take(whole).float(), rows)
        return Matrix("nvfp4", (*rows, 2 * pairs), parts, {"multiplies": whole == "_scale_2"})

    def _fp8(self, values: Tensor, scales: Tensor) -> Matrix:
        *stack, rows, columns = values.shape
        blocks = *self._scheme.blocks, (rows, columns), (1, columns)
        grids = [(*stack, -(-rows // down), -(-columns // across)) for down, across in blocks]
        if scales.ndim < values.ndim and scales.numel() % values.shape[:-2].numel() == 0:
            scales = scales.reshape(*stack, -1, 1)
        if scales.shape not in grids:
            raise ValueError(f"its scales are {list(scales.shape)}, but should be {list(grids[0])}")
        block = blocks[grids.index(scales.shape)]
        return Matrix("fp8", tuple(values.shape), {"values": values, "scales": scales}, {"block": block})

    def _int8(self, values: Tensor, scales: Tensor) -> Matrix:
        parts = {"values": values, "scales": self._by_groups(scales, values.shape)}
        return Matrix("int8", tuple(values.shape), parts)

    def _by_groups(self, scales: Tensor, shape: Iterable[int]) -> Tensor:
        """Checks that the groups are equal, and as the config has them."""
        *rows, columns = shape
        if scales.ndim <= len(rows) or scales.shape[-2:] == (1, 1):
            return _for_each_row("scale", scales, rows)
        sizes = [size for down, size in self._scheme.blocks if down == 1]
        if columns not in (scales.shape[-1] * size for size in (*sizes, columns)):
            raise ValueError(
                f"{list(scales.shape)} scales are not for groups of {sizes} in {columns} columns"
            )
        return scales

    def _words(self, words: Tensor, scales: Tensor) -> Matrix:
        *rows, count = words.shape
        columns = int(self._take("_shape").flatten()[-1])
        self._check_order("_g_idx", columns, scales)
        if columns <= 4 and len(self._scheme.bits) != 1:
            raise ValueError("its one word may hold 4 bits or 8 for each weight, and the config has both")
        if -(-columns // 4) == count and (
            count > 1 or 8 in self._scheme.bits
        ):  # bytes, which are stored with 128 added
            part = self._parts.pop("_packed")
            if columns % 4 == 0:
                self._parts["_packed"] = part._replace(flip=0x80)
            return self._int8((words.view(torch.uint8)[..., :columns] ^ 0x80).view(torch.int8), scales)
        parts = {"values": words, "scales": self._by_groups(scales, (*rows, columns))}
        if "_zero_point" in self._tensors or not self._scheme.is_symmetric:
            zeros = (
                self._take("_zero_point")
                if "_zero_point" in self._tensors
                else torch.zeros((), dtype=torch.int8)
            )
            if zeros.dtype == torch.int32 and zeros.ndim > 1:  # packed down the columns
                zeros = _nibbles(zeros.mT).mT[..., : rows[-1], :].view(torch.int8) - 8
            parts["zero_points"] = zeros.expand_as(parts["scales"]) if zeros.numel() == 1 else zeros
        return Matrix("int4", (*rows, columns), parts, {"columns": columns})

    def _reordered(self, words: Tensor, scales: Tensor) -> Matrix:
        """GPTQ packs the inputs of [in, out] into words, and AWQ its outputs."""
        zeros = self._take(".qzeros")
        if self._scheme.method not in ("gptq", "awq") or {(x.dtype, x.ndim) for x in (words, zeros)} != {
            (torch.int32, 2)
        }:
            raise ValueError("qweight and qzeros must be int32 matrices, in a GPTQ or AWQ checkpoint")
        if self._scheme.method == "awq":
            columns, words, zeros = len(words), pack_nibbles(_awq_nibbles(words).T), _awq_nibbles(zeros)
        else:
            columns, words = 8 * len(words), words.T
            zeros = _nibbles(zeros + 0x11111111 if self._scheme.zeros_less_one else zeros)
        size = self._scheme.blocks[0][1] if self._scheme.blocks else columns
        if not scales.shape == zeros.shape == (grid := (-(-columns // size), len(words))):
            raise ValueError(
                f"it has {list(scales.shape)} scales and {list(zeros.shape)} zeros, not {list(grid)}"
            )
        self._check_order(".g_idx", columns, scales.T)
        parts = {"values": words, "scales": finer(scales.T, 1, columns, size)[0]}
        if not self._scheme.is_symmetric or (zeros != 8).any():
            parts["zero_points"] = finer(zeros.T.view(torch.int8) - 8, 1, columns, size)[0]
        return Matrix("int4", (len(words), columns), parts, {"columns": columns})

    def _check_order(self, role: str, columns: int, scales: Tensor) -> None:
        if role not in self._tensors:
            return
        groups, sizes = self._take(role).flatten().long(), [size for _, size in self._scheme.blocks]
        in_order = (torch.arange(columns) // size for size in (*sizes, columns))
        if not any(groups.equal(usual) and usual[-1] + 1 == scales.shape[-1] for usual in in_order):
            raise ValueError(
                "its g_idx is in activation order (desc_act, actorder), which is not implemented"
            )


def _for_each_row(what: str, scale: Tensor, rows: list[int]) -> Tensor:
    """[..., N, 1], from one for each matrix or row."""
    matrices = torch.Size(rows[:-1]).numel()
    if scale.numel() not in (matrices, matrices * rows[-1]):
        raise ValueError(f"its {what} is {list(scale.shape)}, and not one for each matrix or row")
    return scale.reshape(*rows[:-1], -1, 1).expand(*rows, 1)
