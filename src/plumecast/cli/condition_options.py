"""The options that state conditions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plumecast.cli.data_options import get_read_options
from plumecast.cli.options import option
from plumecast.cli.paths import Input
from plumecast.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from plumecast import Between, Total, Values

CONDITIONS_TITLE = "what-if (each may be repeated)"
SELECTORS = "id=ID or KEY=VALUE (may be repeated), start=TIME and end=TIME"


@dataclass(frozen=True)
class ConditionOptions:
    given: list[Input] | None = option(
        "future values that are known, in a file like the data", action="append", metavar="FILE"
    )
    total: list[list[str]] | None = option(
        f"a known sum, over everything or as narrowed by {SELECTORS}",
        action="append", nargs="+", type=str, metavar=("VALUE", "WHERE"),
    )  # fmt: skip
    between: list[list[str]] | None = option(
        "bounds that every value keeps, as numbers or none; narrowed like --total",
        action="append", nargs="+", type=str, metavar=("LOW HIGH", "WHERE"),
    )  # fmt: skip

    def read_conditions(self, frame: pd.DataFrame) -> list[Values | Total | Between]:
        from plumecast import Between, Total, Values

        like = get_read_options(frame)
        conditions: list[Any] = [Values.from_file(path, like) for path in self.given or []]
        for words in self.total or []:
            [value] = _parse_numbers("--total", words, 1)
            conditions.append(Total(value, **_parse_selectors("--total", words[1:])))
        for words in self.between or []:
            bounds = _parse_numbers("--between", words, 2)
            conditions.append(Between(*bounds, **_parse_selectors("--between", words[2:])))
        return conditions


def _parse_numbers(flag: str, words: list[str], count: int) -> list[Any]:
    try:
        return [None if words[n].lower() == "none" else float(words[n]) for n in range(count)]
    except (ValueError, IndexError) as error:
        expected = "a number" if count == 1 else "two numbers, of which one may be none"
        raise InputError(f"{flag} begins with {expected}: got {' '.join(words)}.") from error


def _parse_selectors(flag: str, words: list[str]) -> dict[str, Any]:
    selectors: dict[str, Any] = {}
    for word in words:
        name, _, value = word.partition("=")
        if not name or not value or (name in ("start", "end") and name in selectors):
            raise InputError(f"{flag} is narrowed by {SELECTORS}: got {word!r}.")
        if name == "id":
            selectors.setdefault("ids", []).append(value)
        elif name in ("start", "end"):
            selectors[name] = value
        else:
            selectors.setdefault("where", {}).setdefault(name, []).append(value)
    return selectors
