"""Summarizes a backtest in two findings: loss against seasonal naive, and calibration."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from plumecast.backtesting.confidence_intervals import Estimate

COVERAGE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Finding:
    tone: Literal["good", "unclear", "bad"]
    headline: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.headline} {self.evidence}"


def assess_loss(model: str, change: Estimate) -> Finding:
    if np.isinf(change.value):
        return Finding("bad", f"{model} is worse than seasonal naive.", "That made no error.")
    evidence = f"Its loss is {_format_change(change.value)}"
    if change.value == 0:
        evidence = "Its loss is the same"
    unclear = f"{model} cannot be told apart from seasonal naive."
    if change.value in (0, -1):
        tone: Literal["good", "unclear"] = "good" if change.value else "unclear"
        return Finding(tone, f"{model} made no error." if change.value else unclear, f"{evidence}.")
    if np.isnan(change.low):
        return Finding(
            "unclear",
            f"There are too few windows to say whether {model} beats seasonal naive.",
            f"{evidence} here, which may be chance. Test three windows or more.",
        )
    near, far = (_format_change(end) for end in sorted((change.low, change.high), key=abs))
    evidence += f" (plausibly {near.removesuffix(' ' + far.split()[1])} to {far})."
    if change.high < 0:
        return Finding("good", f"{model} is better than seasonal naive.", evidence)
    if change.low > 0:
        return Finding("bad", f"{model} is worse than seasonal naive.", evidence)
    return Finding("unclear", unclear, evidence)


def _format_change(change: float) -> str:
    return f"{abs(change):.{int(abs(change) < 0.03)}%} {'lower' if change < 0 else 'higher'}"


def assess_coverage(model: str, coverage: Estimate) -> Finding:
    evidence = f"The 80% intervals held {coverage.value:.0%} of the values"
    unclear = f"It is too early to say whether the intervals of {model} are calibrated."
    if np.isnan(coverage.low):
        return Finding("unclear", unclear, f"{evidence}, in too few windows to judge.")
    evidence += f" (plausibly {coverage.low:.0%} to {coverage.high:.0%})."
    if abs(coverage.value - 0.8) <= COVERAGE_TOLERANCE:
        if coverage.low < 0.8 - 3 * COVERAGE_TOLERANCE:
            return Finding("unclear", unclear, evidence)
        return Finding("good", f"The intervals of {model} are calibrated.", evidence)
    if coverage.high < 0.8:
        return Finding("bad", f"The intervals of {model} are too narrow.", evidence)
    if coverage.low > 0.8:
        return Finding("bad", f"The intervals of {model} are too wide.", evidence)
    return Finding("unclear", unclear, evidence)
