"""Combines marginals with the pretrained copula and denoiser."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from plumecast.copula.marginals import Marginals
from plumecast.models.plume.distribution import Noise, PathDistribution
from plumecast.pretrained.copula import compute_cholesky
from plumecast.pretrained.denoiser import MAX_TRAINED_SCORE, Condition, Denoiser
from plumecast.pretrained.knots import invert_knots
from plumecast.pretrained.operations import compress

# Cells per denoiser call, chosen so that the activations fit in the CPU cache.
DENOISER_BATCH_CELLS = 50_000
# With fewer, reading the horizon × horizon matrices would dominate a long horizon's time.
MIN_DENOISER_DRAWS = 200


def build_distribution(
    marginals: Marginals,
    tokens: Float[Tensor, "series patch width"],
    whitening: Float[Tensor, "series padded_step padded_step"],
    horizon: int,
    denoiser: Denoiser | None,
    call_count: int,
) -> PathDistribution:
    """Build a distribution over `horizon` steps. Without a `denoiser` it is the Gaussian copula."""
    cholesky, padded_length = compute_cholesky(whitening), whitening.shape[1]
    root = cholesky.root[:, :horizon, :horizon]

    def correlate(white: Noise) -> Noise:
        return white @ root.mT

    if denoiser is None or horizon == 1:
        return PathDistribution(marginals, correlate)

    floor = compress(marginals.scale_values(marginals.bounds.lower[:, None]))
    floor_scores = invert_knots(compress(marginals.knots), floor)
    padding = (0, padded_length - floor_scores.shape[1])
    floor_scores = functional.pad(floor_scores, padding, "replicate")
    is_requested = torch.arange(padded_length, device=tokens.device) < horizon
    mask = is_requested.to(tokens).expand_as(floor_scores)
    condition = denoiser.encode_condition(tokens, cholesky.root, floor_scores, mask)

    def denoise_draws(scores: Noise) -> Noise:
        noise = scores @ cholesky.inverse[..., :horizon].mT
        size = max(1, DENOISER_BATCH_CELLS // noise[0].numel())
        parts = zip(*(tensor.split(size) for tensor in (noise, *condition)), strict=True)
        innovations = [denoiser.transport(x, Condition(*rest), call_count) for x, *rest in parts]
        denoised = correlate(torch.cat(innovations)[..., :horizon])
        # One divergent score would shrink all other paths when the step is standardised.
        limit = scores.abs().clamp_(min=MAX_TRAINED_SCORE)
        return denoised.clamp_(-limit, limit)

    def denoise(scores: Noise) -> Noise:
        batch_size = max(MIN_DENOISER_DRAWS, DENOISER_BATCH_CELLS // padded_length)
        return torch.cat([denoise_draws(part) for part in scores.split(batch_size, dim=1)], dim=1)

    return PathDistribution(marginals, correlate, denoise)
