"""Stores the pretrained weights in the model, so that a saved model survives their replacement."""

import copy
import zlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from plumecast.errors import InputError
from plumecast.pretrained import network as pretrained
from plumecast.pretrained.denoiser import TRAINED_CALL_COUNT, Denoiser
from plumecast.pretrained.network import PretrainedNetwork, build_network


@dataclass(frozen=True)
class _WeightsFile:
    """Compared by checksum, so that models with equal weights share one frozen network."""

    checksum: int
    content: Tensor = field(compare=False)


@lru_cache(maxsize=2)
def _build_frozen_network(file: _WeightsFile, device: torch.device) -> PretrainedNetwork:
    try:
        # Outside inference mode, because a fit may later train a copy of the denoiser.
        with torch.inference_mode(False):
            network = build_network(safetensors.torch.load(file.content.numpy().tobytes()))
            return network.to(device).requires_grad_(False)
    except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(
            f"Cannot read the pretrained weights in the model: {error}".splitlines()[0]
        ) from error


def get_shipped_checksum() -> int:
    return zlib.crc32(pretrained.SHIPPED_WEIGHTS.read_bytes())


class PretrainedWeights(nn.Module):
    """`file` holds a safetensors file, and `denoiser_parameters` a fine-tuned denoiser, if any."""

    file: Tensor
    denoiser_parameters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("file", torch.empty(0, dtype=torch.uint8))
        self.register_buffer("denoiser_parameters", torch.empty(0))

    def load_shipped(self) -> None:
        """An update keeps the weights that the model was first fitted with."""
        if not self.file.numel():
            content = bytearray(pretrained.SHIPPED_WEIGHTS.read_bytes())
            self.file = torch.frombuffer(content, dtype=torch.uint8).to(self.file.device)

    @cached_property
    def network(self) -> PretrainedNetwork:
        content = self.file.cpu()
        file = _WeightsFile(zlib.crc32(content.numpy()), content)
        return _build_frozen_network(file, self.file.device)

    @cached_property
    def denoiser(self) -> Denoiser:
        if not self.denoiser_parameters.numel():
            return self.network.denoiser
        with torch.inference_mode(False):
            denoiser = copy.deepcopy(self.network.denoiser)
            nn.utils.vector_to_parameters(self.denoiser_parameters, denoiser.parameters())
        return denoiser

    @property
    def default_call_count(self) -> int:
        """The pretrained denoiser moves paths so little that one step is nearly exact."""
        return TRAINED_CALL_COUNT if self.denoiser_parameters.numel() else 1

    def set_denoiser(self, denoiser: Denoiser) -> None:
        self.denoiser_parameters = nn.utils.parameters_to_vector(denoiser.parameters()).detach()
        vars(self).pop("denoiser", None)

    def __getstate__(self) -> dict[str, Any]:
        """Workers rebuild the networks, which are twice the size of `file`."""
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in ("network", "denoiser")}
