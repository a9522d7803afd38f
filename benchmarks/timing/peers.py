"""Other libraries on the same inputs. Those that train make as few updates as plumecast does."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from candidates import LEVELS, QUIET, Chronos, ChronosBolt, DeepAr, NHits, silence_logging
from tasks import Window

from timing import adapters, inputs
from timing.cases import Work, peer
from timing.inputs import SEASONS, UPDATES, Size
from timing.library import WINDOWS

IMPUTED_WINDOW = 48


@peer("polars", "target", ["polars"], ["csv"])
@peer("polars", "read-csv", ["polars"])
def polars_csv(size: Size) -> Work:
    """An explicit format is Polars' fastest way to parse the times: `try_parse_dates` is slower."""
    import polars

    path, time_format = inputs.ensure_data_file(size), "%Y-%m-%d %H:%M:%S"
    return lambda: polars.read_csv(path).with_columns(polars.col("ds").str.to_datetime(time_format))


@peer("polars", "read-parquet", ["polars"])
def polars_parquet(size: Size) -> Work:
    import polars

    return partial(polars.read_parquet, inputs.ensure_data_file(size, "parquet"))


@peer("scoringrules", "target", ["scoringrules"], ["crps"])
@peer("scoringrules", "crps", ["scoringrules"])
def scoringrules_crps(size: Size) -> Work:
    """The default call, with the paths laid out as it expects them."""
    import scoringrules

    paths, truth = inputs.generate_paths_and_truth(size)
    return partial(scoringrules.crps_ensemble, truth, np.moveaxis(paths, 0, -1).copy())


@peer("scoringrules", "energy-score", ["scoringrules"], ["small", "usual"])
def scoringrules_energy(size: Size) -> Work:
    """It holds every pair of paths, which the larger sizes have no room for."""
    import scoringrules

    paths, truth = inputs.generate_paths_and_truth(size)
    return partial(scoringrules.es_ensemble, truth.T, paths.transpose(2, 0, 1).copy())


@peer("scoringrules", "variogram-score", ["scoringrules"])
def scoringrules_variogram(size: Size) -> Work:
    import scoringrules

    paths, truth = inputs.generate_paths_and_truth(size)
    return partial(scoringrules.vs_ensemble, truth.T, paths.transpose(2, 0, 1).copy())


@peer("numpy", "quantiles", [])
def numpy_quantiles(size: Size) -> Work:
    paths, _ = inputs.generate_paths_and_truth(size)
    return partial(np.quantile, paths, [0.025, 0.1, 0.5, 0.9, 0.975], axis=0)


def build_task_and_window(size: Size) -> tuple[SimpleNamespace, Window]:
    history, future = inputs.generate_history_and_future(size)
    task = SimpleNamespace(training=history, horizon=size.horizon, freq=size.freq, known=size.known)
    return task, Window(history, future, np.empty(0))


@peer("nhits", "fit", ["neuralforecast"], ["small", "usual", "series", "length"])
def nhits_fit(size: Size) -> Work:
    return partial(NHits, build_task_and_window(size)[0], size.paths, UPDATES)


def predict(candidate: type, size: Size) -> Work:
    task, window = build_task_and_window(size)
    return partial(candidate(task, size.paths), window)


# NHITS and Chronos-2 give nine quantiles and no paths. DeepAR gives paths.
peer("nhits", "predict", ["neuralforecast"], ["small", "usual", "series", "length", "columns"])(
    partial(predict, partial(NHits, steps=1))
)
peer("deepar", "predict", ["gluonts.torch"], ["small", "usual"])(partial(predict, DeepAr))
peer("chronos-2", "no-fit", ["chronos"], ["small"])(partial(predict, Chronos))
peer("chronos-bolt", "no-fit", ["chronos"], ["small", "usual"])(partial(predict, ChronosBolt))


