"""The command line. Each case is a whole process, imports included."""

from dataclasses import replace

import pandas as pd

from timing import inputs
from timing.cases import SMALL, USUAL, Work, command, feature
from timing.inputs import UPDATES, Size
from timing.library import FEW, METRICS, MODEL_SAMPLED, MONITORED, PLANNED, WINDOWS, fit_refiner


def build_fit_arguments(size: Size, max_steps: int = UPDATES) -> list[object]:
    known = ["--known", *size.known] if size.columns else []
    data = inputs.ensure_data_file(size)
    return [data, "--horizon", size.horizon, *known, "--max-steps", max_steps, "-q"]


@feature("cli-inspect", ["series"])
def inspect(size: Size) -> Work:
    return command("inspect", inputs.ensure_data_file(size))


@feature("cli-fit", [])
def fit(size: Size) -> Work:
    return command("fit", *build_fit_arguments(size), "-o", "out.plume")


@feature("cli-forecast", ["series"])
def forecast(size: Size) -> Work:
    return command("forecast", *build_fit_arguments(size), "--samples", size.paths, "-o", "out.csv")


@feature("cli-no-fit", ["series"])
def forecast_without_fit(size: Size) -> Work:
    arguments = build_fit_arguments(size, max_steps=0)
    return command("forecast", *arguments, "--samples", size.paths, "-o", "out.csv")


@feature("cli-explain", [], FEW)
def explain(size: Size) -> Work:
    files = inputs.ensure_model_file(size), inputs.ensure_data_file(size)
    return command("explain", *files, "-o", "out.csv", "-q")


@feature("cli-anomalies", [], replace(FEW, columns=0))
def detect_anomalies(size: Size) -> Work:
    return command("anomalies", inputs.ensure_data_file(size), "-o", "out.csv", "-q")


@feature("cli-predict", ["series"])
def predict(size: Size) -> Work:
    files = inputs.ensure_model_file(size), inputs.ensure_data_file(size)
    return command("predict", *files, "--samples", size.paths, "-o", "out.csv", "-q")


@feature("cli-paths", ["paths"], FEW, small=None)
def paths(size: Size) -> Work:
    return [*predict(size), "--paths", "paths.csv"]


@feature("cli-what-if", [], FEW, small=None)
def what_if(size: Size) -> Work:
    total = inputs.generate_history(size)["y"].mean() * size.series * size.horizon
    return [*predict(size), "--total", total]


@feature("cli-update", [], small=None)
def update(size: Size) -> Work:
    files = inputs.ensure_model_file(size), inputs.ensure_data_file(size)
    return command("update", *files, "--max-steps", UPDATES, "-o", "out.plume", "-q")


@feature("cli-impute", [], replace(FEW, columns=0), small=None)
def impute(size: Size) -> Work:
    inputs.generate_gaps(size).to_csv("gaps.csv", index=False)
    return command("impute", "gaps.csv", "--max-steps", UPDATES, "-o", "out.csv", "-q")


@feature("cli-generate", [], replace(FEW, length=240, columns=0), small=None)
def generate(size: Size) -> Work:
    files = inputs.ensure_model_file(size), inputs.ensure_data_file(size)
    shape = ["--count", size.series, "--length", size.length]
    return command("generate", *files, *shape, "-o", "out.csv", "-q")


@feature("cli-refine", [], MODEL_SAMPLED, small=None)
def refine(size: Size) -> Work:
    fit_refiner(size).save("refiner.plume")
    inputs.generate_forecast(size).save("out.forecast")
    files = "refiner.plume", inputs.ensure_data_file(size), "out.forecast"
    return command("refine", *files, "-o", "out.csv", "-q")


@feature("cli-risk", [], PLANNED)
def risk(size: Size) -> Work:
    inputs.generate_forecast(size).save("out.forecast")
    return command("risk", "out.forecast", "--total", "-o", "out.csv")


@feature("cli-orders", [], PLANNED)
def compute_orders(size: Size) -> Work:
    forecast = inputs.generate_forecast(size)
    forecast.save("out.forecast")
    inputs.generate_inventory(forecast).to_csv("stock.csv", index=False)
    options = ["--inventory", "stock.csv", "--fill-rate", 0.95, "--case-pack", 6]
    return command("order", "out.forecast", *options, "-o", "out.csv")


def save_forecast_and_mapping(size: Size) -> pd.DataFrame:
    forecast = inputs.generate_forecast(size)
    forecast.save("out.forecast")
    mapping = inputs.generate_mapping(forecast)
    mapping.to_csv("keys.csv", index=False)
    return mapping


@feature("cli-hierarchy", [], PLANNED, small=replace(SMALL, series=20))
def build_hierarchy_table(size: Size) -> Work:
    save_forecast_and_mapping(size)
    options = ["--by", "store", "item", "brand", "store,brand", "--weights", "price"]
    return command("hierarchy", "out.forecast", *options, "--mapping", "keys.csv", "-o", "out.csv")


@feature("cli-reconcile", [], PLANNED, small=replace(SMALL, series=20))
def reconcile(size: Size) -> Work:
    files = [f"{level}.forecast" for level in inputs.UPPER_LEVELS]
    upper = inputs.generate_upper_forecasts(size, save_forecast_and_mapping(size))
    for forecast, path in zip(upper, files, strict=True):
        forecast.save(path)
    options = ["--by", *inputs.UPPER_LEVELS, "--mapping", "keys.csv"]
    return command("reconcile", "out.forecast", *files, *options, "-o", "out.csv")


@feature("cli-monitor", [], MONITORED)
def monitor(size: Size) -> Work:
    archive, now = inputs.ensure_archive(size)
    options = ["--now", now.isoformat(), "--report", "monitoring.html", "-q"]
    return command("monitor", archive, inputs.ensure_data_file(size), *options)


@feature("cli-compare", [], replace(USUAL, length=596, columns=0), small=None)
def compare(size: Size) -> Work:
    """plume without training, against seasonal naive."""
    options = ["--windows", WINDOWS, "--metrics", *METRICS]
    return command("backtest", *build_fit_arguments(size, max_steps=0), *options)


@feature("cli-backtest", [], replace(USUAL, series=30, length=1500), small=None)
def backtest(size: Size) -> Work:
    return command(
        "backtest", *build_fit_arguments(size), "--windows", WINDOWS, "--report", "report.html"
    )
