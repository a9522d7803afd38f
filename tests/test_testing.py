"""Every contract check passes on a correct model and fails on a deliberately broken one."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from plumecast import TrainingError
from plumecast.models import REGISTRY, HeldOut, Supports, register
from plumecast.models.parts import WindowModel, WindowSettings
from plumecast.testing import CHECKS, Subject, check_model


@dataclass(frozen=True, kw_only=True)
class Reference(WindowSettings):
    hints: bool = False


class ReferenceModel(WindowModel[Reference]):
    """The last value, plus noise and the sum of the columns."""

    supports = Supports(
        known=True, past=True, static=True, irregular=True, groups=True, new_series=True,
        paper_sampler=True, gaps=True,
    )  # fmt: skip
    univariate = True

    def train_stages(self, feed, trainer):
        pass

    def loss(self, batch, generator):
        raise NotImplementedError

    def generate(self, batch, noise, sampler):
        horizon = self.task.horizon
        mean = batch.history[..., -1:] + batch.columns[:, :, -horizon:].sum(-1)
        mean = mean + batch.past[:, :, -1:].sum(-1)
        return mean.repeat_interleave(noise.paths, dim=0) + noise.normal(horizon)

    def fill_horizon(self, batch, targets, noise):
        return noise.normal(self.task.horizon)


def corrupt_paths(corrupt):
    """Return a model class whose paths are `corrupt(paths, request)`."""

    class CorruptingModel(ReferenceModel):
        def sample(self, request):
            return corrupt(super().sample(request), request)

    return CorruptingModel


def diverge_if(condition):
    return corrupt_paths(lambda paths, request: paths * np.nan if condition(request) else paths)


def ignore_columns(field, index):
    class IgnoringModel(ReferenceModel):
        def generate(self, batch, noise, sampler):
            getattr(batch, field)[..., index] = 0
            return super().generate(batch, noise, sampler)

    return IgnoringModel


class UnsavedOffset(ReferenceModel):
    offset = 0.0

    def train_stages(self, feed, trainer):
        self.offset = 1.0

    def sample(self, request):
        return super().sample(request) + self.offset


class RunningMaximum(ReferenceModel):
    """Keeps a statistic of earlier requests, whose history may extend past this origin."""

    maximum = 0.0

    def sample(self, request):
        self.maximum = max(self.maximum, np.nanmax(request.panel.values))
        return super().sample(request) + self.maximum


class LeakedValidationTargets(ReferenceModel):
    def fit(self, data, trainer):
        held_out = super().fit(data, trainer)
        positions = held_out.origins[:, None] + np.arange(self.task.horizon)
        targets = data.panel.gather(data.panel.values, held_out.series[:, None], positions)
        paths = 0.9 * np.nan_to_num(targets) + 0.1 * held_out.paths
        return HeldOut(held_out.series, held_out.origins, paths)


class DeterministicImputation(ReferenceModel):
    def fill_horizon(self, batch, targets, noise):
        return torch.zeros_like(batch.future)


def get_noise(paths, request):
    return 200 + request.draws.recreate_streams().normal(request.horizon).numpy()


def pad_horizon(paths, request):
    return paths if request.horizon == 4 else np.tile(paths, 2)


BROKEN_MODELS = [
    ("check_paths_vary", corrupt_paths(lambda p, _: p[[0] * len(p)]), "are the same"),
    ("check_seeding", corrupt_paths(lambda p, _: p + torch.rand(1).item()), "global random"),
    ("check_seeding", corrupt_paths(lambda p, _: 0 * p + 100), "another seed"),
    ("check_save_and_load", UnsavedOffset, "parameters or buffers"),
    ("check_no_future_leak", RunningMaximum, "after origin"),
    ("check_no_validation_leak", LeakedValidationTargets, "leaked targets"),
    ("check_history_is_used", corrupt_paths(get_noise), "were ignored"),
    ("check_shorter_horizon", corrupt_paths(pad_horizon), "shape"),
    (
        "check_missing_values",
        diverge_if(lambda r: np.isnan(r.panel.values).sum() > len(r.panel) * r.horizon),
        "diverged",
    ),
    ("check_short_history", diverge_if(lambda r: r.origins.min() < 7), "diverged"),
    ("check_series_counts", diverge_if(lambda r: len(r.panel) > 32), "diverged"),
    ("check_precision", corrupt_paths(lambda p, _: p.astype(np.float32)), "level of 1e12"),
    ("check_columns", ignore_columns("columns", slice(0, 1)), "known column has no effect"),
    ("check_columns", ignore_columns("columns", slice(1, 2)), "static column has no effect"),
    ("check_columns", ignore_columns("past", slice(None)), "past column has no effect"),
    ("check_groups", diverge_if(lambda r: r.panel.schema.group), "diverged"),
    ("check_irregular_times", diverge_if(lambda r: not r.panel.grid.regular), "diverged"),
    ("check_new_series", diverge_if(lambda r: "s3" in r.panel.names), "diverged"),
    ("check_paper_sampler", diverge_if(lambda r: r.sampler == "paper"), "diverged"),
    # Conditions need a larger pool of paths than the forecast has.
    ("check_conditions", diverge_if(lambda r: r.draws.samples > 5), "diverged"),
    ("check_imputation", DeterministicImputation, "no spread"),
]


@pytest.fixture
def register_model():
    yield register("reference", Reference)
    del REGISTRY["reference"]


def test_correct_model_passes_every_check(register_model):
    register_model(ReferenceModel)
    check_model(Reference())


def test_every_check_has_a_broken_model():
    assert {check for check, _, _ in BROKEN_MODELS} == set(CHECKS)


@pytest.mark.parametrize(("check", "model", "message"), BROKEN_MODELS)
def test_check_fails_on_a_broken_model(register_model, check, model, message):
    register_model(model)
    with pytest.raises((AssertionError, TrainingError), match=message):
        CHECKS[check](Subject(Reference()))


def test_check_model_names_the_check_in_which_a_model_raises(register_model):
    register_model(diverge_if(lambda request: request.horizon == 2))
    with pytest.raises(AssertionError, match="check_shorter_horizon failed: TrainingError"):
        check_model(Reference())
