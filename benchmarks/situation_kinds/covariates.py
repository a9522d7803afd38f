"""Effects of known columns and of related series."""

import numpy as np

from .situation import DRAW_COUNT, Situation, add_noise, build_situation, draw_times, register_kind


@register_kind
def generate_rare_promotion(rng: np.random.Generator) -> Situation:
    """Three promotions in 180 days, one of them in the last 120."""
    promotion, level = np.zeros(187), rng.uniform(50, 500)
    past_days = [*rng.choice(60, 2, replace=False), rng.integers(60, 180)]
    promotion[[*past_days, rng.integers(180, 187)]] = 1
    arrays = add_noise(rng, level * (1 + rng.uniform(0.6, 1.5) * promotion), 0.02 * level, 7)
    known = {"promotion": promotion}
    return build_situation(draw_times(rng, 187), *arrays, known, focus=promotion[-7:] > 0)


@register_kind
def generate_pooled_promotion(rng: np.random.Generator) -> Situation:
    """30 items share a promotion's lift. Some have never been promoted."""
    promotion = (rng.random((30, 127)) < 0.01).astype(float)
    promotion[np.arange(30), rng.integers(120, 127, 30)] = 1
    mean = rng.lognormal(4.5, 0.7, (30, 1)) * (1 + rng.uniform(0.6, 1.5) * promotion)
    arrays, known = add_noise(rng, mean, 0.05 * mean, 7), {"promotion": promotion}
    return build_situation(draw_times(rng, 127), *arrays, known, focus=promotion[:, -7:] > 0)


@register_kind
def generate_lagged_effect(rng: np.random.Generator) -> Situation:
    """A known column acts one to five days later."""
    driver = rng.uniform(0, 10, 514)
    mean = 100 + rng.uniform(5, 15) * np.roll(driver, rng.integers(1, 6))
    return build_situation(draw_times(rng, 514), *add_noise(rng, mean, 2, 14), {"x": driver})


@register_kind
def generate_leading_effect(rng: np.random.Generator) -> Situation:
    """Sales rise one or two days before each irregular event, and fall on it."""
    event, lead = (rng.random(414) < 0.06).astype(float), rng.integers(1, 3)
    event[:lead], event[rng.integers(404, 414)] = 0, 1
    effect = rng.uniform(0.4, 0.8) * np.roll(event, -lead) - rng.uniform(0.2, 0.5) * event
    arrays = add_noise(rng, 100 * (1 + effect), 3, 14)
    return build_situation(draw_times(rng, 414), *arrays, {"event": event}, focus=effect[-14:] != 0)


@register_kind
def generate_multiplicative_effect(rng: np.random.Generator) -> Situation:
    """Price elasticity and a display multiply a growing weekly pattern, in eight stores."""
    day, shape = np.arange(314), (8, 314)
    price = rng.choice([1, 1, 1, 0.9, 0.8, 0.7], shape) * rng.uniform(2, 5, (8, 1))
    display = (rng.random(shape) < 0.1).astype(float)
    base = rng.lognormal(7, 0.5, (8, 1)) * rng.uniform(0.7, 1.3, 7)[day % 7] * np.exp(day / 400)
    log_mean = np.log(base) - rng.uniform(1.5, 3) * np.log(price) + rng.uniform(0.3, 0.7) * display
    arrays = map(np.exp, add_noise(rng, log_mean, 0.08, 14))
    return build_situation(draw_times(rng, 314), *arrays, {"price": price, "display": display})


@register_kind
def generate_value_out_of_range(rng: np.random.Generator) -> Situation:
    """A column jumps 10 to 20 deviations. Its linear effect continues to an unknown degree."""
    driver, slope = rng.normal(20, 3, 307), rng.uniform(3, 7)
    edge = driver[:300].max()
    driver[300:] = 20 + 3 * rng.uniform(10, 20)
    history, truth = add_noise(rng, 100 + slope * np.minimum(driver, edge), 2, 7)
    truth += slope * (driver[300:] - edge) * rng.random((DRAW_COUNT, 1))
    return build_situation(draw_times(rng, 307), history, truth, {"x": driver})


@register_kind
def generate_sentinel_value(rng: np.random.Generator) -> Situation:
    """The future of a column is -999, a code for a missing value."""
    driver, slope = rng.normal(20, 3, 307), rng.uniform(3, 7)
    deviation = np.where(np.arange(307) < 300, 2, np.hypot(2, 3 * slope))
    driver[300:] = 20
    arrays = add_noise(rng, 100 + slope * driver, deviation, 7)
    driver[300:] = -999
    return build_situation(draw_times(rng, 307), *arrays, {"x": driver})


@register_kind
def generate_price_rise(rng: np.random.Generator) -> Situation:
    """A nearly constant price rises by a third. The elasticity is between 0 and 2."""
    price, level = rng.uniform(20, 80) + rng.choice([0, 0.1], 207), rng.uniform(30, 300)
    rise = rng.uniform(1.2, 1.45)
    price[200:] *= rise
    history, truth = add_noise(rng, np.full(207, level), 0.06 * level, 7)
    truth *= rise ** -rng.uniform(0, 2, (DRAW_COUNT, 1))
    return build_situation(draw_times(rng, 207), history, truth, {"price": price})


@register_kind
def generate_many_categories(rng: np.random.Generator) -> Situation:
    """A known column has 100 to 150 categories, each with its own effect."""
    effects = rng.normal(0, 20, rng.integers(100, 151))
    category = rng.integers(len(effects), size=(4, 514))
    arrays, labels = add_noise(rng, 150 + effects[category], 3, 14), np.char.mod("c%d", category)
    return build_situation(draw_times(rng, 514), *arrays, {"campaign": labels})


@register_kind
def generate_leading_series(rng: np.random.Generator) -> Situation:
    """One series repeats another's values after a delay of at least the horizon."""
    delay = int(rng.integers(4, 7))
    signal = rng.normal(0, 15, 404 + delay)
    signal[-4:] = 0
    deviation = np.full((2, 404), 2.0)
    deviation[0, -4:] = np.hypot(2, 15)
    arrays = add_noise(rng, 100 + np.stack([signal[delay:], signal[:-delay]]), deviation, 4)
    return build_situation(draw_times(rng, 404), *arrays, focus=np.array([[False], [True]]))


@register_kind
def generate_short_series_among_long(rng: np.random.Generator) -> Situation:
    """A product with four months of history shares the annual pattern of 20 older ones."""
    pattern = np.exp(rng.normal(0, 0.3, 12))[np.arange(60) % 12]
    mean = rng.lognormal(5, 0.5, (21, 1)) * pattern
    history, truth = add_noise(rng, mean, 0.04 * mean, 12)
    history[-1, :-4] = np.nan
    is_new = np.arange(21)[:, None] == 20
    return build_situation(draw_times(rng, 60, "MS"), history, truth, focus=is_new)
