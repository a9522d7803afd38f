"""Escape text that a spreadsheet would evaluate as a formula, and reverse that on reading."""

import re

# Text that already starts with apostrophes gets one more, so that escaping is reversible.
_FORMULA = re.compile(r"'*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`, and the ="007" with which exports preserve leading zeros."""
    if text.startswith('="') and re.fullmatch(r'="[^"]*"', text):
        return text[2:-1]
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
