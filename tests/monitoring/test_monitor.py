"""Each failure of a daily job fails its check, and a healthy job passes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import plumecast as pc
from plumecast.cli import main
from plumecast.risk import align_actuals
from tests.browser import needs_chromium, run_in_browser
from tests.monitoring.jobs import (
    DAYS,
    FIRST_RUN,
    NOW,
    build_day_forecast,
    run_job,
    simulate_actuals,
)
from tests.risk.factories import build_forecast
from tests.synthetic import long_frame

NAME = '</script><img src=x onerror="document.title=1">'
FRAME = simulate_actuals(["a", "b", NAME])
DAY = np.tile(np.arange(DAYS), 3)
IS_B = FRAME["unique_id"] == "b"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("archive"), FRAME)


def run(line):
    return main(line.split())


def get_failed(result):
    return {line.partition(":")[0] for line in result.failures}


def test_a_healthy_job_passes_every_check(archive):
    result = pc.monitor(archive, FRAME, now=NOW)
    assert result.passed
    assert result.checks["value"].notna().all()
    assert result.scores["observed"].item() == 14 * 3 * 3
    assert (len(result.by_time), len(result.by_lead)) == (DAYS - FIRST_RUN, 3)


def test_the_true_distribution_has_its_theoretical_scores(tmp_path):
    frame = simulate_actuals([f"s{n}" for n in range(500)])
    scores = pc.monitor(run_job(tmp_path, frame, [DAYS - 3]), frame, now=NOW).scores.iloc[0]
    # The errors of seasonal naive have twice the variance of the noise.
    assert scores["loss_ratio"] == pytest.approx(2**-0.5, abs=0.04)
    assert scores["cover80"] == pytest.approx(0.8, abs=0.03)


def test_scores_equal_those_of_the_paths(tmp_path):
    forecast = build_day_forecast(FRAME, DAYS - 3, shift=1)
    scores = pc.monitor(run_job(tmp_path, FRAME, [DAYS - 3], shift=1), FRAME, now=NOW).scores
    truth = align_actuals(forecast, FRAME)
    assert scores["loss"].item() == pytest.approx(forecast.score(FRAME)["wql"].item(), rel=0.01)
    assert scores["bias"].item() == pytest.approx(forecast.mean().sum() / truth.sum() - 1)


@pytest.mark.parametrize(
    ("actuals", "expected"),
    [
        (FRAME[DAY < DAYS - 3], {"feed"}),
        (FRAME.assign(y=FRAME["y"].where(DAY < DAYS - 3)), {"feed"}),
        (FRAME[~IS_B | (DAY < DAYS - 3)], {"series"}),
        (FRAME[~IS_B], {"series"}),
        (FRAME.assign(y=FRAME["y"].where(~IS_B | (DAY < DAYS - 5), 100)), {"series"}),
        (FRAME.assign(y=FRAME["y"] * np.where(DAY < 66, 1, 1.2)), {"bias", "coverage", "drift"}),
        (FRAME.assign(y=FRAME["y"] * np.where(DAY < DAYS - 1, 1, 1000)), {"bias", "drift"}),
        (FRAME.assign(y=0.0), {"bias", "coverage"}),
    ],
    ids=["no rows", "empty rows", "one stops", "one absent", "frozen", "shift", "units", "zeros"],
)  # fmt: skip
def test_a_fault_in_the_actuals_fails_its_checks(archive, actuals, expected):
    assert get_failed(pc.monitor(archive, actuals, now=NOW)) == expected


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"days": range(DAYS - 10, DAYS - 2)}, {"job"}),
        ({"days": range(20, 22)}, {"job"}),
        ({"days": range(DAYS - 16, DAYS), "spread": 0.2}, {"coverage"}),
        ({"days": range(DAYS - 16, DAYS), "spread": 20}, {"loss"}),
        ({"days": [DAYS]}, set()),
    ],
    ids=["stopped", "stopped long ago", "too narrow", "too wide", "first run"],
)
def test_a_fault_in_the_job_fails_its_check(tmp_path, job, expected):
    result = pc.monitor(run_job(tmp_path / "a", FRAME, **job), FRAME, now=NOW)
    assert get_failed(result) == expected
    result.report(tmp_path / "r.html")


def test_now_is_by_default_the_clock_and_hides_what_is_later(archive):
    assert get_failed(pc.monitor(archive, FRAME)) == {"feed"}
    corrupted = FRAME.assign(y=FRAME["y"].where(DAY <= 70, 0))
    assert pc.monitor(archive, corrupted, now=FRAME["ds"][70]).passed


def test_a_given_limit_applies_as_it_is(archive):
    result = pc.monitor(archive, FRAME, now=NOW, max_loss_ratio=0.5, min_coverage=0.99, window=5)
    assert get_failed(result) == {"loss", "coverage"}
    assert result.scores["observed"].item() == 5 * 3 * 3


def test_the_series_that_went_wrong_comes_first_in_the_actuals_frame_type(archive):
    actuals = pl.from_pandas(FRAME.assign(y=FRAME["y"] + 8 * IS_B))
    assert pc.monitor(archive, actuals, now=NOW).by_series["unique_id"][0] == "b"


@pytest.mark.parametrize(
    ("freq", "tz", "start", "now"),
    [
        ("B", None, "2024-03-06", "2024-03-11 06:00"),
        ("MS", None, "2024-01-01", "2024-05-20"),
        ("W", None, "2024-01-07", "2024-01-25"),
        ("h", "Europe/Berlin", "2024-10-27 01:00", "2024-10-27 03:30"),
        ("h", None, 100, None),
    ],
)
def test_delays_count_steps_of_the_grid(tmp_path, freq, tz, start, now):
    forecast = build_forecast(np.full((2, 1, 3), 2.0), start, freq, tz)
    pc.ForecastArchive(tmp_path).append(forecast)
    actuals = pd.DataFrame({"unique_id": "s0", "ds": forecast.times[0], "y": [1.0, 2.0, 3.0]})
    result = pc.monitor(tmp_path, actuals, now=now)
    assert result.by_time["ds"].tolist() == actuals["ds"].tolist()
    assert result.by_time["bias"].tolist() == pytest.approx([1, 0, -1 / 3])
    assert result.checks["value"][0] == {"MS": 2, "W": 0}.get(freq, now is not None)


@pytest.mark.parametrize(
    ("actuals", "options", "message"),
    [
        (FRAME.assign(unique_id=FRAME["unique_id"] + "x"), {}, "'unique_id' .* has .*ax"),
        (FRAME.assign(ds=FRAME["ds"] + pd.Timedelta("9h")), {}, "between the times in column 'ds'"),
        (FRAME.assign(y=FRAME["y"].astype(object).where(DAY != 5, "n/a!")), {}, "'y'.*n/a!"),
        (FRAME, {"min_coverage": 80}, "min_coverage must be a fraction from 0 to 1: got 80"),
        (FRAME, {"max_bias": "5%"}, "max_bias must be a number of at least 0: got '5%'"),
        (FRAME, {"now": "soon"}, "now must be a time .*'soon'"),
        (FRAME, {"now": "2020-01-01"}, "now=2020-01-01 precedes"),
    ],
)  # fmt: skip
def test_bad_input_raises(archive, actuals, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.monitor(archive, actuals, **options)


def test_commands_archive_and_monitor_a_file_with_its_own_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"unique_id": "store", "ds": "day", "y": "sales"}
    frame = long_frame(np.full((2, 40), 5.0), "D", ids=["007", "012"]).rename(columns=names)
    frame.to_csv("in.csv", index=False, sep=";", date_format="%d.%m.%Y")
    assert run("fit in.csv --horizon 2 --model seasonal_naive -o m.plume") == 0
    predict = "predict m.plume in.csv --origin 2024-02-07 --archive a --report r.html -o out.csv"
    assert run(predict) == 0
    assert "Forecast of in.csv" in (tmp_path / "r.html").read_text()
    capsys.readouterr()
    assert run("monitor a in.csv --now 2024-02-10 --by-series s.csv -q") == 0
    assert capsys.readouterr() == ("", "")
    assert pd.read_csv("s.csv", dtype=str)["unique_id"].tolist() == ["007", "012"]
    assert run("monitor a in.csv --now 2024-02-20 -q") == 3
    assert capsys.readouterr().err.startswith("feed: The latest actual is at 2024-02-09, 11 steps")


def test_the_command_does_not_import_pytorch(archive, tmp_path):
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    script = (
        "import sys; from plumecast.cli import main; status = main(sys.argv[1:]);"
        "assert 'torch' not in sys.modules; sys.exit(status)"
    )
    arguments = ["monitor", archive.directory, "in.csv", "--report", "r.html"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stderr) == (3, b"")
    assert done.stdout.startswith(b"FAILED  feed")


@needs_chromium
def test_a_browser_draws_the_page_and_selects_a_series(archive, tmp_path):
    pc.monitor(archive, FRAME[~IS_B | (DAY < 70)], now=NOW).report(tmp_path / "r.html", title="T")
    script = """
    observed.first = find("#series").selectedOptions[0].text;
    const before = find("#latest > svg").innerHTML;
    find("#worst tr:last-child a").click();
    observed.changed = before !== find("#latest > svg").innerHTML;
    """
    page, observed = run_in_browser(tmp_path / "r.html", script)
    assert observed == {"errors": [], "first": "b", "changed": True}
    assert (page.title.text, page.select("img")) == ("T", [])
    assert page.select_one(".finding strong").text == "The series check failed."
    assert [bool(figure.select("polyline")) for figure in page.select("figure")] == [True] * 4
    assert "NaN" not in str(page.select("svg"))


@pytest.mark.parametrize("last_run", [DAYS - 4, DAYS - 20], ids=["in the window", "before it"])
def test_a_series_that_the_job_drops_fails_the_job_check(tmp_path, last_run):
    frame = simulate_actuals([f"s{n}" for n in range(20)])
    is_kept = frame["unique_id"] != "s7"
    run_job(tmp_path, frame, range(last_run - 1, last_run + 1))
    archive = run_job(tmp_path, frame[is_kept], range(last_run + 1, DAYS + 1))
    result = pc.monitor(archive, frame, now=NOW)
    assert get_failed(result) == {"job"}
    assert f"up to {DAYS - last_run} steps ('s7')" in result.failures[0]
    assert result.by_series.loc[0, ["unique_id", "status"]].tolist() == ["s7", "dropped"]
    result.report(tmp_path / "report.html")
    assert ">dropped<" in (tmp_path / "report.html").read_text()
    # A retired series has no new actuals either.
    assert pc.monitor(archive, frame[is_kept], now=NOW).passed
