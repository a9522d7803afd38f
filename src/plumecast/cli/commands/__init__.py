"""One module per command, with its help as the docstring, an `Options` dataclass and `run`."""

COMMANDS = (
    "forecast",
    "backtest",
    "fit",
    "predict",
    "update",
    "monitor",
    "anomalies",
    "explain",
    "risk",
    "order",
    "hierarchy",
    "reconcile",
    "impute",
    "generate",
    "refine",
    "inspect",
    "models",
    "reproduce",
    "example",
)
