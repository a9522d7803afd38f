"""Trains the quantile networks, and converts their output to marginals."""

from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.copula.calibration import compute_pinball_loss
from plumecast.copula.marginals import KNOT_SCORES, MEDIAN_KNOT, Knots, Marginals
from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.models.base import Task
from plumecast.models.plume.adaptation.features import Features, build_features
from plumecast.models.plume.adaptation.filters import ITERATIONS, GaussianProcessFilters
from plumecast.models.plume.adaptation.folds import Folds
from plumecast.models.plume.adaptation.network import QuantileNetwork
from plumecast.models.plume.adaptation.scaling import PooledStatistics, Scaling
from plumecast.models.plume.inputs import WindowBatch, split_windows
from plumecast.models.plume.lag_layout import LagLayout
from plumecast.models.plume.settings import Plume
from plumecast.training import Recipe, Trainer

BATCH_CELLS = 1536
MAX_BATCH_WINDOWS = 384
# Steps of one window are highly correlated, so a batch takes a few each from many windows.
STEPS_PER_WINDOW = 12
VALIDATION_WINDOWS = 2000
FILTER_WINDOWS = 256
# A short training gets a proportionate amount of the work around it.
UPDATES_PER_FILTER_ITERATION, UPDATES_PER_CHECK, VALIDATION_WINDOWS_PER_UPDATE = 3, 10, 16
# The offset beyond a bound, in units, of the targets that lie at that bound.
BOUND_MARGIN = 0.2
# Extra weight decay per squared relative gap between out-of-fold and in-fold losses.
DECAY_PER_GAP = 80.0
SPECIAL_DAY_BATCHES = 16
# The ridge penalty on the special days' slopes, as a fraction of the total weight.
SPECIAL_DAY_RIDGE = 1e-3


@dataclass(frozen=True)
class Examples:
    """Targets are in the network's units; `side` is -1 or 1 for those at a lower or upper bound."""

    features: Features
    target: Float[Tensor, "window step"]
    side: Float[Tensor, "window step"]
    weight: Float[Tensor, "window step"]


