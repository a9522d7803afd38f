"""A fake CUDA device, for testing device placement on a machine without one.

Meta tensors hold no values, so they cannot pass a training loop. Here a tensor stays on the CPU,
and a flag on its storage makes it report a CUDA device. Operations raise where CUDA would: on
mixed devices, on a CPU generator, and on conversion to NumPy. CUDA's kernels are not simulated.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# An index that no real device has, so that caches keyed by device never mix the two.
FAKE_DEVICE, CPU = torch.device("cuda", 63), torch.device("cpu")
PROPERTIES = {
    Tensor.device.__get__: FAKE_DEVICE,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
}
# The result is on the first argument's device, whichever devices the others are on.
CROSS_DEVICE_FUNCTIONS = {
    Tensor.copy_,
    Tensor.expand_as,
    Tensor.view_as,
    Tensor.reshape_as,
    Tensor.data.__set__,
    torch._has_compatible_shallow_copy_type,
}


def iter_tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_tensors(item)


def is_on_fake_device(tensor):
    return getattr(tensor.untyped_storage(), "is_fake_cuda", False)


def mark_on_fake_device(result):
    for tensor in iter_tensors(result):
        tensor.untyped_storage().is_fake_cuda = True
    return result


def is_cuda_target(target):
    if isinstance(target, Tensor):
        return is_on_fake_device(target)
    return torch.device(target).type == "cuda"


def move_tensor(tensor, *args, **kwargs):
    """`Tensor.to`, which copies between the CPU and the fake device."""
    targets = (v for v in (*args, *kwargs.values()) if isinstance(v, Tensor | torch.device | str))
    target = next(targets, tensor)
    to_cuda = is_cuda_target(target)
    if to_cuda and not isinstance(target, Tensor):
        args = [CPU if value is target else value for value in args]
        kwargs = {key: CPU if value is target else value for key, value in kwargs.items()}
    result = tensor.to(*args, **kwargs)
    result = result if to_cuda == is_on_fake_device(tensor) else result.clone()
    return mark_on_fake_device(result) if to_cuda else result


def get_operands(function, args, kwargs):
    """Return the tensors that must share a device."""
    if function in CROSS_DEVICE_FUNCTIONS:
        return [args[0]]
    if function not in (Tensor.__getitem__, Tensor.__setitem__):
        return list(iter_tensors([args, list(kwargs.values())]))
    # A CUDA tensor accepts CPU indices, and assignment to a slice copies across devices.
    indices = list(iter_tensors(args[1]))
    values = list(iter_tensors(args[2:])) if any(index.ndim for index in indices) else []
    return [args[0], *(i for i in indices if i.ndim and is_on_fake_device(i)), *values]


class FakeCudaMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is Tensor.to:
            return move_tensor(*args, **kwargs)
        if function is Tensor.cpu:
            return move_tensor(args[0], CPU)
        operands = get_operands(function, args, kwargs)
        flags = [is_on_fake_device(tensor) for tensor in operands]
        uses_cuda = any(flags)
        if kwargs.get("device") is not None:
            uses_cuda = is_cuda_target(kwargs["device"])
            kwargs = kwargs | {"device": CPU} if uses_cuda else kwargs
        elif not uses_cuda:
            return function(*args, **kwargs)
        elif function in PROPERTIES:
            return PROPERTIES[function]
        elif function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("Cannot convert a CUDA tensor to NumPy; call cpu() first.")
        elif any(tensor.ndim and not flag for tensor, flag in zip(operands, flags, strict=True)):
            raise RuntimeError(f"{function.__name__} received tensors on both CUDA and the CPU.")
        if uses_cuda and kwargs.get("generator") is not None:
            raise RuntimeError(f"{function.__name__} received a CPU generator for a CUDA tensor.")
        result = function(*args, **kwargs)
        if function is torch.as_tensor and flags != [uses_cuda]:
            result = result.clone()
        return mark_on_fake_device(result) if uses_cuda else result


@contextmanager
def simulate_cuda():
    """Yield the fake device. Autocast on it runs as the CPU's."""
    autocast = torch.autocast
    replacements = {
        "torch.autocast": lambda device_type, *args, **kwargs: autocast("cpu", *args, **kwargs),
        "torch.backends.cudnn.is_acceptable": lambda tensor: False,
        "torch.cuda.device": lambda device: nullcontext(),
        "torch.cuda.manual_seed": lambda seed: None,
        "torch.cuda.get_rng_state": lambda device: None,
        "torch.cuda.set_rng_state": lambda state, device: None,
        "torch.cuda.is_bf16_supported": lambda including_emulation: False,
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(name, replacement))
        stack.enter_context(FakeCudaMode())
        yield FAKE_DEVICE
