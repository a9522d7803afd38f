"""Explains a mean forecast by forecasting again with known columns at their reference values."""

from plumecast.pipeline.explanation.attribution import explain_forecast

__all__ = ["explain_forecast"]
