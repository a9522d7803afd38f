"""Month names and their abbreviations."""

import unicodedata
from collections import defaultdict

# English, German, French, Spanish, Italian, Portuguese, Dutch, Swedish, Danish and Norwegian.
_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz maerz mrz mars marzo março maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro desember",
)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name.casefold()).translate(dict.fromkeys(range(768, 880)))


def _build_month_index() -> dict[str, int]:
    months = defaultdict(set)
    for number, names in enumerate(_NAMES, 1):
        for name in _fold_name(names).split():
            for spelling in (name[:3], name[:4], name):
                months[spelling].add(number)
    return {name: numbers.pop() for name, numbers in months.items() if len(numbers) == 1}


_MONTH_INDEX = _build_month_index()


# Three-month seasons are stamped with their middle month, which their year refers to.
SEASONS = tuple("DJFMAMJJASONDJ"[index : index + 3] for index in range(12))


def get_month_number(name: str) -> int | None:
    """Return 1 to 12 for a month's name or its first three or four letters, else None."""
    name = name.strip(". *")
    return _MONTH_INDEX.get(name.lower() if name.isascii() else _fold_name(name))
