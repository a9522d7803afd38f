"""Pickles tasks and results. User-defined models are sent by value, as workers may lack them."""

import io
import pickle
import sys
import warnings
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

    from plumecast.models import Settings

MSGSPEC_CACHE = "__msgspec_cache__"


class ModelOwner(Protocol):
    """A `Forecaster` or a `FittedModel`, whose model a task uses."""

    @property
    def settings(self) -> Settings: ...

    @property
    def device(self) -> torch.device: ...


def pack(value: Any, named_modules: Collection[str] = ()) -> bytes:
    """Classes of the `named_modules` are pickled by name: a copy would overwrite their original."""
    from ray import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if not isinstance(obj, type):
                return super().reducer_override(obj)
            if obj.__module__ in named_modules and "<locals>" not in obj.__qualname__:
                return _find_class, (obj.__module__, obj.__qualname__)
            return _omit_validation_cache(super().reducer_override(obj))

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def pack_function(function: Callable[..., Any], models: Sequence[ModelOwner]) -> bytes:
    from ray import cloudpickle

    entries, modules = [], {"__main__"}
    for model in models:
        from plumecast.models import Model, Settings
        from plumecast.models.registry import find_entry

        entries.append(entry := find_entry(model.settings))
        for cls in (*entry.model.__mro__, *entry.settings.__mro__):
            if issubclass(cls, Model | Settings) and not cls.__module__.startswith("plumecast."):
                modules.add(cls.__module__)
    for name in modules & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return pack((function, entries, modules))


def run_packed(shared: bytes, item: bytes) -> bytes:
    """Run one task on a worker. Return all that the function yields, and its warnings."""
    function, entries, modules = pickle.loads(shared)
    for entry in entries:
        from plumecast.models import REGISTRY

        REGISTRY[entry.name] = entry
    with warnings.catch_warnings(record=True) as caught:
        results = list(function(pickle.loads(item)))
    return pack((results, [warning.message for warning in caught]), modules)


def _omit_validation_cache(reduction: Any) -> Any:
    """msgspec caches an unpicklable object on each class it validates. A copy rebuilds its own."""
    match reduction:
        case (create, arguments, (dict(attributes), slots), *rest):
            kept = {name: value for name, value in attributes.items() if name != MSGSPEC_CACHE}
            return create, arguments, (kept, slots), *rest
    return reduction


def _find_class(module: str, name: str) -> type:
    return attrgetter(name)(sys.modules[module])
