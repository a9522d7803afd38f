"""Writes the fixtures of the installed plumecast's file format. All data is synthetic.

    python -m tests.compatibility.write_fixtures [CASE ...]

Each case gets `saved/format-N/CASE/`, with the model, its history, and one array for each query.
Existing directories are skipped, because released fixtures must never change.
"""

import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import torch

import plumecast as pc
from plumecast.models import REGISTRY, Plume, Settings
from plumecast.pretrained import network
from tests.compatibility.queries import (
    ANCHOR_NAME,
    QUERIES,
    SAMPLE_COUNT,
    SAVED_DIRECTORY,
    get_steps_to_end,
    register_anchor,
    run_query,
)
from tests.models.tiny import tiny
from tests.synthetic import long_frame, seasonal


@dataclass(frozen=True)
class Case:
    """`frame` includes the last `horizon` steps of each series, whose targets are removed."""

    settings: Settings
    horizon: int
    frame: pd.DataFrame
    queries: list[str]
    fit_options: dict = field(default_factory=dict)


def make_small_plume(**changes):
    return Plume(
        members=2,
        width=8,
        marginals=replace(Plume.marginals, steps=150),
        denoiser=replace(Plume.denoiser, steps=40),
        **changes,
    )


def make_persistent_noise(rng, series_count, step_count):
    """Autoregressive noise whose shocks are mostly shared, and skewed for the denoiser to learn."""
    noise = rng.exponential(size=step_count) - 1 + 0.5 * rng.normal(size=(series_count, step_count))
    for step in range(1, step_count):
        noise[:, step] += 0.8 * noise[:, step - 1]
    return noise


def make_daily_case():
    """Denoiser, factors, holidays, feedback and all column roles. The horizon spans Christmas."""
    import holidays

    rng, dates = np.random.default_rng(0), pd.date_range("2021-03-01", "2023-12-29")
    shape = (4, len(dates))
    price, visits = rng.normal(size=(2, *shape)).round(1)
    promotion = rng.choice(["none", "flyer", "discount"], shape, p=[0.7, 0.2, 0.1])
    is_holiday = np.isin(dates.date, list(holidays.country_holidays("DE", years=range(2021, 2024))))
    values = 30 + seasonal(*shape, season=7, noise=0) + make_persistent_noise(rng, *shape)
    values += 3 * (promotion == "discount") - 2 * price + np.roll(visits, 1, 1) - 9 * is_holiday
    frame = long_frame(
        values.round(1),
        "D",
        dates[0],
        price=price,
        promotion=promotion,
        visits=visits,
        area=[[1.0], [2.5], [4.0], [3.0]],
        region=[["north"], ["south"], ["north"], ["west"]],
    )
    roles = {"known": ["price", "promotion"], "past": ["visits"], "static": ["area", "region"]}
    queries = [
        name for name in QUERIES if name not in ("paper-sampler", "conditioned", "crossing-totals")
    ]
    return Case(make_small_plume(holidays="DE", dependence="diffusion"), 7, frame, queries, roles)


def make_anchored_case():
    """A registered anchor, groups, two seasons and a time zone, under the Gaussian copula."""
    rng, shape = np.random.default_rng(1), (4, 600)
    temperature, wind = rng.normal(size=(2, *shape)).round(1)
    noise = np.concatenate([make_persistent_noise(rng, 2, shape[1]) for _ in range(2)])
    values = seasonal(*shape, noise=0) + 0.5 * noise + 0.3 * temperature
    frame = long_frame(
        values.round(2),
        start=pd.Timestamp("2024-03-10", tz="Europe/Berlin"),
        temperature=temperature,
        wind=wind,
        site=[["a"], ["a"], ["b"], ["b"]],
    )
    roles = {"known": ["temperature"], "past": ["wind"], "group": "site"}
    queries = ["default", "earlier-origin", "level-breaks", "generated"]
    return Case(
        make_small_plume(anchor=ANCHOR_NAME, dependence="gaussian"), 6, frame, queries, roles
    )


def make_little_data_case():
    """Too few values to train a network. One series is intermittent."""
    rng, step_count = np.random.default_rng(2), 44
    values = [
        (seasonal(1, step_count, season=7)[0] + 0.1 * np.arange(step_count)).round(2),
        rng.poisson(6, step_count),
        rng.poisson(3, step_count) * (rng.random(step_count) < 0.25),
        rng.normal(size=step_count).cumsum().round(2),
    ]
    queries = ["default", "short-horizon", "new-series", "generated"]
    return Case(make_small_plume(), 4, long_frame(values, "D"), queries)


