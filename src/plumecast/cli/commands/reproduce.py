"""Run the published models' experiments, and compare the scores with the papers' figures."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from plumecast.cli.model_options import DEVICE_HELP, SET_HELP, PluginOptions, override_settings
from plumecast.cli.options import group, option, parse_count, positional
from plumecast.cli.output import Console, write_table
from plumecast.cli.paths import STREAM, PathArgument, TableOutput

if TYPE_CHECKING:
    import pandas as pd

    from plumecast.reproduction import Experiment


@dataclass(frozen=True)
class Options(PluginOptions):
    experiments: list[str] = positional(
        "names or patterns such as 'timegrad-*'; without any, the experiments are listed",
        "EXPERIMENT", nargs="*",
    )  # fmt: skip
    paper: bool = option(
        "use the paper's sizes, training budget and sampler, and every test window", default=False
    )
    estimate: bool = option("only time a few updates, to estimate the training time", default=False)
    validation: bool = option("score the validation windows instead of the test", default=False)
    data: PathArgument | None = option(
        "the directory of the data sets; by default the download cache", metavar="DIR"
    )
    device: str | None = option(DEVICE_HELP)
    checkpoints: PathArgument | None = option(
        "save training in this directory, and resume from it", metavar="DIR"
    )
    model: str | None = option("run another model on the same split and measures", metavar="NAME")
    set: list[str] | None = option(SET_HELP, action="append", metavar="NAME=VALUE")
    seed: int = option("by default 0", default=0, metavar="N")
    max_steps: int | None = option("training updates", metavar="N")
    windows: int | None = option("score N evenly spaced windows", type=parse_count, metavar="N")
    samples: int | None = option("paths for each window", type=parse_count, metavar="N")
    output: TableOutput = option(
        "by default standard output", "-o", "--output", default=STREAM, metavar="FILE"
    )
    console: Console = group()


def run(options: Options) -> None:
    from pathlib import Path

    import pandas as pd

    from plumecast import reproduction
    from plumecast.datasets import cache_folder

    options.import_plugins()
    experiments = reproduction.select_experiments(options.experiments or ["*"], options.paper)
    if not options.experiments:
        write_table(_list_experiments(experiments), options.output)
        return
    run_options = reproduction.RunOptions(
        data_directory=cache_folder(options.data),
        paper=options.paper,
        validation=options.validation,
        model=options.model,
        override_settings=partial(override_settings, assignments=options.set or []),
        device=options.device,
        seed=options.seed,
        max_steps=options.max_steps,
        max_windows=options.windows,
        samples=options.samples,
        checkpoint_directory=Path(options.checkpoints) if options.checkpoints else None,
        report=options.console.print_note,
    )
    reproduction.validate_experiments(experiments, run_options)
    run_one = reproduction.estimate_cost if options.estimate else reproduction.run_experiment
    write_table(pd.concat(run_one(each, run_options) for each in experiments), options.output)


def _list_experiments(experiments: list[Experiment]) -> pd.DataFrame:
    import pandas as pd

    rows = [(each.name, each.dataset, *next(iter(each.published.items()))) for each in experiments]
    return pd.DataFrame(rows, columns=["experiment", "dataset", "measure", "published"])
