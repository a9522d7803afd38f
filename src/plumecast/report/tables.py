"""The rows of the report's tables. Seeds are averaged."""

import json
from typing import Any

import numpy as np

from plumecast.report.content import BacktestContent
from plumecast.report.series_ranking import find_worst_rows


def build_model_rows(backtest: BacktestContent) -> list[dict[str, Any]]:
    """Return every model's scores, in order of loss."""
    rows = []
    for model in _rank_models(backtest):
        scores = backtest.models[model].by_seed
        spread = {"lowest": scores["wql"].min(), "highest": scores["wql"].max()}
        means = scores.mean()
        extra = means[backtest.metrics].tolist()
        rows.append({**means, **spread, "name": model, "seeds": len(scores), "metrics": extra})
    return rows


def build_setup_rows(backtest: BacktestContent) -> list[dict[str, Any]]:
    """Return each model's setup in order of loss, with settings as `--set` takes them."""
    rows = []
    for model in filter(backtest.setups.__contains__, _rank_models(backtest)):
        setup = backtest.setups[model]
        assignments = {
            name: f"{name}={json.dumps(value, separators=(',', ':'), default=str)}"
            for name, value in setup.settings.items()
        }
        changed = [
            text
            for name, text in assignments.items()
            if name not in setup.defaults or setup.defaults[name] != setup.settings[name]
        ]
        rows.append(
            {"name": model, **setup._asdict(), "all": [*assignments.values()], "changed": changed}
        )
    return rows


def build_comparisons(backtest: BacktestContent) -> list[dict[str, Any]]:
    """Return the changes in loss from each reference, for the models other than the baseline.

    `zero` and each row's `positions` (value, low, high) are percentages of the plot's width.
    """
    ranked, comparisons = _rank_models(backtest), []
    for reference, changes in backtest.changes.items():
        others = [model for model in ranked if model not in (reference, backtest.baseline)]
        if not others:
            continue
        points = np.array([changes[model] for model in others])
        finite = np.append(points[np.isfinite(points)], 0)
        low, width = finite.min(), np.ptp(finite) or 1
        points = np.clip(np.where(np.isnan(points), points[:, :1], points), low, low + width)
        rows = [
            {"name": model, "change": changes[model], "positions": positions.round(1)}
            for model, positions in zip(others, 4 + 92 * (points - low) / width, strict=True)
        ]
        zero = round(4 - 92 * low / width, 1)
        comparisons.append({"reference": reference, "rows": rows, "zero": zero})
    return comparisons


def build_worst_rows(backtest: BacktestContent) -> list[dict[str, Any]]:
    best, baseline = backtest.get_series_scores()
    loss = best["loss"]
    best = best.assign(change=loss / baseline["loss"] - 1, fraction=loss / loss.sum())
    return [
        {"name": backtest.names[row], **best.loc[row], "baseline": baseline.loc[row].to_dict()}
        for row in find_worst_rows(backtest)
    ]


def _rank_models(backtest: BacktestContent) -> list[str]:
    return sorted(backtest.models, key=lambda model: backtest.models[model].by_series["loss"].sum())
