"""Loads a Chronos-2 or Chronos-3 pipeline, and calls it on arrays in the data's units."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from safetensors import SafetensorError

from plumecast._support.extras import needs_extra
from plumecast.errors import InputError
from plumecast.training import use_seed

CHRONOS_3_SIZES = ("tiny", "mini", "small", "base", "large")
# Each is a repository of the Hugging Face organisation "amazon".
HUB_NAMES = ("chronos-2", *(f"chronos-3-{size}" for size in CHRONOS_3_SIZES))
BATCH_SIZE = 32


@dataclass(frozen=True)
class ChronosPipeline:
    pipeline: Any
    generation: int

    @property
    def levels(self) -> list[float]:
        """The quantile levels that the network was trained on."""
        return list(self.pipeline.quantiles)

    def predict_quantiles(
        self,
        history: Float[np.ndarray, "window context"],
        known: Float[np.ndarray, "window context_and_horizon known"],
        past: Float[np.ndarray, "window context past"],
        levels: list[float],
        trend_differencing: bool = False,
    ) -> Float[np.ndarray, "window step level"]:
        """Forecast each window independently of the others. Each needs an observed value."""
        # The pipeline runs in float32, so standardise in float64 first. Chronos-3 treats a
        # minimum of exactly zero as a bound, so such a series is only scaled.
        centre = (np.nanmean(history, axis=1) * (np.nanmin(history, axis=1) != 0))[:, None]
        scale = np.nanstd(history, axis=1)[:, None] + 1e-300
        inputs, end = [], history.shape[1]
        for target, known_columns, past_columns in zip(
            (history - centre) / scale, known, past, strict=True
        ):
            start = int(np.argmax(~np.isnan(target)))
            combined = np.concatenate([known_columns[:end], past_columns], axis=1)[start:]
            inputs.append(
                {
                    "target": target[start:].astype(np.float32),
                    "past_covariates": _name_columns(combined),
                    "future_covariates": _name_columns(known_columns[end:]),
                }
            )
        options = {"batch_size": BATCH_SIZE, "cross_learning": False}
        if self.generation == 3:
            # Bounds and rounding apply in the data's units, after the call.
            options |= {"clip_nonnegative": False, "snap_integers": False}
            options["trend_differencing"] = trend_differencing
        horizon = known.shape[1] - end
        # The pipeline's data loader draws a seed from the global generator.
        with use_seed(0, self.pipeline.model.device):
            quantiles, _ = self.pipeline.predict_quantiles(inputs, horizon, levels, **options)
        return centre[..., None] + scale[..., None] * torch.cat(quantiles).double().cpu().numpy()


# Two entries, so that a backtest can alternate between two models without reloading them.
@lru_cache(maxsize=2)
def load_chronos(source: str, device: torch.device) -> ChronosPipeline:
    """`source` is one of `HUB_NAMES`, or a directory of weights."""
    with needs_extra("chronos", "Chronos"):
        import chronos

    location = f"amazon/{source}" if source in HUB_NAMES else source
    try:
        # Building the network draws initial weights from the global generator.
        with use_seed(0, device):
            pipeline = chronos.BaseChronosPipeline.from_pretrained(location, device_map=str(device))
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load Chronos from {location}: {error}".splitlines()[0]) from error
    generations = {chronos.Chronos2Pipeline: 2, chronos.Chronos3Pipeline: 3}
    if type(pipeline) not in generations:
        raise InputError(
            f"{location} holds a {type(pipeline).__name__}. Use Chronos-2 or Chronos-3 weights."
        )
    return ChronosPipeline(pipeline, generations[type(pipeline)])


def _name_columns(columns: Float[np.ndarray, "step column"]) -> dict[str, np.ndarray]:
    return {str(index): column for index, column in enumerate(columns.T)}
