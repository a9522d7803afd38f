"""The ensemble of quantile networks, trained and run as one batched network."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from plumecast.copula.marginals import KNOT_SCORES
from plumecast.models.plume.adaptation.features import Features
from plumecast.pretrained.knots import get_gap_signs
from plumecast.training import Precision, use_mixed_precision

# The size of the context embedding for each band of steps.
CODE_SIZE = 4
MAX_STEP_BANDS = 64
DROPOUT = 0.2
CORRECTION_GAIN = 0.2


class BatchedLinear(nn.Module):
    """One affine map for each member."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(
        self, x: Float[Tensor, "#member row inputs"], members: slice, mask: Tensor | None = None
    ) -> Float[Tensor, "member row outputs"]:
        weight = self.weight[members] if mask is None else self.weight[members] * mask
        return torch.baddbmm(self.bias[members], x.expand(len(weight), -1, -1), weight)


class QuantileNetwork(nn.Module):
    """Encodes a window's context once, then predicts each step's quantiles at `KNOT_SCORES`.

    The median is a gated sum of corrections. The gates' biases form a linear model, which remains
    when weight decay shrinks the rest to zero. `informed` marks the alternate members that receive
    the Gaussian processes' forecast, which decorrelates the members' errors.

    Module and buffer names are the keys of saved weights.
    """

    informed: Tensor
    recent_losses: Tensor

    def __init__(
        self, example: Features, horizon: int, members: int, width: int, precision: Precision
    ) -> None:
        super().__init__()
        self.horizon, self.width, self.precision = horizon, width, precision
        self.bands = min(horizon, MAX_STEP_BANDS)
        self.outputs = [1, 1, len(KNOT_SCORES) - 1, 2, example.corrections.shape[-1]]
        self.read = BatchedLinear(members, example.context.shape[-1], 2 * width)
        self.condense = BatchedLinear(members, 2 * width, 2 * width + self.bands * CODE_SIZE, 0.3)
        self.enter = BatchedLinear(members, example.cells.shape[-1], width)
        self.enter_code = BatchedLinear(members, CODE_SIZE, width, 0.5)
        self.layers = nn.ModuleList(BatchedLinear(members, width, width) for _ in range(2))
        self.leave = BatchedLinear(members, width, sum(self.outputs), 0.02)
        lead_count = example.leads.shape[-1]
        self.gate_bias = nn.Parameter(torch.zeros(members, lead_count, self.outputs[-1]))
        self.spread_bias = nn.Parameter(torch.zeros(members, example.spreads.shape[-1], 1))
        self.register_buffer("informed", (torch.arange(members) % 2 == 0).float().view(-1, 1, 1))
        # Running out-of-fold and in-fold losses. A buffer, so that checkpoints include them.
        self.register_buffer("recent_losses", torch.zeros(2))

    @torch.no_grad()
    def add_slopes(self, corrections: slice, slopes: Float[Tensor, "member correction"]) -> None:
        """Add `slopes` times these corrections to each member's median."""
        gates = self.leave.bias[:, 0, -self.outputs[-1] :]
        gates[:, corrections] += slopes / CORRECTION_GAIN

    def forward(
        self, features: Features, members: slice = slice(None)
    ) -> Float[Tensor, "member window step knot"]:
        """Return quantiles relative to `features.base`, in multiples of `features.unit`."""
        shape, informed = features.steps.shape, self.informed[members]
        with use_mixed_precision(
            features.cells.device, self.precision if self.training else "float32"
        ):
            context = functional.silu(self.read(features.context[None], members))
            context = self.condense(functional.dropout(context, DROPOUT, self.training), members)
            shift, gain, codes = context.tensor_split([self.width, 2 * self.width], dim=-1)
            band = (features.steps * self.bands // self.horizon)[None, ..., None]
            codes = codes.unflatten(-1, (self.bands, CODE_SIZE)).take_along_dim(band, dim=2)
            cells = features.cells.flatten(0, 1)[None]
            x = self.enter(cells, members, _build_first_feature_mask(informed, cells.shape[-1]).mT)
            x = (x + self.enter_code(codes.flatten(1, 2), members)).unflatten(1, shape)
            x = torch.addcmul(shift[:, :, None], x, 1 + gain[:, :, None]).flatten(1, 2)
            x = functional.silu(x)
            for layer in self.layers:
                x = x + functional.silu(layer(x, members))
        output = self.leave(x.float(), members).unflatten(1, shape)
        shift, log_spread, gaps, mixing_logits, gates = output.split(self.outputs, dim=-1)
        gate_mask = _build_first_feature_mask(informed, gates.shape[-1])
        gates = gates * gate_mask[:, None]
        by_lead = features.corrections @ (self.gate_bias[members] * gate_mask).flatten(0, 1).T
        by_lead = (by_lead.unflatten(-1, (len(gates), -1)) * features.leads[:, :, None]).sum(dim=-1)
        median = (gates * features.corrections).sum(dim=-1) + by_lead.permute(2, 0, 1)
        median = CORRECTION_GAIN * median + 0.6 * informed * features.corrections[..., 0]
        median = shift + median[..., None]
        linear = features.spreads @ self.spread_bias[members, None]
        log_spread = log_spread + 0.6 * features.spreads[..., :1] + 0.5 * linear
        gaps = (0.5 * gaps + log_spread - 0.7).clamp(-12, 8).exp()
        quantiles = median + gaps @ get_gap_signs(len(KNOT_SCORES), gaps.device)
        for index, weight in enumerate((2 * mixing_logits - 2).sigmoid().split(1, dim=-1)):
            quantiles = quantiles.lerp(features.empirical[:, :, index], weight)
        return quantiles


def _build_first_feature_mask(
    first: Float[Tensor, "member 1 1"], size: int
) -> Float[Tensor, "member 1 size"]:
    return functional.pad(first, (0, size - 1), value=1)