class QuantileForecaster(nn.Module):
    pooled: Tensor

    def __init__(self, settings: Plume, task: Task) -> None:
        super().__init__()
        self.settings, self.layout = settings, LagLayout.from_task(task)
        self.register_buffer("pooled", torch.from_numpy(np.array(astuple(PooledStatistics()))))
        self.filters = GaussianProcessFilters(self.layout)
        zero = np.zeros(1, dtype=np.int64)
        bounds = Bounds(np.zeros(1), np.ones(1), zero > 0)
        windows = WindowBatch.from_panel(Panel.empty(task.schema), bounds, zero, zero, 0)
        example = self._build_features(windows, zero[None])
        self.network = QuantileNetwork(
            example, task.horizon, settings.members, settings.width, settings.precision
        )

    @property
    def pool(self) -> PooledStatistics:
        return PooledStatistics(*self.pooled.tolist())

    @property
    def is_trained(self) -> bool:
        return bool(self.network.leave.bias.any())

    def predict(
        self, windows: WindowBatch, horizon: int, members: slice = slice(None)
    ) -> Marginals:
        batches = (windows[rows] for rows in split_windows(windows, horizon))
        return Marginals.concatenate([self._predict_part(b, horizon, members) for b in batches])

    def _predict_part(self, windows: WindowBatch, horizon: int, members: slice) -> Marginals:
        features = self._build_features(windows, np.tile(np.arange(horizon), (len(windows), 1)))
        floor = torch.as_tensor(features.scaling.floor).to(features.base)[:, None, None]
        lowest = (floor[..., 0] - features.base) / features.unit
        output = _combine_members(
            self.network(features, members), -torch.inf if self.layout.is_format_1 else lowest
        )
        knots = features.base[..., None] + features.unit[..., None] * output
        # The quantile loss barely lowers an upper tail, so force inactive steps below the bound.
        is_at_floor = features.inactive[..., None] & (knots[..., MEDIAN_KNOT, None] <= floor)
        knots = torch.where(is_at_floor, floor - 1, knots)
        return Marginals(features.scaling.centre, features.scaling.scale, knots, windows.bounds)

    def _fit_preprocessing(self, folds: Folds, trainer: Trainer, update_count: int) -> None:
        pool = PooledStatistics.from_panel(folds.data.panel, folds.usable_lengths, folds.scales)
        self.pooled.copy_(torch.tensor(astuple(pool), dtype=torch.float64))
        iterations = update_count // UPDATES_PER_FILTER_ITERATION
        if self.is_trained and iterations < ITERATIONS:
            return  # A partial refit would be worse than the filters that the networks know.
        rng, generator = trainer.random("plume filters")
        windows = folds.sample_histories(rng, FILTER_WINDOWS, self.layout.filter_length)
        recent = windows.read_recent(self.layout.recent_length)
        scaling = Scaling.from_history(recent, windows.bounds, pool)
        history = scaling.apply(windows.read_recent(self.layout.filter_length))
        counts = len(folds.scales), int(folds.usable_lengths.sum())
        self.filters.fit(history, *counts, generator, iterations)

    def fit(
        self,
        folds: Folds,
        validation: WindowBatch,
        trainer: Trainer,
        recipe: Recipe,
        budget_fraction: float,
    ) -> None:
        update_count = trainer.count_steps(recipe, budget_fraction)
        recipe = replace(recipe, checks=min(recipe.checks, 1 + update_count // UPDATES_PER_CHECK))
        self._fit_preprocessing(folds, trainer, update_count)
        network = self.network
        count = min(BATCH_CELLS // min(self.layout.horizon, STEPS_PER_WINDOW), MAX_BATCH_WINDOWS)

        def compute_loss(rng: np.random.Generator, _: torch.Generator) -> Tensor:
            windows = folds.sample_training_windows(rng, count)
            examples = self._build_examples(folds, windows, rng)
            losses = self._compute_losses(examples, slice(None))
            steps = examples.features.steps.cpu().numpy()
            allowed = torch.as_tensor(folds.get_training_mask(windows, steps)).to(losses)
            in_fold = (losses * allowed).mean(dim=0).sum()
            if len(allowed) > 1:
                out_of_fold = (losses.detach() * (1 - allowed)).sum()
                rescaled = in_fold.detach() * len(allowed) / (len(allowed) - 1)
                network.recent_losses.lerp_(torch.stack([out_of_fold, rescaled]), 0.05)
            return in_fold / (examples.weight * allowed).mean(dim=0).sum().clamp(min=1e-6)

        rng, validation_sets = trainer.random("plume checks")[0], []
        total = min(VALIDATION_WINDOWS, VALIDATION_WINDOWS_PER_UPDATE * update_count)
        series, size = validation.series, max(1, total // folds.members)
        weights = folds.probabilities[series] / np.bincount(series)[series]
        for member in range(folds.members):
            member_weights = weights * (folds.get_fold_indices(validation) == member)
            if member_weights.any():
                chosen = rng.choice(len(series), size, p=member_weights / member_weights.sum())
                examples = self._build_examples(folds, validation[chosen], rng)
                validation_sets.append((examples, slice(member, member + 1)))

        def compute_validation_loss(*_: object) -> Tensor:
            total = torch.stack([self._compute_losses(*x).sum() for x in validation_sets]).sum()
            return total / sum(examples.weight.sum() + 1e-6 for examples, _ in validation_sets)

        def get_extra_decay() -> float:
            # Every cell is out of fold for one member, so overfitting is measured at each step.
            out_of_fold, in_fold = network.recent_losses.tolist()
            gap = float(np.clip(out_of_fold / in_fold - 1, 0, 0.7)) if in_fold else 0.0
            return DECAY_PER_GAP * gap**2

        if self.settings.holidays and not self.is_trained:
            self._initialise_special_days(folds, trainer, count)
        validate = compute_validation_loss if validation_sets else None
        trainer.train(
            "marginals", network, recipe, compute_loss, validate, budget_fraction, get_extra_decay
        )

    @torch.no_grad()
    def _initialise_special_days(self, folds: Folds, trainer: Trainer, window_count: int) -> None:
        """Initialise each member by a ridge regression of its errors on the special-day flags.

        These flags are rare and their effects large, so gradient descent alone underfits them.
        """
        rng, grams, moments, total = trainer.random("plume special days")[0], [], [], 0.0
        for _ in range(SPECIAL_DAY_BATCHES):
            windows = folds.sample_training_windows(rng, window_count)
            examples = self._build_examples(folds, windows, rng)
            features, target = examples.features, examples.target
            steps = features.steps.cpu().numpy()
            allowed = torch.as_tensor(folds.get_training_mask(windows, steps))
            weight = examples.weight * allowed.to(target)
            errors = weight * (target - self.network(features)[..., MEDIAN_KNOT])
            flags = features.corrections[..., features.special_days]
            grams.append(torch.einsum("mws,wsi,wsj->mij", weight, flags, flags))
            moments.append(torch.einsum("mws,wsi->mi", errors, flags))
            total += float(weight.sum()) / len(weight)
        ridge = SPECIAL_DAY_RIDGE * max(total, 1) * torch.eye(flags.shape[-1]).to(flags)
        gram, moment = torch.stack(grams).sum(dim=0), torch.stack(moments).sum(dim=0)
        slopes = torch.linalg.solve(gram + ridge, moment[..., None])[..., 0]
        self.network.add_slopes(features.special_days, slopes)

    def _build_features(
        self, windows: WindowBatch, steps: Int[np.ndarray, "window step"]
    ) -> Features:
        country, device = self.settings.holidays, self.pooled.device
        return build_features(self.layout, windows, steps, self.pool, self.filters, country, device)

    def _build_examples(
        self, folds: Folds, windows: WindowBatch, rng: np.random.Generator
    ) -> Examples:
        horizon, bounds = self.layout.horizon, windows.bounds
        count = min(horizon, STEPS_PER_WINDOW)
        spaced = (np.arange(count) + rng.random((len(windows), count))) * horizon / count
        steps = spaced.astype(np.int64)
        features = self._build_features(windows, steps)
        scaling, lower, upper = features.scaling, bounds.lower[:, None], bounds.upper[:, None]

        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(np.clip(array, -1e9, 1e9)).to(features.base)

        truth = np.clip(windows.read_truth(steps), lower, upper)
        side = (truth >= upper) * 1.0 - (truth <= lower)
        # Dequantise integers, so that their quantiles are continuous.
        jitter = (rng.random(truth.shape) - 0.5) * (bounds.whole[:, None] & (side == 0))
        scaled = to_tensor((truth - scaling.centre[:, None] + jitter) / scaling.scale[:, None])
        target = ((scaled - features.base) / features.unit).clamp(-100, 100)
        size = folds.scales[windows.series]
        relative = to_tensor(np.divide(scaling.scale, size, out=np.ones_like(size), where=size > 0))
        weight = (features.unit * relative[:, None]).sqrt().clamp(0.2, 2.0) * ~target.isnan()
        target = target.nan_to_num() + BOUND_MARGIN * to_tensor(side)
        return Examples(features, target, to_tensor(side), weight)

    def _compute_losses(
        self, examples: Examples, members: slice
    ) -> Float[Tensor, "member window step"]:
        quantiles, target = self.network(examples.features, members), examples.target
        if examples.side.any():
            # A quantile beyond a bound is clipped to it, so it has no loss.
            beyond = (quantiles - target[..., None]) * examples.side[..., None] > 0
            quantiles = torch.where(beyond, target[..., None], quantiles)
        return compute_pinball_loss(quantiles, target, KNOT_SCORES) * examples.weight


def _combine_members(
    quantiles: Float[Tensor, "member window step knot"], floor: Float[Tensor, "window step"] | float
) -> Knots:
    """Return the members' mean quantiles, widened by the variance of their medians.

    A median below `floor` has no loss, so its distance from it is arbitrary and is not counted.
    """
    middle, mean = MEDIAN_KNOT, quantiles.mean(dim=0)
    median = mean[..., middle, None]
    deviation = (mean[..., middle + 3] - mean[..., middle - 3]) / (2 * KNOT_SCORES[middle + 3])
    variance = quantiles[..., middle].clamp(min=floor).var(dim=0, correction=0)
    variance = variance * len(quantiles) / max(1, len(quantiles) - 1)
    ratio = (1 + (variance / deviation**2).nan_to_num().clamp(max=4)).sqrt()
    return median + (mean - median) * ratio[..., None]
