"""Fits the correction on masked values, then smooths each block and samples its paths."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float

from plumecast._support.progress import batches
from plumecast.imputation.block_smoother import BlockSmoother
from plumecast.imputation.correction import Correction, Examples, count_useful_examples, map_scores
from plumecast.imputation.coupling import BlockCoupling, compute_total_direction
from plumecast.imputation.masking import collect_masked_errors
from plumecast.imputation.point_masses import find_values_at_bounds
from plumecast.imputation.shared_errors import SharedErrors, measure_groups
from plumecast.imputation.smoother import SmoothedTable
from plumecast.imputation.table import Table
from plumecast.models.random_streams import Draws
from plumecast.training import Trainer

# A series with this many observed values, all equal, is imputed with that constant.
MIN_CONSTANT_COUNT = 5
# With fewer examples or cells, the correction learns nothing from a thorough smoother.
MIN_THOROUGH_EXAMPLES = 30_000
BATCH_CELLS, MIN_BATCH_PATHS = 500_000, 20


def impute_table(
    table: Table, span: slice, draws: Draws, max_steps: int | None
) -> Float[np.ndarray, "sample series step"]:
    """Return paths over the steps of `span`. Every series must have at least one value."""
    values, bounds = table.values, table.bounds
    highest, gaps = np.nanmax(values, axis=0), np.isnan(values)
    constant = (highest == np.nanmin(values, axis=0)) & ((~gaps).sum(axis=0) >= MIN_CONSTANT_COUNT)
    known = np.where(gaps[span] & constant, bounds.nearest(highest), values[span])
    paths = np.tile(known.T, (draws.samples, 1, 1))
    if not np.isnan(known).any():
        return paths

    varying = table.select(np.flatnonzero(~constant))
    blocks = [block for block in varying.split_blocks() if np.isnan(block.values[span]).any()]
    rng = np.random.default_rng([draws.seed, *b"gaps"])
    example_count = count_useful_examples(max_steps)
    is_thorough = min(example_count, varying.values.size) >= MIN_THOROUGH_EXAMPLES
    has_point_masses = bool(find_values_at_bounds(varying.values, varying.bounds).any())
    smoother = BlockSmoother(rng, is_thorough, has_point_masses)
    runs = collect_masked_errors(blocks, smoother, rng, example_count)
    examples = Examples.concatenate([run.examples for run in runs]) if runs else None
    correction = Correction(examples, len(highest), Trainer(draws.seed, max_steps), draws.device)
    group_moments = measure_groups(runs, correction)
    del runs, examples
    records, [draw_rng] = np.array([block.records[0] for block in blocks]), rng.spawn(1)
    block_counts, coupling = np.bincount(records), None
    for [index] in batches(len(blocks), 1, "Filling"):
        block = blocks[index]
        if block_counts[records[index]] == 1:
            coupling = None
        elif index == 0 or records[index] != records[index - 1]:
            coupling = BlockCoupling(len(values), _count_draws(draws.samples), draw_rng)
        targets = np.zeros(block.values.shape, dtype=bool)
        targets[span] = np.isnan(block.values[span])
        estimate, (step, column) = smoother.smooth_block(block, targets), np.nonzero(targets)
        series, limits = block.series[column], block.bounds.select(column)
        errors, masses = correction.predict(estimate.inputs)
        quantiles = estimate.mean[:, None] + estimate.deviation[:, None] * errors
        shared_errors = SharedErrors(targets, estimate, group_moments, draw_rng)
        for first, deviations in _iter_deviations(block, estimate.fit, draws, coupling):
            scores = shared_errors.mix_scores(estimate.standardize(deviations))
            # Antithetic pairs remove the Monte Carlo error of the median.
            scores = np.dstack([scores, -scores]).reshape(len(step), -1)[
                :, : len(paths) - 2 * first
            ]
            drawn = estimate.transform.invert(map_scores(scores, quantiles, masses).T)
            paths[2 * first :][: len(drawn), series, step - span.start] = limits.nearest(drawn)
    return paths


def _iter_deviations(
    block: Table, fit: SmoothedTable, draws: Draws, coupling: BlockCoupling | None
) -> Iterator[tuple[int, Float[np.ndarray, "missing draw"]]]:
    """Yield the first draw's index and the posterior's deviations, in batches of 4n draws."""
    if coupling is None:
        columns = np.nonzero(np.isnan(block.values))[1]
    else:
        steps = fit.posterior.find_equation_steps()
        columns = np.tile(np.arange(len(block.series)), len(steps))
        totals = coupling.draw_totals(fit.model, fit.filled - fit.baseline)[steps]
        direction = compute_total_direction(fit.model)
        direction /= np.linalg.norm(direction)
    draw_count = _count_draws(draws.samples)
    size = min(draw_count, _count_draws(max(MIN_BATCH_PATHS, BATCH_CELLS // len(columns))))
    cpu = torch.device("cpu")
    streams = [
        (np.flatnonzero(columns == n), Draws(draws.seed, [draws.keys[s]], size, cpu))
        for n, s in enumerate(block.series)
    ]
    buffer = np.empty((len(columns), size), order="F" if coupling is None else "C")
    for first in range(0, draw_count, size):
        for cells, stream in streams:
            buffer[cells] = stream.normal(len(cells))[:, 0].numpy().T
        noise = buffer[:, : draw_count - first]
        if coupling is None:
            yield first, fit.posterior.correlate(noise)
            continue
        noise = noise.reshape(len(steps), len(direction), -1)
        change = totals[:, first : first + size] - direction @ noise
        yield first, fit.posterior.propagate_noise(noise + direction[:, None] * change[:, None])


def _count_draws(path_count: int) -> int:
    """Return the multiple of 4 draws whose antithetic pairs give at least `path_count` paths."""
    return 4 * -(-path_count // 8)
