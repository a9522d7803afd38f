"""Scores of dependence, across series or along time."""

import math
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from plumecast.errors import InputError
from plumecast.metrics._blocks import compute_errors, iter_blocks, mean_observed, normalize
from plumecast.metrics._inputs import Cells, Paths, as_panel, check_choice
from plumecast.metrics._marginal import cell_quantile_loss

Over = Literal["series", "time"]
Vectors = Float[np.ndarray, "... entry"]


def energy_score(paths: ArrayLike, truth: ArrayLike, *, over: Over = "series") -> float:
    """Return mean ‖x − y‖ − ½ mean ‖x − x′‖, averaged over vectors.

    A vector is the observed series at one step or, with `over="time"`, the observed steps of
    one series. The second mean takes all N² pairs of paths.
    """
    return mean_observed(_score_vectors(_compute_energy, *_as_vectors(paths, truth, over)))


def variogram_score(
    paths: ArrayLike, truth: ArrayLike, *, over: Over = "series", power: float = 0.5
) -> float:
    """Return Σᵢⱼ (|yᵢ − yⱼ|ᵖ − mean |xᵢ − xⱼ|ᵖ)², averaged over vectors as in `energy_score`.

    This is the score of Scheuerer and Hamill (2015) with unit weights, over all ordered pairs
    of observed entries.
    """
    if not 0 < power < math.inf:
        raise InputError(f"power is {power}; give a positive number, such as 0.5.")
    paths, truth = _as_vectors(paths, truth, over)
    return mean_observed(_score_vectors(lambda x, y: _compute_variogram(x, y, power), paths, truth))


def path_scores(paths: ArrayLike, truth: ArrayLike) -> dict[str, float]:
    """Score the shape of each series' paths along time.

    `ramp` and `zero_run` are the weighted quantile loss of the largest absolute change between
    adjacent steps and of the longest run of zeros. A missing step interrupts both, in the paths
    as in the truth. `energy` and `variogram` are those scores with `over="time"`.
    """
    paths, truth = as_panel(paths, truth)
    return {
        "ramp": _compute_feature_loss(_find_largest_ramp, paths, truth),
        "zero_run": _compute_feature_loss(_find_longest_zero_run, paths, truth),
        "energy": energy_score(paths, truth, over="time"),
        "variogram": variogram_score(paths, truth, over="time"),
    }


def _as_vectors(paths: ArrayLike, truth: ArrayLike, over: Over) -> tuple[Paths, Cells]:
    """Put the axis that forms a vector last."""
    check_choice("over", over, get_args(Over))
    paths, truth = as_panel(paths, truth)
    return (paths, truth) if over == "time" else (paths.mT, truth.mT)


def _score_vectors(score: Callable[[Paths, Vectors], Cells], paths: Paths, truth: Vectors) -> Cells:
    scores = np.empty(truth.shape[:-1])
    for block in iter_blocks(scores.shape, len(paths) * truth.shape[-1]):
        scores[block] = score(paths[:, *block], truth[block])
    scores[np.isnan(truth).all(axis=-1)] = np.nan
    return scores


def _compute_energy(paths: Paths, truth: Vectors) -> Cells:
    errors = compute_errors(paths, truth)
    shape = truth.shape[:-1]
    return np.reshape([_compute_vector_energy(errors[i]) for i in np.ndindex(shape)], shape)


def _compute_vector_energy(errors: Float[np.ndarray, "entry sample"]) -> float:
    count = errors.shape[-1]
    to_truth = np.sqrt(np.einsum("es,es->s", errors, errors)).mean()
    # Distances come from inner products, which would lose the spread under a shared bias.
    errors -= errors[:, :1].copy()
    squares = np.einsum("es,es->s", errors, errors)
    between = 0.0
    for (rows,) in iter_blocks((count,), count):
        # Pairs with later blocks count for both orders; the block's own square holds both.
        squared = errors[:, rows].T @ errors[:, rows.start :]
        squared *= -2
        squared += squares[rows, None]
        squared += squares[rows.start :]
        np.fill_diagonal(squared, 0)
        distances = np.sqrt(np.abs(squared, out=squared), out=squared)
        between += 2 * distances.sum() - distances[:, : len(distances)].sum()
    return to_truth - between / (2 * count**2)


def _compute_variogram(paths: Paths, truth: Vectors, power: float) -> Cells:
    # The truth is one more sample, so that one product gives the paths' mean minus the truth.
    values = np.concatenate([_mask_paths(paths, truth), truth[..., None]], axis=-1)
    weights = np.append(np.full(len(paths), 1 / len(paths)), -1)
    values = np.ascontiguousarray(np.moveaxis(values, -2, 0))
    buffer, scores = np.empty(values.shape), np.zeros(values.shape[:-1])
    for lag in range(1, len(values)):
        differences = np.subtract(values[lag:], values[:-lag], out=buffer[lag:])
        np.abs(differences, out=differences)
        differences **= power
        scores[lag:] += np.fmax((differences @ weights) ** 2, 0)  # `fmax` skips NaN.
    return 2 * scores.sum(axis=0)


def _mask_paths(paths: Paths, truth: Vectors) -> Float[np.ndarray, "... entry sample"]:
    """Return the checked paths, NaN where the truth is missing."""
    values = compute_errors(paths, 0 * truth)
    values[np.isnan(truth)] = np.nan
    return values


def _compute_feature_loss(
    feature: Callable[[Vectors], Cells], paths: Paths, truth: Vectors
) -> float:
    def loss(paths: Paths, truth: Vectors) -> Cells:
        features = feature(_mask_paths(paths, truth).mT)
        return cell_quantile_loss(features - feature(truth)[..., None])

    return normalize(_score_vectors(loss, paths, truth), feature(truth))


def _find_largest_ramp(values: Vectors) -> Cells:
    return np.fmax.reduce(np.abs(np.diff(values)), axis=-1, initial=np.nan)


def _find_longest_zero_run(values: Vectors) -> Cells:
    steps = np.arange(1.0, values.shape[-1] + 1)
    last_break = np.maximum.accumulate(np.where(values == 0, 0, steps), axis=-1)
    return (steps - last_break).max(axis=-1)
