"""A brief fit and a forecast through GluonTS and sktime."""

import pandas as pd

from timing import inputs
from timing.cases import Work, feature
from timing.inputs import UPDATES, Size


def build_entries(size: Size) -> list[dict]:
    result = []
    for name, rows in inputs.generate_table(size, size.horizon).to_pandas().groupby("unique_id"):
        start = pd.Period(rows["ds"].iloc[0], size.freq)
        entry = {"item_id": name, "start": start, "target": rows["y"].to_numpy()[: size.length]}
        known = {"feat_dynamic_real": rows[size.known].to_numpy().T} if size.columns else {}
        result.append(entry | known)
    return result


@feature("gluonts", ["series"], imports=["plumecast.adapters.gluonts"])
def gluonts(size: Size) -> Work:
    from plumecast.adapters.gluonts import PlumecastEstimator

    data = build_entries(size)
    options = {"num_samples": size.paths, "max_steps": UPDATES, "device": "cpu"}
    estimator = PlumecastEstimator(prediction_length=size.horizon, **options)
    return lambda: list(estimator.train(data).predict(data))


@feature("sktime", ["series"], imports=["plumecast.adapters.sktime"])
def sktime(size: Size) -> Work:
    from plumecast.adapters.sktime import PlumecastForecaster

    history, future = (
        frame.assign(ds=frame["ds"].dt.to_period(size.freq)).set_index(["unique_id", "ds"])
        for frame in inputs.generate_history_and_future(size)
    )
    known, ahead = (history[size.known], future) if size.columns else (None, None)
    model = PlumecastForecaster(samples=size.paths, max_steps=UPDATES, device="cpu")
    steps = range(1, size.horizon + 1)
    return lambda: model.fit(history[["y"]], known, steps).predict_interval(X=ahead)
