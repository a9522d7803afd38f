"""CRPS and the quantile loss, which score each cell's marginal distribution."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from plumecast.metrics._blocks import Errors, apply_score, normalize, score_sums
from plumecast.metrics._conventions import DECILES, get_convention
from plumecast.metrics._inputs import Cells, as_levels, as_panel, check_choice
from plumecast.metrics._quantiles import Rule, quantiles_of_sorted


def crps(paths: ArrayLike, truth: ArrayLike) -> Cells:
    """Return the exact CRPS of each cell's samples, and NaN where the truth is missing."""
    return apply_score(cell_crps, paths, truth)[0]


def nacrps(paths: ArrayLike, truth: ArrayLike) -> float:
    """Return Σ CRPS / Σ |truth|."""
    return normalize(*apply_score(cell_crps, paths, truth))


def crps_sum(
    paths: ArrayLike, truth: ArrayLike, *, denominator: Literal["survey", "papers"] = "survey"
) -> float:
    """Return the exact CRPS of the sum over series, added over steps and normalised.

    "survey" divides by Σ |truth|, and "papers" by Σ |sum over series|; they differ only on signed
    data. A series whose truth is missing at a step is left out of both sides of that step's sum.
    """
    check_choice("denominator", denominator, ("survey", "papers"))
    paths, truth = as_panel(paths, truth)
    scores, sums = score_sums(cell_crps, paths, truth)
    return normalize(scores, truth if denominator == "survey" else sums)


def weighted_quantile_loss(
    paths: ArrayLike,
    truth: ArrayLike,
    levels: ArrayLike | None = None,
    *,
    rule: Rule | None = None,
    convention: str = "plume",
    across: bool = False,
) -> float:
    """Return 2 Σ pinball loss / Σ |truth|, averaged over levels: the "CRPS" of most papers.

    `levels` and `rule` default to those of `convention`, a model's name; plume's are 0.1, …, 0.9
    and "linear". `across` scores the sum over series, which is the papers' "CRPS-sum".
    """
    defaults = get_convention(convention)
    levels = as_levels(defaults.levels if levels is None else levels).ravel()
    rule = defaults.rule if rule is None else rule
    check_choice("rule", rule, get_args(Rule))
    return normalize(
        *apply_score(lambda e: cell_quantile_loss(e, levels, rule), paths, truth, across)
    )


def cell_crps(errors: Errors) -> Cells:
    errors.sort()
    return crps_of_sorted(errors)


def crps_of_sorted(errors: Errors) -> Cells:
    """Return (1/N) Σ |eₙ| − (1/N²) Σ (2n − N − 1) eₙ, overwriting the errors."""
    count = errors.shape[-1]
    spread = errors @ np.arange(1.0 - count, count, 2)
    # A second block-sized array can double the time, in page faults.
    return (np.abs(errors, out=errors) @ np.ones(count) - spread / count) / count


def cell_quantile_loss(errors: Errors, levels: ArrayLike = DECILES, rule: Rule = "linear") -> Cells:
    errors.sort()
    return quantile_loss_of_sorted(errors, levels, rule)


def quantile_loss_of_sorted(
    errors: Errors, levels: ArrayLike = DECILES, rule: Rule = "linear"
) -> Cells:
    return compute_quantile_loss(quantiles_of_sorted(errors, levels, rule), levels)


def compute_quantile_loss(excess: np.ndarray, levels: ArrayLike = DECILES) -> Cells:
    """Return twice the mean pinball loss. `excess[..., level]` is the quantiles minus the truth."""
    return 2 * (excess * ((excess > 0) - np.asarray(levels))).mean(axis=-1)
