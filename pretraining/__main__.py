"""Pretrains plume's network on synthetic series and a corpus. The same command resumes a run."""

import argparse
import math
from pathlib import Path

import torch

from plumecast.pretrained.network import NetworkConfig
from pretraining.batches import BUCKETS
from pretraining.corpus import Corpus
from pretraining.training import Pretrainer, RunConfig

CPU_BATCH_SCALE = 1 / 64


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m pretraining", description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a directory with tasks.json and a Parquet file for each task")
    add("output", type=Path, help="a directory for weights.safetensors, the checkpoint and the log")
    add("--steps", type=int, default=100_000, help="updates in the whole run")
    add("--seconds", type=float, default=math.inf, help="ends the whole run earlier, by the clock")
    add("--timeout", type=float, default=math.inf, help="seconds after which this process pauses")
    add("--seed", type=int, default=0)
    add("--learning-rate", type=float, default=RunConfig.learning_rate)
    add("--decay-fraction", type=float, default=RunConfig.decay_fraction)
    add("--real-fraction", type=float, default=RunConfig.real_fraction, help="of the windows")
    add("--batch-scale", type=float, help="of the batch sizes; by default 1 on a GPU, else 1/64")
    add("--initial-weights", help="continues from these weights, and with their sizes")
    add("--sizes", type=int, nargs=5, default=(), help="the fields of NetworkConfig, in order")
    add("--device", default="cpu", help="cuda also trains in bfloat16")
    add("--compile", action="store_true", help="uses torch.compile, which is faster on a GPU")
    add(
        "--warm-up", type=int, choices=range(len(BUCKETS)), metavar="BUCKET",
        help="only compiles this bucket; run one for each in parallel to fill the compiler's cache",
    )  # fmt: skip
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    device = torch.device(options.device)
    batch_scale = options.batch_scale or (CPU_BATCH_SCALE if device.type == "cpu" else 1.0)
    config = RunConfig(
        options.steps, options.seconds, options.seed, options.learning_rate,
        options.decay_fraction, batch_scale, NetworkConfig(*options.sizes), options.initial_weights,
        options.real_fraction,
    )  # fmt: skip
    with device:
        trainer = Pretrainer(Corpus(options.corpus), config, options.output)
        if options.compile:
            trainer.compile()
        if options.warm_up is None:
            trainer.run(options.timeout)
        else:
            trainer.update(options.warm_up)


if __name__ == "__main__":
    main()
