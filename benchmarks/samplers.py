"""Each model's default sampler against its paper's, and CSDI against PyPOTS's.

python benchmarks/samplers.py [DATA] [--models NAME ...] [--every N] [--store DIR] [--peers PYTHON]

The models are those of survey.py, so the two can share a store.
"""

import argparse
import json
import subprocess
from pathlib import Path

import torch
from survey import add_fitting_arguments, fit_model, score_model
from tasks import Task, read_tasks

import plumecast as pc
from plumecast.reproduction.timing import measure_time
from plumecast.testing import synthetic_frame

MODELS = [name for name, entry in pc.models.REGISTRY.items() if entry.model.supports.paper_sampler]


def compare_samplers(model: str, task: Task, store: Path | None, every: int) -> None:
    forecaster, _ = fit_model(model, task, store)
    rows = {
        sampler: score_model(forecaster, task, sampler, every) for sampler in ("default", "paper")
    }
    print(model, task.name)
    for sampler, row in rows.items():
        line = "loss {wql:.4g}, 80% coverage {cover80:.1%}, {sampling:.3g} CPU s a window"
        print(f"  {sampler}: {line.format(**row)}")
    default, paper = rows.values()
    speed, loss = paper["sampling"] / default["sampling"], default["wql"] / paper["wql"] - 1
    print(f"  default is {speed:.1f} times as fast, with loss {loss:+.1%}", flush=True)


def compare_with_pypots(python: Path, size: str, series: int, context: int, horizon: int) -> None:
    """Times 100 paths of one window. Weights do not change the work, so neither is trained."""
    settings = pc.models.CSDI.paper() if size == "paper" else pc.models.CSDI()
    forecaster = pc.Forecaster(horizon, settings, context=context)
    forecaster.fit(synthetic_frame(series, 200), max_steps=0, validation=0).predict(samples=1)
    with measure_time() as cost:
        forecaster.predict(samples=100)
    sizes = {
        "n_steps": context,
        "n_pred_steps": horizon,
        "n_features": series,
        "n_pred_features": series,
        "n_layers": settings.blocks,
        "n_heads": settings.heads,
        "n_channels": settings.channels,
        "d_time_embedding": settings.time_width,
        "d_feature_embedding": settings.series_width,
        "d_diffusion_embedding": settings.step_width,
        "n_diffusion_steps": settings.diffusion_steps,
    }
    script = Path(__file__).with_name("pypots_csdi.py")
    command = [str(python), str(script), json.dumps(sizes), str(torch.get_num_threads())]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    peer = json.loads(output.splitlines()[-1])
    weights = sum(parameter.numel() for parameter in forecaster.fitted.model.parameters())
    print(f"CSDI of {size} size, 100 paths of {series} series, {context} + {horizon} steps")
    print(f"  plumecast: {weights:,} weights, {cost}")
    print(
        "  PyPOTS {version}: {weights:,} weights, {cpu:.1f} CPU s, {wall:.1f} wall s".format(**peer)
    )
    print(f"  plumecast is {peer['cpu'] / cost.cpu:.1f} times faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_fitting_arguments(parser, ["ETTh1"])
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--every", type=int, default=1, help="score every Nth window")
    parser.add_argument("--peers", type=Path, metavar="PYTHON", help="a Python that has PyPOTS")
    parser.add_argument("--size", choices=["default", "paper"], default="default", help="of CSDI")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be positive")
    for task in read_tasks(options.data, options.tasks):
        for name in options.models:
            compare_samplers(name, task, options.store, options.every)
    if options.peers:
        compare_with_pypots(options.peers, options.size, series=7, context=24, horizon=24)


if __name__ == "__main__":
    main()
