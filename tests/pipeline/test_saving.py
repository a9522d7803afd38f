import json
from dataclasses import asdict

import numpy as np
import safetensors

import plumecast as pc
from tests.synthetic import long_frame, seasonal


def test_plume_is_saved_with_its_weights_and_every_setting_but_no_history(tmp_path):
    values, path = seasonal(2, 300, 7), tmp_path / "model"
    data = long_frame(values, "D", sale=np.arange(300) % 3 == 0)
    data.loc[data["ds"] > data["ds"][296], "y"] = np.nan
    model = pc.Forecaster(3).fit(data, known="sale", max_steps=3)
    assert len(model.log)
    model.save(path)
    np.testing.assert_array_equal(pc.load(path).predict(data).paths, model.predict().paths)
    with safetensors.safe_open(path, "np") as file:
        assert json.loads(file.metadata()["header"])["settings"] == json.loads(
            json.dumps(asdict(pc.models.Plume()))
        )
    content = path.read_bytes()
    for last in values[:, 290:297].ravel():
        forms = (last.tobytes(), np.float32(last).tobytes(), f"{last:.9f}"[:-1].encode())
        assert not any(form in content for form in forms)
