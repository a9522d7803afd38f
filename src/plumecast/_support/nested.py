"""Nested settings as flat dicts."""

from typing import Any


def flatten_settings(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under the dotted names that `--set` takes."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = isinstance(value, dict)
        flat |= flatten_settings(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
