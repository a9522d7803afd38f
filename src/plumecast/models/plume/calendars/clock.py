"""plume's forecast in local time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plumecast.models.base import Request
from plumecast.models.clock import LocalClock, PerSeries
from plumecast.models.plume.distribution import PathDistribution


def predict_in_local_time(
    predict: Callable[[Request, PerSeries], PathDistribution], request: Request, clock: LocalClock
) -> PathDistribution:
    """Forecast consecutive local steps, and give each requested step the marginal of its time."""
    horizon, series = request.horizon, np.arange(len(request.panel))
    first, *others = clock.convert_request(request)
    distribution = predict(first.request, series)
    marginals = distribution.marginals
    knots = marginals.knots[series[:, None], first.indices.clip(max=horizon - 1)]
    for later in others:
        later_knots = marginals.convert_knots(predict(later.request, series).marginals)
        rows, steps = np.nonzero(first.indices >= horizon)
        knots[rows, steps] = later_knots[rows, later.indices[rows, steps]]
    return replace(distribution, marginals=marginals.with_knots(knots))
