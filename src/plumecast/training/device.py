"""Devices and precision."""

from functools import cache
from typing import Literal

import torch

from plumecast.errors import InputError

#: "auto" is bfloat16 where the device has instructions for it, and otherwise float32.
Precision = Literal["auto", "float32", "bfloat16"]


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the device `name`, or by default the CPU."""
    if name is None:
        return torch.device("cpu")
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(f"Device {name!r} is not available here. Use cpu.") from error
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, TypeError) as error:  # meta holds no values, and mps has no float64.
        raise InputError(
            f"Device {name!r} cannot compute in float64, which plumecast needs. Use cpu or cuda."
        ) from error
    return device


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return True if `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def use_mixed_precision(device: torch.device, precision: Precision) -> torch.autocast:
    """Autocast hidden layers to `precision`. Keep levels, losses and output layers outside it."""
    enabled = has_bfloat16(device) if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
