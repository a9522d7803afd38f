"""Isolates plumecast from the caller's PyTorch state: modes, defaults and the global generator."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

AUTOCAST_DEVICE_TYPES = ("cpu", "cuda")


class _DefaultDtypeOverride:
    """The default dtype is shared by all threads, so the last one to exit restores it."""

    def __init__(self) -> None:
        self._lock, self._entry_count, self._previous = threading.Lock(), 0, torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._previous = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                torch.set_default_dtype(self._previous)


_float32_default = _DefaultDtypeOverride()
_generator_lock = threading.RLock()


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Run with float32 and the CPU as defaults, outside inference mode and autocast."""
    with ExitStack() as stack:
        stack.enter_context(_float32_default)
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for device_type in filter(torch.is_autocast_enabled, AUTOCAST_DEVICE_TYPES):
            torch.set_autocast_enabled(device_type, False)
            stack.callback(torch.set_autocast_enabled, device_type, True)
        # Only the outermost autocast block clears the cache of cast weights. Nested in the
        # caller's block, every training step would use the weights of the first.
        torch.autocast_increment_nesting()
        for _ in range(torch.autocast_decrement_nesting()):
            torch.autocast_decrement_nesting()
            stack.callback(torch.autocast_increment_nesting)
        yield


@contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds initialisation and dropout, which take no generator, then restores the global state.

    All threads share that state, so only one at a time may be inside this block.
    """
    gpus = [device] if device.type == "cuda" else []
    with _generator_lock, use_torch_defaults(), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
