"""The twelve published models and plume, with their defaults, on the same three tasks.

python benchmarks/survey.py run [DATA] RESULTS [--models NAME ...] [--tasks NAME ...] [--store DIR]
python benchmarks/survey.py show RESULTS [--plot FILE]

RESULTS is a directory with a file for each model, so that any row can be rerun alone.
"""

import argparse
import json
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tasks import Task, add_data_argument, read_tasks

import plumecast as pc
from plumecast.reproduction.timing import measure_time

#: One model's scores and costs on each task.
Rows = dict[str, dict[str, float]]
SAMPLES = 30
TASKS = ["ETTh1", "solar_hourly", "gef_load"]
NAIVE = "seasonal_naive"
TITLES = {
    "plume": "plume",
    "timegrad": "TimeGrad",
    "scoregrad": "ScoreGrad",
    "csdi": "CSDI",
    "dspd": "DSPD",
    "cspd": "CSPD",
    "tdstf": "TDSTF",
    "sssd": "SSSD",
    "tsdiff": "TSDiff",
    "tsflow": "TSFlow",
    "timediff": "TimeDiff",
    "d3vae": "D3VAE",
    "diffload": "DiffLoad",
    NAIVE: "Seasonal naive",
}
#: Rows that change a setting of a model, and are run only when they are named.
VARIANTS = {
    "dspd-noise": pc.models.DSPD(prediction="noise"),
    "dspd-data": pc.models.DSPD(prediction="data"),
}


def add_fitting_arguments(parser: argparse.ArgumentParser, tasks: list[str]) -> None:
    add_data_argument(parser)
    text = f"by default {', '.join(tasks)}, as far as there is data for them"
    parser.add_argument("--tasks", nargs="+", default=tasks, help=text)
    parser.add_argument("--store", type=Path, help="a directory in which to keep and reuse models")


def load_cached_model(file: Path, expected: pc.Forecaster) -> pc.Forecaster | None:
    """The model in `file`, unless it was fitted with other settings."""
    cached = pc.load(file) if file.exists() else None
    return cached if cached and cached.settings == expected.settings else None


def fit_model(
    name: str, task: Task, store: Path | None, max_steps: int | None = None
) -> tuple[pc.Forecaster, dict[str, Any]]:
    """Return the fitted model and its fit statistics, from `store` if it is there."""
    file = store and store / f"{name}-{task.name}{f'-{max_steps}' if max_steps else ''}.plume"
    model = pc.models.SeasonalNaive(task.season) if name == NAIVE else VARIANTS.get(name, name)
    forecaster, training = pc.Forecaster(task.horizon, model), task.training
    if file and (cached := load_cached_model(file, forecaster)):
        return cached, json.loads(file.with_suffix(".json").read_text())
    reads_known = pc.models.registry.find_entry(model).model.supports.known
    with measure_time() as cost:
        forecaster.fit(training, known=task.known if reads_known else None, max_steps=max_steps)
    updates = int(forecaster.log.groupby("stage")["step"].max().sum())
    fit_statistics = {"fit": cost.cpu, "updates": updates}
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        forecaster.save(file)
        file.with_suffix(".json").write_text(json.dumps(fit_statistics))
    return forecaster, fit_statistics


def score_model(
    forecaster: pc.Forecaster, task: Task, sampler: Any = "default", every: int = 1
) -> dict[str, float]:
    scorecard, seconds = pc.metrics.Scorecard(), []
    for index, window in islice(enumerate(task.test_windows()), 0, None, every):
        future = window.future if forecaster.summary.known else None
        with measure_time() as cost:
            forecast = forecaster.predict(window.history, future, SAMPLES, index, sampler=sampler)
        scorecard.add(forecast.paths, window.truth)
        seconds.append(cost.cpu)
    return scorecard.result() | {"sampling": float(np.median(seconds))}


def run_models(options: argparse.Namespace) -> None:
    tasks = read_tasks(options.data, options.tasks)
    options.results.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        for name in options.models:
            forecaster, fit_statistics = fit_model(name, task, options.store)
            row = score_model(forecaster, task) | fit_statistics
            print(
                name, task.name, *(f"{key} {value:.4g}" for key, value in row.items()), flush=True
            )
            file = options.results / f"{name}.json"
            rows = json.loads(file.read_text()) if file.exists() else {}
            file.write_text(json.dumps(rows | {task.name: row}, indent=1) + "\n")


