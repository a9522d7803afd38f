"""Series near a bound, which may be real or only apparent."""

import numpy as np
from scipy.signal import lfilter

from .situation import (
    DRAW_COUNT,
    Situation,
    add_noise,
    build_situation,
    draw_counts,
    draw_times,
    register_kind,
)


def _draw_declining_line(rng: np.random.Generator, slope: float) -> np.ndarray:
    return slope * (120 + rng.uniform(3, 10) - np.arange(150))


@register_kind
def generate_line_through_zero(rng: np.random.Generator) -> Situation:
    """A balance falls steadily, and crosses zero early in the horizon."""
    slope = rng.uniform(0.5, 20)
    arrays = add_noise(rng, _draw_declining_line(rng, slope), slope * rng.uniform(0.1, 1), 30)
    return build_situation(draw_times(rng, 150), *arrays)


@register_kind
def generate_declining_counts(rng: np.random.Generator) -> Situation:
    """Counts fall to zero early in the horizon, and stay there."""
    mean = _draw_declining_line(rng, rng.uniform(0.5, 3)).clip(0)
    return build_situation(draw_times(rng, 150), *draw_counts(rng, mean, 30))


@register_kind
def generate_declining_revenue(rng: np.random.Generator) -> Situation:
    """Revenue falls to zero early in the horizon, with noise in proportion to it."""
    mean = _draw_declining_line(rng, rng.uniform(0.5, 20)).clip(0)
    return build_situation(draw_times(rng, 150), *add_noise(rng, mean, 0.1 * mean, 30))


@register_kind
def generate_price_near_zero(rng: np.random.Generator) -> Situation:
    """An hourly price with a deepening midday dip has not been negative yet."""
    hour = np.arange(24 * 63)
    dip = np.exp(-(((hour % 24 - 13) / 3) ** 2)) * hour / len(hour)
    mean = 80 - rng.uniform(50, 70) * dip - 20 * hour / len(hour)
    noise = lfilter([1], [1, -0.8], rng.normal(0, 2, len(hour)))
    innovations = rng.normal(0, 2, (DRAW_COUNT, 72))
    innovations[:, 0] += 0.8 * noise[-73]
    history, truth = (mean + noise)[:-72], mean[-72:] + lfilter([1], [1, -0.8], innovations)
    offset = history.min() - rng.uniform(0.1, 1)
    times, midday = draw_times(rng, len(hour), "h"), abs(hour[-72:] % 24 - 13) < 2
    return build_situation(times, history - offset, truth - offset, focus=midday)


@register_kind
def generate_saturating_percentage(rng: np.random.Generator) -> Situation:
    """A percentage rises towards 100 along a logistic curve."""
    logit = np.linspace(rng.uniform(-1, 1), rng.uniform(4.5, 6), 150)
    arrays = (100 / (1 + np.exp(-logits)) for logits in add_noise(rng, logit, 0.15, 30))
    return build_situation(draw_times(rng, 150), *arrays)


@register_kind
def generate_capped_percentage(rng: np.random.Generator) -> Situation:
    """A percentage reached 100 a few weeks ago, and is often exactly 100."""
    mean = 100 + rng.uniform(0.1, 0.4) * (np.arange(150) - rng.uniform(105, 120))
    arrays = (values.clip(max=100) for values in add_noise(rng, mean, 2, 30))
    return build_situation(draw_times(rng, 150), *arrays)


@register_kind
def generate_index_through_100(rng: np.random.Generator) -> Situation:
    """An index rises steadily, and passes 100 early in the horizon."""
    slope = rng.uniform(0.2, 0.6)
    arrays = add_noise(rng, 100 - _draw_declining_line(rng, slope), slope, 30)
    return build_situation(draw_times(rng, 150), *arrays)
