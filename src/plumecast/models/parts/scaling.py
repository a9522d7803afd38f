"""From the data's units to numbers near 1 and back, in double precision."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.data import Panel

Scaling = Literal["window", "global", "mean_abs", "global_mean"]
#: Scaled values are clipped here, so that one outlier cannot destabilise training or a path.
LIMIT = 100.0
MIN_GLOBAL_MEAN = 0.01


@dataclass(frozen=True)
class Scale:
    """A `spread` of zero marks a constant series, which is forecast as that constant."""

    centre: Float[np.ndarray, "window slot 1"]
    spread: Float[np.ndarray, "window slot 1"]

    def apply(
        self, values: Float[np.ndarray, "window slot step"]
    ) -> Float[np.ndarray, "window slot step"]:
        scaled = (values - self.centre) / np.where(self.spread > 0, self.spread, np.inf)
        return scaled.clip(-LIMIT, LIMIT, out=scaled)

    def invert(
        self, scaled: Float[np.ndarray, "*sample window slot step"]
    ) -> Float[np.ndarray, "*sample window slot step"]:
        return self.centre + self.spread * scaled


class Scaler(nn.Module):
    """Holds each variable's mean, deviation and typical change between values in training.

    The last row applies to new variables. No window's scale depends on another window.
    """

    statistics: Tensor

    def __init__(self, kind: Scaling, variables: int) -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("statistics", torch.zeros(variables + 1, 3, dtype=torch.float64))

    def fit(self, panel: Panel, variables: Int[np.ndarray, " series"]) -> None:
        seen = ~np.isnan(panel.values)
        series = np.repeat(np.arange(len(panel)), panel.lengths)[seen]
        values = pd.Series(panel.values[seen])
        pooled = values.groupby(variables[series])
        changes = (values.groupby(series).diff() ** 2).groupby(variables[series]).mean() ** 0.5
        table = pd.DataFrame({"mean": pooled.mean(), "std": pooled.std(ddof=0), "change": changes})
        table = table.reindex(range(len(self.statistics)))
        table = table.fillna({"mean": table["mean"].median(), "std": 0.0})
        table["change"] = table["change"].fillna(table["std"])
        self.statistics.copy_(torch.tensor(table.to_numpy()))

    def scale(
        self,
        context: Float[np.ndarray, "window slot step"],
        latest: Float[np.ndarray, "window slot"],
        variables: Int[np.ndarray, "window slot"],
        gains: Float[np.ndarray, "window slot"] | None = None,
    ) -> Scale:
        """`latest` is each series' last value, however old, and NaN if it has none.

        `gains` are those of level shifts. The training statistics describe the higher of a shift's
        two levels if they include it, so only a gain below 1 applies to them.
        """
        statistics = self.statistics.cpu().numpy()[variables]
        if gains is not None:
            statistics = statistics * gains.clip(max=1)[..., None]
        mean, deviation, change = np.moveaxis(statistics, -1, 0)
        count = (~np.isnan(context)).sum(axis=-1)
        divisor = np.maximum(count, 1)
        # Measuring from the last value keeps a constant exact and a high level precise.
        base = np.where(np.isnan(latest), mean, latest)
        offsets = context - base[..., None]
        shift = np.nansum(offsets, axis=-1) / divisor
        centre = base + shift
        if self.kind in ("mean_abs", "global_mean"):
            magnitude = np.nansum(np.abs(context), axis=-1) / divisor
            spread = np.where(magnitude > 0, magnitude, np.maximum(np.abs(mean), deviation))
            if self.kind == "global_mean":
                # The deviation keeps a series whose mean is near zero within `LIMIT`.
                level = np.maximum(np.abs(mean), deviation / 10).clip(min=MIN_GLOBAL_MEAN)
                spread = np.where(deviation > 0, level, spread)
            return Scale(np.zeros_like(spread)[..., None], spread[..., None])

        squares = np.nansum((offsets - shift[..., None]) ** 2, axis=-1)
        # A short or constant context underestimates the spread, so the training statistics are
        # blended in, capped at twice the magnitude of this record's values.
        magnitude = np.hypot(centre, np.sqrt(squares / divisor))
        cap = np.where(magnitude > 0, 2 * magnitude, np.inf)
        prior = np.minimum(np.minimum(deviation, change * np.sqrt(context.shape[-1]) / 2), cap)
        spread = np.sqrt((squares + prior**2) / divisor + (np.minimum(change, cap) / 4) ** 2)
        spread = np.where(count > 0, spread, deviation)
        if self.kind == "global":
            centre = np.where(deviation > 0, mean, centre)
            spread = np.where(deviation > 0, deviation, spread)
        return Scale(centre[..., None], spread[..., None])
