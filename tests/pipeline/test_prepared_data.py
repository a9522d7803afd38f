import weakref

import numpy as np
import pytest

import plumecast as pc
from plumecast.cli import main
from plumecast.cli.data_options import FileOptions
from tests.probe import ProbeModel
from tests.synthetic import long_frame, seasonal

FRAME = long_frame(seasonal(steps=60), price=np.arange(60.0))


def test_prepared_data_gives_the_forecast_of_its_frame_and_keeps_its_options():
    model = pc.Forecaster(3, "seasonal_naive")
    data = model.prepare_data(FRAME, absent="zero")
    expected = model.fit(FRAME, absent="zero").predict().paths
    np.testing.assert_array_equal(model.fit(data, absent="zero").predict().paths, expected)
    with pytest.raises(pc.InputError, match="prepared with other options"):
        model.fit(data)


def test_data_prepared_for_another_frequency_is_rejected():
    data = pc.Forecaster(3, "seasonal_naive", freq="2h").prepare_data(FRAME, aggregate="mean")
    with pytest.raises(pc.InputError, match=r"prepared for .*'2h'.* needs .*'4h'"):
        pc.Forecaster(3, "seasonal_naive", freq="4h").fit(data, aggregate="mean")


@pytest.mark.parametrize("command", ["fit", "forecast"])
def test_a_command_releases_the_frame_before_training(command, tmp_path, monkeypatch):
    references, is_alive, fit = [], [], ProbeModel.fit

    def read_frame(*_):
        references.append(weakref.ref(frame := FRAME.copy()))
        return frame

    def record_and_fit(*arguments):
        is_alive.append(references[0]() is not None)
        return fit(*arguments)

    monkeypatch.setattr(FileOptions, "read_frame", read_frame)
    monkeypatch.setattr(ProbeModel, "fit", record_and_fit)
    FRAME.to_csv(path := tmp_path / "data.csv")
    options = ["--horizon", "3", "--model", "probe", "-o", str(tmp_path / "output.csv")]
    assert main([command, str(path), *options]) == 0
    assert is_alive == [False]
