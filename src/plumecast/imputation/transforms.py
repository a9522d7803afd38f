"""The two transforms under which gaps are smoothed: linear, and variance-stabilising."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from plumecast.imputation.seasonal_baseline import Values


@dataclass(frozen=True)
class Transform:
    """An increasing map of each series to zero mean and unit variance.

    If `is_sqrt`, distances of more than one `unit` from `origin` grow like their square root.
    """

    is_sqrt: bool
    origin: Float[np.ndarray, " series"]
    unit: Float[np.ndarray, " series"]
    centre: Float[np.ndarray, " series"]
    spread: Float[np.ndarray, " series"]

    @classmethod
    def fit(cls, values: Values, is_sqrt: bool) -> Transform:
        median, positive = np.nanmedian(values, axis=0), np.nanmin(values, axis=0) >= 0
        origin = np.where(positive & is_sqrt, 0, median)
        unit = np.nanmean(np.abs(values - origin), axis=0)
        # For a constant series, the scale is the magnitude of its value.
        unit = np.where(unit > 0, unit, np.where(median != 0, np.abs(median), 1))
        unit = unit * np.where(positive & is_sqrt, 0.1, 1)
        transformed = cls(is_sqrt, origin, unit, 0 * unit, unit / unit).apply(values)
        varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
        spread = np.where(varies, np.nanstd(transformed, axis=0), 1)
        return cls(is_sqrt, origin, unit, np.nanmean(transformed, axis=0), spread)

    def select(self, series: Int[np.ndarray, " chosen"]) -> Transform:
        parts = (self.origin, self.unit, self.centre, self.spread)
        return Transform(self.is_sqrt, *(part[series] for part in parts))

    def apply(self, values: Float[np.ndarray, "*step series"]) -> Float[np.ndarray, "*step series"]:
        x = (values - self.origin) / self.unit
        if self.is_sqrt:
            x = np.sign(x) * (np.sqrt(1 + np.abs(x)) - 1)
        return (x - self.centre) / self.spread

    def compute_slope(self, values: Values) -> Values:
        """Return the derivative of `apply` at `values`."""
        distance = np.abs(values - self.origin) / self.unit
        slope = 0.5 / np.sqrt(1 + distance) if self.is_sqrt else 1 + 0 * distance
        return slope / (self.unit * self.spread)

    def invert(
        self, scaled: Float[np.ndarray, "*step series"]
    ) -> Float[np.ndarray, "*step series"]:
        x = scaled * self.spread + self.centre
        return self.origin + self.unit * (x * (np.abs(x) + 2) if self.is_sqrt else x)
