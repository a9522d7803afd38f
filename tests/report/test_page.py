"""The page's content, as text and as a browser shows it."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup

import plumecast as pc
from plumecast.cli import main
from plumecast.report import write_report
from tests.browser import needs_chromium, run_in_browser
from tests.probe import Probe
from tests.synthetic import long_frame, seasonal

NAME = '</script><img src=x onerror="document.title=1"> {{ 7*7 }}'
MODEL = "<b>mine</b>"


@pytest.fixture(scope="module")
def frame():
    signal = seasonal(3, 300, noise=0)
    # The first series' signal is off by 2, which makes it the worst.
    return long_frame(seasonal(3, 300), ids=[NAME, "b", "c"], signal=signal + np.c_[[2, 0, 0]])


@pytest.fixture(scope="module")
def result(frame):
    models = {MODEL: Probe(spread=0.3), "high": Probe(shift=5.0)}
    return pc.backtest(models, frame, 4, horizon=12, known="signal", samples=50)


def read_page(path):
    page = BeautifulSoup(Path(path).read_text(encoding="utf-8"), "html.parser")
    return page, json.loads(page.select_one("#data").string)


def decode_values(view, line):
    return view["offset"] + np.array(line, dtype=float) * 10.0 ** view["exponent"]


def test_the_page_opens_with_the_verdict_and_needs_no_other_file(result, tmp_path):
    result.report(tmp_path / "r.html", title=NAME)
    page, _ = read_page(tmp_path / "r.html")
    assert page.h1.text == page.select_one("#worst a").text == NAME
    assert page.body.p.strong.text == result.verdict[0].headline
    assert not page.select("[src], link, img, b, [href]:not([href^='#'])")
    assert f"{result.scores['wql'][0]:#.3g}" in page.text


def test_the_page_shows_settings_budgets_metrics_and_weights(frame, tmp_path):
    result = pc.backtest(
        {MODEL: Probe(spread=0.3), "plain": "probe"}, frame, 2, horizon=4, known="signal",
        samples=10, max_steps=7, metrics={NAME: "bias"}, by=[], ensemble=True,
    )  # fmt: skip
    result.report(tmp_path / "r.html")
    page, _ = read_page(tmp_path / "r.html")
    summaries = {" ".join(each.text.split()) for each in page.select("#settings summary")}
    assert {f"{MODEL} (probe): spread=0.3", "plain (probe): default settings"} < summaries
    assert "max_steps=7" in page.select_one("#budget").text
    columns = {row.td.text: row.select("td")[1].text for row in page.select("#budgets tbody tr")}
    assert columns == {MODEL: "signal", "plain": "signal", "seasonal_naive": "none"}
    assert page.select("#metrics th")[1].text == NAME
    assert f"{abs(result.scores[NAME][0]):#.3g}" in page.select_one("#metrics").text
    assert f"{MODEL} " in page.select_one("#ensemble").text
    assert "1 total of all series" in page.text
    assert not page.select("img, b")


def test_a_series_with_negligible_loss_is_not_the_worst(tmp_path):
    values = np.vstack([seasonal(3, 100), np.zeros(100)])
    frame = long_frame(
        values, ids=["a", "b", "bad", "idle"], signal=values + np.c_[[0, 0, 3, 0.001]]
    )
    pc.backtest("probe", frame, 3, horizon=4, known="signal").report(tmp_path / "r.html")
    assert [a.text for a in read_page(tmp_path / "r.html")[0].select("#worst a")][:2] == [
        "bad",
        "idle",
    ]


def test_charts_hold_the_latest_windows_that_do_not_overlap(frame, tmp_path):
    late = frame[(frame["unique_id"] != "b") | (frame["ds"] > frame["ds"][285])]
    result = pc.backtest("seasonal_naive", late, 5, horizon=6, step=3, gap=1, samples=20)
    result.report(tmp_path / "r.html", series="c")
    view = read_page(tmp_path / "r.html")[1]["series"][0]["backtest"]
    forecasts = result.forecasts.query("unique_id == 'c'")
    for (start, lines), cutoff in zip(view["fans"][0], result.cutoffs[::-2], strict=True):
        expected = forecasts[forecasts["cutoff"] == cutoff][
            ["y", "seasonal_naive", "seasonal_naive-hi-95"]
        ]
        shown = decode_values(view, [view["actual"][start : start + 6], lines[0], lines[4]])
        np.testing.assert_allclose(shown.T, expected, atol=0.006)


@pytest.mark.parametrize(("level", "scale"), [(1e12, 1), (0, 1e-9), (0, 0)])
def test_charts_keep_their_detail_at_any_scale(tmp_path, level, scale):
    series = level + scale * seasonal(1, 60)
    dispersed = Probe(spread=1e5 * scale)
    pc.backtest(dispersed, long_frame(series), 9, horizon=1, samples=5).report(tmp_path / "r.html")
    view = read_page(tmp_path / "r.html")[1]["series"][0]["backtest"]
    shown = decode_values(view, view["actual"])
    np.testing.assert_allclose(shown, series[0, -len(shown) :], atol=0.006 * scale, rtol=0)


def test_ten_thousand_series_make_a_small_page(tmp_path):
    result = pc.backtest("probe", long_frame(seasonal(10_000, 12)), 1, horizon=3, samples=4)
    result.report(tmp_path / "r.html", series=["s4321"])
    page, data = read_page(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 200_000
    assert data["series"][0]["name"] == "s4321"
    assert "300 of the 10,000 series" in page.text
    assert len(page.select("#worst a")) == 10


def test_an_unknown_series_raises(result, tmp_path):
    with pytest.raises(pc.InputError, match="no series 'z'"):
        result.report(tmp_path / "r.html", series="z")
    assert not os.listdir(tmp_path)


def test_a_notebook_shows_the_verdict_and_scores_as_text(result):
    shown = BeautifulSoup(result._repr_html_(), "html.parser")
    assert shown.strong.text == result.verdict[0].headline
    assert MODEL in [cell.text for cell in shown.select("td")]
    assert not shown.select("script, b")


@pytest.mark.parametrize(
    ("command", "horizon", "views"),
    [("backtest", 5, {"backtest"}), ("forecast", 5, {"backtest", "forecast"}),
     ("forecast", 99, {"forecast"})],
)  # fmt: skip
def test_commands_write_reports(tmp_path, monkeypatch, command, horizon, views):
    monkeypatch.chdir(tmp_path)
    long_frame(seasonal(1, 80)).to_csv("in.csv", index=False)
    assert main(f"{command} in.csv --horizon {horizon} --model probe --report r.html".split()) == 0
    page, data = read_page("r.html")
    assert data["series"][0].keys() == {"name", *views}
    assert ("has not been tested" in page.text) == ("backtest" not in views)


INTERACTION_SCRIPT = """
const plot = find("#backtest > svg");
const labels = () => [...plot.querySelectorAll("text")].map((text) => text.textContent).join();
const pointer = (type, fraction) => {
  const box = plot.getBoundingClientRect();
  plot.dispatchEvent(new PointerEvent(type, { clientX: box.left + fraction * box.width }));
};
find("#search").value = "no such name";
find("#search").dispatchEvent(new Event("input"));
observed.missing = find("#backtest .legend").textContent;
find("#search").value = "C";
find("#search").dispatchEvent(new Event("input"));
observed.found = [...find("#series").options].map((option) => option.text);
find("#next").click();
observed.next = find("#series").selectedOptions[0].text;
find("#worst a").click();
observed.worst = find("#series").selectedOptions[0].text;
pointer("pointermove", 1);
observed.readout = [...find("#backtest .legend").children].map((entry) => entry.textContent);
observed.initial = labels();
pointer("pointerdown", 0.8);
pointer("pointerup", 0.9);
observed.zoomed = labels();
find("#backtest [title='Show all']").click();
observed.reset = labels();
"""


@needs_chromium
def test_a_browser_draws_selects_and_zooms(frame, result, tmp_path):
    path = tmp_path / "r.html"
    write_report(path, result, pc.Forecaster(12, "seasonal_naive").fit(frame).predict(), title="T")
    page, observed = run_in_browser(path, INTERACTION_SCRIPT)

    assert (observed["errors"], page.title.text, page.select("img, b")) == ([], "T", [])
    assert all(figure.select("polyline") for figure in page.select("figure"))
    assert len(page.select("#backtest polygon")) == 2 * 4
    assert len(page.select("#backtest line[stroke-dasharray]")) == 4
    assert observed["missing"] == "No series matches."
    assert "NaN" not in str(page.select("svg"))
    assert (observed["found"], observed["next"], observed["worst"]) == ([NAME, "c"], NAME, NAME)
    last = frame.iloc[299]
    assert observed["readout"][0] == f"{last['ds']:%Y-%m-%d %H:%M}"
    assert float(observed["readout"][1].removeprefix("actual: ")) == pytest.approx(
        last["y"], abs=0.006
    )
    assert observed["zoomed"] != observed["initial"] == observed["reset"]
