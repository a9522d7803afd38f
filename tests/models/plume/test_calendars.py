"""Calendar effects as a user meets them, on synthetic data."""

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from benchmarks.situation_kinds import draw_situation, evaluate_kind
from plumecast.cli.main import main
from plumecast.errors import InputError
from plumecast.models import Plume

SMALL_PLUME = Plume(members=2, width=8, dependence="gaussian")


def build_frame(times, mean, noise=0.03, seed=0):
    mean = np.atleast_2d(mean) * np.ones(len(times))
    values = mean * np.random.default_rng(seed).normal(1, noise, mean.shape)
    series, steps = np.indices(mean.shape).reshape(2, -1)
    return pd.DataFrame({"unique_id": series, "ds": times[steps], "y": values.ravel()})


def build_christmas_frame(end="2023-12-20"):
    times = pd.date_range("2020-01-01", end)
    return build_frame(times, np.where((times.month == 12) & (times.day == 25), 0, 500))


def get_medians(forecast):
    times = pd.DatetimeIndex(forecast.to_frame()["ds"].unique())
    return pd.Series(np.median(forecast.paths[:, 0], axis=0), times)


def get_effects(forecaster):
    return forecaster.fitted.model.calendar.own.get_effects()


@pytest.mark.parametrize(
    "kind",
    [
        "fixed_date",
        "closed_dates",
        "day_of_month",
        "movable_feast",
        "named_holidays",
        "hourly_holiday",
        "shared_date",
        "user_events",
        "weekly_holiday",
        "weekly_date",
        "monthly_feast",
        "leap_february",
        "fiscal_periods",
    ],
)
def test_special_days_have_nearly_the_loss_of_the_true_distribution(kind):
    assert evaluate_kind(kind, 0)["focus_loss"] < 2.5


def test_monthly_totals_follow_the_working_days():
    assert evaluate_kind("working_days", 0)["median_error"] < 0.01


def test_a_monthly_holiday_is_not_mistaken_for_working_days():
    situation = draw_situation("monthly_feast", 0)
    forecaster = pc.Forecaster(3, Plume(holidays="CN")).fit(situation.history, max_steps=0)
    assert len(get_effects(forecaster)) == 1


def test_a_closure_survives_training_and_saving(tmp_path):
    frame = build_christmas_frame()
    forecaster = pc.Forecaster(7, SMALL_PLUME).fit(frame, max_steps=10)
    forecaster.save(tmp_path / "model.plume")
    paths = pc.load(tmp_path / "model.plume").predict(frame.tail(400)).paths
    assert (paths[:, 0, 4] == 0).all()
    np.testing.assert_allclose(np.median(np.delete(paths[:, 0], 4, 1), 0), 500, rtol=0.04)
    assert forecaster.summary.scores[0].loss < 0.04


def test_new_and_much_longer_series_get_effects_from_their_history():
    frame = build_christmas_frame()
    forecaster = pc.Forecaster(7).fit(frame.head(300), max_steps=0)
    forecast = forecaster.predict(pd.concat([frame, frame.assign(unique_id=1)]))
    assert (forecast.paths[..., 4] == 0).all()


def test_an_update_on_less_data_keeps_the_effects():
    frame = build_christmas_frame()
    both = pd.concat([frame, frame.assign(unique_id=1)])
    forecaster = pc.Forecaster(7).fit(both, max_steps=0).update(frame.tail(800), max_steps=0)
    assert (forecaster.predict(both[both["ds"] > "2023-03-01"], samples=9).paths[..., 4] == 0).all()


def test_effects_can_be_switched_off_or_left_out_of_a_forecast():
    frame = build_christmas_frame()
    assert (
        len(get_effects(pc.Forecaster(7, Plume(calendar_effects=False)).fit(frame, max_steps=0)))
        == 0
    )
    forecaster = pc.Forecaster(7).fit(frame, max_steps=0)
    with forecaster.fitted.model.calendar.without_effects():
        base = forecaster.predict().paths
    difference = (forecaster.predict().paths - base).mean(axis=0)[0]
    np.testing.assert_allclose(difference, [0, 0, 0, 0, -500, 0, 0], rtol=0.03, atol=0.01)


