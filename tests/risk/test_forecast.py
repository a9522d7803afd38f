import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import plumecast as pc
from tests.risk.factories import build_forecast, build_unit_paths, draw_random_walks
from tests.synthetic import long_frame, seasonal


def render_axes(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return figure.axes


def get_lines(axes):
    return {line.get_label(): line.get_ydata() for line in axes.lines}


def test_frames_hold_exact_quantiles_and_every_path():
    forecast = build_forecast(np.arange(101)[:, None, None] + [[0, 1000], [2000, 3000]])
    frame = forecast.to_frame()
    assert list(frame)[:4] == ["unique_id", "ds", "m", "m-mean"]
    assert frame.iloc[2, :2].tolist() == ["s1", pd.Timestamp("2024-01-01")]
    assert frame.iloc[2, 2:].tolist() == pytest.approx([2050, 2050, 2010, 2090, 2002.5, 2097.5])
    assert list(forecast.to_frame(quantiles=0.995))[4:] == ["m-q-99.5"]
    paths = forecast.paths_frame().set_index(["sample", "unique_id", "ds"])["m"]
    assert paths[7, "s0", pd.Timestamp("2024-01-01 01:00")] == 1007


@pytest.mark.parametrize("arguments", [{"level": 0.8}, {"level": "80"}, {"quantiles": [95]}])
def test_probabilities_and_percentages_are_not_confused(arguments):
    with pytest.raises(pc.InputError, match="such as"):
        build_forecast(build_unit_paths(2)).to_frame(**arguments)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_results_have_the_frame_type_of_the_input(library):
    convert = pytest.importorskip("polars").from_arrow if library == "polars" else pa.table
    data = convert(pa.table(long_frame(seasonal(steps=120))))
    forecast = pc.Forecaster(24, "seasonal_naive").fit(data[:-3]).predict(samples=20)
    limits = convert(pa.table({"unique_id": ["s001", "s000"], "limit": [1e9, 0]}))
    probabilities = forecast.probability(above=limits)
    assert np.asarray(probabilities["probability"]).tolist() == [1, 0]
    for frame in (
        probabilities,
        forecast.select("s000").aggregate(freq="D").to_frame(),
        forecast.paths_frame(),
        forecast.total().to_frame(),
        forecast.peak().timing(),
        forecast.scenarios(3).to_frame(),
        forecast.score(data),
    ):
        assert type(frame) is type(data)


def test_names_stay_text_in_charts_and_notebooks():
    names = ["$\\frac{ 5$", "<script>x</script>"]
    forecast = replace(build_forecast(draw_random_walks(20, 2, 6), ids=names), name="<i>")
    assert [axes.get_title("left") for axes in render_axes(forecast.total().plot())] == names
    for page in (forecast._repr_html_(), forecast.peak()._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
        assert "<i>" not in page


def test_a_chart_shows_local_times_history_and_the_forecast_before():
    before = build_forecast(draw_random_walks(20, 2, 24), tz="Asia/Kolkata")
    after = replace(before, paths=before.paths + 5).select("s1")
    (axes,) = render_axes(after.plot(before=before))
    lines = get_lines(axes)
    np.testing.assert_allclose(lines["median"] - lines["median before"], 5)
    assert len(lines["history"]) == 72
    assert not any(":30" in label.get_text() for label in axes.get_xticklabels())
    with pytest.raises(pc.InputError, match="different time type"):
        after.plot(before=build_forecast(build_unit_paths(2, 2), start=1))


def test_one_step_has_a_visible_interval_and_integer_ticks():
    (axes,) = render_axes(
        build_forecast(draw_random_walks(20, 1, 1), start=4, history_steps=3).plot()
    )
    assert axes.collections[0].get_linewidth()[0] > 0
    assert (axes.get_xticks() % 1 == 0).all()


def test_a_chart_limits_and_reports_its_series_count():
    forecast = build_forecast(build_unit_paths(2, 61), history_steps=3)
    figure = forecast.plot()
    assert len(figure.axes) == 12
    assert figure.legends[0].get_title().get_text() == "12 of 61 series"
    with pytest.raises(pc.InputError, match="maximum is 60"):
        forecast.plot(forecast.ids)


def as_polars(table):
    return pytest.importorskip("polars").from_arrow(table)


@pytest.mark.parametrize("convert", [pa.Table.to_pandas, pa.table, as_polars])
@pytest.mark.parametrize(
    "times", [pa.date32(), pa.timestamp("ns"), pa.timestamp("ms"), pa.timestamp("ns", "Asia/Tokyo")]
)
def test_results_have_the_time_type_of_the_history(convert, times, tmp_path):
    table = pa.table(long_frame(seasonal(steps=60), freq="D"))
    data = convert(table.set_column(1, "ds", table["ds"].cast(times)))
    model = pc.Forecaster(7, "seasonal_naive")
    model.fit(data).predict(samples=20).save(tmp_path / "forecast")
    predicted = pc.load_forecast(tmp_path / "forecast").to_frame()
    backtested = pc.backtest(model, data, windows=1).forecasts
    for frame, column in [(predicted, "ds"), (backtested, "ds"), (backtested, "cutoff")]:
        assert pa.table(frame)[column].type == pa.table(data)["ds"].type
    assert pa.table(backtested)["ds"][-1] == pa.table(data)["ds"][-1]


def test_times_that_the_historys_type_cannot_hold_are_kept():
    history = long_frame(seasonal(steps=30), freq="YS", start="2231-01-01")
    model = pc.Forecaster(5, "seasonal_naive").fit(history.astype({"ds": "datetime64[ns]"}))
    assert model.predict().to_frame()["ds"].max().year == 2265


def test_categorical_polars_ids_join_with_the_history():
    polars = pytest.importorskip("polars")
    data = polars.from_pandas(long_frame(seasonal(steps=60)).astype({"unique_id": "category"}))
    backtested = pc.backtest("seasonal_naive", data, windows=1, horizon=7)
    assert len(backtested.forecasts.join(data, on=["unique_id", "ds"])) == 14
    assert len(backtested.scores) == 1


def test_a_lone_polars_column_gives_a_polars_frame():
    polars = pytest.importorskip("polars")
    forecast = pc.Forecaster(7, "seasonal_naive").fit(polars.Series("y", range(40))).predict()
    assert isinstance(forecast.to_frame(), polars.DataFrame)
