"""TimeGrad's history encoder, which ScoreGrad, DSPD and CSPD share."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.data.grid import DAY, HOUR
from plumecast.errors import InputError
from plumecast.models.base import Task
from plumecast.models.parts.batch import Shape
from plumecast.models.parts.settings import PAPER, DiffusionSettings
from plumecast.networks import RecurrentEncoder
from plumecast.networks.recurrent import Cell, Hidden

SLOPE = 0.4
#: What TimeGrad, ScoreGrad and DSPD have in common in their papers.
PAPER_SIZES: dict[str, Any] = {
    **PAPER,
    "learning_rate": 0.01,
    "schedule": "one_cycle",
    "weight_decay": 1e-6,
    "scaling": "mean_abs",
    "cell": "gru",
    "width": 40,
    "layers": 2,
    "dropout": 0.1,
    "summary": 100,
    "channels": 8,
    "blocks": 8,
}


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(DiffusionSettings):
    """Adds the recurrent encoder and the size of the denoiser.

    Attributes
    ----------
    cell, width, layers, dropout, summary
        The recurrent network, and the width of its output.
    lags
        By default the paper's for the data's frequency, and otherwise 1, 2 and the main season.
    channels, blocks
        The gated residual stack.
    """

    cell: Cell = "lstm"
    width: int = 32
    layers: int = 1
    dropout: float = 0.0
    summary: int = 32
    lags: tuple[int, ...] | None = None
    channels: int = 16
    blocks: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lags is not None and min(self.lags, default=0) < 1:
            raise InputError(f"lags must be one or more positive steps: got {self.lags}.")

    def get_context(self, task: Task) -> int:
        """The papers' context equals the horizon. With hints, a shorter one suffices."""
        return min(max(task.horizon, 16), 96) if self.hints else task.horizon

    def get_lags(self, task: Task) -> tuple[int, ...]:
        grid = task.schema.grid
        if self.lags:
            return self.lags
        if grid.kind == "date" and grid.regular:
            if grid.duration < HOUR:
                return (1, 4, 12, 24, 48)
            if grid.duration == HOUR and not grid.open_slots:
                return (1, 24, 168)
            if grid.duration == DAY:
                return (1, 2) if grid.open_slots else (1, 7, 14)
        return (1, 2, *task.seasons[:1])


def get_seasonal_lags(task: Task) -> tuple[int, ...]:
    """Return the lags of TSDiff and TSFlow for hourly or daily data, and otherwise none."""
    grid = task.schema.grid
    if grid.kind == "date" and grid.duration == HOUR:
        return tuple(24 * days for days in (*range(1, 8), 14, 21, 28))
    return tuple(range(30, 361, 30)) if grid.kind == "date" and grid.duration == DAY else ()


def stack_lags(
    values: Float[Tensor, "row slot time"], lags: tuple[int, ...], steps: int
) -> Float[Tensor, "row step slot lag"]:
    """For each of the last `steps`, the values that many steps earlier; zero before the start."""
    span = max(lags) + steps
    if values.shape[-1] < span:
        values = nn.functional.pad(values, [span - values.shape[-1], 0])
    end = values.shape[-1]
    shifted = [values[..., end - lag - steps : end - lag] for lag in lags]
    return torch.stack(shifted, dim=-1).transpose(1, 2)


class HistoryEncoder(nn.Module):
    """Encodes all series' lagged values into a condition for each cell of the denoiser.

    In the papers the condition is one number, expanded from the recurrent summary. The cell's `own`
    inputs are appended to it, both directly and through a small network.
    """

    def __init__(
        self,
        settings: EncoderSettings,
        task: Task,
        shape: Shape,
        slots: int,
        own: int,
        extra: int = 0,
    ) -> None:
        super().__init__()
        s = settings
        inputs = slots * (len(s.get_lags(task)) + 1 + extra) + 2 * len(shape.calendar)
        self.identity = nn.Embedding(len(task.variables), 1)
        self.recurrent = RecurrentEncoder(s.cell, inputs, s.width, s.layers, s.summary, s.dropout)
        # The paper's hidden width of slots // 2 vanishes for one series.
        hidden = max(slots // 2, 8)
        self.expand = nn.Sequential(
            nn.Linear(s.summary, hidden),
            nn.LeakyReLU(SLOPE),
            nn.Linear(hidden, slots),
            nn.LeakyReLU(SLOPE),
        )
        self.own, self.width = None, 1
        if own:
            self.own = nn.Sequential(nn.Linear(own + 1, 2 * s.channels), nn.SiLU())
            self.width = 1 + own + 2 * s.channels

    def forward(
        self,
        lags: Float[Tensor, "row step slot lag"],
        calendar: Float[Tensor, "row step calendar"],
        variables: Int[Tensor, "row slot"],
        hidden: Hidden | None = None,
    ) -> tuple[Float[Tensor, "row step summary"], Hidden]:
        identity = self.identity(variables).mT.expand(-1, lags.shape[1], -1)
        return self.recurrent(torch.cat([lags.flatten(2), identity, calendar], dim=-1), hidden)

    def condition(
        self,
        summary: Float[Tensor, "row step summary"],
        own: Float[Tensor, "row step slot own"],
        variables: Int[Tensor, "row slot"],
    ) -> Float[Tensor, "row step slot condition"]:
        expanded = self.expand(summary)[..., None]
        if self.own is None:
            return expanded
        identity = self.identity(variables)[:, None].expand_as(expanded)
        return torch.cat([expanded, own, self.own(torch.cat([own, identity], dim=-1))], dim=-1)
