"""Renders the templates, which escape all text, including series and model names."""

from functools import cache, partial
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from plumecast._support.files import PathLike, atomic
from plumecast.errors import InputError
from plumecast.report import tables
from plumecast.report.content import BacktestContent, Reportable
from plumecast.report.curves import build_curves
from plumecast.report.fan_charts import build_fan_charts
from plumecast.risk.forecast import Forecast

if TYPE_CHECKING:
    import jinja2

NUMBER_FORMATS = {
    "loss": "#.3g",
    "percent": ".0%",
    "fraction": ".2%",
    "change": "+.1%",
    "count": ",",
    "rounded": ",.0f",
    "seconds": ",.1f",
}


def write_report(
    path: PathLike,
    backtest: Reportable | None = None,
    forecast: Forecast | None = None,
    *,
    series: Any = None,
    title: str | None = None,
) -> None:
    """Write an HTML page about the result of `plumecast.backtest`, a `forecast`, or both.

    `series` names the ids to chart first. Of large data, only some series are charted.
    """
    if backtest is None and forecast is None:
        raise InputError("A report needs a backtest, a forecast or both.")
    content = backtest.to_report_content() if backtest else None
    requested = [] if series is None else np.atleast_1d(series).astype(str).tolist()
    charts = build_fan_charts(content, forecast, requested)
    write_page(
        path,
        "page.html",
        **(_build_context(content) if content else {}),
        title=title or ("Forecast" if forecast else "Backtest"),
        forecast=forecast,
        worst=tables.build_worst_rows(content) if content else [],
        charted=[chart["name"] for chart in charts["series"]],
        data=charts | {"curves": build_curves(content) if content else {}},
    )


def write_page(path: PathLike, template: str, **context: Any) -> None:
    """Render `template`, which extends base.html and so needs `title` and `data`."""
    version = metadata.version("plumecast")
    page = _create_environment().get_template(template).render(context, version=version)
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def render_notebook_summary(backtest: BacktestContent) -> str:
    """Return the verdict and the score tables as HTML without scripts."""
    return _create_environment().get_template("notebook.html").render(**_build_context(backtest))


def _build_context(backtest: BacktestContent) -> dict[str, Any]:
    ranks = backtest.models[backtest.best].rank_counts
    tenth = len(ranks) // 10
    return {
        "backtest": backtest,
        "scored_count": len(backtest.models[backtest.best].by_series),
        "first_cutoff": backtest.grid.format_tick(backtest.cutoffs[0]),
        "models": tables.build_model_rows(backtest),
        "setups": tables.build_setup_rows(backtest),
        "comparisons": tables.build_comparisons(backtest),
        "below": ranks[:tenth].sum() / ranks.sum(),
        "above": ranks[-tenth:].sum() / ranks.sum(),
    }


@cache
def _create_environment() -> jinja2.Environment:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("plumecast.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    for name, style in NUMBER_FORMATS.items():
        templates.filters[name] = partial(_format_number, style=style)
    return templates


def _format_number(value: float, style: str) -> str:
    if not np.isfinite(value):
        return "–"
    large = style.endswith("g") and abs(value) >= 99.5
    return format(value, ",.0f" if large else style).replace("-", "−")
