"""The whole pretrained network, and the file that holds its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from jaxtyping import Float
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from plumecast.pretrained.denoiser import Denoiser
from plumecast.pretrained.encoder import Encoder
from plumecast.pretrained.features import Features
from plumecast.pretrained.head import QuantileHead

SHIPPED_WEIGHTS = Path(__file__).with_name("weights.safetensors")


@dataclass(frozen=True)
class NetworkConfig:
    width: int = 256
    depth: int = 3
    future_depth: int = 4
    head_width: int = 128
    denoiser_width: int = 96


class Prediction(NamedTuple):
    quantiles: Float[Tensor, "row step knot"]
    copula: Float[Tensor, "row step parameter"]
    tokens: Float[Tensor, "row patch width"]


class PretrainedNetwork(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config.width, config.depth, config.future_depth)
        self.head = QuantileHead(config.width, config.head_width)
        self.denoiser = Denoiser(config.width, config.denoiser_width)

    def forward(self, features: Features) -> Prediction:
        tokens = self.encoder(features)
        quantiles, copula = self.head(tokens, features)
        return Prediction(quantiles, copula, tokens)


class _SkipInitialisation(TorchFunctionMode):
    """Makes `nn.init` a no-op. The meta device would too, but spends a second importing SymPy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def build_network(weights: Mapping[str, Tensor]) -> PretrainedNetwork:
    """A network with these weights in single precision. Their shapes give its sizes."""

    def count_blocks(name: str) -> int:
        return sum(key.startswith(name) and key.endswith(".query.weight") for key in weights)

    config = NetworkConfig(
        weights["encoder.registers"].shape[1],
        count_blocks("encoder.blocks."),
        count_blocks("encoder.future_blocks."),
        weights["head.output.weight"].shape[1],
        weights["denoiser.output.weight"].shape[1],
    )
    with _SkipInitialisation():
        network = PretrainedNetwork(config)
    network.load_state_dict({key: value.float() for key, value in weights.items()}, assign=True)
    return network


def load_network(path: str | PathLike[str]) -> PretrainedNetwork:
    return build_network(load_file(path))


def save_network(network: nn.Module, path: str | PathLike[str]) -> None:
    save_file({key: value.half().cpu() for key, value in network.state_dict().items()}, path)
