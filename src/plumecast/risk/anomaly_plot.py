"""The chart of the result of `Forecaster.detect_anomalies`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from plumecast.data.frames import require_columns
from plumecast.data.frequency_inference import create_unsized_grid
from plumecast.reading.frame_types import convert_to_pandas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from plumecast.risk.plot import Chart

RED = "#d6453d"


def plot_anomalies(anomalies: Any, ids: Any = None) -> "Chart":
    """Plot the values, their expectations and the flags; by default of the most flagged series."""
    from plumecast.risk.plot import BLACK, BLUE, format_time_axis, plot_panels

    frame = convert_to_pandas(anomalies)
    require_columns(frame, ["unique_id", "ds", "y", "expected", "is_anomaly"], "frame of anomalies")
    groups = frame.groupby("unique_id", observed=True, sort=False)
    all_ids = np.asarray(
        groups["is_anomaly"].sum().sort_values(ascending=False, kind="stable").index
    )

    def draw(axes: Axes, row: int, strips: list[Axes]) -> None:
        rows = groups.get_group(all_ids[row])
        flagged = rows[rows["is_anomaly"]]
        axes.plot(rows["ds"], rows["y"], color=BLACK, linewidth=0.8, label="actual")
        axes.plot(rows["ds"], rows["expected"], color=BLUE, linewidth=0.8, label="expected")
        axes.plot(flagged["ds"], flagged["y"], "o", color=RED, mfc="none", label="anomaly")
        format_time_axis(axes, create_unsized_grid(frame["ds"]))

    return plot_panels(all_ids, ids, draw)
