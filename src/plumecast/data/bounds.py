"""The values that a series can take, as given by the user or inferred from the data."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data import Panel
from plumecast.data.bound_evidence import infer_ceilings
from plumecast.data.panel import CELL_BATCH_SIZE
from plumecast.data.resets import ResetRules, detect_reset_rules
from plumecast.data.running_totals import StepCounts, detect_running_totals, to_increments
from plumecast.errors import InputError

Limits = tuple[float | None, float | None]
# A running total may be reset or corrected, on up to this fraction of its changes.
MAX_FALL_FRACTION = 0.1


@dataclass(frozen=True)
class Bounds:
    """The values that each series can take."""

    lower: Float[np.ndarray, " series"]
    upper: Float[np.ndarray, " series"]
    whole: Bool[np.ndarray, " series"]

    @staticmethod
    def concatenate(parts: list[Bounds]) -> Bounds:
        fields = zip(*((part.lower, part.upper, part.whole) for part in parts), strict=True)
        return Bounds(*map(np.concatenate, fields))

    def select(self, series: Int[np.ndarray, " chosen"]) -> Bounds:
        return Bounds(self.lower[series], self.upper[series], self.whole[series])

    def without_lower(self, series: Int[np.ndarray, " chosen"]) -> Bounds:
        lower = self.lower.copy()
        lower[series] = -np.inf
        return replace(self, lower=lower)

    def to_increments(self, is_total: Bool[np.ndarray, " series"], signed: bool = False) -> Bounds:
        """Return the bounds after differencing the `is_total` series."""
        lower = np.where(is_total, -np.inf if signed else 0.0, self.lower)
        return Bounds(lower, np.where(is_total, np.inf, self.upper), self.whole)

    def nearest(
        self, values: Float[np.ndarray, "*sample series"]
    ) -> Float[np.ndarray, "*sample series"]:
        # Adding zero turns a rounded -0 into 0.
        return np.where(self.whole, np.rint(values), values).clip(self.lower, self.upper) + 0.0


@dataclass(frozen=True)
class ValueConstraints:
    """`signed` and `fractional` name the variables with negative or non-integer training values.

    With `preprocessing`, ceilings are inferred too, and the model is trained on the increments of
    the `cumulative` variables. `resets` has the name and `ResetRules` of those that restart.
    """

    limits: Limits | None = None
    whole: bool | None = None
    signed: frozenset[str] = frozenset()
    fractional: frozenset[str] = frozenset()
    preprocessing: bool = False
    cumulative: frozenset[str] = frozenset()
    resets: tuple[tuple[str, int, int], ...] = ()

    @classmethod
    def from_options(cls, limits: Limits | None, whole: bool | None) -> ValueConstraints:
        if limits is None:
            return cls(None, whole)
        try:
            lower, upper = (None if end is None or np.isinf(end) else float(end) for end in limits)
        except (TypeError, ValueError) as error:
            raise InputError(f"bounds must be (lower, upper): got {limits!r}.") from error
        if not (-np.inf if lower is None else lower) < (np.inf if upper is None else upper):
            raise InputError(f"The lower bound must be below the upper: got {limits!r}.")
        return cls((lower, upper), whole)

    def fit(self, panel: Panel) -> ValueConstraints:
        signed, fractional = (panel.variables[mask].tolist() for mask in _classify_series(panel))
        return replace(
            self, signed=self.signed.union(signed), fractional=self.fractional.union(fractional)
        )

    def fit_running_totals(self, panel: Panel, trained: tuple[str, ...] = ()) -> ValueConstraints:
        """Add the running totals among the variables of `panel` that are not yet `trained`."""
        if not self.preprocessing:
            return self
        counts = StepCounts.from_panel(panel)
        detected = set(panel.variables[detect_running_totals(panel, counts)].tolist())
        detected -= {*panel.variables[counts.falls > 0].tolist(), *trained}
        rules = detect_reset_rules(panel, counts.rises, counts.falls)
        has_rule = rules[:, 0] > 0
        skipped = {*panel.variables[(counts.falls > 0) & ~has_rule].tolist(), *trained}
        found = zip(panel.variables[has_rule].tolist(), rules[has_rule].tolist(), strict=True)
        resets = {name: (name, *rule) for name, rule in found if name not in skipped}
        cumulative = self.cumulative.union(detected, resets)
        return replace(self, cumulative=cumulative, resets=(*self.resets, *resets.values()))

    def find_running_totals(
        self, history: Panel, trained: tuple[str, ...]
    ) -> tuple[Bool[np.ndarray, " series"], ResetRules]:
        """Return which series are totals, and when they reset.

        The `trained` variables keep their type, unless `history` contradicts it.
        """
        is_new = ~np.isin(history.variables, trained)
        if not (self.preprocessing and (self.cumulative or is_new.any())):
            return np.zeros(len(history), dtype=bool), np.zeros((len(history), 2), np.int64)
        counts, rules = StepCounts.from_panel(history), self.get_reset_rules(history.variables)
        has_rule, falls = rules[:, 0] > 0, counts.falls
        if has_rule.any():
            is_fall = np.isnan(to_increments(history, has_rule, rules).values)
            is_fall &= np.diff(history.values, prepend=np.nan) < 0
            falls = np.where(has_rule, history.count_in_series(is_fall), falls)
        is_total = np.isin(history.variables, list(self.cumulative))
        is_total &= falls <= 1 + MAX_FALL_FRACTION * counts.rises
        is_total &= history.find_last_observed() >= 0
        if is_new.any():
            rules[is_new] = detect_reset_rules(history, counts.rises * is_new, counts.falls)[is_new]
            is_total[is_new] = (detect_running_totals(history, counts) | (rules[:, 0] > 0))[is_new]
        return is_total, rules * is_total[:, None]

    def get_reset_rules(self, variables: np.ndarray) -> ResetRules:
        rules = {name: rule for name, *rule in self.resets}
        if not rules:
            return np.zeros((len(variables), 2), np.int64)
        return np.array([rules.get(name, (0, 0)) for name in variables], np.int64)

    def infer_bounds(self, history: Panel) -> Bounds:
        empty = history.find_last_observed() < 0
        signed, fractional = _classify_series(history)
        for mask, variables in ((signed, self.signed), (fractional, self.fractional)):
            # A series without values is unconstrained if any training variable is.
            mask |= np.array([name in variables for name in history.variables])
            mask |= empty & bool(variables)
        whole = ~fractional if self.whole is None else np.full(len(history), self.whole)
        lower, upper = self._get_limits(signed)
        if self.preprocessing and self.limits is None:
            upper = np.where(signed, upper, infer_ceilings(history, whole))
        whole &= np.ceil(lower) <= np.floor(upper)
        return Bounds(
            np.where(whole, np.ceil(lower), lower), np.where(whole, np.floor(upper), upper), whole
        )

    def get_variable_limits(self, variables: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds of training `variables`, without any history."""
        return self._get_limits(np.array([name in self.signed for name in variables]))

    def _get_limits(self, signed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.where(signed, -np.inf, 0.0), np.full(len(signed), np.inf)
        if self.limits is not None:
            lower[:] = -np.inf if self.limits[0] is None else self.limits[0]
            upper[:] = np.inf if self.limits[1] is None else self.limits[1]
        return lower, upper


def _classify_series(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Mask the series that have a negative value, and those that have a non-integer one."""
    is_fractional = np.empty(len(panel.values), dtype=bool)
    for start in range(0, len(is_fractional), CELL_BATCH_SIZE):
        batch = slice(start, start + CELL_BATCH_SIZE)
        np.less(np.floor(panel.values[batch]), panel.values[batch], out=is_fractional[batch])
    return panel.any_in_series(panel.values < 0), panel.any_in_series(is_fractional)
