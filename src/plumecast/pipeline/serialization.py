"""The model file: safetensors weights, and a JSON header from which the model is rebuilt."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from plumecast._support.archive import MAX_REASON_LENGTH, read_archive, report_damage, write_archive
from plumecast._support.files import PathLike
from plumecast._support.memory import is_allocation_failure
from plumecast.errors import InputError, TrainingError
from plumecast.models import Model, find_entry
from plumecast.pipeline.fitted_model import FittedModel, Header
from plumecast.training import use_seed

FORMAT_VERSION = 2
# A constructor may allocate this multiple of the saved values, plus a constant, for temporaries.
ALLOCATION_FACTOR, ALLOCATION_MARGIN = 4, 50_000_000


class _AllocationLimit(TorchFunctionMode):
    """Stops a constructor whose settings describe far more weights than the file holds."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        saved_count = sum(tensor.numel() for tensor in tensors.values())
        self._remaining_count = ALLOCATION_FACTOR * saved_count + ALLOCATION_MARGIN

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.empty, torch.zeros, torch.ones):
            self._remaining_count -= function(*args, **kwargs | {"device": "meta"}).numel()
            if self._remaining_count < 0:
                raise ValueError("its settings describe more weights than it holds")
        return function(*args, **kwargs)


def save_model(path: PathLike, fitted: FittedModel) -> None:
    version = fitted.model.format_version or FORMAT_VERSION
    write_archive(path, "model", version, fitted.header, fitted.model.state_dict())


def load_weights(model: Model[Any], tensors: dict[str, torch.Tensor], strict: bool = True) -> None:
    for name, buffer in model.named_buffers():
        if name in tensors:
            buffer.data = torch.empty_like(tensors[name])  # Fitting may have changed its shape.
    model.load_state_dict(tensors, strict)


def load_model(path: PathLike, device: torch.device) -> FittedModel:
    header, tensors, version = read_archive(path, "model", range(1, FORMAT_VERSION + 1), Header)
    entry = find_entry(header.model)
    with report_damage(path, "model"):
        model_class = entry.model.get_class_for_format(version)
        # Later formats have a checksum, which vouches for their settings.
        limit = _AllocationLimit(tensors) if version == 1 else nullcontext()
        with use_seed(header.seed, device), limit:
            model = model_class(entry.parse_settings(header.settings), header.task)
        try:
            load_weights(model, tensors)
        except RuntimeError as error:
            # After a title line, PyTorch lists each missing, unexpected or misshapen tensor.
            mismatch = str(error).partition("\n")[2].partition("\n")[0].strip()
            raise InputError(
                f"{path} is damaged: its weights do not match its settings. {mismatch[:300]}"
            ) from error
    return FittedModel(model.to(device).eval(), header, str(path) if version == 1 else None)


@contextmanager
def report_unverified_damage(fitted: FittedModel | None) -> Iterator[None]:
    """Convert an unexpected exception to `InputError` if no checksum vouches for `fitted`.

    A damaged header can have valid types and match the weights, and then fails only in use.
    """
    try:
        yield
    except InputError, TrainingError, OSError, Warning:
        raise
    except Exception as error:
        if fitted is None or fitted.unverified_path is None or is_allocation_failure(error):
            raise
        raise InputError(
            f"The model in {fitted.unverified_path} failed ({error!r:.{MAX_REASON_LENGTH}}). Its "
            "format has no checksum, and the file may be damaged. Restore it, or fit again."
        ) from error
