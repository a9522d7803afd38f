"""One self-contained HTML page about a backtest, a forecast, or both."""

from plumecast.report.content import BacktestContent, ModelScores, ModelSetup, SeriesChart
from plumecast.report.explanation_page import write_explanation_report
from plumecast.report.page import render_notebook_summary, write_report

__all__ = [
    "BacktestContent",
    "ModelScores",
    "ModelSetup",
    "SeriesChart",
    "render_notebook_summary",
    "write_explanation_report",
    "write_report",
]
