"""Learns the smoother's error quantiles per cell, as a map from normal scores to errors."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr
from torch import Tensor, nn

from plumecast.copula.calibration import compute_pinball_loss, fit_score_quantiles
from plumecast.copula.marginals import MAX_SCORE, find_scores
from plumecast.imputation.point_masses import (
    BoundFeatures,
    PerBound,
    PointMasses,
    from_interior_scores,
    to_interior_scores,
)
from plumecast.pretrained.knots import interpolate_knots
from plumecast.training import Recipe, Trainer, use_seed

SPACING, MEDIAN_INDEX = 0.5, 5
SCORES = SPACING * np.arange(-MEDIAN_INDEX, MEDIAN_INDEX + 1)
WIDTH, BATCH_SIZE, EPOCHS, MAX_STEPS = 96, 512, 12, 2500
# The fewest updates between validations, each of which costs about as much as an update.
MIN_CHECK_INTERVAL = 12
# With fewer examples, no network is trained and the pooled quantiles are used.
MIN_EXAMPLES = 1500
# The bounds on the examples to collect. The lower one is what the calibration needs.
EXAMPLE_COUNT_RANGE = (2500, 120_000)
# The strength of the standard normal prior on the pooled quantiles, as a number of examples.
PRIOR_EXAMPLES = 20
# Errors are autocorrelated, so this many validation examples count as one independent value.
CORRELATED_RUN_LENGTH = 12
CELL_BATCH_SIZE = 20_000


@dataclass(frozen=True)
class CellInputs:
    """`interior` is the range of errors between the series' point masses, or infinite.

    Errors are in standard deviations from the smoother's mean.
    """

    features: Float[np.ndarray, "cell feature"]
    series: Int[np.ndarray, " cell"]
    bound_features: BoundFeatures
    interior: PerBound

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))


@dataclass(frozen=True)
class Examples(CellInputs):
    """Masked cells. `limits` are the errors at the series' bounds."""

    errors: Float[np.ndarray, " cell"]
    limits: PerBound
    weights: Float[np.ndarray, " cell"]
    is_validation: Bool[np.ndarray, " cell"]

    def find_errors_at_bounds(self) -> Bool[np.ndarray, "cell 2"]:
        return (self.errors[:, None] - self.interior) * [-1, 1] >= 0

    @classmethod
    def concatenate(cls, parts: list[Examples]) -> Examples:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


class CorrectionNetwork(nn.Module):
    """Shifts and scales the pooled quantiles. It is initialised to leave them unchanged."""

    pooled: Tensor
    statistics: Tensor

    def __init__(self, pooled: np.ndarray, features: np.ndarray, series_count: int) -> None:
        super().__init__()
        statistics = [features.mean(0), features.std(0) + 0.01, features.min(0), features.max(0)]
        self.register_buffer("statistics", torch.tensor(np.array(statistics)))
        self.register_buffer("pooled", torch.tensor(pooled, dtype=torch.float32))
        self.first = nn.Linear(features.shape[1], WIDTH)
        self.embedding = nn.Parameter(torch.zeros(series_count, WIDTH))
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.last = nn.Linear(WIDTH, len(SCORES) + 1)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        self.gain = 1.0

    def normalize(self, features: Float[Tensor, "cell feature"]) -> Float[Tensor, "cell feature"]:
        mean, spread, low, high = self.statistics
        return features.maximum(low).clamp_max_(high).sub_(mean).div_(spread)

    def forward(
        self, normalized: Float[Tensor, "cell feature"], series: Int[Tensor, " cell"]
    ) -> Float[Tensor, "cell score"]:
        hidden = self.first(normalized)
        out = self.gain * self.last(self.hidden(hidden + self.embedding.index_select(0, series)))
        steps = self.pooled.diff() * (out[:, 1:2] + out[:, 2:]).clamp(-8, 4).exp()
        cumulative = nn.functional.pad(steps.cumsum(dim=1), [1, 0])
        median = self.pooled[MEDIAN_INDEX] + out[:, :1]
        return median + cumulative - cumulative[:, MEDIAN_INDEX, None]


