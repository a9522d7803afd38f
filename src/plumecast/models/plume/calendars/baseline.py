"""A robust estimate of what each day or week would have been without calendar effects."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import uniform_filter1d

Matrix = Float[np.ndarray, "series period"]
# The number of periods with the same weekday that are read on each side.
NEIGHBOUR_COUNT = 3
# The widths, in strides, of the moving means that give the baseline's bias and the noise.
BIAS_WINDOW, NOISE_WINDOW = 13, 39
# Residuals are winsorised at about this many standard deviations.
CLIP_DEVIATIONS = 2.5
RIDGE_PENALTY = 0.01


@dataclass(frozen=True)
class Neighbours:
    """For each period, the nearest ordinary periods a multiple of `stride` away, or -1."""

    indices: Int[np.ndarray, "period neighbour"]
    is_ordinary: Bool[np.ndarray, " period"]
    stride: int

    @classmethod
    def from_mask(cls, is_ordinary: Bool[np.ndarray, " period"], stride: int) -> Neighbours:
        indices = np.empty((len(is_ordinary), 2 * NEIGHBOUR_COUNT), np.int64)
        padding, ranks = np.full(NEIGHBOUR_COUNT, -1), np.arange(NEIGHBOUR_COUNT)
        for phase in range(stride):
            periods = np.arange(phase, len(is_ordinary), stride)
            ordinary = periods[is_ordinary[periods]]
            before = np.searchsorted(ordinary, periods, "left")[:, None] + ranks
            after = np.searchsorted(ordinary, periods, "right")[:, None] + ranks + NEIGHBOUR_COUNT
            indices[periods] = np.r_[padding, ordinary, padding][np.hstack([before, after])]
        return cls(indices, is_ordinary, stride)

    def gather(self, values: Matrix) -> Float[np.ndarray, "neighbour series period"]:
        padded = np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan)
        return np.stack([padded.take(column, axis=1) for column in self.indices.T])


def compute_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Like `np.nanmean` with `keepdims`, but silent where all values are NaN."""
    is_missing = np.isnan(values)
    with np.errstate(invalid="ignore"):
        total = np.where(is_missing, 0, values).sum(axis, keepdims=True)
        return total / (values.shape[axis] - _count_flags(is_missing, axis))


def compute_moving_mean(values: np.ndarray, width: int) -> np.ndarray:
    """Return the centred mean along axis 1, ignoring NaN. It is 0 where no value is in reach."""
    is_observed = ~np.isnan(values)
    total, count = (
        uniform_filter1d(part, width, axis=1, output=np.float64, mode="constant")
        for part in (np.where(is_observed, values, 0), is_observed)
    )
    return total / np.maximum(count, 1 / width)


def compute_group_means(
    values: np.ndarray, groups: Int[np.ndarray, " period"], count: int
) -> np.ndarray:
    """Return the mean along axis 1 of the periods in each group, shaped [series, group, ...]."""
    return np.concatenate([compute_mean(values[:, groups == n], 1) for n in range(count)], axis=1)


def compute_quantiles(values: Matrix, levels: list[float]) -> Float[np.ndarray, "level series 1"]:
    """Row-wise quantiles without interpolation, much faster than `np.nanquantile`."""
    ranks = (np.array(levels) * _count_flags(~np.isnan(values), 1)).astype(np.int64)
    return np.take_along_axis(np.sort(values), ranks, axis=1).T[..., None]


def estimate_baseline(values: Matrix, neighbours: Neighbours) -> tuple[Matrix, Matrix]:
    """Return each period's baseline, from other periods, and the noise's standard deviation."""
    stride, others = neighbours.stride, neighbours.gather(values)
    median = _compute_median(others)
    ordinary = np.where(neighbours.is_ordinary, values, np.nan)
    limit = CLIP_DEVIATIONS * _estimate_noise(ordinary - median, stride)
    baseline = median + compute_mean(np.clip(others - median, -limit, limit), 0)[0]
    # The mean of both sides is biased where the trend curves, and at the ends of a series.
    residuals = np.clip(ordinary - baseline, -limit, limit)
    noise_weights = np.divide(1, limit, out=np.zeros_like(limit), where=limit > 0)
    baseline += limit * compute_moving_mean(residuals * noise_weights, BIAS_WINDOW * stride)
    return baseline, _estimate_noise(ordinary - baseline, stride)


