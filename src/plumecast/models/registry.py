"""Model names, with their settings and implementations."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import msgspec

from plumecast.errors import InputError
from plumecast.models.base import Model, Settings


@dataclass(frozen=True)
class Entry:
    name: str
    settings: type[Settings]
    model: type[Model[Any]]

    def require_capability(self, capability: str, action: str) -> None:
        """Raise `InputError`, naming `action`, unless this field of `Supports` is true."""
        names = sorted(n for n, e in REGISTRY.items() if getattr(e.model.supports, capability))
        if self.name not in names:
            raise InputError(f"Model {self.name} cannot {action}. Choose from: {', '.join(names)}.")

    def parse_settings(self, values: dict[str, Any]) -> Settings:
        """Build settings from JSON values, checked against the declared field types."""
        names = [field.name for field in fields(self.settings)]
        for name in values.keys() - names:
            raise InputError(
                f"Model {self.name} has no setting {name!r}. It has: {', '.join(names)}."
            )
        try:
            return msgspec.convert(values, self.settings)
        except msgspec.ValidationError as error:
            raise InputError(f"Bad setting for model {self.name}: {error}") from error


REGISTRY: dict[str, Entry] = {}


def register[M: type[Model[Any]]](name: str, settings: type[Settings]) -> Callable[[M], M]:
    """Class decorator that makes a model available by name, and loadable from its files."""

    def add_entry(model: M) -> M:
        if name in REGISTRY and REGISTRY[name].model.__module__ != model.__module__:
            raise InputError(f"A model named {name!r} is already registered. Choose another name.")
        REGISTRY[name] = Entry(name, settings, model)
        return model

    return add_entry


def find_entry(model: str | Settings) -> Entry:
    """Return the registry entry for a model name or a settings instance."""
    for entry in REGISTRY.values():
        if entry.settings is type(model) or (
            isinstance(model, str) and entry.name == model.lower()
        ):
            return entry
    raise InputError(
        f"Unknown model {model!r}. Choose from {', '.join(REGISTRY)}, or first import the module "
        "that registers it."
    )
