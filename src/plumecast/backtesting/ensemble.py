"""An ensemble of the compared models, weighted on the values known at each cutoff."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize

from plumecast import metrics
from plumecast._support.sorting import order_by_rank, sort_with_random_ties
from plumecast.backtesting.plan import Plan, Window
from plumecast.backtesting.runner import BacktestRunner, WindowResult
from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.metrics._blocks import iter_blocks, move_samples_last
from plumecast.risk.forecast import Forecast

ENSEMBLE = "ensemble"
MAX_CELLS_PER_WINDOW, MAX_WINDOWS = 5000, 20
# The penalty on the squared distance from equal weights, for one series in one window.
SHRINKAGE = 0.5

Paths = Float[np.ndarray, "sample series step"]
Weights = Float[np.ndarray, " member"]


@dataclass(frozen=True)
class DecileErrors:
    """The members' deciles minus the truth, at a sample of one window's cells."""

    errors: Float[np.ndarray, "member cell decile"]
    series: Int[np.ndarray, " cell"]
    ticks: Int[np.ndarray, " cell"]

    @classmethod
    def from_paths(cls, members: Sequence[Paths], window: Window, seed: int) -> DecileErrors:
        cells = np.random.default_rng(seed).permutation(window.truth.size)[:MAX_CELLS_PER_WINDOW]
        cells = cells[~np.isnan(window.truth.ravel()[cells])]
        rows, steps = np.divmod(cells, window.truth.shape[1])
        samples = (paths.reshape(len(paths), -1).take(cells, axis=1) for paths in members)
        errors = (values - window.truth[rows, steps] for values in samples)
        deciles = np.array([metrics.quantiles(each, metrics.DECILES).T for each in errors])
        return cls(deciles, rows, window.ticks[rows, steps])


@dataclass(frozen=True)
class Ensemble:
    """`weights[seed]` has a row for each window, then one fitted on all windows."""

    members: list[str]
    weights: dict[int, list[Weights]] = field(default_factory=lambda: defaultdict(list))

    def append_results(
        self, results: Iterable[WindowResult], runner: BacktestRunner, plan: Plan, seeds: list[int]
    ) -> Iterator[WindowResult]:
        """Yield `results`, and the ensemble's result after each window of all members.

        The members' results must arrive in order of seed, then of window.
        """
        pending: dict[str, WindowResult] = {}
        earlier: list[DecileErrors] = []
        remaining_seeds = list(seeds)
        for result in results:
            yield result
            if result.run[0] in self.members:
                pending[result.run[0]] = result
            if len(pending) < len(self.members):
                continue
            start_time, index, seed = time.monotonic(), result.index, remaining_seeds[0]
            member_results = [pending.pop(name) for name in self.members]
            members = [each.paths for each in member_results if each.paths is not None]
            window = plan.windows[index]
            weights = fit_weights(earlier, len(members), window.cutoff)
            paths = combine_paths(members, weights, np.random.default_rng([seed, index]))
            seconds = time.monotonic() - start_time + sum(each.seconds for each in member_results)
            self.weights[seed].append(weights)
            earlier.append(DecileErrors.from_paths(members, window, index))
            if index == len(plan.windows) - 1:
                self.weights[seed].append(fit_weights(earlier, len(members), np.inf))
                earlier, remaining_seeds = [], remaining_seeds[1:]
            yield runner.score_paths((ENSEMBLE, seed), plan, index, paths, seconds)

    def get_final_weights(self) -> dict[str, float]:
        """Return each member's weight as fitted on all windows, averaged over seeds."""
        weights = np.mean([rows[-1] for rows in self.weights.values()], axis=0)
        return dict(zip(self.members, weights.tolist(), strict=True))

    def combine_forecasts(self, forecasts: Mapping[str, Forecast] | Sequence[Forecast]) -> Forecast:
        if not isinstance(forecasts, Mapping):
            forecasts = {forecast.name: forecast for forecast in as_item_list(forecasts)}
        if set(forecasts) != set(self.members):
            raise InputError(
                f"forecasts must have one of each member, {self.members}: got {list(forecasts)}."
            )
        first, *others = members = [forecasts[name] for name in self.members]
        for name, other in zip(self.members[1:], others, strict=True):
            for label, attribute in (("series", "ids"), ("times", "ticks"), ("samples", "shape")):
                if not np.array_equal(getattr(first, attribute), getattr(other, attribute)):
                    raise InputError(
                        f"The forecasts of {self.members[0]!r} and {name!r} differ in their "
                        f"{label}. Predict both with the same arguments."
                    )
        weights, rng = np.array([*self.get_final_weights().values()]), np.random.default_rng(0)
        paths = combine_paths([member.paths for member in members], weights, rng)
        return first.replace_fields(name=ENSEMBLE, paths=paths, components={})


