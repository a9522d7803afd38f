"""Tables of benchmark results, by task and by group of tasks."""

import numpy as np
import pandas as pd
from result_cache import Run, Scores

# Column names, by the keys of `plumecast.metrics.summary`.
LOSSES = {"wql": "loss", "total": "totals", "peak": "peaks", "across": "across"}
SECONDS = ["fit_s", "predict_s"]


def compute_geometric_mean(values):
    """Reduce the rows of a frame or series. A missing value makes the mean missing."""
    return np.exp(np.log(values).mean(skipna=False))


def format_table(table: pd.DataFrame) -> str:
    """Losses get three decimals; percentages and seconds get one."""
    formats = {column: "{:.1f}".format for column in table if column.endswith(("%", "_s"))}
    return table.to_string(formatters=formats, float_format="{:.3f}".format, na_rep="-")


def format_suite_report(results: list[tuple[Run, Scores]], relative: bool) -> str:
    """Report one candidate. If `relative`, losses are divided by Chronos-2's."""
    runs = pd.DataFrame([_build_row(run, scores, relative) for run, scores in results])
    losses = [name for name in LOSSES.values() if name in runs]
    aggregation = dict.fromkeys(losses, compute_geometric_mean)
    aggregation |= dict.fromkeys(["cover80%", "miss%", *SECONDS], "mean")
    by_task = runs.groupby("task", sort=False)
    tasks = by_task.agg({"group": "first"} | aggregation)
    if runs["seed"].nunique() > 1:
        tasks["spread%"] = by_task["loss"].agg(_compute_spread)

    members = dict(list(tasks.groupby("group", sort=False))) | {
        "all": tasks,
        "known columns": tasks[by_task["has_known"].first()],
    }
    groups = {
        name: _summarize_group(rows, runs, losses) for name, rows in members.items() if len(rows)
    }
    by_group = pd.DataFrame.from_dict(groups, orient="index")
    by_task_table = tasks.drop(columns="miss%").rename_axis(None)
    return f"{format_table(by_task_table)}\n\n{format_table(by_group)}"


def _build_row(run: Run, scores: Scores, relative: bool) -> dict:
    task = run.task
    return {
        "task": task.name,
        "group": task.group,
        "has_known": bool(task.known),
        "seed": run.seed,
        **{
            name: scores[key] / (task.chronos_scores[key] if relative else 1)
            for key, name in LOSSES.items()
            if key in scores
        },
        "cover80%": 100 * scores["cover80"],
        "miss%": 100 * abs(scores["cover80"] - 0.8),
        **{key: scores[key] for key in SECONDS},
    }


def _summarize_group(tasks: pd.DataFrame, runs: pd.DataFrame, losses: list[str]) -> dict:
    row = {
        "tasks": len(tasks),
        **compute_geometric_mean(tasks[losses]),
        "worst": tasks["loss"].max(),
        "worst_task": tasks["loss"].idxmax(),
        **tasks[["cover80%", "miss%"]].mean(),
        **tasks[SECONDS].sum(),
        "max_fit_s": tasks["fit_s"].max(),
    }
    if "spread%" in tasks:
        by_seed = runs[runs["task"].isin(tasks.index)].groupby("seed")["loss"]
        row["spread%"] = tasks["spread%"].mean()
        row["max_spread%"] = tasks["spread%"].max()
        row["group_spread%"] = _compute_spread(by_seed.agg(compute_geometric_mean))
    return row


def _compute_spread(losses: pd.Series) -> float:
    return 100 * (losses.max() - losses.min()) / losses.mean()
