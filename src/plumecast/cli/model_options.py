"""The options that choose, configure or load a model."""

import importlib
import json
import os
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plumecast._support.nested import flatten_settings
from plumecast.cli.event_file import read_events
from plumecast.cli.options import option, positional
from plumecast.cli.paths import Input
from plumecast.errors import InputError

if TYPE_CHECKING:
    from plumecast import Forecaster
    from plumecast.models import Entry, Settings

MODEL_TITLE = "the model"
KEYWORDS = {"true": True, "false": False, "none": None}
DEVICE_HELP = "cpu, the default, or cuda"
MODEL_HELP = "by default plume; see 'plumecast models'"
SET_HELP = "change a model's setting; may be repeated"


def parse_bound(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def parse_number(text: str) -> int | float:
    return int(text) if text.isdecimal() else float(text)


@dataclass(frozen=True)
class PluginOptions:
    plugin: list[str] | None = option(
        "import a module or .py file that registers a model; may be repeated",
        action="append",
        type=lambda text: Input(text) if text.endswith(".py") else text,
        metavar="MODULE",
    )

    def import_plugins(self) -> None:
        for plugin in self.plugin or []:
            directory, name = os.getcwd(), plugin
            if isinstance(plugin, Input):
                directory, name = str(Path(plugin).resolve().parent), Path(plugin).stem
            sys.path.insert(0, directory)
            try:
                importlib.import_module(name)
            except Exception as error:
                raise InputError(
                    f"Cannot import plugin {plugin}: {type(error).__name__}: {error}"
                ) from error
            finally:
                sys.path.remove(directory)


@dataclass(frozen=True)
class SavedModelOptions(PluginOptions):
    model: Input = positional("a file from 'plumecast fit'", "MODEL")
    device: str | None = option(DEVICE_HELP)

    def load_forecaster(self) -> Forecaster:
        from plumecast import load

        self.import_plugins()
        return load(self.model, self.device)


@dataclass(frozen=True)
class ModelOptions(PluginOptions):
    model: list[str] | None = option(MODEL_HELP, action="store", nargs=1, metavar="NAME")
    set: list[str] | None = option(SET_HELP, action="append", metavar="NAME=VALUE")
    events: Input | None = option(
        "your own special days, past and future: a date, event and optionally end", metavar="FILE"
    )
    paper: bool = option("start from the settings of the model's paper", default=False)
    seed: int = option("by default 0", default=0, metavar="N")
    bounds: list[float | None] | None = option(
        "numbers, or none", action="store", nargs=2, type=parse_bound, metavar=("LOW", "HIGH")
    )
    whole: bool | None = option("whether to draw integers")
    alias: str | None = option("the forecast's column name", metavar="NAME")
    device: str | None = option(DEVICE_HELP)
    max_steps: int | None = option("training updates; plume also works with 0", metavar="N")

    def create_forecasters(
        self, horizon: int, freq: str | None, context: int | None = None, gap: int = 0
    ) -> list[Forecaster]:
        from plumecast import Forecaster
        from plumecast.models import find_entry

        self.import_plugins()
        entries = [find_entry(name) for name in dict.fromkeys(self.model or ["plume"])]
        if self.alias and len(entries) > 1:
            raise InputError("--alias names one model, but there are several. Leave it out.")
        return [
            Forecaster(
                horizon,
                settings,
                freq,
                self.seed,
                gap=gap,
                context=context,
                device=self.device,
                alias=self.alias,
                bounds=(self.bounds[0], self.bounds[1]) if self.bounds else None,
                whole=self.whole,
            )
            for settings in self._add_events(
                entries, _build_settings(entries, self.set or [], self.paper)
            )
        ]

    def _add_events(self, entries: list[Entry], settings: list[Settings]) -> list[Settings]:
        if self.events is None:
            return settings
        if not any(entry.model.supports.events for entry in entries):
            entries[0].require_capability("events", "take --events, except as a --known column")
        changes: dict[str, Any] = {"events": read_events(self.events)}
        return [
            replace(each, **changes) if entry.model.supports.events else each
            for entry, each in zip(entries, settings, strict=True)
        ]


@dataclass(frozen=True)
class TrainingOptions(ModelOptions):
    horizon: int = option("how many steps to forecast", required=True, metavar="N")
    gap: int | None = option("steps between the history and the first to forecast", metavar="N")
    max_seconds: float | None = option("a limit on the training time", metavar="S")
    validation: float | None = option(
        "steps to hold out, or a fraction below 1", type=parse_number, metavar="N"
    )
    context: int | None = option("the most history that a forecast reads", metavar="N")

    def to_fit_arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("validation", "max_steps", "max_seconds")}


@dataclass(frozen=True)
class MultiModelOptions(TrainingOptions):
    model: list[str] | None = option(MODEL_HELP, metavar="NAME")
    set: list[str] | None = option(
        f"{SET_HELP}. MODEL.NAME=VALUE changes one model's", action="append", metavar="NAME=VALUE"
    )


def get_paper_settings(entry: Entry) -> Settings | None:
    """A published model's settings class returns its paper's from the class method `paper`."""
    preset = getattr(entry.settings, "paper", None)
    return preset() if callable(preset) else None


def _build_settings(entries: list[Entry], assignments: list[str], paper: bool) -> list[Settings]:
    presets = [get_paper_settings(entry) if paper else None for entry in entries]
    if paper and not any(presets):
        raise InputError(f"Model {entries[0].name} has no paper's settings. Leave --paper out.")
    return _apply_assignments(entries, presets, assignments)


def override_settings(settings: Settings, assignments: list[str]) -> Settings:
    """Return `settings` changed by the values of `--set`."""
    from plumecast.models import find_entry

    return _apply_assignments([find_entry(settings)], [settings], assignments)[0]


def _apply_assignments(
    entries: list[Entry], presets: list[Settings | None], assignments: list[str]
) -> list[Settings]:
    values = {
        entry.name.replace("-", "_"): asdict(preset or entry.parse_settings({}))
        for entry, preset in zip(entries, presets, strict=True)
    }
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE: got {assignment!r}.")
        path = name.strip().replace("-", "_").split(".")
        scope = [values[path.pop(0)]] if path[1:] and path[0] in values else list(values.values())
        parents = [
            parent for parent in (_find_parent(top, path) for top in scope) if parent is not None
        ]
        if not parents:
            names = ", ".join(dict.fromkeys(key for top in scope for key in flatten_settings(top)))
            raise InputError(f"There is no setting {name!r}. The settings are: {names or 'none'}.")
        for parent in parents:
            parent[path[-1]] = _parse_value(text)
    return [entry.parse_settings(top) for entry, top in zip(entries, values.values(), strict=True)]


def _find_parent(values: Any, path: list[str]) -> dict[str, Any] | None:
    """Return the dict that holds the last key of `path`, if the path exists."""
    if not isinstance(values, dict) or path[0] not in values:
        return None
    return _find_parent(values[path[0]], path[1:]) if path[1:] else values


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return KEYWORDS.get(text.lower(), text)