def parse_members(
    ensemble: bool | Sequence[str], given_names: list[str], names: list[str]
) -> list[str]:
    """Return the members' names. `given_names` are `names` without an added baseline."""
    if ensemble is False or ensemble is None:
        return []
    members = given_names if ensemble is True else list(dict.fromkeys(as_item_list(ensemble)))
    for name in members:
        if name not in names:
            raise InputError(f"ensemble names {name!r}, which is not among the models {names}.")
    if len(members) < 2:
        raise InputError(f"An ensemble needs two models or more: got {members}.")
    if ENSEMBLE in names:
        raise InputError(f"A model is already named {ENSEMBLE!r}. Pass a dict with other names.")
    return members


def fit_weights(earlier: Sequence[DecileErrors], member_count: int, cutoff: float) -> Weights:
    """Minimise the quantile loss of the averaged deciles, on the values up to `cutoff`."""
    equal, levels = np.full(member_count, 1 / member_count), np.array(metrics.DECILES)
    known = [(each, each.ticks <= cutoff) for each in earlier]
    known = [(each, is_known) for each, is_known in known if is_known.any()][-MAX_WINDOWS:]
    if not known:
        return equal
    errors = np.concatenate([each.errors[:, is_known] for each, is_known in known], axis=1)
    penalty = SHRINKAGE / sum(len(np.unique(each.series[is_known])) for each, is_known in known)

    def compute_loss(weights: Weights) -> tuple[float, Weights]:
        slopes = (np.tensordot(weights, errors, 1) > 0) - levels
        gradient = np.tensordot(errors, slopes, 2)
        return weights @ gradient, gradient

    reference = compute_loss(equal)[0] or 1.0

    def compute_objective(weights: Weights) -> tuple[float, Weights]:
        (loss, gradient), distance = compute_loss(weights), weights - equal
        value = loss / reference + penalty * distance @ distance
        return value, gradient / reference + 2 * penalty * distance

    weights = minimize(
        compute_objective, equal, jac=True, method="SLSQP", bounds=[(0, 1)] * member_count,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    ).x.clip(min=0)  # fmt: skip
    return weights / weights.sum()


def combine_paths(members: Sequence[Paths], weights: Weights, rng: np.random.Generator) -> Paths:
    """Average the members' quantiles, and give each path the ranks of one member's path.

    Members provide ranks in proportion to `weights`, so the dependence is a mixture of theirs.
    """
    sample_count = len(members[0])
    positions = (rng.permutation(sample_count) + 0.5) / sample_count
    sources = np.searchsorted(np.cumsum(weights), positions)
    is_integer = np.ones(members[0].shape[1], bool)
    for path in chain(*members):
        is_integer &= (path == np.rint(path)).all(axis=1)
        if not is_integer.any():
            break
    combined, indices = np.empty(members[0].shape), np.arange(sample_count)
    for block in iter_blocks(combined.shape[1:], sample_count):
        parts = [move_samples_last(paths[:, *block]) for paths in members]
        values, ranks = np.zeros(parts[0].shape), np.zeros(parts[0].shape, np.int64)
        for index, (part, weight) in enumerate(zip(parts, weights, strict=True)):
            ordered, order = sort_with_random_ties(part, rng)
            ranks += _scatter(indices, order) * (sources == index)
            values += weight * ordered
        np.rint(values, out=values, where=is_integer[block[0], None, None])
        result = _scatter(values, order_by_rank(ranks, indices, rng))
        combined[:, *block] = np.moveaxis(result, -1, 0)
    return combined


def _scatter(values: np.ndarray, order: Int[np.ndarray, "series step sample"]) -> np.ndarray:
    """Like `np.put_along_axis` on the last axis of a new array, but with faster flat indices."""
    starts = np.arange(0, order.size, order.shape[-1]).reshape(*order.shape[:-1], 1)
    result = np.empty(order.size, values.dtype)
    result[(order + starts).ravel()] = np.broadcast_to(values, order.shape).ravel()
    return result.reshape(order.shape)