@peer("mint", "reconcile", ["hierarchicalforecast.core"], ["small", "usual"])
def mint(size: Size) -> Work:
    """MinT with structural weights and normal intervals, which needs no past errors."""
    from hierarchicalforecast import methods
    from hierarchicalforecast.core import HierarchicalReconciliation

    bottom = inputs.generate_forecast(size)
    mapping = inputs.generate_mapping(bottom)
    forecasts = [*inputs.generate_upper_forecasts(size, mapping), bottom]
    tags = dict(
        zip([*inputs.UPPER_LEVELS, "unique_id"], (np.array(f.ids) for f in forecasts), strict=True)
    )
    matrix = np.vstack([ids[:, None] == mapping[level].to_numpy() for level, ids in tags.items()])
    summing = pd.DataFrame(matrix.astype(float), np.concatenate(list(tags.values())), bottom.ids)
    summing = summing.copy().rename_axis("unique_id").reset_index()
    base = pd.concat(f.to_frame(level=80) for f in forecasts)
    base = base.filter(regex="^unique_id$|^ds$|naive$|-80$")
    reconciler = HierarchicalReconciliation([methods.MinTrace("wls_struct")])
    return partial(reconciler.reconcile, Y_hat_df=base, S_df=summing, tags=tags, level=[80, 95])


@peer("nhits", "backtest", ["neuralforecast"], ["small", "usual", "series"])
def nhits_backtest(size: Size) -> Work:
    task, _ = build_task_and_window(size)
    model = NHits(task, size.paths, UPDATES).model
    return partial(model.cross_validation, task.training, n_windows=WINDOWS, step_size=size.horizon)


@peer("statsforecast", "model-seasonal_naive", ["statsforecast"])
def seasonal_naive(size: Size) -> Work:
    from statsforecast import StatsForecast, models

    model = StatsForecast([models.SeasonalNaive(SEASONS[size.freq])], size.freq)
    data = inputs.generate_history(size)[["unique_id", "ds", "y"]]
    return partial(model.forecast, df=data, h=size.horizon, level=LEVELS)


@peer("statsforecast", "compare", ["statsforecast"], ["small", "usual", "series"])
def statsforecast_compare(size: Size) -> Work:
    """It scores points and normal intervals, and has no ensemble."""
    from statsforecast import StatsForecast, models
    from utilsforecast import losses
    from utilsforecast.evaluation import evaluate

    season, names = SEASONS[size.freq], ["Naive", "SeasonalNaive"]
    model = StatsForecast([models.Naive(), models.SeasonalNaive(season)], size.freq)
    data = inputs.generate_history(replace(size, length=size.length + WINDOWS * size.horizon))
    scaled = [partial(loss, seasonality=season) for loss in (losses.mase, losses.rmsse)]
    metrics = [*scaled, losses.mae, losses.bias, losses.scaled_crps, losses.coverage]

    def run_backtest() -> object:
        rows = model.cross_validation(size.horizon, data, WINDOWS, size.horizon, level=LEVELS)
        return evaluate(rows.drop(columns="cutoff"), metrics, names, data, LEVELS)

    return run_backtest


@peer("saits", "impute", ["pypots.imputation"], ["small", "usual", "series", "length"])
def saits(size: Size) -> Work:
    """It gives one value for each gap, and no paths."""
    from pypots.imputation import SAITS

    values = inputs.generate_gaps(size)["y"].to_numpy(np.float32).reshape(size.series, -1).T
    count = len(values) // IMPUTED_WINDOW
    windows = values[: count * IMPUTED_WINDOW].reshape(count, IMPUTED_WINDOW, -1)
    sizes = {"n_layers": 1, "d_model": 64, "n_heads": 4, "d_k": 16, "d_v": 16, "d_ffn": 128}
    model = SAITS(IMPUTED_WINDOW, size.series, **sizes, epochs=UPDATES, device="cpu", verbose=False)
    return lambda: (model.fit({"X": windows[: model.batch_size]}), model.impute({"X": windows}))


@peer("deepar", "gluonts", ["gluonts.torch"], ["small", "usual"])
def deepar(size: Size) -> Work:
    from gluonts.torch import DeepAREstimator

    silence_logging()
    ahead = adapters.build_entries(size)
    known = "feat_dynamic_real"
    past = [e | {known: e[known][:, : size.length]} if size.columns else e for e in ahead]
    estimator = DeepAREstimator(
        size.freq,
        size.horizon,
        num_feat_dynamic_real=size.columns,
        num_parallel_samples=size.paths,
        num_batches_per_epoch=UPDATES,
        trainer_kwargs={"max_epochs": 1, **QUIET},
    )
    return lambda: list(estimator.train(past).predict(ahead))
