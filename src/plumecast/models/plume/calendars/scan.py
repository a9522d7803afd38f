"""Selects calendar terms for daily and weekly series, in rounds of terms that share no period."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from plumecast.models.plume.calendars.effects import ALTERNATIVE_COUNT, Effects, Form
from plumecast.models.plume.calendars.pooling import Normal, pool_estimates
from plumecast.models.plume.calendars.residuals import Indices, PerPair, Regression, Residuals
from plumecast.models.plume.calendars.terms import COMMON_LEVEL, HOLIDAY_LEVEL

MAX_ROUNDS = 4
# The rank test, at a term's level, guards against heavy tails. The Gaussian test is this much
# stricter, so that ordinary noise almost never passes both. Skewed noise must pass it in logs too.
GAUSSIAN_STRICTNESS = 30
SCREEN_CLIP, SCREEN_FRACTION = 6, 0.8
# As in false discovery rate control, several effects in one series raise its levels, up to this.
MAX_LEVEL_MULTIPLE = 10
# The squared ratio of a coefficient to its standard error that keeps it.
MIN_SIGNAL_RATIO, MIN_RARE_SIGNAL_RATIO, MIN_POOLED_SIGNAL_RATIO = 4, 9, 10
# Added to the deviance. A gain stays valid when the level changes, so it is preferred.
FORM_PENALTIES = {Form.MULTIPLICATIVE: 0, Form.ADDITIVE: 4, Form.DAY_OFF: 1}
# An effect is erratic if it varies by this many noise variances and covers few enough periods.
ERRATIC_VARIANCES, MAX_ERRATIC_FRACTION = 4, 0.05
MIN_ALTERNATIVE_PROBABILITY = 0.03
MAX_CLOSED_COEFFICIENT = -0.85
# A day that resembles the week's lowest is probably a day off, with that day's hourly profile.
VALID_DAY_OFF_RANGE, USUAL_DAY_OFF_RANGE, DAY_OFF_BONUS = (0, 1.5), (0.6, 1.25), 4


def scan_series(
    residuals: Residuals, shared: Effects, allow_additive: bool = True
) -> list[Effects]:
    """Return the effects of each round: those of `shared`, each series' own, and other holidays.

    `shared.series` holds round numbers, and its coefficients and spreads are priors.
    """
    rows = np.arange(len(residuals.values))
    residuals.update_baseline(rows)
    priors = [shared[shared.series == number] for number in np.unique(shared.series)]
    rounds: list[Effects] = []
    for prior in priors:
        rounds.append(_apply_priors(residuals, prior))
        residuals.set_effects(rounds)
    if priors:
        residuals.update_baseline(rows)
    for _ in range(MAX_ROUNDS):
        selected = _select_terms(residuals, rows, Effects.concatenate(rounds), allow_additive)
        if len(selected) == 0:
            break
        rounds.append(selected)
        rows = np.unique(selected.series)
        residuals.set_effects(rounds)
        residuals.update_baseline(rows)
    # Earlier rounds were fitted with the later ones' effects still in the residuals.
    for number, effects in enumerate(rounds):
        residuals.set_effects(rounds[:number] + rounds[number + 1 :])
        if number < len(priors):
            rounds[number] = _apply_priors(residuals, priors[number])
        else:
            rounds[number] = _add_alternatives(residuals, _refit_effects(residuals, effects))
    if residuals.terms.pools.any():
        rounds.append(_pool_holidays(residuals, rounds))
    return rounds


def fit_priors(residuals: Residuals, rounds: list[Effects]) -> Effects:
    """Return the distribution over series of each effect in `rounds`, for `scan_series`."""
    residuals.update_baseline(np.arange(len(residuals.values)))
    priors, applied = [], []
    for number, effects in enumerate(rounds):
        series, members = _list_pairs(residuals, effects)
        indices = residuals.terms.find_indices(effects.term_ids)[members]
        fit = residuals.regress(series, indices, effects.forms[members])
        mean, between = pool_estimates(fit.estimate, members, len(effects))
        spreads = np.sqrt(between + mean.variance)[:, None]
        prior = replace(
            effects, series=np.full(len(effects), number), coefficients=mean.mean[:, None],
            spreads=spreads,
        )  # fmt: skip
        priors.append(prior[np.isfinite(mean.variance)])
        applied.append(_apply_priors(residuals, priors[-1]))
        residuals.set_effects(applied)
    return Effects.concatenate(priors)


def build_effects(
    residuals: Residuals,
    series: Indices,
    indices: Indices,
    forms: Indices,
    fit: Regression,
    posterior: Normal | None = None,
) -> Effects:
    """Without a `posterior`, shrink the estimates of `fit` towards zero."""
    if posterior is None:
        mean, variance = fit.estimate.mean, fit.estimate.variance
        coefficients = mean * np.maximum(1 - variance / (mean**2 + 1e-150), 0)
        spreads = fit.spread
    else:
        own_weight = posterior.variance / (fit.estimate.variance + 1e-300)
        coefficients = posterior.mean
        spreads = np.sqrt(posterior.variance + own_weight * fit.scatter)
    is_closed = fit.is_closed & (forms == Form.MULTIPLICATIVE)
    is_closed &= coefficients < MAX_CLOSED_COEFFICIENT
    is_erratic = fit.scatter > ERRATIC_VARIANCES * fit.count * fit.null_variance
    is_erratic &= fit.count < MAX_ERRATIC_FRACTION * residuals.value_counts[series]
    return Effects.create(
        series,
        residuals.terms.ids[indices],
        forms,
        np.where(is_closed, -1, coefficients)[:, None],
        np.where(is_closed, 0, spreads)[:, None],
        is_erratic,
    )


def _is_within(values: PerPair, limits: tuple[float, float]) -> Bool[np.ndarray, " pair"]:
    return (values > limits[0]) & (values < limits[1])


def _list_pairs(residuals: Residuals, shared: Effects) -> tuple[Indices, Indices]:
    """Pair every series that can have a gain with every effect whose term is in range."""
    members = np.flatnonzero(residuals.terms.find_indices(shared.term_ids) >= 0)
    rows = np.flatnonzero(~residuals.is_signed)
    return np.repeat(rows, len(members)), np.tile(members, len(rows))


def _apply_priors(residuals: Residuals, shared: Effects) -> Effects:
    series, members = _list_pairs(residuals, shared)
    indices, forms = residuals.terms.find_indices(shared.term_ids)[members], shared.forms[members]
    fit = residuals.regress(series, indices, forms)
    prior = Normal(shared.coefficients[members, 0], shared.spreads[members, 0] ** 2)
    posterior = prior.update(fit.estimate)
    effects = build_effects(residuals, series, indices, forms, fit, posterior)
    alternatives = shared[members]
    effects = replace(
        effects,
        alternative_ids=alternatives.alternative_ids,
        alternative_probabilities=alternatives.alternative_probabilities,
    )
    return effects[posterior.mean**2 > MIN_SIGNAL_RATIO * posterior.variance]


def _refit_effects(residuals: Residuals, effects: Effects) -> Effects:
    pairs = effects.series, residuals.terms.find_indices(effects.term_ids), effects.forms
    refitted = build_effects(residuals, *pairs, residuals.regress(*pairs))
    # An effect that varies by more than its size is left to the networks, unless the user named it.
    min_size = refitted.spreads[:, 0] * ~residuals.terms.is_stated[pairs[1]]
    return refitted[np.abs(refitted.coefficients[:, 0]) > min_size]


def _add_alternatives(residuals: Residuals, effects: Effects) -> Effects:
    """Find the terms with the same observed periods, and weight them by their levels."""
    terms, indices = residuals.terms, residuals.terms.find_indices(effects.term_ids)
    rows, positions = np.unique(effects.series, return_inverse=True)
    # Two terms with equal sums of random weights have the same periods.
    weights = np.random.default_rng(0).random(residuals.values.shape[1])
    sums = ((~np.isnan(residuals.values[rows]) * weights) @ terms.exposure)[positions]
    own = np.arange(len(effects)), indices
    levels = terms.levels * (np.abs(sums - sums[own][:, None]) < 1e-9)
    probabilities = levels / levels.sum(axis=1, keepdims=True)
    probabilities[own] = 0
    probabilities *= probabilities > MIN_ALTERNATIVE_PROBABILITY
    best = np.argpartition(-probabilities, ALTERNATIVE_COUNT, axis=1)[:, :ALTERNATIVE_COUNT]
    chosen = np.take_along_axis(probabilities, best, axis=1)
    return replace(effects, alternative_ids=terms.ids[best], alternative_probabilities=chosen)


def _select_terms(
    residuals: Residuals, rows: Int[np.ndarray, " row"], accepted: Effects, allow_additive: bool
) -> Effects:
    terms = residuals.terms
    thresholds = -ndtri(terms.levels / GAUSSIAN_STRICTNESS)
    series, indices, signs = _screen_terms(residuals, rows, thresholds)
    if len(series) == 0:
        return Effects.create_empty()
    ratios = residuals.compute_rank_p_values(series, indices, signs) / terms.levels[indices]
    kept = residuals.compute_lognormal_statistics(series, indices, signs) > thresholds[indices]
    # The skewness of a series with one effect may come from others that are not yet selected.
    kept |= np.isin(series, accepted.series)
    kept &= ratios < MAX_LEVEL_MULTIPLE
    series, indices, ratios = series[kept], indices[kept], ratios[kept]
    forms = np.where(
        residuals.has_level[series] | (not allow_additive), Form.MULTIPLICATIVE, Form.ADDITIVE
    )
    fit = residuals.regress(series, indices, forms)
    signal = fit.estimate.mean**2
    passes = signal > thresholds[indices] ** 2 * fit.null_variance
    min_ratios = np.where(
        terms.levels[indices] < COMMON_LEVEL, MIN_RARE_SIGNAL_RATIO, MIN_SIGNAL_RATIO
    )
    passes &= signal > min_ratios * fit.estimate.variance
    scores = fit.reduction + 2 * np.log(terms.levels[indices])
    passes[passes] = _find_winners(residuals, series[passes], indices[passes], scores[passes])
    discoveries = np.bincount(np.r_[accepted.series, series[passes]], minlength=rows.max() + 1)
    passes &= ratios < discoveries[series]
    series, indices = series[passes], indices[passes]
    forms = _choose_forms(residuals, series, indices, allow_additive)
    return build_effects(
        residuals, series, indices, forms, residuals.regress(series, indices, forms)
    )


def _screen_terms(
    residuals: Residuals, rows: Int[np.ndarray, " row"], thresholds: Float[np.ndarray, " term"]
) -> tuple[Indices, Indices, PerPair]:
    """Return the series, term and sign of the pairs whose mean residual is large."""
    scores, exposure = residuals.compute_scores(rows), residuals.terms.exposure
    is_observed = ~np.isnan(scores)
    sums = np.nan_to_num(scores).clip(-SCREEN_CLIP, SCREEN_CLIP) @ exposure
    norms = (is_observed * 1.0) @ exposure.power(2)
    positions, indices = np.nonzero(sums**2 > (SCREEN_FRACTION * thresholds) ** 2 * norms)
    series = rows[positions]
    # One occurrence cannot be told from a one-off shock, unless the day is a likely one.
    pairs, _, periods, _ = residuals.expand(series, indices)
    is_repeat = (np.diff(periods, prepend=0) > 1) & (np.diff(pairs, prepend=-1) == 0)
    kept = np.bincount(pairs, is_repeat, len(series)) > 0
    kept |= residuals.terms.levels[indices] >= HOLIDAY_LEVEL
    return series[kept], indices[kept], np.sign(sums[positions, indices])[kept]


def _choose_forms(
    residuals: Residuals, series: Indices, indices: Indices, allow_additive: bool
) -> Indices:
    costs = np.full((len(FORM_PENALTIES), len(series)), np.inf)
    for form, penalty in FORM_PENALTIES.items():
        if form == Form.ADDITIVE and not allow_additive:
            continue
        fit = residuals.regress(series, indices, np.full(len(series), form))
        is_valid = np.isfinite(fit.estimate.variance)
        is_valid &= (form == Form.ADDITIVE) | ~residuals.is_signed[series]
        penalties = np.full(len(series), penalty)
        if form == Form.DAY_OFF:
            # Other coefficients would extrapolate wildly to an occurrence on another weekday.
            is_valid &= _is_within(fit.estimate.mean, VALID_DAY_OFF_RANGE)
            penalties = penalty - DAY_OFF_BONUS * _is_within(fit.estimate.mean, USUAL_DAY_OFF_RANGE)
        is_closure = fit.is_closed & (form == Form.MULTIPLICATIVE)
        costs[form, is_valid] = np.where(is_closure, -np.inf, fit.deviance + penalties)[is_valid]
    return costs.argmin(axis=0)


def _find_winners(
    residuals: Residuals, series: Indices, indices: Indices, scores: PerPair
) -> Bool[np.ndarray, " pair"]:
    """Return whether each pair has the highest score in all of its cells."""
    # Several adjacent dates can select the same weeks. The middle one is the safest.
    scores = scores.round(6)
    order = np.lexsort((scores, series))
    _, first, groups, sizes = np.unique(
        np.stack([series, scores])[:, order], True, True, True, axis=1
    )
    distances = np.empty(len(order))
    distances[order] = np.abs(np.arange(len(order)) - (first + (sizes - 1) / 2)[groups])
    ranks = np.argsort(np.lexsort((-distances, scores)))
    pairs, rows, periods, _ = residuals.expand(series, indices)
    best = np.zeros(residuals.values.shape, np.int64)
    np.maximum.at(best, (rows, periods), ranks[pairs])
    return np.bincount(pairs, ranks[pairs] < best[rows, periods], len(series)) == 0


def _pool_holidays(residuals: Residuals, rounds: list[Effects]) -> Effects:
    """Give each holiday that has no effect yet the posterior under the prior of all holidays."""
    terms, series_count = residuals.terms, len(residuals.values)
    residuals.set_effects(rounds)
    is_adjusted = residuals.adjustment.is_active
    residuals.set_effects([])
    best_ratios, chosen = (
        np.full(series_count, float(MIN_POOLED_SIGNAL_RATIO)),
        Effects.create_empty(),
    )
    for pool in np.unique(terms.pools[terms.pools > 0]):
        members = np.flatnonzero(terms.pools == pool)
        series = np.repeat(np.arange(series_count), len(members))
        indices = np.tile(members, series_count)
        pairs, rows, periods, _ = residuals.expand(series, indices)
        is_free = np.bincount(pairs, is_adjusted[rows, periods], len(series)) == 0
        for form in (Form.MULTIPLICATIVE, Form.DAY_OFF):
            forms = np.where(residuals.is_signed[series], Form.ADDITIVE, form)
            fit = residuals.regress(series, indices, forms)
            mean, between = pool_estimates(fit.estimate, series, series_count)
            ratios = mean.mean**2 / mean.variance * (residuals.has_level | residuals.is_signed)
            if form == Form.DAY_OFF:
                is_usual = _is_within(mean.mean, USUAL_DAY_OFF_RANGE) & ~residuals.is_signed
                ratios = np.where(
                    is_usual & (ratios > MIN_POOLED_SIGNAL_RATIO), 1e12 + ratios, ratios
                )
                ratios *= _is_within(mean.mean, VALID_DAY_OFF_RANGE)
            is_better, best_ratios = ratios > best_ratios, np.maximum(ratios, best_ratios)
            variance = np.where(is_better, between + mean.variance, 0)
            posterior = Normal(mean.mean, variance)[series].update(fit.estimate)
            effects = build_effects(residuals, series, indices, forms, fit, posterior)
            is_kept = is_free & ((posterior.mean**2 > posterior.variance) | (fit.count < 1))
            parts = [chosen[~is_better[chosen.series]], effects[is_better[series] & is_kept]]
            chosen = Effects.concatenate(parts)
    return chosen
