"""Step numbers that are common to all series, whatever their phases."""

from plumecast.data.grid import Grid, Ticks


def to_steps(grid: Grid, ticks: Ticks) -> Ticks:
    """Return the last step that begins at or before each tick."""
    if not grid.regular:
        return ticks // grid.size
    steps = grid.locate(ticks, ticks * 0 + grid.usual_phase)[0]
    return steps - (to_ticks(grid, steps) > ticks)


def to_ticks(grid: Grid, steps: Ticks) -> Ticks:
    return grid.steps_to_ticks(steps, grid.usual_phase) if grid.regular else steps * grid.size
