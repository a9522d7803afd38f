"""A series and its lagged copies, as the channels of one window."""

from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.models.parts.encoder import stack_lags
from plumecast.models.parts.masking import interpolate_gaps


@dataclass(frozen=True)
class Window:
    """Channel 0 is the series itself. An entry is `known` if the value that it copies is."""

    values: Float[Tensor, "window channel step"]
    known: Bool[Tensor, "window channel step"]

    @classmethod
    def from_values(
        cls,
        values: Float[Tensor, "window 1 time"],
        known: Bool[Tensor, "window 1 time"],
        lags: tuple[int, ...],
        length: int,
    ) -> Window:
        """Take the last `length` steps, interpolating gaps so that they cause no jumps."""
        parts = (interpolate_gaps(values, known), known)
        return cls(*(stack_lags(part, (0, *lags), length)[:, :, 0].mT for part in parts))

    @classmethod
    def from_history(
        cls,
        history: Float[Tensor, "window 1 time"],
        seen: Bool[Tensor, "window 1 time"],
        horizon: int,
        lags: tuple[int, ...],
        length: int,
    ) -> Window:
        """Build the window known at the origin. No lag reveals a value of the horizon."""
        values, known = (nn.functional.pad(part, [0, horizon]) for part in (history, seen))
        return cls.from_values(values, known, lags, length)

    def repeat(self, paths: int) -> Window:
        return Window(*(part.repeat_interleave(paths, dim=0) for part in (self.values, self.known)))
