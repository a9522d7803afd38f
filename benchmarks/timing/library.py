"""Every feature through Python, and every model."""

from dataclasses import replace
from functools import partial

import plumecast as pc
from plumecast.models import REGISTRY
from timing import inputs
from timing.cases import AXES, SMALL, USUAL, Work, feature
from timing.inputs import UPDATES, Size

DATA = ("series", "length", "columns")
PATHS = ("series", "horizon", "paths")
# Quick features need more than the usual series before their fixed costs stop hiding their growth.
MANY = replace(USUAL, series=1000)
FEW = replace(USUAL, series=10)
PLANNED = replace(MANY, length=100, columns=0)
MONITORED = replace(MANY, length=300, columns=0)
WINDOWS = 4
HIERARCHY_LEVELS = ["store", "item", "brand", ["store", "brand"]]
METRICS = ["mase", "rmsse", "wape", "bias"]


@feature("read-csv", DATA, MANY)
def read_csv(size: Size) -> Work:
    return partial(pc.read, inputs.ensure_data_file(size))


@feature("read-parquet", DATA, MANY)
def read_parquet(size: Size) -> Work:
    return partial(pc.read, inputs.ensure_data_file(size, "parquet"))


@feature("fit", (*DATA, "horizon"))
def fit(size: Size) -> Work:
    model = pc.Forecaster(size.horizon, device="cpu")
    return partial(model.fit, inputs.generate_history(size), known=size.known, max_steps=UPDATES)


@feature("update", ["series"])
def update(size: Size) -> Work:
    model, data = pc.Forecaster(size.horizon, device="cpu"), inputs.generate_history(size)
    model.fit(data, known=size.known, max_steps=UPDATES)
    return partial(model.update, data, max_steps=UPDATES)


@feature("predict")
def predict(size: Size) -> Work:
    history, future = inputs.generate_history_and_future(size)
    model = inputs.load_model(size)
    return partial(model.predict, history, future if size.columns else None, size.paths)


@feature("no-fit")
def predict_without_fit(size: Size) -> Work:
    history, future = inputs.generate_history_and_future(size)
    model = pc.Forecaster(size.horizon, device="cpu")
    return partial(model.predict, history, future if size.columns else None, size.paths)


@feature("explain", ("series", "horizon", "columns"), FEW)
def explain(size: Size) -> Work:
    history, future = inputs.generate_history_and_future(size)
    model = inputs.load_model(size)
    return lambda: model.explain(history, future if size.columns else None, size.paths).to_frame()


@feature("anomalies", ("series", "length"), replace(FEW, columns=0))
def detect_anomalies(size: Size) -> Work:
    model = pc.Forecaster(size.horizon, device="cpu")
    return partial(model.detect_anomalies, inputs.generate_history(size), samples=size.paths)


@feature("what-if", usual=FEW)
def what_if(size: Size) -> Work:
    """Every series' first value is known, and so is the total of all."""
    run_predict = predict(size)
    usual = run_predict()
    first = usual.to_frame().groupby("unique_id").head(1).rename(columns={"plume": "y"})
    known = pc.Values(first[["unique_id", "ds", "y"]])
    return partial(run_predict, given=[known, pc.Total(1.02 * usual.mean().sum())])


@feature("impute", ("series", "length", "paths"), replace(FEW, columns=0))
def impute(size: Size) -> Work:
    model = pc.Forecaster(size.horizon, device="cpu")
    return partial(model.impute, inputs.generate_gaps(size), size.paths, max_steps=UPDATES)


@feature("impute-default", [], replace(FEW, columns=0), small=None)
def impute_with_default_budget(size: Size) -> Work:
    return partial(impute(size), max_steps=None)


@feature("generate", ("series", "length"), replace(FEW, length=240, columns=0))
def generate(size: Size) -> Work:
    model = inputs.load_model(size)
    return partial(model.generate, size.series, size.length, history=inputs.generate_history(size))


def score(name: str, size: Size) -> Work:
    return partial(getattr(pc.metrics, name), *inputs.generate_paths_and_truth(size))


feature("crps", PATHS, MANY)(partial(score, "crps"))
feature("scorecard", PATHS, MANY)(partial(score, "summary"))
feature("energy-score", PATHS)(partial(score, "energy_score"))
feature("variogram-score", PATHS, FEW)(partial(score, "variogram_score"))


@feature("quantiles", PATHS, replace(MANY, length=100))
def quantiles(size: Size) -> Work:
    return inputs.generate_forecast(size).to_frame


@feature("risk", PATHS, replace(MANY, length=100))
def risk(size: Size) -> Work:
    forecast = inputs.generate_forecast(size)
    return lambda: (
        forecast.total().to_frame(),
        forecast.peak().to_frame(),
        forecast.probability(above=30, running=2),
        forecast.aggregate().to_frame(),
    )


@feature("orders", PATHS, PLANNED)
def compute_orders(size: Size) -> Work:
    forecast = inputs.generate_forecast(size)
    inventory = inputs.generate_inventory(forecast)
    return partial(forecast.get_order_quantities, inventory, fill_rate=0.95, case_pack=6)