def estimate_covariate_effects(
    values: Matrix, known: Float[np.ndarray, "series period known"], neighbours: Neighbours
) -> Matrix:
    """Return the linear effect of `known`, which calendar terms must not explain a second time."""
    if known.shape[2] == 0:
        return np.zeros_like(values)
    known = np.nan_to_num(known - compute_mean(known, 1)).astype(np.float64)
    columns = np.concatenate([values[..., None], known], axis=2)
    columns[np.isnan(values)] = np.nan
    rows = columns.swapaxes(1, 2).reshape(-1, values.shape[1])
    changes = (rows - compute_mean(neighbours.gather(rows), 0)[0]).reshape(
        len(values), -1, *rows.shape[1:]
    )
    changes = np.nan_to_num(changes)
    moments = changes[:, 1:] @ changes.swapaxes(1, 2)
    gram = moments[..., 1:] * (1 + RIDGE_PENALTY * np.eye(known.shape[2]))
    slopes = np.linalg.solve(gram + 1e-6 * np.eye(known.shape[2]), moments[..., :1])
    return (known @ slopes)[..., 0]


def _compute_median(values: Float[np.ndarray, "neighbour series period"]) -> Matrix:
    """Ignore NaN. A sorting network on entire planes is far faster than sorting each cell."""
    planes = list(values)
    for end in range(len(planes), len(planes) // 2 - 1, -1):
        for index in range(1, end):
            # NaN sorts last. Each pass moves the smallest remaining value to the end of the list.
            low, high = planes[index - 1], planes[index]
            planes[index - 1], planes[index] = np.maximum(low, high), np.fmin(low, high)
    counts, ascending = _count_flags(~np.isnan(values), 0)[0], planes[::-1]
    middle = ascending[(len(planes) - 1) // 2] + ascending[len(planes) // 2]
    cells = np.nonzero(counts < len(planes))
    counts, ascending = counts[cells], [plane[cells] for plane in ascending]
    low, high = (np.choose(rank, ascending) for rank in ((counts - 1).clip(0) // 2, counts // 2))
    middle[cells] = np.where(counts > 1, low + high, np.nan)
    return middle / 2


def _count_flags(flags: Bool[np.ndarray, "*shape"], axis: int) -> Int[np.ndarray, "..."]:
    """Keeps the axis. A narrow accumulator is several times as fast as the default."""
    dtype = np.int16 if flags.shape[axis] < 2**15 else np.int64
    return flags.sum(axis, dtype, keepdims=True).astype(np.int64)


def _estimate_noise(residuals: Matrix, stride: int) -> Matrix:
    """Return a winsorised scale that varies slowly with time, and by weekday."""
    sizes = np.abs(residuals)
    # The mean takes over for intermittent series, whose quantile is zero.
    median, upper = compute_quantiles(sizes, [0.5, 0.85])
    limit = np.where(median > 0, 2 * upper, np.fmax(2 * upper, 4 * compute_mean(sizes, 1)))
    sizes = np.minimum(sizes, limit)
    mean = np.nan_to_num(compute_mean(sizes, 1))
    local = 0.9 * compute_moving_mean(sizes, NOISE_WINDOW * stride) + 0.1 * mean
    if stride > 1:
        phases = np.arange(sizes.shape[1]) % stride
        ratios = compute_group_means(sizes, phases, stride) / np.where(mean > 0, mean, 1)
        local *= np.fmax(ratios, 0.3)[:, phases]
    return np.sqrt(np.pi / 2) * local