def format_table(rows: dict[str, Rows], task: str) -> str:
    lines = [
        f"| {task} | Loss | 80% coverage | CRPS-sum | Fit, s | Sampling, s |",
        "|---|---|---|---|---|---|",
    ]
    for name in sorted((n for n in rows if task in rows[n]), key=lambda n: rows[n][task]["wql"]):
        cells = "{wql:#.3g} | {cover80:.0%} | {across:#.3g} | {fit:.0f} | {sampling:.2g}"
        lines.append(f"| {TITLES.get(name, name)} | {cells.format(**rows[name][task])} |")
    return "\n".join(lines)


def plot_results(rows: dict[str, Rows], tasks: list[str], file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(4 * len(tasks), 5), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        shown = {name: rows[name][task] for name in TITLES if task in rows.get(name, ())}
        naive = shown.pop(NAIVE)["wql"]
        points = {name: (row["sampling"], row["wql"] / naive) for name, row in shown.items()}
        for name, point in points.items():
            is_calibrated = abs(shown[name]["cover80"] - 0.8) <= 0.05
            colour = "tab:orange" if name == "plume" else "tab:blue"
            axes.plot(
                *point, "o", color=colour, markerfacecolor=colour if is_calibrated else "white"
            )
        axes.set(xscale="log", title=task, xlabel=f"CPU seconds for {SAMPLES} paths of each series")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=lambda *_: "")
        seconds = [point[0] for point in points.values()]
        is_wide_range = max(seconds) > 200 * min(seconds)
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide_range else (1, 3)))
        axes.margins(0.35, 0.08)
        axes.grid(alpha=0.25)
        figure.draw_without_rendering()
        label_points(axes, points)
    figure.supylabel("Loss, as a fraction of seasonal naive's", fontsize=10)
    figure.supxlabel(
        "Lower and further left is better. Hollow: the 80% interval covers under 75% or over 85%.",
        fontsize=10,
    )
    figure.savefig(file, dpi=90)


def label_points(axes: Any, points: dict[str, tuple[float, float]]) -> None:
    """Place each label on the side of its point with the fewest overlaps."""
    occupied = [line.get_window_extent() for line in axes.lines]
    sides = [(6, 0, "left"), (-6, 0, "right"), (0, 10, "center"), (0, -11, "center")]
    for name, point in points.items():
        options = [
            axes.annotate(
                TITLES[name],
                point,
                (x, y),
                textcoords="offset points",
                ha=ha,
                va="center",
                fontsize=9,
            )
            for x, y, ha in sides
        ]
        best = min(options, key=lambda text: text.get_window_extent().count_overlaps(occupied))
        occupied.append(best.get_window_extent())
        for text in options:
            text.set_visible(text is best)


def show_results(options: argparse.Namespace) -> None:
    rows = {file.stem: json.loads(file.read_text()) for file in options.results.glob("*.json")}
    tasks = sorted({task for scored in rows.values() for task in scored})
    if not tasks:
        raise SystemExit(f"{options.results} holds no results.")
    print(*(format_table(rows, task) for task in tasks), sep="\n\n")
    if options.plot:
        if without_baseline := [task for task in tasks if task not in rows.get(NAIVE, ())]:
            raise SystemExit(f"The plot needs a run of {NAIVE} on {', '.join(without_baseline)}.")
        plot_results(rows, tasks, options.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    run_parser = commands.add_parser("run", help="fit and score models")
    add_fitting_arguments(run_parser, TASKS)
    run_parser.add_argument("results", type=Path)
    run_parser.add_argument("--models", nargs="+", choices=[*TITLES, *VARIANTS], default=[*TITLES])
    run_parser.set_defaults(command=run_models)
    show_parser = commands.add_parser("show", help="print the tables, and draw the plot")
    show_parser.add_argument("results", type=Path)
    show_parser.add_argument("--plot", type=Path)
    show_parser.set_defaults(command=show_results)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
