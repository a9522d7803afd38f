"""The options of a command that takes a saved model, or else uses plume without training."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from plumecast.cli.data_options import FILE_TITLE, DataOptions, FileOptions
from plumecast.cli.model_options import DEVICE_HELP, PluginOptions
from plumecast.cli.options import find_given_options, group, option, positional
from plumecast.cli.output import Console
from plumecast.cli.paths import Input
from plumecast.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Forecaster


@dataclass(frozen=True)
class OptionalModelOptions(PluginOptions):
    model: Input | None = positional(
        "a file from 'plumecast fit'; by default plume without training", "MODEL", nargs="?"
    )
    device: str | None = option(DEVICE_HELP)
    seed: int | None = option("by default the model's", metavar="N")
    console: Console = group()
    data: DataOptions = group("what the data means, without a MODEL")
    source: FileOptions = group(FILE_TITLE)

    def load_model_and_frame(self, horizon: int, gap: int = 0) -> tuple[Forecaster, pd.DataFrame]:
        """`horizon` and `gap` apply only without a saved model."""
        from plumecast import Forecaster, load

        if self.model is None:
            forecaster = Forecaster(horizon, gap=gap, freq=self.data.freq, device=self.device)
            frame = self.source.read_frame(self.console, self.data)
            return forecaster.fit(frame, max_steps=0, **self.data.to_fit_arguments()), frame
        for name in find_given_options(self.data).keys() - {"exclude"}:
            raise InputError(f"--{name} is fixed by the fit of {self.model}. Leave it out.")
        self.import_plugins()
        forecaster = load(self.model, self.device)
        frame = self.source.read_frame(self.console, self.data, forecaster.read_options)
        return forecaster.with_exclusions(self.data.exclude), frame
