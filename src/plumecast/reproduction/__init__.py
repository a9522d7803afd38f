"""The papers' experiments: their data splits, measures and figures, and a runner for them."""

from plumecast.reproduction.cost import estimate_cost
from plumecast.reproduction.experiments import EXPERIMENTS, Experiment, select_experiments
from plumecast.reproduction.runner import RunOptions, run_experiment, validate_experiments

__all__ = [
    "EXPERIMENTS",
    "Experiment",
    "RunOptions",
    "estimate_cost",
    "run_experiment",
    "select_experiments",
    "validate_experiments",
]
