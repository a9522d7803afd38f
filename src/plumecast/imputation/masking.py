"""Masks observed values in the pattern of the real gaps, to measure the smoother's errors."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from plumecast._support.progress import batches
from plumecast.imputation.block_smoother import BlockPosterior, BlockSmoother
from plumecast.imputation.correction import Examples
from plumecast.imputation.seasonal_baseline import Mask
from plumecast.imputation.table import Table

MASKED_FRACTION = 0.15
# Masking more takes fewer passes, but makes the errors slightly larger than those of real gaps.
QUICK_MASKED_FRACTION = 0.2
# Collection stops when the masks add up to this fraction of the values, or at this many blocks.
MAX_TOTAL_FRACTION, MAX_BLOCKS = 1.0, 200
# Contiguous segments are held out, because adjacent cells have correlated errors.
SEGMENT_COUNT, VALIDATION_STRIDE, GAPS_PER_SEGMENT = 60, 6, 2
POSTERIOR_DRAW_COUNT = 6


@dataclass(frozen=True)
class MaskedRun:
    """`scores` are joint draws from the smoother's posterior of the cells of `mask`."""

    mask: Mask
    examples: Examples
    scores: Float[np.ndarray, "cell draw"]


def collect_masked_errors(
    blocks: list[Table], smoother: BlockSmoother, rng: np.random.Generator, example_count: int
) -> list[MaskedRun]:
    """Refit the smoother without the masked values, so that their errors are out of sample."""
    runs, fraction = [], MASKED_FRACTION if smoother.is_thorough else QUICK_MASKED_FRACTION
    order = np.tile(rng.permutation(len(blocks)), int(MAX_TOTAL_FRACTION / fraction))[:MAX_BLOCKS]
    # A separate stream, so that the masks do not depend on the number of draws.
    [draw_rng] = rng.spawn(1)
    for [index] in batches(len(order), 1, "Calibrating"):
        block = blocks[order[index]]
        mask = sample_gap_mask(np.isnan(block.values), rng, fraction)
        # A series that the mask leaves constant has no scale in which to measure its errors.
        unmasked = np.where(mask, np.nan, block.values)
        mask &= np.nanmax(unmasked, axis=0) > np.nanmin(unmasked, axis=0)
        if mask.any():
            estimate = smoother.smooth_block(block, mask)
            scores = estimate.sample_scores(draw_rng, POSTERIOR_DRAW_COUNT)
            runs.append(MaskedRun(mask, _build_examples(block, mask, estimate, rng), scores))
        if sum(len(run.scores) for run in runs) >= example_count:
            break
    return runs


def sample_gap_mask(
    missing: Mask, rng: np.random.Generator, fraction: float = MASKED_FRACTION
) -> Mask:
    """Return a mask of time-shifted copies of the gaps, keeping simultaneous gaps together."""
    (steps, count), observed = missing.shape, (~missing).sum(axis=0)
    edges = np.nonzero(np.diff(missing.T, axis=1, prepend=False, append=False))
    series, starts = edges[0][::2], edges[1][::2]
    # A series must keep enough observed values to be fitted.
    lengths = np.minimum(edges[1][1::2] - starts, np.maximum(observed // 4, 1)[series])
    rate = fraction * steps * len(np.unique(series)) / lengths.sum()
    copies = int(np.ceil(rate))
    times, event = np.unique(starts, return_inverse=True)
    copy, gap = np.nonzero((rng.random((copies, len(times))) < rate / copies)[:, event])
    shifted = (starts[gap] + rng.integers(steps, size=copies)[copy]) % steps
    marks = np.zeros((2 * steps, count), dtype=np.int32)
    np.add.at(marks, (shifted, series[gap]), 1)
    np.add.at(marks, (shifted + lengths[gap], series[gap]), -1)
    mask = marks.cumsum(axis=0).reshape(2, steps, count).any(axis=0) & ~missing
    return mask & (2 * mask.sum(axis=0) <= observed)


def _label_segments(
    block: Table, step: Int[np.ndarray, " cell"], series: Int[np.ndarray, " cell"]
) -> Int[np.ndarray, " cell"]:
    """Return each cell's segment, which is longer than the gap of a typical missing cell."""
    step_count = len(block.values)
    count = min(SEGMENT_COUNT, -(-step_count // (GAPS_PER_SEGMENT * block.gap_length)))
    # With few segments, each series holds out different ones, so that all times are validated.
    offset = block.series[series if count < 2 * VALIDATION_STRIDE else 0]
    return step * count // step_count + offset


def _build_examples(
    block: Table, mask: Mask, estimate: BlockPosterior, rng: np.random.Generator
) -> Examples:
    mean, deviation = estimate.mean, estimate.deviation
    step, series = np.nonzero(mask)
    transform, bounds = estimate.transform, block.bounds.select(series)
    # Dequantise integers over their rounding interval.
    truth = block.values[mask] + bounds.whole * rng.uniform(-0.5, 0.5, len(step))
    ends = bounds.lower - bounds.whole / 2, bounds.upper + bounds.whole / 2
    errors, *limits = (transform.apply(np.array([truth, *ends])) - mean) / deviation
    # Within a series, weight each error by its scale in the data's units.
    width = transform.invert(mean + deviation) - transform.invert(mean - deviation)
    mean_width = np.bincount(series, width)[series] / np.bincount(series)[series]
    weights = np.divide(width, mean_width, out=np.ones_like(width), where=mean_width > 0)
    is_validation = _label_segments(block, step, series) % VALIDATION_STRIDE == 0
    return Examples(
        **vars(estimate.inputs),
        errors=errors,
        limits=np.stack(limits, 1),
        weights=weights,
        is_validation=is_validation,
    )
