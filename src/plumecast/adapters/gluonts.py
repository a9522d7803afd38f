"""A GluonTS estimator and predictor."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plumecast._support.extras import needs_extra
from plumecast._support.files import atomic, transaction
from plumecast._support.user_warnings import warn_user
from plumecast.adapters.entries import ROLES, Entry, build_future, build_history, get_field_name
from plumecast.adapters.items import ITEM
from plumecast.data.covariates import MAX_CATEGORIES
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.forecaster import Forecaster, load
from plumecast.models.registry import find_entry
from plumecast.reading.frames import as_list

with needs_extra("gluonts", "The GluonTS adapter"):
    from gluonts.core.component import validated
    from gluonts.dataset import Dataset
    from gluonts.model import Estimator, Predictor, SampleForecast

MODEL_FILE, OPTIONS_FILE = "model.plume", "plumecast.json"


class PlumecastEstimator(Estimator):
    """Trains any of plumecast's models on a GluonTS data set, with every feature that it holds.

    Parameters
    ----------
    model
        A name, or settings such as `plumecast.models.Plume(members=8)`.
    freq
        By default that of the entries' `start`.
    lead_time
        The steps between an entry's end and its forecast.
    num_samples
        The number of paths, where `predict` is not told one.
    ignore
        Fields to leave out, such as "feat_static_cat".
    context_length, seed, device, bounds, whole, max_steps, max_seconds
        As for `plumecast.Forecaster` and its `fit`.
    """

    @validated()
    def __init__(
        self,
        prediction_length: int,
        model: Any = "plume",
        freq: str | None = None,
        context_length: int | None = None,
        lead_time: int = 0,
        num_samples: int = 200,
        ignore: str | Sequence[str] = (),
        seed: int = 0,
        device: Any = None,
        bounds: Any = None,
        whole: bool | None = None,
        max_steps: int | None = None,
        max_seconds: float | None = None,
    ) -> None:
        super().__init__(require_count("lead_time", lead_time, minimum=0))
        self.prediction_length = require_count("prediction_length", prediction_length)
        self.num_samples = require_count("num_samples", num_samples)
        self.ignore = as_list(ignore)
        for field in set(self.ignore) - set(ROLES):
            raise InputError(f"Cannot ignore {field!r}. Choose from: {', '.join(ROLES)}.")
        self.max_steps, self.max_seconds = max_steps, max_seconds
        self.unfitted = Forecaster(
            lead_time + prediction_length, model, freq, seed,
            context=context_length, device=device, bounds=bounds, whole=whole,
        )  # fmt: skip

    def train(
        self, training_data: Dataset, validation_data: Dataset | None = None
    ) -> PlumecastPredictor:
        """`validation_data` continues the training series, and what it adds is held out."""
        entries, validation = _create_training_entries(training_data), None
        if validation_data is not None:
            shorter, entries = entries, _create_training_entries(validation_data)
            validation = _count_added_steps(shorter, entries)
        items = build_history(entries, self._select_fields(entries))
        roles = defaultdict(list)
        for name, values in items.rows.drop(columns=[ITEM, "ds"]).items():
            field = get_field_name(str(name))
            # GluonTS's own sets number their series in this field, which says nothing of them.
            if field != "feat_static_cat" or not MAX_CATEGORIES < values.nunique() == len(entries):
                roles[ROLES[field]].append(name)
        forecaster = self.unfitted.clone()
        forecaster.freq = forecaster.freq or entries[0].start.freqstr
        budget = {"max_steps": self.max_steps, "max_seconds": self.max_seconds}
        items.fit(forecaster, validation=validation, **roles, **budget)
        names = [entry.name for entry in entries]
        return PlumecastPredictor(forecaster, self.lead_time, self.num_samples, names)

    def _select_fields(self, entries: Sequence[Entry]) -> list[str]:
        supports, fields = find_entry(self.unfitted.settings).model.supports, []
        for field, role in ROLES.items():
            if field in self.ignore or all(e.fields.get(field) is None for e in entries):
                continue
            if getattr(supports, role):
                fields.append(field)
            else:
                name = self.unfitted.name
                warn_user(f"Model {name} cannot use {field}, so it is left out.")
        return fields


class PlumecastPredictor(Predictor):
    """Gives a fitted forecaster's paths as `SampleForecast`s.

    `trained_on` names the training entries in order, to recognise later ones without an `item_id`.
    """

    def __init__(
        self,
        forecaster: Forecaster,
        lead_time: int = 0,
        num_samples: int = 200,
        trained_on: Sequence[str] = (),
    ) -> None:
        require_count("lead_time", lead_time, minimum=0, maximum=forecaster.horizon - 1)
        super().__init__(forecaster.horizon - lead_time, lead_time)
        self.forecaster, self.num_samples = forecaster, num_samples
        self.trained_on = list(trained_on)

    def predict(
        self, dataset: Dataset, num_samples: int | None = None, **_: Any
    ) -> Iterator[SampleForecast]:
        """A forecast for each entry, in order. Sample `n` of every series is the same future."""
        entries, forecaster = self._name_entries(list(dataset)), self.forecaster
        schema = forecaster.fitted.model.task.schema
        used = {get_field_name(column) for column in (*schema.timed, *schema.static.names)}
        fields = [field for field in ROLES if field in used]

        # A repeated series is a later window, which an earlier one must not see.
        occurrences, rounds = Counter[str](), defaultdict(list)
        for index, entry in enumerate(entries):
            rounds[occurrences[entry.name]].append(index)
            occurrences[entry.name] += 1
        samples = self.num_samples if num_samples is None else num_samples
        paths_by_index: dict[int, np.ndarray] = {}
        for round_index, indices in rounds.items():
            round_entries = [entries[index] for index in indices]
            future = build_future(round_entries, fields, forecaster.horizon)
            seed = forecaster.seed + round_index
            paths = build_history(round_entries, fields).predict_paths(
                forecaster, future, samples, seed
            )
            paths_by_index.update(zip(indices, paths.swapaxes(0, 1), strict=True))

        for index, entry in enumerate(entries):
            paths = paths_by_index[index][:, self.lead_time :]
            yield SampleForecast(
                samples=paths[..., 0] if np.ndim(entry.fields["target"]) == 1 else paths,
                start_date=entry.start + entry.length + self.lead_time,
                item_id=entry.fields.get("item_id"),
            )

    @transaction()
    def serialize(self, path: Path) -> None:
        """Writes into a directory, which `gluonts.model.Predictor.deserialize` opens."""
        self.forecaster.save(path / MODEL_FILE)
        options = {name: getattr(self, name) for name in ("lead_time", "num_samples", "trained_on")}
        with atomic(path / OPTIONS_FILE) as scratch:
            scratch.write_text(json.dumps(options))
        super().serialize(path)

    @classmethod
    def deserialize(cls, path: Path, device: Any = None) -> PlumecastPredictor:
        return cls(load(path / MODEL_FILE, device), **json.loads((path / OPTIONS_FILE).read_text()))

    def _name_entries(self, dataset: list[dict[str, Any]]) -> list[Entry]:
        """By item_id; failing that, by index where that is unambiguous, or else as new series."""
        count = len(self.trained_on)
        names = [f"new entry {index}" for index in range(len(dataset))]
        if count in (1, len(dataset)):
            names = [self.trained_on[index % count] for index in range(len(dataset))]
        return _create_entries(dataset, names)


def _create_entries(dataset: list[dict[str, Any]], names: list[str]) -> list[Entry]:
    return [
        Entry(name if fields.get("item_id") is None else str(fields["item_id"]), fields)
        for name, fields in zip(names, dataset, strict=True)
    ]


def _create_training_entries(data: Dataset) -> list[Entry]:
    dataset = list(data)
    if not dataset:
        raise InputError("The data set has no entries.")
    digits = len(str(len(dataset) - 1))
    entries = _create_entries(dataset, [f"entry {n:0{digits}}" for n in range(len(dataset))])
    name, count = Counter(entry.name for entry in entries).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} entries have item_id {name!r}. Train on each series once.")
    return entries


def _count_added_steps(training: Sequence[Entry], validation: Sequence[Entry]) -> int:
    if [(e.name, e.start) for e in training] == [(e.name, e.start) for e in validation]:
        added = {
            long.length - short.length for short, long in zip(training, validation, strict=True)
        }
        if len(added) == 1 and min(added) > 0:
            return min(added)
    raise InputError(
        "validation_data must hold the training series, each longer by the same number of steps. "
        "Without it, plumecast holds out a part of the training data."
    )
