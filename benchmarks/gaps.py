"""Hides observed values, fills them, and scores the result beside linear interpolation.

python benchmarks/gaps.py [DATA] [--tasks NAME ...] [--model NAME] [--peers PYTHON]

Beijing's task needs beijing_pm25.parquet in DATA: a long frame of unique_id, ds, y and eval_mask.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tasks import add_data_argument, has_dataset, read_dataset

import plumecast as pc

GAP = 12
# The truth as a wide frame, the cells to hide, and named sets of them to score.
Task = tuple[pd.DataFrame, np.ndarray, dict[str, np.ndarray]]


def pivot_wide(frame: pd.DataFrame, column: str = "y") -> pd.DataFrame:
    return frame.pivot(index="ds", columns="unique_id", values=column)


def build_beijing_task(directory: Path | None) -> Task:
    """All of `eval_mask` is hidden, and the usual test months are scored."""
    frame = read_dataset(directory, "beijing_pm25")
    truth, hidden = pivot_wide(frame), pivot_wide(frame, "eval_mask").to_numpy(bool)
    return truth, hidden, {"test months": hidden & truth.index.month.isin([3, 6, 9, 12])[:, None]}


def build_half_day_task(directory: Path | None, together: bool) -> Task:
    """A gap at a random hour: every four days in all series, or every two in each in rotation."""
    truth, rng = pivot_wide(read_dataset(directory, "ETTh1")), np.random.default_rng(0)
    hidden = np.zeros(truth.shape, dtype=bool)
    for index, day in enumerate(range(24, len(truth) - 48, 96 if together else 48)):
        start = day + rng.integers(24)
        hidden[start : start + GAP, slice(None) if together else index % truth.shape[1]] = True
    return truth, hidden, {"all gaps": hidden}


def build_mixed_task(directory: Path | None) -> Task:
    """Both kinds of gap in the last 160 days, which is few enough for a diffusion model."""
    (truth, one, _) = build_half_day_task(directory, False)
    (_, every, _) = build_half_day_task(directory, True)
    day = np.arange(len(truth))[:, None] // 24
    late = day >= day.max() - 160
    # The gaps in one series that begin on the day of a gap in all are left out.
    one, every = one & late & ((day - 3) % 4 < 2), every & late
    return truth, one | every, {"one series": one, "all series": every}


TASKS = {
    "beijing_pm25": build_beijing_task,
    "ETTh1-one": partial(build_half_day_task, together=False),
    "ETTh1-all": partial(build_half_day_task, together=True),
    "ETTh1-both": build_mixed_task,
}


def run_peer(python: str, observed: pd.DataFrame, seconds: float) -> tuple[str, np.ndarray, float]:
    with tempfile.TemporaryDirectory() as directory:
        table, result = Path(directory, "table.npy"), Path(directory, "result.npz")
        np.save(table, observed.to_numpy(float))
        script = Path(__file__).with_name("pypots_saits.py")
        arguments = (script, table, result, seconds, torch.get_num_threads())
        subprocess.run([python, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        with np.load(result) as saved:
            return str(saved["name"]), saved["filled"], float(saved["cpu"])


def run_task(task: Task, args: argparse.Namespace) -> None:
    table, hidden, scored = task
    observed = table.mask(hidden)
    frame = observed.melt(value_name="y", ignore_index=False).reset_index()
    first, start_time = hidden.any(axis=1).argmax(), time.process_time()
    forecaster = pc.Forecaster(1, args.model, seed=args.seed, device="cpu")
    filled = forecaster.impute(frame, args.samples, start=table.index[first], extrapolate=True)
    cpu = time.process_time() - start_time
    peer = args.peers and run_peer(args.peers, observed, args.peer_seconds or cpu)
    for title, cells in scored.items():
        truth, (step, series) = table.to_numpy()[cells], np.nonzero(cells)
        linear = np.abs(
            observed.interpolate(limit_direction="both").to_numpy()[cells] - truth
        ).mean()
        print(f"  {title}: {len(truth):,} values, on which linear interpolation has {linear:.3f}")
        paths = filled.paths[:, filled.rows(list(table.columns))[series], step - first]
        covered = [pc.metrics.coverage(paths[:, None], truth[None], level) for level in (80, 95)]
        rest = f"80% covers {covered[0]:.1%}, 95% covers {covered[1]:.1%}, {cpu:.0f} CPU s"
        results = [(args.model, np.median(paths, axis=0), rest)]
        if peer:
            results.append((peer[0], peer[1][cells], f"{peer[2]:.0f} CPU s"))
        for name, estimate, rest in results:
            error = np.abs(estimate - truth).mean()
            print(
                f"    {name}: MAE {error:.3f}, {error / linear:.3f} of linear, {rest}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="by default all that have data")
    parser.add_argument("--model", default="plume")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", metavar="PYTHON", help="a Python that has PyPOTS")
    parser.add_argument(
        "--peer-seconds", type=float, help="by default the CPU time that the model took"
    )
    args = parser.parse_args()
    for name in args.tasks or [
        name for name in TASKS if has_dataset(args.data, name.split("-")[0])
    ]:
        print(name)
        run_task(TASKS[name](args.data), args)


if __name__ == "__main__":
    main()