@feature("hierarchy", PATHS, PLANNED, small=replace(SMALL, series=20))
def build_hierarchy_table(size: Size) -> Work:
    forecast = inputs.generate_forecast(size)
    options = {"mapping": inputs.generate_mapping(forecast), "weights": "price"}
    return lambda: forecast.aggregate_levels(HIERARCHY_LEVELS, **options).to_frame()


@feature("reconcile", PATHS, PLANNED, small=replace(SMALL, series=20))
def reconcile(size: Size) -> Work:
    bottom = inputs.generate_forecast(size)
    mapping = inputs.generate_mapping(bottom)
    upper = inputs.generate_upper_forecasts(size, mapping)
    return lambda: pc.reconcile(bottom, upper, by=inputs.UPPER_LEVELS, mapping=mapping).to_frame()


@feature("monitor", ("series", "length"), MONITORED)
def monitor(size: Size) -> Work:
    archive, now = inputs.ensure_archive(size)
    actuals = inputs.generate_history(size)
    return lambda: pc.monitor(archive, actuals, now=now).report("monitoring.html")


@feature("scenarios", PATHS)
def scenarios(size: Size) -> Work:
    return partial(inputs.generate_forecast(size).scenarios, 10)


@feature("plot", PATHS, FEW, imports=["plumecast.risk.plot"])
def plot(size: Size) -> Work:
    forecast = inputs.generate_forecast(size)
    return lambda: forecast.plot().savefig("plot.png")


@feature("backtest", usual=replace(USUAL, series=30, length=1500))
def backtest(size: Size) -> Work:
    model = pc.Forecaster(size.horizon, inputs.build_plume(), device="cpu")
    options = {"samples": size.paths, "known": size.known, "max_steps": UPDATES}
    return partial(pc.backtest, model, inputs.generate_history(size), WINDOWS, **options)


@feature("compare", PATHS, replace(USUAL, length=500, columns=0))
def compare(size: Size) -> Work:
    """Two models that cost almost nothing, so that scoring and the ensemble are what is timed."""
    models = {f"season {n}": pc.models.SeasonalNaive(n) for n in (1, inputs.SEASONS[size.freq])}
    history = inputs.generate_history(replace(size, length=size.length + WINDOWS * size.horizon))
    options = {"horizon": size.horizon, "samples": size.paths, "metrics": METRICS}
    return partial(pc.backtest, models, history, WINDOWS, ensemble=True, baseline=False, **options)


@feature("report", ("series", "length", "horizon"), replace(USUAL, length=1500))
def report(size: Size) -> Work:
    model = pc.Forecaster(size.horizon, "seasonal_naive")
    return partial(pc.backtest(model, inputs.generate_history(size), WINDOWS).report, "report.html")


@feature("save", ("horizon", "columns"))
def save(size: Size) -> Work:
    return partial(inputs.load_model(size).save, "saved.plume")


@feature("load", ("horizon", "columns"))
def load(size: Size) -> Work:
    return partial(pc.load, inputs.ensure_model_file(size), "cpu")


# Sampling costs the published models hundreds of times what it costs plume.
MODEL_SMALL = Size(series=1, length=200, horizon=6, paths=4, columns=0)
MODEL_USUAL = Size(series=4, length=600, horizon=12, paths=10, columns=1)
MODEL_SAMPLED = replace(MODEL_USUAL, paths=25, columns=0)


def prepare_model(name: str, size: Size) -> Work:
    """One update of each stage with default settings, and one forecast."""
    history, future = inputs.generate_history_and_future(size)
    model = pc.Forecaster(size.horizon, name, device="cpu")
    known = size.known if REGISTRY[name].model.supports.known else None
    return lambda: model.fit(history, known=known, max_steps=1).predict(None, future, size.paths)


def sample(name: str, size: Size) -> Work:
    """The forecast alone, whose growth the fit would hide."""
    model = pc.Forecaster(size.horizon, name, device="cpu").fit(
        inputs.generate_history(size), max_steps=1
    )
    return partial(model.predict, samples=size.paths)


def fit_refiner(size: Size) -> "pc.Forecaster":
    model = pc.Forecaster(size.horizon, "tsdiff", device="cpu")
    return model.fit(inputs.generate_history(size), max_steps=1)


@feature("refine", ["series"], MODEL_SAMPLED, small=MODEL_SMALL)
def refine(size: Size) -> Work:
    return partial(fit_refiner(size).refine, inputs.generate_forecast(size))


for name, entry in REGISTRY.items():
    if entry.model.extra:
        continue
    axes = [axis for axis in AXES if axis != "columns" or entry.model.supports.known]
    feature(f"model-{name}", axes, MODEL_USUAL, small=MODEL_SMALL)(partial(prepare_model, name))
    feature(f"sample-{name}", PATHS, MODEL_SAMPLED, small=None)(partial(sample, name))
