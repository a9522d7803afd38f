"""`update` continues from the fitted weights, and keeps held-out data unseen."""

import numpy as np
import pytest

import plumecast as pc
from plumecast.models import Plume
from plumecast.models.plume.adaptation.folds import Folds
from plumecast.models.plume.model import PlumeModel
from tests.probe import FITS
from tests.synthetic import long_frame, seasonal

SETTINGS = Plume(members=2, width=8, dependence="gaussian")
VALUES = seasonal(2, 900, season=6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("update") / "model.plume"
    pc.Forecaster(6, SETTINGS).fit(long_frame(VALUES[:, :400]), max_steps=20).save(path)
    return path


def get_weights(forecaster):
    return np.concatenate(
        [p.detach().numpy().ravel() for p in forecaster.fitted.model.parameters()]
    )


def test_weights_move_a_little_and_never_to_a_worse_loss(saved, tmp_path):
    before = get_weights(pc.load(saved))
    forecaster = pc.load(saved).update(long_frame(VALUES), max_steps=10)
    assert 0 < np.abs(get_weights(forecaster) - before).max() < 0.05
    log = forecaster.log
    assert log["step"].iloc[0] == 0 and log["held_out_loss"].min() < log["held_out_loss"].iloc[0]
    assert forecaster.summary.observations == VALUES.size

    forecaster.save(tmp_path / "newer.plume")
    reloaded = pc.load(tmp_path / "newer.plume").predict(long_frame(VALUES))
    assert (reloaded.paths == forecaster.predict().paths).all()


def test_a_short_update_keeps_the_fitted_filters(saved):
    forecaster = pc.load(saved)
    expected = forecaster.fitted.model.local.quantiles.filters.weights.clone()
    forecaster.update(long_frame(VALUES), max_steps=5)
    assert forecaster.fitted.model.local.quantiles.filters.weights.equal(expected)


def test_each_member_keeps_holding_out_the_same_times(monkeypatch):
    assignments, held_out = [], Folds.get_validation_windows

    def record_folds(folds, max_count):
        assignments.append(folds.get_block_indices(0, np.arange(400)) % folds.members)
        return held_out(folds, max_count)

    monkeypatch.setattr(Folds, "get_validation_windows", record_folds)
    forecaster = pc.Forecaster(6, SETTINGS).fit(long_frame(VALUES[:, :400]), max_steps=10)
    for length in (407, 900):
        forecaster.update(long_frame(VALUES[:, :length]), max_steps=10)
    assert len(assignments) == 3 and (np.array(assignments) == assignments[0]).all()
    assert forecaster.summary.scores[0].coverage == pytest.approx(0.8, abs=0.07)


def test_a_new_series_joins_the_joint_distribution(saved):
    values = np.vstack([VALUES, VALUES[0] + 5])
    forecaster = pc.load(saved).update(long_frame(values), max_steps=0)
    paths = forecaster.predict().paths[..., 0]
    assert np.corrcoef(paths[:, 0], paths[:, 2])[0, 1] > 0.7


def test_new_rows_alone_raise_and_change_nothing(saved):
    forecaster = pc.load(saved)
    with pytest.raises(pc.InputError, match="history together with the new rows"):
        forecaster.update(long_frame(VALUES[:, :24]))
    assert (get_weights(forecaster) == get_weights(pc.load(saved))).all()
    with pytest.raises(pc.InputError, match="not fitted"):
        pc.Forecaster(6).update(long_frame(VALUES))


def test_a_published_model_is_updated_too():
    forecaster = pc.Forecaster(2, "timegrad", context=4).fit(
        long_frame(VALUES[:, :60]), max_steps=1, validation=0
    )
    before = get_weights(forecaster)
    forecaster.update(long_frame(VALUES[:, :80]), max_steps=2)
    assert 0 < np.abs(get_weights(forecaster) - before).max() < 0.01


@pytest.mark.parametrize("length", [400, 450])
def test_a_harmful_recalibration_is_rejected(saved, monkeypatch, length):
    fit = PlumeModel.fit

    def fit_too_wide(model, data, trainer):
        fit(model, data, trainer)
        model.calibration.mul_(2)

    monkeypatch.setattr(PlumeModel, "fit", fit_too_wide)
    history = long_frame(VALUES[:, :length])
    forecaster = pc.load(saved).update(history, max_steps=0)
    assert (forecaster.predict().paths == pc.load(saved).predict(history).paths).all()
    previous, updated = forecaster.summary.update.scores
    assert updated.loss > previous.loss and "rejected" in str(forecaster.summary)


def test_the_rows_that_validate_an_update_are_left_for_the_next():
    forecaster = pc.Forecaster(6, "probe").fit(long_frame(VALUES[:, :400]))
    for length, trained_length in [(412, 406), (418, 412), (900, 876)]:
        forecaster.update(long_frame(VALUES[:, :length]))
        assert forecaster.summary.update.is_accepted
        assert (FITS[-1][1].lengths == trained_length).all()
