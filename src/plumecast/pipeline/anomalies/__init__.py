"""Anomaly detection: each value's tail probability under a forecast from the values before it."""

from plumecast.pipeline.anomalies.detection import AnomalyOptions, detect_anomalies

__all__ = ["AnomalyOptions", "detect_anomalies"]
