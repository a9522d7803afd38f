"""List the models, or show one model's settings."""

import inspect
import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from plumecast._support.nested import flatten_settings
from plumecast.cli.model_options import PluginOptions, get_paper_settings
from plumecast.cli.options import positional

if TYPE_CHECKING:
    from plumecast.models import Entry


@dataclass(frozen=True)
class Options(PluginOptions):
    name: str | None = positional("the model whose settings to show", "NAME", nargs="?")


def run(options: Options) -> None:
    from plumecast.models import REGISTRY, find_entry

    options.import_plugins()
    entries = [find_entry(options.name)] if options.name else list(REGISTRY.values())
    entries.sort(key=lambda entry: entry.model.extra or "")
    width = max(len(entry.name) for entry in entries) + 2
    for entry in entries:
        supports = vars(entry.model.supports)
        capabilities = [name.replace("_", " ") for name in supports if supports[name]]
        print(f"{entry.name:<{width}}{(entry.model.__doc__ or '').strip().partition(chr(10))[0]}")
        print(f"{'':<{width}}Takes: {', '.join(capabilities) or 'the target alone'}")
        if entry.model.extra:
            print(f"{'':<{width}}Needs the {entry.model.extra} extra")
    if options.name:
        _print_settings(entries[0])


def _print_settings(entry: Entry) -> None:
    presets = {"default": entry.parse_settings({}), "--paper": get_paper_settings(entry)}
    columns = {
        title: flatten_settings(asdict(preset)) for title, preset in presets.items() if preset
    }
    rows = [["--set", *columns]]
    for name in columns["default"]:
        cells = (
            json.dumps(values.get(name), separators=(",", ":"), default=str)
            for values in columns.values()
        )
        rows.append([name, *cells])
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    print(f"\n{inspect.getdoc(entry.settings)}\n")
    for row in rows:
        print("".join(map(str.ljust, row, widths, strict=True)).rstrip())
