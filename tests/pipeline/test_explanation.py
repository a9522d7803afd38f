"""`explain` against effects that are known: exactly with test models, and roughly with plume."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import plumecast as pc
from benchmarks import explanation as benchmark
from plumecast.pipeline.explanation.attribution import divide_interactions
from plumecast.pipeline.explanation.baseline import fit_local_lines
from plumecast.report import write_explanation_report
from tests.browser import needs_chromium, run_in_browser
from tests.probe import REQUESTS, Probe
from tests.synthetic import long_frame

HORIZON, DAYS = 7, 100
STEPS = np.arange(DAYS + HORIZON)
NAME = 'b</script><img src=x onerror="document.title=1">'


def build_frame(ids=("a", NAME), **columns):
    values = np.where(STEPS < DAYS, 20.0, np.nan) + np.zeros((len(ids), 1))
    return long_frame(values, "D", ids=list(ids), **columns)


@pytest.fixture(scope="module")
def model():
    """Its forecast is the sum of the known columns."""
    price = np.where(STEPS % 5 == 0, 8.0, 10.0) * np.c_[[1, 2]]
    frame = build_frame(price=price, promotion=STEPS % 4 == 0, temperature=STEPS % 10 - 2.0)
    return pc.Forecaster(HORIZON, Probe(spread=1.0)).fit(frame, known=list(frame)[3:])


def test_components_are_the_departures_from_each_series_references(model):
    REQUESTS.clear()
    explanation = model.explain()
    frame = explanation.to_frame()
    assert list(frame)[2:] == ["baseline", "calendar", "price", "promotion", "temperature"]
    assert len(REQUESTS) <= 5
    np.testing.assert_allclose(frame.iloc[:, 2:].sum(axis=1), model.predict().mean().ravel())
    assert explanation.references.set_index("unique_id").loc[NAME].tolist() == [20, 0, 2.5]
    future = STEPS[DAYS:]
    expected = -2 * (future % 5 == 0) * np.c_[[1, 2]], future % 4 == 0, future % 10 - 4.5
    for name, values in zip(list(frame)[4:], expected, strict=True):
        error = explanation.components[name] - values
        assert np.abs(error).max() < 1e-4
    assert explanation.importance["component"].tolist()[:3] == ["temperature", "price", "promotion"]
    assert explanation.importance["importance"].sum() == pytest.approx(1)


def test_a_gap_skips_the_first_steps(model):
    components = model.explain(horizon=3, gap=2).components
    expected = STEPS[DAYS + 2 : DAYS + 5] % 10 - 4.5
    np.testing.assert_allclose(components["temperature"][0], expected, atol=1e-4)


def test_elasticities_of_a_sum(model):
    explanation = model.explain()
    table = explanation.elasticities.query("unique_id == 'a'").set_index("column")
    np.testing.assert_allclose(table["effect_per_unit"], 1, atol=1e-3)
    fraction = (5 * 10 + 2 * 8) / explanation.forecast.select("a").mean().sum()
    assert table["elasticity"].tolist() == pytest.approx(
        [fraction, np.nan, np.nan], 0.02, nan_ok=True
    )


def test_a_given_reference_and_an_ensemble_of_futures(model):
    days = pd.date_range("2024-01-01", periods=DAYS + HORIZON)[DAYS:]
    future = pl.from_pandas(
        pd.concat(
            pd.DataFrame({"ds": days, "price": 10.0, "promotion": 0, "temperature": t, "member": t})
            for t in (1.0, 5.0)
        )
    )
    explanation = model.explain(future=future, reference={"temperature": 0, "price": "9"})
    np.testing.assert_allclose(explanation.totals.iloc[:, 3:], [[7, 0, 21]] * 2, atol=1e-3)


def test_a_categorical_column_is_measured_from_its_usual_value():
    frame = build_frame(deal=np.where(STEPS % 3 == 0, "flyer", "none"))
    model = pc.Forecaster(HORIZON, "plume").fit(frame, known="deal", max_steps=0)
    explanation = model.explain()
    assert explanation.references["deal"].tolist() == ["none", "none"]
    assert explanation.elasticities.empty
    with pytest.raises(pc.InputError, match=r"'deal' must be one of .*flyer.*: got 'radio'"):
        model.explain(reference={"deal": "radio"})


@pytest.mark.parametrize("horizon", [1, 3, 7, 30])
def test_the_calendar_is_the_season_at_any_horizon(horizon):
    week = np.array([-3.0, -1, 0, 1, 2, 6, -5])
    frame = long_frame(50.5 + week[np.arange(DAYS) % 7], "D")
    components = pc.Forecaster(horizon, "seasonal_naive").fit(frame).explain().components
    np.testing.assert_allclose(components["baseline"], 50.5)
    np.testing.assert_allclose(
        components["calendar"][0], week[(DAYS + np.arange(horizon)) % 7], atol=1e-9
    )


def test_the_baseline_follows_a_line_through_missing_steps():
    line = 1e9 + 2.0 * np.arange(40)[None]
    np.testing.assert_allclose(
        fit_local_lines(np.where(line % 14 == 0, np.nan, line), 7), line, rtol=1e-14
    )


def test_interactions_skip_columns_without_an_effect():
    singles = np.array([[3.0, 0], [1, 0], [0, 0]])[:, None]
    departures = np.array([[1, 1], [1, 1], [1, 0]])[:, None]
    effects = divide_interactions(singles, np.array([[2.0, 4]]), departures)
    assert effects[:, 0].tolist() == [[1.5, 2], [0.5, 2], [0, 0]]


def test_plume_recovers_known_effects():
    frame, truth = benchmark.generate_sales(np.random.default_rng(0))
    history, future = frame.dropna(), frame[frame["y"].isna()].drop(columns="y")
    reference = {"price": 10, "temperature": 15}
    explanation = pc.Forecaster(benchmark.HORIZON).explain(history, future, 50, reference=reference)
    for name, values in truth.items():
        assert np.abs(explanation.components[name] - values).mean() < 3.5, name
    prices = explanation.elasticities.query("column == 'price'")
    np.testing.assert_allclose(prices["elasticity"], benchmark.ELASTICITY, atol=0.3)


def test_a_closure_is_in_the_calendar_and_leaves_the_baseline_level():
    days = pd.date_range("2020-01-01", "2023-12-21")
    values = np.random.default_rng(0).normal(100, 2, len(days))
    frame = long_frame(np.where((days.month == 12) & (days.day == 25), 0, values), "D", days[0])
    table = pc.Forecaster(7).explain(frame).to_frame(split_calendar=True)
    np.testing.assert_allclose(table["baseline"], 100, atol=5)
    np.testing.assert_allclose(table["special_days"], [0, 0, 0, -100, 0, 0, 0], atol=12)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"cost": 1}, "'cost' is not a known column. The known columns are: .*price"),
        ({"price": "low"}, "reference of column 'price' must be a number: got 'low'"),
        (10, "reference must be a dict"),
    ],
)
def test_a_bad_reference_raises(model, reference, message):
    with pytest.raises(pc.InputError, match=message):
        model.explain(reference=reference)


def test_a_column_named_like_a_component_raises():
    model = pc.Forecaster(HORIZON, "probe").fit(build_frame(baseline=STEPS), known="baseline")
    with pytest.raises(pc.InputError, match="'baseline' has the name of a component"):
        model.explain()


def test_the_plot_has_a_bar_for_each_effect_and_step(model):
    upper, lower = model.explain().plot("a").axes
    assert [line.get_label() for line in upper.lines] == ["history", "baseline", "mean forecast"]
    assert len(lower.patches) == 4 * HORIZON


def test_a_saved_fan_chart_shows_covariates_and_events(model, tmp_path):
    model.predict().select(NAME).save(tmp_path / "f")
    forecast = pc.load_forecast(tmp_path / "f")
    fan, strip = forecast.plot(covariates="price", events="promotion").axes
    shown = STEPS[-36 - HORIZON :]
    assert strip.lines[0].get_ydata().tolist() == np.where(shown % 5 == 0, 16, 20).tolist()
    assert len(fan.patches) == np.sum(shown % 4 == 0)
    events = {"fair": [("2024-04-11", "2024-04-13"), "2024-04-01 12:00", "2030-01-01"]}
    (fan,) = forecast.plot(events=events).axes
    assert [patch.get_width() for patch in fan.patches] == [3, 1]
    with pytest.raises(pc.InputError, match=r"Event 'fair' must have a time.*'soon'"):
        forecast.plot(events={"fair": "soon"})
    with pytest.raises(pc.InputError, match="'price': this forecast has no known columns"):
        forecast.aggregate().plot(covariates="price")


@needs_chromium
def test_a_browser_shows_the_selected_series_table_and_charts(model, tmp_path):
    write_explanation_report(tmp_path / "r.html", model.explain(), series="a", title="T")
    script = """
    const read = () => [...document.querySelectorAll("[data-row]:not([hidden]) tr:nth-child(3) td")]
      .slice(0, 3).map((cell) => cell.textContent);
    observed.first = read();
    find("#series").value = 1;
    find("#series").dispatchEvent(new Event("change"));
    observed.second = read();
    """
    page, observed = run_in_browser(tmp_path / "r.html", script)
    expected = {"first": ["price", "−4.00", "10"], "second": ["price", "−8.00", "20"]}
    assert observed == {"errors": [], **expected}
    assert (page.title.text, page.select("img")) == ("T", [])
    assert [len(figure.select("polyline")) for figure in page.select("figure")] == [3, 5]
    assert "NaN" not in str(page.select("svg"))


def test_split_calendar_raises_if_a_known_column_would_overwrite_a_component():
    frame = build_frame(season=STEPS % 4 == 0)
    explanation = pc.Forecaster(HORIZON, Probe()).fit(frame, known="season").explain()
    assert list(explanation.to_frame())[2:] == ["baseline", "calendar", "season"]
    with pytest.raises(pc.InputError, match="Known column 'season'"):
        explanation.to_frame(split_calendar=True)
