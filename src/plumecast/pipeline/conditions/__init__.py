"""The conditions of `predict(given=)`, and their resolution to constraints on forecast cells."""

from plumecast.pipeline.conditions.types import Between, Condition, Total, Values

__all__ = ["Between", "Condition", "Total", "Values"]
