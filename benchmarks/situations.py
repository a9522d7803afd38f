"""Scores forecasts of ordinary situations against their true distributions. The data are synthetic.

python benchmarks/situations.py [KIND_OR_FAMILY ...] [--seeds 0 1 2] [--fit] [--model NAME]

Each figure is a mean over seeds, except `worst`, the largest `loss`. See `situation_kinds.scoring`
for the columns. To add a kind, decorate a generator in `situation_kinds` with `register_kind`.
"""

import argparse

import pandas as pd
from situation_kinds import KINDS, evaluate_kind, select_kinds

COLUMNS = {
    "loss": ".2f", "worst": ".2f", "focus_loss": ".2f", "total_loss": ".2f", "median_error": ".1%",
    "coverage": ".0%", "true_coverage": ".0%", "warned": ".0%",
}  # fmt: skip


def format_row(label: str, cells: list[str]) -> str:
    padded = (cell.rjust(max(len(name), 6)) for name, cell in zip(COLUMNS, cells, strict=True))
    return "  ".join([label.ljust(max(map(len, KINDS))), *padded])


def format_scores(label: str, scores: pd.DataFrame) -> str:
    means = {**scores.mean(), "worst": scores["loss"].max()}
    cells = ["" if pd.isna(means[key]) else format(means[key], COLUMNS[key]) for key in COLUMNS]
    return format_row(label, cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", help="kinds or families; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--fit", action="store_true", help="train on each history first")
    parser.add_argument("--model", default="plume")
    parser.add_argument("--max-steps", type=int, help="updates of each fit")
    parser.add_argument("--list", action="store_true", help="describe the kinds and exit")
    options = parser.parse_args()
    try:
        names = select_kinds(options.kinds)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for name in names:
            print(f"{KINDS[name].family}/{name}: {KINDS[name].description}")
        return
    print(format_row("kind", list(COLUMNS)))
    for name in names:
        scores = [
            evaluate_kind(name, seed, options.fit, options.model, options.max_steps)
            for seed in options.seeds
        ]
        print(format_scores(name, pd.DataFrame(scores)), flush=True)


if __name__ == "__main__":
    main()