class Correction:
    def __init__(
        self, examples: Examples | None, series_count: int, trainer: Trainer, device: torch.device
    ) -> None:
        self._pooled, self._calibrated, self._device = SCORES, SCORES, device
        self._network: CorrectionNetwork | None = None
        self._masses: PointMasses | None = None
        if examples is None:
            return
        is_at_bound = examples.find_errors_at_bounds()
        if not is_at_bound.any(axis=1).all():
            self._fit_quantiles(examples.select(~is_at_bound.any(axis=1)), series_count, trainer)
        if np.isfinite(examples.interior).any():
            self._masses = PointMasses.fit(examples.bound_features, examples.interior, is_at_bound)

    def _fit_quantiles(self, examples: Examples, series_count: int, trainer: Trainer) -> None:
        count, device = len(examples.errors), self._device
        # Weibull plotting positions allow for the tails that a small sample does not cover.
        empirical = np.quantile(examples.errors, ndtr(SCORES), method="weibull")
        self._pooled = (count * empirical + PRIOR_EXAMPLES * SCORES) / (count + PRIOR_EXAMPLES)
        if count >= MIN_EXAMPLES and 0 < examples.is_validation.mean() < 0.5:
            with use_seed(trainer.seed, device), torch.enable_grad():
                self._network = CorrectionNetwork(self._pooled, examples.features, series_count)
                _train_network(self._network.to(device), examples, trainer, device)
            self._calibrate(examples.select(examples.is_validation))

    def predict(self, cells: CellInputs) -> tuple[Float[np.ndarray, "cell score"], PerBound]:
        """Return the interior errors' quantiles at `SCORES`, and each bound's probability."""
        quantiles = self._predict_network(cells)
        if self._masses is None:
            probabilities = np.zeros(cells.interior.shape)
            return interpolate_quantiles(quantiles, self._calibrated[None]), probabilities
        bound_scores = _find_bound_scores(quantiles, cells.interior)
        scores = from_interior_scores(self._calibrated[None], bound_scores)
        probabilities = self._masses.predict_probabilities(cells.bound_features, cells.interior)
        return interpolate_quantiles(quantiles, scores), probabilities

    def _predict_network(self, cells: CellInputs) -> Float[np.ndarray, "cell score"]:
        if self._network is None:
            return np.tile(self._pooled, (len(cells.series), 1))
        inputs = (torch.from_numpy(a).to(self._device) for a in (cells.features, cells.series))
        with torch.no_grad():
            parts = zip(*(tensor.split(CELL_BATCH_SIZE) for tensor in inputs), strict=True)
            outputs = [self._network(self._network.normalize(x), series) for x, series in parts]
        return torch.cat(outputs).cpu().double().numpy()

    def _calibrate(self, examples: Examples) -> None:
        """Recalibrate on validation `examples`, on which the network is overconfident."""
        quantiles = self._predict_network(examples)
        tails = ndtr(_find_bound_scores(quantiles, examples.interior) * [1, -1])
        scores = _find_scores(quantiles, examples.errors)
        scores = to_interior_scores(scores[:, None], tails)[:, 0].clip(-MAX_SCORE, MAX_SCORE)
        weights, sample_size = np.ones(len(scores)), len(scores) / CORRELATED_RUN_LENGTH
        centred = scores - np.median(scores)
        self._calibrated = fit_score_quantiles(centred, weights, sample_size, SCORES)


def _find_scores(
    quantiles: Float[np.ndarray, "cell score"], errors: Float[np.ndarray, " cell"]
) -> Float[np.ndarray, " cell"]:
    knots, values = torch.from_numpy(quantiles), torch.from_numpy(errors)
    return find_scores(knots, values, SPACING, "left").numpy()


def _find_bound_scores(quantiles: Float[np.ndarray, "cell score"], interior: PerBound) -> PerBound:
    scores = np.column_stack([_find_scores(quantiles, end) for end in interior.T])
    return np.where(np.isfinite(interior), scores, interior)


def count_useful_examples(max_steps: int | None) -> int:
    """Return how many examples to collect, so that training reads each at least twice."""
    steps = MAX_STEPS if max_steps is None else max_steps
    return int(np.clip(steps * BATCH_SIZE // 2, *EXAMPLE_COUNT_RANGE))


def interpolate_quantiles(
    quantiles: Float[np.ndarray, "cell score"], scores: Float[np.ndarray, "#cell sample"]
) -> Float[np.ndarray, "cell sample"]:
    """Apply `interpolate_knots` to arrays of quantiles at `SCORES`."""
    knots = torch.from_numpy(quantiles)[None]
    return interpolate_knots(knots, torch.from_numpy(scores)[None], SPACING)[0].numpy()


def map_scores(
    scores: Float[np.ndarray, "cell draw"],
    quantiles: Float[np.ndarray, "cell score"],
    masses: PerBound,
) -> Float[np.ndarray, "cell draw"]:
    """Return the value of each normal score, which is infinite within a bound's point mass."""
    if not masses.any():
        return interpolate_quantiles(quantiles, scores)
    scores = to_interior_scores(scores, masses)
    is_interior = np.isfinite(scores)
    values = interpolate_quantiles(quantiles, np.where(is_interior, scores, 0))
    return np.where(is_interior, values, scores)


def _train_network(
    network: CorrectionNetwork, examples: Examples, trainer: Trainer, device: torch.device
) -> None:
    def to_tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=device)

    features, errors = network.normalize(to_tensor(examples.features)), to_tensor(examples.errors)
    weights = to_tensor(examples.weights / examples.weights.mean())
    series = torch.from_numpy(examples.series).to(device)
    training = np.flatnonzero(~examples.is_validation)
    validation = np.flatnonzero(examples.is_validation)

    def compute_loss(rows: Int[np.ndarray, " row"]) -> Tensor:
        index = torch.from_numpy(rows).to(device)
        quantiles = network(features.index_select(0, index), series[index])
        return torch.mean(weights[index] * compute_pinball_loss(quantiles, errors[index], SCORES))

    validation = validation[:: 1 + len(validation) // CELL_BATCH_SIZE]
    steps = min(MAX_STEPS, 100 + EPOCHS * len(training) // BATCH_SIZE)
    recipe = Recipe(steps, 5e-3, weight_decay=0.2, average=0.1, patience=4)
    checks = min(recipe.checks, 1 + trainer.count_steps(recipe) // MIN_CHECK_INTERVAL)
    trainer.train(
        "gaps",
        network,
        replace(recipe, checks=checks),
        lambda rng, _: compute_loss(rng.choice(training, BATCH_SIZE)),
        lambda *_: compute_loss(validation),
    )
    losses = {}
    with torch.no_grad():
        for network.gain in (0.0, 0.5, 1.0):
            losses[network.gain] = float(compute_loss(validation))
    network.gain = min(losses, key=losses.__getitem__)
