"""The effects that an explanation's chart and page draw, and their colours."""

import numpy as np

COMPONENT_COLOURS = ("#98a2ad", "#e08214", "#2e9e5b", "#8e6bbf", "#d6453d", "#17a5b5", "#a3a626")


def limit_effects(effects: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Sum the smallest effects into one, if there are more than colours."""
    if len(effects) <= len(COMPONENT_COLOURS):
        return effects
    ranked = sorted(effects, key=lambda name: -np.abs(effects[name]).sum())
    kept, rest = ranked[: len(COMPONENT_COLOURS) - 1], ranked[len(COMPONENT_COLOURS) - 1 :]
    other = np.sum([effects[name] for name in rest], axis=0)
    return {name: effects[name] for name in effects if name in kept} | {
        f"{len(rest)} others": other
    }
