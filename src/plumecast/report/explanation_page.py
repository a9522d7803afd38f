"""The page of an explanation."""

from typing import Any

import numpy as np

from plumecast._support.files import PathLike
from plumecast.reading.frame_types import convert_to_pandas
from plumecast.report.dashboard import (
    FAN,
    GREY,
    TEXT,
    build_chart,
    build_guide,
    build_line,
    write_dashboard,
)
from plumecast.risk.explanation import BASELINE, CALENDAR, Explanation, sum_steps
from plumecast.risk.explanation_style import COMPONENT_COLOURS, limit_effects

MAX_SERIES, MAX_PAGE_VALUES = 200, 250_000


def write_explanation_report(
    path: PathLike, explanation: Explanation, *, series: Any = None, title: str = "Explanation"
) -> None:
    """Write an HTML page with each series' components, references and elasticities.

    `series` names the ids to show first. Of large data, the page has only the largest others.
    """
    forecast, components = explanation.forecast, explanation.components
    mean = np.sum(list(components.values()), axis=0)
    requested = [] if series is None else forecast.rows(series).tolist()
    largest = np.argsort(-np.abs(mean).sum(axis=1), kind="stable").tolist()
    count = min(MAX_SERIES, MAX_PAGE_VALUES // (mean.shape[1] * (len(components) + 8)))
    rows = list(dict.fromkeys(requested + largest[: max(count, 1)]))
    effects = limit_effects({name: each for name, each in components.items() if name != BASELINE})

    references = convert_to_pandas(explanation.references)
    elasticities = convert_to_pandas(explanation.elasticities)
    by_column = {name: part.reset_index() for name, part in elasticities.groupby("column")}

    def build_table(row: int) -> dict[str, Any]:
        totals = {name: float(sum_steps(values[row])) for name, values in components.items()}
        lines = [{"name": name, "total": total} for name, total in totals.items()]
        for line in lines[2:]:
            line["reference"] = references[line["name"]][row]
            if line["name"] in by_column:
                line |= by_column[line["name"]].loc[row].to_dict()
        special_days = explanation.special_days[row].sum()
        if special_days:
            seasons = components[CALENDAR][row] - explanation.special_days[row]
            lines[1:2] = [
                {"name": "calendar: seasons", "total": float(sum_steps(seasons))},
                {"name": "calendar: special days", "total": special_days},
            ]
        return {"name": str(forecast.ids[row]), "lines": lines, "total": mean[row].sum()}

    write_dashboard(
        path,
        "explanation.html",
        {},
        [_build_charts(explanation, mean, effects, row) for row in rows],
        title=title,
        tables=[build_table(row) for row in rows],
        importance=convert_to_pandas(explanation.importance).to_dict("records"),
        series_count=len(mean),
        step_count=mean.shape[1],
    )


def _build_charts(
    explanation: Explanation, mean: np.ndarray, effects: dict[str, np.ndarray], row: int
) -> dict[str, Any]:
    forecast = explanation.forecast
    recent_steps = slice(-max(mean.shape[1], 7), None)
    recent, future_ticks = forecast.recent[row, recent_steps], forecast.ticks[row]
    ticks = np.append(forecast.recent_ticks[row, recent_steps], future_ticks)

    def pad(values: np.ndarray) -> np.ndarray:
        return np.append(np.full(len(recent), np.nan), values[row])

    levels = [
        build_line(BASELINE, GREY, pad(explanation.components[BASELINE])),
        build_line("mean forecast", FAN, pad(mean)),
        build_line("actual", TEXT, recent),
    ]
    lines = [
        build_line(name, colour, values[row])
        for (name, values), colour in zip(effects.items(), COMPONENT_COLOURS, strict=False)
    ]
    guide = build_guide(0, len(future_ticks))
    return {
        "forecast": build_chart(forecast.grid, ticks, levels, future_ticks[0]),
        "effects": build_chart(forecast.grid, future_ticks, [guide, *reversed(lines)]),
    }