def make_monthly_case():
    """Trained on counts and a discontinued series, with over 16 known and 16 past columns."""
    rng, shape = np.random.default_rng(3), (4, 120)
    known, past = ([f"{role}_{n}" for n in range(17)] for role in ("known", "past"))
    columns = {name: rng.integers(-3, 4, shape).astype(float) for name in known + past}
    values = rng.poisson(seasonal(*shape, season=12) + columns["known_0"])
    values[2] *= rng.random(shape[1]) < 0.3
    values[3, 60:] = 0
    frame = long_frame(values, "MS", "2010-01-01", **columns)
    settings, roles = make_small_plume(dependence="independent"), {"known": known, "past": past}
    return Case(settings, 3, frame, ["default"], roles)


def make_step_number_case():
    """Step numbers instead of dates, a season found in the values, and no columns."""
    frame = long_frame(seasonal(2, 400, season=10).round(2)).assign(ds=np.tile(np.arange(400), 2))
    return Case(make_small_plume(dependence="gaussian"), 3, frame, ["default", "extreme-jumps"])


def make_yearly_case():
    """Little data without a season."""
    values = 50 + np.random.default_rng(4).normal(1, size=(2, 20)).cumsum(axis=1)
    return Case(make_small_plume(), 2, long_frame(values.round(2), "YS", "2000-01-01"), ["default"])


def make_generic_case(name):
    entry = REGISTRY[name]
    supports, price = entry.model.supports, np.cos(np.arange(120)).round(2)
    frame = long_frame(
        (seasonal(3, 120) + price).round(2), price=price, region=[["north"], ["south"], ["north"]]
    )
    roles = {"known": ["price"] * supports.known, "static": ["region"] * supports.static}
    queries = ["default"] + ["paper-sampler"] * supports.paper_sampler
    queries += ["generated"] * supports.synthesis
    return Case(tiny(entry.settings()), 4, frame, queries, roles | {"max_steps": 40})


def make_cases():
    return {
        "plume": make_daily_case(),
        "plume-anchored": make_anchored_case(),
        "plume-little-data": make_little_data_case(),
        "plume-monthly": make_monthly_case(),
        "plume-step-numbers": make_step_number_case(),
        "plume-yearly": make_yearly_case(),
    } | {
        name: make_generic_case(name)
        for name, entry in REGISTRY.items()
        if name != "plume" and not entry.model.extra
    }


def get_format_version():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.plume"
        pc.Forecaster(1, "seasonal_naive").fit(long_frame(seasonal())).save(path)
        with safetensors.safe_open(path, "np") as file:
            return file.metadata()["version"]


def write_case(case, directory):
    history = case.frame.copy()
    history.loc[get_steps_to_end(history) < case.horizon, "y"] = np.nan
    forecaster = pc.Forecaster(case.horizon, case.settings, device="cpu")
    forecaster.fit(history, **case.fit_options)
    results = {name: run_query(name, forecaster, history) for name in case.queries}
    directory.mkdir(parents=True)
    forecaster.save(directory / "model.plume")
    history.to_parquet(directory / "history.parquet", index=False, compression="zstd")
    for name, result in results.items():
        np.save(directory / f"{name}.npy", result)
    # These have key columns, a time zone and components between them.
    if directory.name in ("plume-anchored", "diffload"):
        forecast = forecaster.predict(history, samples=SAMPLE_COUNT)
        forecast.save(directory / "saved.forecast")
        forecast.to_frame(level=[80]).to_parquet(directory / "forecast-frame.parquet")


def write_small_network(path):
    """Random weights, which keep the fixtures small and make every feature affect the result."""
    torch.manual_seed(0)
    small = network.PretrainedNetwork(network.NetworkConfig(32, 1, 1, 16, 48))
    for parameter in small.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    network.save_network(small, path)


def write_fixtures(names):
    register_anchor()
    cases, format_directory = make_cases(), SAVED_DIRECTORY / f"format-{get_format_version()}"
    for name in names or cases:
        if (format_directory / name).exists():
            print(f"{name}: exists, skipped")
        else:
            write_case(cases[name], format_directory / name)
            print(f"{name}: written")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as weights_directory:
        network.SHIPPED_WEIGHTS = Path(weights_directory) / "weights.safetensors"
        write_small_network(network.SHIPPED_WEIGHTS)
        write_fixtures(sys.argv[1:])
