"""Builds and validates the named forecasters that a backtest compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plumecast._support.user_warnings import warn_user
from plumecast.data.deduplication import CORE
from plumecast.data.validation import MAX_HORIZON, require_count
from plumecast.errors import InputError
from plumecast.forecaster import Forecaster
from plumecast.models import SeasonalNaive, Settings, Supports
from plumecast.models.base import SamplerChoice
from plumecast.models.registry import Entry, find_entry
from plumecast.pipeline.fitted_model import validate_sampler

ModelSpec = Forecaster | Settings | str
ModelSpecs = ModelSpec | Mapping[str, ModelSpec] | Sequence[ModelSpec]
Roles = dict[str, list[str]]

BASELINE = "seasonal_naive"


@dataclass(frozen=True)
class CandidateModel:
    """`is_given` is false for a baseline that the backtest added."""

    name: str
    template: Forecaster
    is_given: bool = True

    @property
    def entry(self) -> Entry:
        return find_entry(self.template.settings)

    @property
    def supports(self) -> Supports:
        return self.entry.model.supports

    @property
    def is_external(self) -> bool:
        """Whether an optional library makes its forecasts, so that `fit` trains nothing."""
        return self.entry.model.extra is not None

    def create_forecaster(self, seed: int, gap: int) -> Forecaster:
        """Return an unfitted copy whose horizon includes `gap`."""
        forecaster = self.template.clone(seed)
        horizon = forecaster.horizon + gap
        forecaster.horizon = require_count("horizon plus gap", horizon, maximum=MAX_HORIZON)
        forecaster.gap = 0
        return forecaster

    def filter_roles(self, roles: Roles) -> Roles:
        return {role: names for role, names in roles.items() if getattr(self.supports, role)}


def build_candidates(
    models: ModelSpecs, horizon: int | None, baseline: bool
) -> tuple[list[CandidateModel], str | None]:
    """Return the candidates, and the name of the baseline if there is one."""
    if isinstance(models, Mapping):
        names, specs = [str(name) for name in models], list(models.values())
    else:
        names, specs = [], [models] if isinstance(models, ModelSpec) else list(models)
    if not specs:
        raise InputError("There is no model to test. Pass a forecaster, or a dict of them.")

    instances = [spec for spec in specs if isinstance(spec, Forecaster)]
    horizons = {forecaster.horizon for forecaster in instances} | ({horizon} - {None})
    if len(horizons) != 1:
        raise InputError(
            f"Models with different horizons cannot be compared: got {sorted(map(str, horizons))}."
            if horizons
            else "Models given by name need horizon=."
        )
    if len(freqs := {forecaster.freq for forecaster in instances}) > 1:
        raise InputError(f"Give every forecaster the same freq: got {sorted(map(str, freqs))}.")
    steps = require_count("horizon", horizons.pop())
    freq, seed = (instances[0].freq, instances[0].seed) if instances else (None, 0)
    forecasters = [
        spec.clone() if isinstance(spec, Forecaster) else Forecaster(steps, spec, freq, seed)
        for spec in specs
    ]

    names = names or [forecaster.name for forecaster in forecasters]
    for name in names:
        if name in (*CORE, "cutoff", "seed") or names.count(name) > 1:
            raise InputError(
                f"The results would have two columns named {name!r}. Pass a dict with other names."
            )
    candidates = list(map(CandidateModel, names, forecasters, strict=True))
    for candidate in candidates:
        if candidate.name == BASELINE or candidate.template.settings == SeasonalNaive():
            return candidates, candidate.name
    if baseline:
        candidates.append(CandidateModel(BASELINE, Forecaster(steps, BASELINE, freq, seed), False))
    return candidates, BASELINE if baseline else None


def validate_support(
    candidates: list[CandidateModel], roles: Roles, group: str | None, sampler: SamplerChoice
) -> None:
    """Before any training, raise for an unsupported option and warn of unsupported columns."""
    validate_sampler(sampler)
    if sampler == "paper" and not any(candidate.supports.paper_sampler for candidate in candidates):
        raise InputError("None of the models has a paper sampler. Omit sampler.")
    for candidate in candidates:
        if group is not None and not candidate.supports.groups:
            raise InputError(
                f"Model {candidate.name} cannot use group column {group!r}. Remove one of the two."
            )
        supported = candidate.filter_roles(roles)
        unused = [repr(name) for role in roles if role not in supported for name in roles[role]]
        if unused and candidate.entry.name != BASELINE:
            warn_user(f"Model {candidate.name} cannot use {', '.join(unused)}, which it ignores.")


def parse_seeds(seeds: int | Sequence[int]) -> list[int]:
    if np.ndim(seeds) == 0:
        return list(range(require_count("seeds", seeds)))
    values = [require_count("seed", seed, minimum=0, maximum=2**63 - 1) for seed in np.array(seeds)]
    if not values or len(set(values)) < len(values):
        raise InputError(f"seeds must be a count, or a list of different seeds: got {seeds!r}.")
    return values
