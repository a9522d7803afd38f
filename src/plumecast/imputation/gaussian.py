"""A Gaussian vector autoregression, and the exact posterior of its missing cells."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_solve_banded, cholesky_banded, lapack

MIN_CHUNK_SIZE = 32


@dataclass(frozen=True)
class Autoregression:
    """From step `order` on, Σ lags[l] · x[t − l] − drive[t − order] is standard normal noise.

    The earlier steps have mean zero and the precision `initial_precision`.
    """

    lags: Float[np.ndarray, "lag series series"]
    drive: Float[np.ndarray, "later series"]
    initial_precision: Float[np.ndarray, "early early"]

    @property
    def order(self) -> int:
        return len(self.lags) - 1

    def compute_noise(
        self, values: Float[np.ndarray, "step series"]
    ) -> Float[np.ndarray, "later series"]:
        steps, order = len(values), self.order
        terms = (values[order - n : steps - n] @ lag.T for n, lag in enumerate(self.lags))
        return sum(terms, -self.drive)

    def compute_gradient(
        self, values: Float[np.ndarray, "step series"]
    ) -> Float[np.ndarray, "step series"]:
        """Return the gradient of the negative log density."""
        steps, order, noise = len(values), self.order, self.compute_noise(values)
        gradient = np.zeros_like(values)
        gradient[:order] = (self.initial_precision @ values[:order].ravel()).reshape(order, -1)
        for n, lag in enumerate(self.lags):
            gradient[order - n : steps - n] += noise @ lag
        return gradient


class Posterior:
    """The joint distribution of the missing cells, in row-major order, given the observed ones.

    Cells more than `order` steps apart share no equation, so their precision is banded, and its
    Cholesky factor takes time and memory linear in their number.
    """

    def __init__(self, model: Autoregression, values: Float[np.ndarray, "step series"]) -> None:
        self._model, self._missing = model, np.isnan(values)
        missing = self._missing
        band = _build_precision_band(model, np.flatnonzero(missing), len(values))
        self._factor = cholesky_banded(band.T, overwrite_ab=True, lower=True, check_finite=False)
        information = -model.compute_gradient(np.where(missing, 0.0, values))[missing]
        self.mean = cho_solve_banded((self._factor, True), information, check_finite=False)

    def correlate(
        self, noise: Float[np.ndarray, "cell *sample"]
    ) -> Float[np.ndarray, "cell *sample"]:
        """Transform standard normal `noise` into deviations from the mean."""
        return lapack.dtbtrs(self._factor, noise, "L", "T")[0] if noise.size else noise

    def find_equation_steps(self) -> Int[np.ndarray, " equation"]:
        """Return the steps whose noise affects a missing cell, beginning with all early steps."""
        order, steps = self._model.order, np.flatnonzero(self._missing.any(axis=1))
        later = np.union1d(np.arange(order), steps[:, None] + np.arange(order + 1))
        return later[later < len(self._missing)]

    def propagate_noise(
        self, noise: Float[np.ndarray, "equation series sample"]
    ) -> Float[np.ndarray, "cell sample"]:
        """Return the deviations from the mean that the model's `noise` causes.

        For standard normal noise at `find_equation_steps`, they are distributed as `correlate`'s.
        """
        model, order = self._model, self._model.order
        gradient, root = np.zeros(noise.shape), np.linalg.cholesky(model.initial_precision)
        gradient[:order] = (root @ noise[:order].reshape(len(root), -1)).reshape(
            noise[:order].shape
        )
        # The `order` equations after a missing cell are consecutive rows of `noise`.
        for n, lag in enumerate(model.lags):
            gradient[order - n : len(noise) - n] += lag.T @ noise[order:]
        information = gradient[self._missing[self.find_equation_steps()]]
        return cho_solve_banded((self._factor, True), information, check_finite=False)

    def compute_deviation(self) -> Float[np.ndarray, " cell"]:
        """Return each cell's standard deviation, by Takahashi's recursion over dense chunks."""
        width, count = self._factor.shape
        size, variance = max(width - 1, MIN_CHUNK_SIZE), np.empty(count)
        # Reading the buffer with rows shorter by one shifts each band row to its diagonal.
        buffer, covariance = np.zeros((size, 2 * size + 1)), np.zeros((0, 0))
        dense = buffer.ravel()[: 2 * size * size].reshape(size, 2 * size)
        for first in reversed(range(0, count, size)):
            length = min(size, count - first)
            buffer[:length, :width] = self._factor.T[first : first + length]
            inverse = lapack.dtrtri(dense[:length, :length])[0]
            link = inverse @ dense[:length, length : length + len(covariance)]
            covariance = inverse @ inverse.T + link @ covariance @ link.T
            variance[first : first + length] = covariance.diagonal()
        return np.sqrt(variance)


def _build_precision_band(
    model: Autoregression, cells: Int[np.ndarray, " cell"], steps: int
) -> Float[np.ndarray, "cell offset"]:
    """Return entry `[n, n + offset]` of the precision of `cells`, which are row-major indices.

    The precision of the entire table is block Toeplitz, except at its two ends.
    """
    order, series = model.order, model.lags.shape[1]
    edge, reach = order * series, (order + 1) * series
    # The equations of steps 0 to `order`, on the cells of steps -`order` to `order`.
    equations, row = np.zeros((reach, edge + reach)), np.hstack(list(model.lags[::-1]))
    for first in range(0, reach, series):
        equations[first : first + series, first : first + reach] = row
    toeplitz = np.zeros((series, 2 * reach))
    toeplitz[:, :reach] = equations[:, edge:reach].T @ equations[:, edge:]
    step_starts = cells - cells % series
    stops = np.searchsorted(cells, step_starts + reach)
    width = int((stops - np.arange(len(cells))).max(initial=1))
    later = sliding_window_view(np.append(cells, np.full(width, steps * series + reach)), width)
    index = later[:-1] - step_starts[:, None]
    np.minimum(index, reach, out=index)
    index += (cells - step_starts)[:, None] * (2 * reach)
    band = toeplitz.take(index)
    entering, leaving = equations[:edge, edge : 2 * edge], equations[:edge, :edge]
    head, tail = model.initial_precision - entering.T @ entering, -leaving.T @ leaving
    for corner, first in ((head, 0), (tail, steps * series - edge)):
        start, stop = np.searchsorted(cells, [first, first + edge])
        low, high = start + np.array(np.triu_indices(stop - start))
        band[low, high - low] += corner[cells[low] - first, cells[high] - first]
    return band
