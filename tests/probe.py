"""A model that shows what it was given, for tests of the code around models."""

from dataclasses import dataclass

import numpy as np

from plumecast.models import Model, Settings, Supports, register

FITS, REQUESTS = [], []


@dataclass(frozen=True)
class Probe(Settings):
    shift: float = 0.0
    spread: float = 0.0

    @classmethod
    def paper(cls):
        return cls(shift=1000.0)


@register("probe", Probe)
class ProbeModel(Model[Probe]):
    """The sum of the known columns if there are any, and otherwise the last value."""

    supports = Supports(
        known=True, past=True, static=True, irregular=True, groups=True, new_series=True
    )
    lookback = 50

    def fit(self, data, trainer):
        FITS.append((self.task, data.panel))

    def sample(self, request):
        REQUESTS.append(request)
        panel, rows = request.panel, np.arange(len(request.panel))[:, None]
        centre = np.nan_to_num(
            panel.gather(panel.values, rows, panel.find_last_observed()[:, None])
        )
        if columns := panel.schema.known.columns:
            ahead = request.origins[:, None] + np.arange(request.horizon)
            known = panel.gather(panel.known, rows, ahead)
            known = np.nan_to_num(known)
            centre = sum(known[..., n] * c.deviation + c.mean for n, c in enumerate(columns))
        noise = request.draws.normal(request.horizon).numpy()
        return centre + self.settings.shift + self.settings.spread * noise