def test_conditions_hold_around_a_closure():
    forecast = pc.Forecaster(7).predict(build_christmas_frame(), given=pc.Total(3050))
    np.testing.assert_allclose(forecast.paths.sum(axis=(1, 2)), 3050)
    np.testing.assert_allclose(forecast.paths[..., 4], 0, atol=1e-6)


def test_an_ambiguous_week_gets_a_mixture():
    # In these years, the week that holds 20 December also holds the 19th. In 2021 it does not.
    times = pd.date_range("2016-01-04", "2021-12-06", freq="W-MON")
    is_peak = (times.month == 12) & (times.day >= 14) & (times.day <= 20)
    paths = pc.Forecaster(3).predict(build_frame(times, 1000 + 1500 * is_peak)).paths[:, 0]
    np.testing.assert_allclose(np.median(paths, axis=0), [1000, 2500, 1000], rtol=0.05)
    np.testing.assert_allclose((paths > 1750).mean(axis=0), [0.19, 0.81, 0], atol=0.07)


def test_a_signed_series_gets_an_additive_effect():
    times = pd.date_range("2022-01-01", "2023-10-27")
    values = np.random.default_rng(0).normal(-30.0 * times.is_month_end, 1)
    medians = get_medians(pc.Forecaster(6).predict(pd.DataFrame({"ds": times, "y": values})))
    np.testing.assert_allclose(medians, [0, 0, 0, -30, 0, 0], atol=1.5)


@pytest.mark.parametrize(("freq", "length"), [("D", 800), ("W", 260), ("MS", 96)])
def test_noise_and_one_off_spikes_rarely_yield_an_effect(freq, length):
    times, rng = pd.date_range("2015-01-01", periods=length, freq=freq), np.random.default_rng(0)
    frame = build_frame(times, np.where(rng.random((60, length)) < 2 / length, 500, 100))
    assert len(get_effects(pc.Forecaster(1).fit(frame, max_steps=0))) <= 2


def test_lognormal_noise_rarely_yields_an_effect_but_does_not_hide_one():
    times = pd.date_range("2021-06-27", periods=1100)
    values = np.random.default_rng(0).lognormal(5, 1, (150, len(times)))
    effects = get_effects(pc.Forecaster(1).fit(build_frame(times, values), max_steps=0))
    assert len(np.unique(effects.series)) <= 6
    frame = build_frame(times, np.sqrt(values[0]) * np.where(times.day == 9, 3, 1))
    medians = get_medians(pc.Forecaster(14).predict(frame))
    assert medians["2024-07-09"] > 2 * medians.median()


def test_a_date_is_left_to_the_known_column_that_explains_it():
    times = pd.date_range("2020-01-01", "2023-12-31")
    is_sale = (times.month == 3) & (times.day == 9)
    frame = build_frame(times, 100 + 100 * is_sale).assign(sale=is_sale * 1.0)
    assert len(get_effects(pc.Forecaster(1).fit(frame, known="sale", max_steps=0))) == 0
    assert len(get_effects(pc.Forecaster(1).fit(frame, max_steps=0))) == 1


def test_the_held_out_end_does_not_inform_the_effects():
    times = pd.date_range("2020-01-01", "2022-12-31")
    frame = build_frame(times, np.where(times.is_month_end & (times.year == 2022), 300, 100))
    assert len(get_effects(pc.Forecaster(1).fit(frame, validation=365, max_steps=0))) == 0


@pytest.mark.parametrize(
    ("zone", "end", "horizon", "max_steps"),
    [
        ("Europe/Berlin", "2023-03-25 23:00", 8, 0),  # The last step is the first at 100.
        ("Europe/Berlin", "2023-03-25 23:00", 24, 10),
        ("America/New_York", "2023-11-04 23:00", 24, 0),
        ("America/New_York", "2023-11-06 23:00", 24, 0),
    ],
)
def test_daily_profiles_follow_local_time(zone, end, horizon, max_steps):
    times = pd.date_range(end=end, periods=1200, freq="h", tz=zone)
    frame = build_frame(times, np.where((times.hour >= 8) & (times.hour < 17), 100, 20))
    forecaster = pc.Forecaster(horizon, SMALL_PLUME)
    medians = get_medians(forecaster.fit(frame, max_steps=max_steps).predict())
    expected = np.where((medians.index.hour >= 8) & (medians.index.hour < 17), 100, 20)
    np.testing.assert_allclose(medians, expected, atol=8)


