"""The data of the line charts: calibration, and scores by lead and by window."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plumecast.report.content import BacktestContent
from plumecast.report.fan_charts import build_time_axis


def build_curves(backtest: BacktestContent) -> dict[str, Any]:
    """Return each chart's `x`, and its `y` with one line per model."""
    models, coverages = backtest.models.values(), []
    for model in models:
        lower, upper = np.split(model.rank_counts, 2)
        central = np.cumsum([0, *(lower[::-1] + upper)])
        coverages.append(_round(central / central[-1]))
    curves = {"calibration": {"x": _round(np.linspace(0, 1, len(coverages[0]))), "y": coverages}}
    cutoffs = build_time_axis(backtest.grid, backtest.cutoffs)
    for axis, x in (("lead", backtest.leads.tolist()), ("window", cutoffs)):
        for score, key in (("loss", "wql"), ("coverage", "cover80")):
            lines = [_round(getattr(model, f"by_{axis}")[key]) for model in models]
            curves[f"{axis}-{score}"] = {"x": x, "y": lines}
    return curves


def _round(values: ArrayLike) -> list[float | None]:
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in np.asarray(values)]
