"""Fits a seasonal baseline and an autoregression to a table with gaps, by stochastic EM."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from plumecast.imputation.estimation import Coefficients, fit_autoregression, fit_independent
from plumecast.imputation.gaussian import Autoregression, Posterior
from plumecast.imputation.seasonal_baseline import Values, estimate_profiles, fit_profile_weights

# Limits on the terms per equation and on the order of the autoregression.
MAX_TERMS, MAX_LAGS = 110, 16
STEPS_PER_TERM = 25


@dataclass(frozen=True)
class SmootherParameters:
    """All that EM estimates. Its size does not depend on the number of steps."""

    profile_weights: Float[np.ndarray, " profile"]
    coefficients: Coefficients | None = None


@dataclass(frozen=True)
class SmoothedTable:
    """`filled` holds the posterior mean in the gaps. `model` describes `filled - baseline`."""

    filled: Values
    baseline: Values
    model: Autoregression
    posterior: Posterior
    parameters: SmootherParameters

    @property
    def inverse_deviation(self) -> Float[np.ndarray, " series"]:
        """The inverse standard deviation of a value, given all the others."""
        return np.sqrt(np.sum(self.model.lags**2, axis=(0, 1)))

    def compute_residuals(self) -> Values:
        """Return the standardised leave-one-out residual of each value."""
        return self.model.compute_gradient(self.filled - self.baseline) / self.inverse_deviation


def smooth(
    values: Values,
    columns: Float[np.ndarray, "step series column"],
    seasons: tuple[int, ...],
    rng: np.random.Generator,
    iterations: int,
    start: SmootherParameters | None = None,
) -> SmoothedTable:
    """Run `iterations` of EM from `start`, or from independent series.

    `values` are standardised, and `columns` are each series' covariates.
    """
    is_observed, order = ~np.isnan(values), _select_order(len(values), values.shape[1], seasons)

    def condition(parameters: SmootherParameters, baseline: Values) -> SmoothedTable:
        if parameters.coefficients is None:
            model = fit_independent(values - baseline)
        else:
            model = parameters.coefficients.build_model(_build_inputs(baseline, columns))
        posterior, filled = Posterior(model, values - baseline), values.copy()
        filled[~is_observed] = baseline[~is_observed] + posterior.mean
        return SmoothedTable(filled, baseline, model, posterior, parameters)

    # Imputed values would bias the profiles' weights, so fit those to observed values only.
    profiles = estimate_profiles(_interpolate_gaps(values), is_observed, seasons)
    initial = start or SmootherParameters(fit_profile_weights(values, profiles))
    profile_weights = initial.profile_weights
    baseline = np.tensordot(profile_weights, profiles, 1)
    state = condition(initial, baseline)
    for iteration in range(iterations):
        drawn, previous = state.filled.copy(), state.parameters.coefficients
        noise = rng.standard_normal(len(state.posterior.mean))
        drawn[~is_observed] += state.posterior.correlate(noise)
        weights = _compute_robust_weights(state.model, drawn - baseline)
        if start is None and iteration == 1:
            profiles = estimate_profiles(state.filled, is_observed, seasons)
            profile_weights = fit_profile_weights(values, profiles)
        if previous is not None:
            profiles = estimate_profiles(state.filled, None, seasons)
            baseline = np.tensordot(profile_weights, profiles, 1)
        inputs = _build_inputs(baseline, columns)
        coefficients = fit_autoregression(
            drawn - baseline, is_observed, inputs, weights, order, previous
        )
        state = condition(SmootherParameters(profile_weights, coefficients), baseline)
    return state


def _select_order(steps: int, series: int, seasons: tuple[int, ...]) -> int:
    # Lags must not reach other cycles, whose baseline depends on the current value.
    within_cycle = min(seasons, default=steps) // 2
    # The second lag gives a gap's edges their slope, so it needs fewer steps than later ones.
    affordable = max(min(steps // (10 * series), 2), steps // (STEPS_PER_TERM * series))
    return max(1, min(MAX_LAGS, MAX_TERMS // series, affordable, within_cycle))


def _interpolate_gaps(values: Values) -> Values:
    steps, result = np.arange(len(values)), np.zeros_like(values)
    for n, column in enumerate(values.T):
        if (is_observed := ~np.isnan(column)).any():
            result[:, n] = np.interp(steps, steps[is_observed], column[is_observed])
    return result


def _compute_robust_weights(model: Autoregression, values: Values) -> Float[np.ndarray, " step"]:
    """Return weights that limit the influence of outlying steps."""
    size = np.pad(np.mean(model.compute_noise(values) ** 2, axis=1), (model.order, 0))
    threshold = 1 + 3 * np.sqrt(2 / values.shape[1])
    return 1 / np.maximum(size / threshold, 1)


def _build_inputs(
    baseline: Values, columns: Float[np.ndarray, "step series column"]
) -> Float[np.ndarray, "step series input"]:
    """Return the regressors: a constant, and the baseline and covariates with their changes."""
    levels = np.concatenate([baseline[..., None], columns], axis=2)
    change = np.diff(levels, axis=0, prepend=levels[:1])
    return np.concatenate([np.ones_like(levels[..., :1]), levels, change], axis=2)
