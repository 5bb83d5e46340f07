"""What a launcher needs. A module takes the definitions that it uses, from here and from the other files."""

import functools

import torch


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    if tensor.is_contiguous():
        return tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _dense(name: str, tensor: object, kind: str) -> torch.Tensor:
    """The tensor itself if it is row-major and aligned, and otherwise a copy that is."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"argument '{name}' must be a tensor on {kind}, not {type(tensor).__name__}")
    if tensor.device.type != kind:
        raise ValueError(f"argument '{name}' is on {tensor.device}, not on {kind}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"argument '{name}' requires grad, but kernels have no gradients")
    if tensor.is_contiguous() and tensor.data_ptr() % 32 == 0 and not tensor.is_neg():
        return tensor.detach() if tensor.requires_grad else tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _launcher(kind: str, tensors: tuple[str, ...], written: tuple[str, ...] = ()) -> object:
    """Runs a function on its tensors' device, and with each of them dense."""

    def decorate(function: object) -> object:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]

        @functools.wraps(function)
        def launcher(*args: object, **kwargs: object) -> object:
            given = dict(zip(names, args, strict=False), **kwargs)
            if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
                raise TypeError(f"{function.__name__}() takes the arguments {', '.join(names)}")
            dense = {name: _dense(name, given[name], kind) for name in tensors}
            device = dense[tensors[0]].device if tensors else None
            spans = {name: _span(given[name]) for name in tensors if written}
            for name in tensors:
                if dense[name].device != device:
                    raise ValueError(f"argument '{name}' is on {dense[name].device}, and another on {device}")
                for other in written:
                    (first, last), (start, end) = spans[name], spans[other]
                    if other != name and max(first, start) < min(last, end):
                        raise ValueError(f"argument '{other}' is written, and may overlap '{name}'")
            with torch.get_device_module(kind).device(device and device.index):
                results = function(**given | dense)
            for name in written:
                if dense[name].data_ptr() != given[name].data_ptr():
                    given[name].copy_(dense[name])
                torch.autograd.graph.increment_version(given[name])
            return results

        return launcher

    return decorate


def _integer(name: str, value: object) -> int:
    if not hasattr(value, "__index__") or not -(2**63) <= int(value) < 2**63:
        raise TypeError(f"argument '{name}' must be an integer of 64 bits, not {value!r}")
    return int(value)


def _real(name: str, value: object) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"argument '{name}' must be a real number, not {type(value).__name__}")
    return float(value)


def _size(tensor: torch.Tensor, axis: int) -> int:
    return tensor.shape[axis] if axis < tensor.ndim else -1


def _expect(name: str, tensor: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if tensor.dtype != dtype:
        raise TypeError(f"argument '{name}' must be {dtype}, not {tensor.dtype}")
    if tensor.shape != shape:
        wanted = ", ".join(str(size) if size >= 0 else "any" for size in shape)
        raise ValueError(f"argument '{name}' has shape {tuple(tensor.shape)}, but must have ({wanted})")
    if max(shape, default=0) > 2**30:
        raise ValueError(f"argument '{name}' has shape {shape}, but no axis may be longer than 2**30")


def _launch(stage: object, tasks: int, *args: object) -> None:
    if tasks > 2**30:
        raise ValueError(f"these sizes make {tasks} tasks in one launch, but there may be at most 2**30")
    if tasks > 0:
        stage()(*args)


def _not_empty(tensor: torch.Tensor) -> torch.Tensor:
    """A GPU's copy engine takes no empty tensor. It gives zeros past the end of one, so zeros do as well."""
    return tensor if tensor.numel() else tensor.new_zeros([max(size, 1) for size in tensor.shape])


def _failure(description: tuple[type[Exception], str], *values: int) -> Exception:
    return description[0](description[1].format(*values))


_STATUS = 32  # numbers: how many tasks failed; then the first one's launch, failure and values


def _new_status(kind: str, dtype: str) -> tuple[torch.Tensor, object]:
    """And a number for each launch."""
    return torch.zeros(_STATUS, dtype=getattr(torch, dtype), device=kind), iter(range(1, 2**31))


def _raise_reported(status: torch.Tensor, failures: dict[int, tuple[type[Exception], str]]) -> None:
    """Waits for the device."""
    _, launch, failure, *values = status.tolist()
    if launch:
        raise _failure(failures[failure], *values)
