"""The response of the forecast to a small change in each numeric known column."""

import numpy as np
import pandas as pd

from plumecast.pipeline.explanation.counterfactuals import Counterfactuals, Known
from plumecast.pipeline.explanation.references import is_flag
from plumecast.risk.known_values import decode_values
from plumecast.training import use_torch_defaults

# The change is the smaller of this fraction of the value and this many standard deviations.
MAX_RELATIVE_CHANGE, MAX_DEVIATIONS = 0.05, 0.5
COLUMNS = ["unique_id", "column", "elasticity", "effect_per_unit"]


@use_torch_defaults()
def compute_elasticities(counterfactuals: Counterfactuals) -> pd.DataFrame:
    frames = [
        _perturb_column(counterfactuals, index)
        for index, column in enumerate(counterfactuals.fitted.schema.known.columns)
        if column.categories is None
    ]
    if not frames:
        return pd.DataFrame(columns=COLUMNS)
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def _perturb_column(counterfactuals: Counterfactuals, index: int) -> pd.DataFrame:
    history, mean = counterfactuals.window.history, counterfactuals.mean
    column = history.schema.known.columns[index]
    futures = np.stack(counterfactuals.futures)[..., index]
    past = pd.Series(history.known[:, index], np.repeat(np.arange(len(history)), history.lengths))
    usual = past.groupby(level=0).mean().reindex(range(len(history)), fill_value=0).to_numpy()
    # Moving towards the usual value stays within the range that the model has seen.
    direction = np.where(np.nanmean(futures, axis=(0, 2)) > usual, -1.0, 1.0)[:, None]
    is_binary = is_flag(column, np.append(past, futures))
    is_positive = ~(decode_values(column, futures) <= 0).any(axis=(0, 2)) & (not is_binary)
    fraction = min(MAX_RELATIVE_CHANGE, MAX_DEVIATIONS * column.deviation / (abs(column.mean) or 1))
    zero, one = ((value - column.mean) / column.deviation for value in (0, 1))

    def perturb(values: np.ndarray) -> np.ndarray:
        if is_binary:
            return zero + one - values
        step = np.where(is_positive[:, None], fraction * (values - zero), MAX_DEVIATIONS)
        return values + direction * step

    def edit(known: Known) -> Known:
        edited = known.copy()
        edited[..., index] = perturb(known[..., index])
        return edited

    changed = counterfactuals.predict_mean(edit)
    shifts = np.mean([perturb(values) - values for values in futures], axis=0) * column.deviation
    shifts = counterfactuals.select_requested(shifts)
    totals = mean.sum(axis=1), changed.sum(axis=1)
    is_defined = is_positive & (np.minimum(*totals) > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        elasticity = np.log(totals[1] / totals[0]) / np.log1p(fraction * direction[:, 0])
        per_unit = ((changed - mean) * np.sign(shifts)).sum(axis=1) / np.abs(shifts).sum(axis=1)
    values = history.ids, column.name, np.where(is_defined, elasticity, np.nan), per_unit
    return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))
