"""Fine-tunes the denoiser, and keeps the result only if it lowers the validation loss."""

import copy
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from plumecast.models.plume.adaptation.correlation import ResidualCorrelation
from plumecast.models.plume.adaptation.folds import DENOISER_FOLD_COUNT, Folds
from plumecast.models.plume.backbone import PretrainedForecast
from plumecast.models.plume.inputs import WindowBatch
from plumecast.pretrained.denoiser import Denoiser
from plumecast.pretrained.features import PATCH_SIZE
from plumecast.pretrained.losses import JointExamples, compute_dependence_losses
from plumecast.pretrained.operations import compress
from plumecast.pretrained.scaling import FLOOR_MARGIN
from plumecast.training import Recipe, Trainer, use_seed

MIN_WINDOWS, MAX_VALIDATION_WINDOWS = 200, 400
BATCH_CELLS, MAX_BATCH_WINDOWS = 1536, 64
# Later steps keep the pretrained behaviour; the copula's cost is quadratic in this.
MAX_STEPS = 96
VELOCITY_WEIGHT = 0.02
# The losses are Monte Carlo estimates from few paths.
SELECTION_REPEATS = 5
# Each stage's name and fraction of the updates. Most data stops after the first.
STAGES = (("denoiser trial", 0.14), ("denoiser", 0.86))
# The required improvement, in standard errors. With n blocks it can reach at most √n.
MIN_T_STATISTIC = 2.0


def fine_tune_denoiser(
    denoiser: Denoiser,
    forecast: PretrainedForecast,
    windows: WindowBatch,
    correlation: ResidualCorrelation,
    folds: Folds,
    trainer: Trainer,
    recipe: Recipe,
    budget_fraction: float,
    always_keep: bool,
) -> Denoiser | None:
    """Return the fine-tuned denoiser, or None. `forecast` is the calibrated one for `windows`."""
    blocks = folds.get_block_indices(windows.series, windows.origin)
    is_validation = blocks % DENOISER_FOLD_COUNT == 1
    if (
        folds.layout.horizon == 1
        or len(windows) < MIN_WINDOWS
        or not 0.05 < is_validation.mean() < 0.6
        or not (always_keep or len(np.unique(blocks[is_validation])) > 2 * MIN_T_STATISTIC**2)
    ):
        return None
    rng = trainer.random("plume denoiser jitter")[0]
    examples = _build_examples(forecast, windows, correlation, rng)
    tuned = copy.deepcopy(denoiser).requires_grad_(True)

    def compute_losses(
        candidate: Denoiser, rows: Int[np.ndarray, " row"], rng: np.random.Generator
    ) -> Float[Tensor, " row"]:
        with use_seed(int(rng.integers(2**62)), examples.floor.device):
            batch = JointExamples(*(part[rows] for part in examples))
            _, velocity, path = compute_dependence_losses(candidate, batch)
        return VELOCITY_WEIGHT * velocity + path

    training = np.flatnonzero(~is_validation)
    batch_size = min(BATCH_CELLS // examples.target.shape[1], MAX_BATCH_WINDOWS)
    rng = trainer.random("plume denoiser checks")[0]
    validation = rng.permutation(np.flatnonzero(is_validation))[:MAX_VALIDATION_WINDOWS]
    total_steps = min(recipe.steps, 2 * len(training))
    block_indices = np.unique(blocks[validation], return_inverse=True)[1]

    def compute_selection_losses(candidate: Denoiser) -> Tensor | int:
        rngs = (trainer.random("plume denoiser selection", n)[0] for n in range(SELECTION_REPEATS))
        return sum(compute_losses(candidate, validation, rng) for rng in rngs)

    for name, fraction in STAGES:
        trainer.train(
            name,
            tuned,
            replace(recipe, steps=round(fraction * total_steps)),
            lambda rng, _: compute_losses(tuned, rng.choice(training, batch_size), rng).mean(),
            lambda rng, _: compute_losses(tuned, validation, rng).mean(),
            fraction * budget_fraction,
        )
        with torch.no_grad():
            before, after = compute_selection_losses(denoiser), compute_selection_losses(tuned)
        # Errors are correlated across series, so the windows of one block count as one observation.
        gains = np.bincount(block_indices, torch.sub(before, after).cpu().numpy())
        if not always_keep and gains.sum() <= MIN_T_STATISTIC * np.linalg.norm(gains):
            return None
    return tuned


def _build_examples(
    forecast: PretrainedForecast,
    windows: WindowBatch,
    correlation: ResidualCorrelation,
    rng: np.random.Generator,
) -> JointExamples:
    marginals, bounds = forecast.marginals, windows.bounds
    horizon, step_count = marginals.knots.shape[1], min(forecast.copula.shape[1], MAX_STEPS)
    truth = windows.read_truth(np.arange(horizon))
    # Dequantise integers, so that their scores are continuous.
    jittered = truth + (rng.random(truth.shape) - 0.5) * bounds.whole[:, None]
    jittered[truth <= bounds.lower[:, None]] = -np.inf
    floor = compress(marginals.scale_values(bounds.lower[:, None])) - FLOOR_MARGIN
    target = compress(marginals.scale_values(jittered)).maximum(floor)
    knots = compress(marginals.knots).maximum(floor[..., None])
    # Negative padding truncates.
    return JointExamples(
        forecast.tokens[:, : step_count // PATCH_SIZE],
        correlation.compute_whitening(forecast.copula[:, :step_count], windows.starts),
        functional.pad(knots, (0, 0, 0, step_count - horizon)),
        floor,
        functional.pad(target, (0, step_count - horizon), value=torch.nan),
    )
