"""Window models at a clock change, on a model without weights that repeats the last days."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import plumecast as pc
from plumecast.models import REGISTRY, register
from plumecast.models.parts import WindowModel, WindowSettings
from tests.models.tiny import tiny
from tests.synthetic import long_frame

DAY_STEPS, ZONE = 24, "Europe/Berlin"


@dataclass(frozen=True, kw_only=True)
class DailyMean(WindowSettings):
    calibrate: bool = False


class DailyMeanModel(WindowModel[DailyMean]):
    """Draws each phase's mean over the last three days, plus a little white noise."""

    def train_stages(self, feed, trainer):
        pass

    def loss(self, batch, generator):
        raise NotImplementedError

    def generate(self, batch, noise, sampler):
        history, seen = (
            x[..., -3 * DAY_STEPS :].unflatten(-1, (3, -1)) for x in (batch.history, batch.seen)
        )
        mean = history.sum(2) / seen.sum(2).clamp(min=1)
        return mean.repeat_interleave(noise.paths, 0) + 0.002 * noise.normal(DAY_STEPS)


@pytest.fixture(autouse=True)
def register_model():
    register("daily_mean", DailyMean)(DailyMeanModel)
    yield
    del REGISTRY["daily_mean"]


def compute_profile(times, zone=ZONE):
    return 100 + 10.0 * times.tz_convert(zone).hour.to_numpy()


def build_history(start, origin, zones=(ZONE,)):
    """Return synthetic series whose profiles follow `zones`, and their next day's values."""
    times = pd.date_range(start, pd.Timestamp(origin).tz_localize(None), freq="h", tz="UTC")
    future = pd.date_range(times[-1], periods=DAY_STEPS, freq="h")
    values = [compute_profile(times[:-1], zone) for zone in zones]
    frame = long_frame(values, start=times[0].tz_convert(ZONE))
    return frame, np.stack([compute_profile(future, zone) for zone in zones])


# The transitions are at 01:00 UTC on 26 March and 29 October.
@pytest.mark.parametrize("hours_after", [-23, -10, 0, 1, 30])
@pytest.mark.parametrize("transition", ["2023-03-26 01:00", "2023-10-29 01:00"])
def test_daily_profile_keeps_its_local_hour(transition, hours_after):
    origin = pd.Timestamp(transition) + pd.Timedelta(hours=hours_after)
    frame, expected = build_history(origin - pd.Timedelta(days=20), origin)
    forecaster = pc.Forecaster(DAY_STEPS, DailyMean()).fit(frame)
    paths = forecaster.predict(samples=20).paths
    np.testing.assert_allclose(paths, np.broadcast_to(expected, paths.shape), atol=1)
    assert len(np.unique(paths.argsort(axis=0)[:, 0], axis=1).T) == DAY_STEPS
    assert forecaster.summary.scores[0].loss < 0.005


@pytest.mark.parametrize(("joint", "zones"), [(1, ["UTC", ZONE, ZONE]), (3, ["UTC"] * 3)])
def test_a_series_that_followed_utc_keeps_it_after_an_update_and_saving(joint, zones, tmp_path):
    frame, expected = build_history("2022-10-15", "2023-03-26 12:00", zones)
    forecaster = pc.Forecaster(DAY_STEPS, DailyMean(joint=joint)).fit(frame)
    forecaster.update(frame[frame["ds"] >= "2022-12-01"]).save(tmp_path / "model.plume")
    paths = pc.load(tmp_path / "model.plume").predict(frame, samples=5).paths
    np.testing.assert_allclose(np.median(paths, axis=0), expected, atol=1)


def test_a_file_without_the_clocks_state_counts_steps():
    frame, _ = build_history("2023-03-01", "2023-03-25 23:00")
    forecaster = pc.Forecaster(DAY_STEPS, DailyMean()).fit(frame)
    model = forecaster.fitted.model
    state = {key: value for key, value in model.state_dict().items() if "local_time" not in key}
    model.local_time = DailyMeanModel(model.settings, model.task).local_time
    model.load_state_dict(state)
    np.testing.assert_allclose(forecaster.predict().paths.mean(0)[0], frame["y"][-24:], atol=1)


def test_components_refinement_and_synthesis_match_a_history_in_local_time():
    frame, _ = build_history("2023-10-22", "2023-10-28 18:00")
    frames = frame, frame.assign(ds=frame["ds"].dt.tz_localize(None))
    local_steps = np.r_[:7, 6:23]
    locations, refined = [], []
    for history, steps in zip(frames, (local_steps, np.arange(DAY_STEPS)), strict=True):
        diffload, tsdiff = (
            pc.Forecaster(DAY_STEPS, tiny(settings(calibrate=False))).fit(history, max_steps=0)
            for settings in (pc.models.DiffLoad, pc.models.TSDiff)
        )
        forecast = diffload.predict(samples=3)
        locations.append(forecast.components["location"])
        forecast.paths[:] = 150 + np.arange(3)[:, None, None] + 5 * steps
        refined.append(tsdiff.refine(forecast).paths)
        assert tsdiff.generate(1)["ds"].iloc[0] == history["ds"].iloc[0]
    np.testing.assert_allclose(locations[0], locations[1][:, local_steps])
    np.testing.assert_allclose(refined[0], refined[1][..., local_steps], rtol=0.05)