def test_a_series_that_ignored_the_last_clock_change_ignores_the_next():
    times = pd.date_range("2022-10-01", "2023-03-25 23:00", freq="h", tz="Europe/Berlin")
    hours = np.stack([times.tz_convert("UTC").hour, times.hour])
    forecast = pc.Forecaster(23).predict(build_frame(times, np.where(hours == 10, 100, 20)))
    peaks = np.median(forecast.paths, axis=0).argmax(axis=1)
    assert list(get_medians(forecast).index[peaks].hour) == [12, 10]


def test_a_subdivision_may_have_any_case():
    times = pd.date_range("2023-01-01", "2023-08-05")
    days_off = ["01-06", "04-07", "04-10", "05-01", "05-18", "05-29", "06-08"]
    frame = build_frame(times, np.where(times.strftime("%m-%d").isin(days_off), 40, 100))
    for country in ("DE-Augsburg", "de-AUGSBURG"):
        medians = get_medians(pc.Forecaster(4, Plume(holidays=country)).predict(frame))
        np.testing.assert_allclose(medians, [100, 100, 40, 100], atol=15)
    with pytest.raises(InputError, match=r"subdivisions of DE are: .*Augsburg"):
        pc.Forecaster(4, Plume(holidays="DE-Ulm")).predict(frame)


@pytest.mark.parametrize(
    ("country", "start", "message"),
    [("DE", "1985", "only the years 1991 to 2100"), ("IN", "2040", "is incomplete")],
)
def test_years_without_holiday_dates_give_a_warning(country, start, message):
    frame = build_frame(pd.date_range(start, periods=30), 100)
    with pytest.warns(UserWarning, match=message):
        pc.Forecaster(1, Plume(holidays=country)).predict(frame)


def test_events_may_be_a_mapping_a_frame_or_rows():
    expected = (("fair", "2024-02-01", "2024-02-03"), ("sale", "2024-03-01", "2024-03-01"))
    frame = pd.DataFrame({"event": ["sale", "fair"], "start": ["2024-03-01", "2024-02-01"]})
    for events in (
        {"sale": pd.Timestamp("2024-03-01 10:00"), "fair": [("2024-02-01", "2024-02-03")]},
        frame.assign(end=pd.to_datetime([None, "2024-02-03"])),
        expected,
    ):
        assert Plume(events=events).events == expected


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"sale": ["01/02/2024"]}, "invalid date '01/02/2024'"),
        ({"sale": [("2024-02-03", "2024-02-01")]}, "must last 1 to 366 days"),
        (pd.DataFrame({"day": []}), r"got the columns \['day'\]"),
        ("events.csv", "must map each name"),
    ],
)
def test_invalid_events_raise(events, message):
    with pytest.raises(InputError, match=message):
        Plume(events=events)


def test_events_need_dates():
    frame = pd.DataFrame({"ds": np.arange(30), "y": 1.0})
    with pytest.raises(InputError, match="events= needs dates"):
        pc.Forecaster(1, Plume(events={"sale": "2024-03-01"})).predict(frame)


def test_the_command_line_reads_events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = pd.date_range("2023-01-01", "2023-06-20")
    is_fair = times.strftime("%m-%d").isin(["02-13", "02-14", "04-21"])
    build_frame(times, 100 + 100 * is_fair).to_csv("sales.csv", index=False)
    command = "fit sales.csv --horizon 4 --events events.csv --max-steps 0 -o m.plume"
    (tmp_path / "events.csv").write_text(
        "Name;Date;End\nfair;21.04.2023;\nfair;13.02.2023;14.02.2023\nfair;22.06.2023;23.06.2023\n"
    )
    main(command.split())
    main(["predict", "m.plume", "sales.csv", "-o", "out.csv"])
    np.testing.assert_allclose(pd.read_csv("out.csv")["plume"], [100, 200, 200, 100], rtol=0.08)
