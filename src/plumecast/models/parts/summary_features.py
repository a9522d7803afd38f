"""Summary features ("hints"): running statistics of each series' history, aligned by step.

The published networks spend most of their training on the level and the seasonality. With these as
inputs, a small network trains in minutes.
"""

from functools import lru_cache

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

# Decay factors per cycle: one close to the latest value, and one long average.
DECAYS = (0.05, 0.8)


def count_hints(seasons: tuple[int, ...]) -> int:
    summaries = 1 + len(seasons) + bool(seasons)
    return summaries * (len(DECAYS) + 1) + 3 + bool(seasons)


def compute_hints(
    history: Float[Tensor, "window slot lookback"],
    seen: Bool[Tensor, "window slot lookback"],
    times: Float[Tensor, "window #slot step"],
    horizon: int,
    seasons: tuple[int, ...],
) -> Float[Tensor, "window slot step hint"]:
    """Return the features of each context step and each horizon step.

    From the history before a step: the recent level, the values in earlier seasons, the recent
    deviation from the main season, and the time since the latest value. From the entire history:
    the mean magnitudes of a difference and of that deviation, which scaling removes.
    """
    context = times.shape[-1] - horizon
    parts = [
        _compute_running_means(history, seen, period, context, horizon) for period in (1, *seasons)
    ]
    changes, paired = history.diff(), seen[..., 1:] & seen[..., :-1]
    magnitudes = [
        _get_log_magnitude(changes, paired),
        _get_log_magnitude(changes[..., -context:], paired[..., -context:]),
    ]
    history, seen = history[..., -context:], seen[..., -context:]
    if seasons:
        _, seasonal_mean, exists = parts[1][:, :, :, :context].unbind(2)
        anomalies = history - seasonal_mean, seen & (exists > 0)
        parts.append(_compute_running_means(*anomalies, 1, context, horizon))
        magnitudes.append(_get_log_magnitude(*anomalies))
    parts.append(torch.stack(magnitudes, dim=2)[..., None].expand(-1, -1, -1, context + horizon))
    start = times.amin(-1, keepdim=True) - 1
    latest = times[..., :context].where(seen, start).cummax(-1).values
    last = latest[..., -1:].expand(-1, -1, horizon - 1)
    age = times - torch.cat([start.expand_as(latest[..., :1]), latest, last], dim=-1)
    return torch.cat([*parts, age.clamp(min=0).log1p()[:, :, None] / 2], dim=2).mT


def _get_log_magnitude(
    values: Float[Tensor, "window slot step"], seen: Bool[Tensor, "window slot step"]
) -> Float[Tensor, "window slot"]:
    """Return the log of the mean absolute value, shrunk towards ½ if few values are observed."""
    return (2 * ((values.abs() * seen).sum(-1) + 0.5) / (seen.sum(-1) + 1)).log()


def _compute_running_means(
    values: Float[Tensor, "window slot lookback"],
    seen: Bool[Tensor, "window slot lookback"],
    period: int,
    context: int,
    horizon: int,
) -> Float[Tensor, "window slot summary step"]:
    """Return decaying means of the values at multiples of `period` earlier, and a presence flag."""
    stacked = torch.stack([values * seen, seen.to(values)])
    cycles = nn.functional.pad(stacked, [-values.shape[-1] % period, 0]).unflatten(-1, (-1, period))
    output_cycles = -(-context // period)
    weights = _build_decay_weights(cycles.shape[-2], output_cycles, values.device)
    summed = cycles[..., 0] @ weights.T if period == 1 else weights @ cycles
    # The horizon has no observations, so its first cycle repeats.
    steps = torch.arange(-context, horizon, device=values.device)
    steps = output_cycles * period + steps.where(steps < 0, steps % period)
    sums, counts = summed.view(*stacked.shape[:3], len(DECAYS), -1)[..., steps]
    return torch.cat([sums / counts.clamp(min=1e-30), counts[:, :, :1].sign()], dim=2)


@lru_cache(maxsize=16)
def _build_decay_weights(
    cycles: int, output_cycles: int, device: torch.device
) -> Float[Tensor, "output cycle"]:
    """Return each decay's weights for the last `output_cycles` cycles and the next."""
    age = torch.arange(cycles - output_cycles, cycles + 1)[:, None] - torch.arange(cycles) - 1
    weights = (torch.tensor(DECAYS)[:, None, None] ** age.clamp(min=0)).clamp(min=1e-20)
    return (weights * (age >= 0)).flatten(0, 1).to(device)
