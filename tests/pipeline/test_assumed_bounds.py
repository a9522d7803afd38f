import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import plumecast as pc
from benchmarks.situation_kinds import draw_situation, forecast_situation
from plumecast.models import Model, Settings, Supports, register
from tests.synthetic import long_frame

pytestmark = pytest.mark.filterwarnings("error::plumecast.DataWarning")
DAYS = np.arange(120)


@dataclass(frozen=True)
class Line(Settings):
    pass


@register("line", Line)
class LineModel(Model[Line]):
    """Extends a least-squares line, so that only the bounds can stop it."""

    supports = Supports(new_series=True)
    uses_preprocessing = True
    lookback = 60

    def fit(self, data, trainer):
        pass

    def sample(self, request):
        rows, steps = np.arange(len(request.panel))[:, None], np.arange(-60, request.horizon)
        values = request.panel.gather(request.panel.values, rows, request.origins[:, None] + steps)
        slope, intercept = np.polyfit(steps[:60], values[:, :60].T, 1)[..., None]
        return intercept + slope * steps[60:] + request.draws.normal(request.horizon).numpy()


def predict_line(values, **options):
    return pc.Forecaster(30, "line", **options).fit(long_frame(values, "D")).predict().paths[:, 0]


def draw_noise(seed=0):
    return np.random.default_rng(seed).standard_normal(120)


def test_line_with_constant_noise_continues_through_zero():
    with pytest.warns(pc.DataWarning, match="goes below zero.*'s000'"):
        paths = predict_line(125 - DAYS + draw_noise())
    assert np.median(paths, axis=0) == pytest.approx(5 - np.arange(30), abs=1.5)


@pytest.mark.parametrize("kind", ["line_through_zero", "price_near_zero"])
def test_plume_forecasts_negative_values_that_have_not_occurred_yet(kind):
    situation = draw_situation(kind, 0)
    assert situation.history["y"].min() > 0
    with warnings.catch_warnings(action="ignore"):
        assert (forecast_situation(situation).paths < 0).mean(axis=0).max() > 0.05


@pytest.mark.parametrize(
    "values", [125 - DAYS, (125 - DAYS) * (1 + 0.08 * draw_noise())], ids=["counts", "revenue"]
)
def test_counts_and_revenue_stop_at_zero_with_a_warning(values):
    with pytest.warns(pc.DataWarning, match=r"assumed to be a lower bound.*'s000'.*bounds=\(None"):
        assert predict_line(values).min() == 0
    with pytest.warns(pc.DataWarning, match="assumed to be a lower bound"):
        assert pc.Forecaster(30).predict(long_frame(values, "D")).paths.min() >= 0


def test_small_counts_reach_zero_without_a_warning():
    counts = 1 + np.random.default_rng(0).poisson(np.linspace(8, 0.3, 120).clip(max=5))
    assert (predict_line(counts) == 0).mean(axis=0).max() > 0.5


def test_stated_bounds_are_obeyed_without_a_warning():
    values = 125 - DAYS + draw_noise()
    assert predict_line(values, bounds=(0, None)).min() == 0
    assert predict_line(values.round(), bounds=(None, None)).min() < -20


def test_positive_amounts_near_zero_stay_non_negative_without_a_warning():
    rng, week = np.random.default_rng(0), np.resize([50, 60, 70, 80, 90, 40, 2], 120)
    values = [
        rng.exponential(5, 120),
        rng.uniform(0, 10, 120),
        np.abs(rng.normal(1, 3, 120)),
        week * rng.lognormal(0, 0.3, 120),
        np.maximum(20 + 20 * np.sin(DAYS / 5) + 3 * draw_noise(), 0),
        30 + 20 * np.sin(DAYS * 2 * np.pi / 7) + 3 * draw_noise(1),
    ]
    assert pc.Forecaster(14).predict(long_frame(values, "D")).paths.min() >= 0


@pytest.mark.parametrize("ceiling", [1, 100])
def test_saturating_and_capped_percentages_stay_below_their_ceiling(ceiling):
    saturating = 1 / (1 + np.exp(-DAYS / 30 - 0.15 * draw_noise()))
    capped = np.minimum(0.72 + DAYS / 400 + 0.02 * draw_noise(), 1)
    for fraction in (saturating, capped):
        assert predict_line(ceiling * fraction).max() == ceiling
        assert pc.Forecaster(30).predict(long_frame(ceiling * fraction, "D")).paths.max() <= ceiling


def test_steady_rise_passes_100_with_a_warning():
    with pytest.warns(pc.DataWarning, match=r"exceeds 100.*'s000'.*bounds=\(0, 100\)"):
        paths = predict_line(38 + DAYS / 2 + 0.5 * draw_noise())
    assert np.median(paths[:, -1]) == pytest.approx(112.5, abs=1)


def test_counts_that_happen_to_stay_below_100_have_no_ceiling():
    counts = np.random.default_rng(0).poisson(78, (300, 120))
    model = pc.Forecaster(1, "line").fit(long_frame(counts[counts.max(axis=1) <= 100], "D"))
    bounds = model.fitted.constraints.infer_bounds(model.read_history(None).panel)
    assert len(bounds.upper) > 50 and np.isinf(bounds.upper).all()


def test_steep_rise_passes_100_with_a_warning():
    with pytest.warns(pc.DataWarning, match="exceeds 100"):
        pc.Forecaster(6).predict(long_frame(np.arange(7.5, 100, 5), "MS"))


def test_unit_sales_with_weekly_peaks_near_100_give_no_warning():
    means = np.resize([70, 72, 74, 76, 80, 90, 92], 28)
    counts = np.random.default_rng(0).poisson(means, (200, 28))
    counts = counts[(counts.max(axis=1) <= 100) & (counts[:, -1] >= 90)]
    paths = pc.Forecaster(7).predict(long_frame(counts, "D")).paths
    assert (paths > 100).mean(axis=0).max() > 0.1
