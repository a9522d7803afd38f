"""The table of experiments: for each, the paper's split, measures and figures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from plumecast.datasets import CATALOG
from plumecast.errors import InputError
from plumecast.reproduction.intensive_care import split_intensive_care
from plumecast.reproduction.splits import Split, split_day_ahead, split_gluonts, split_long_horizon

Changes = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """One model on one data set.

    Attributes
    ----------
    split_dataset
        Takes the data directory, `dataset` and `horizon`.
    published
        The paper's figure for each measure, or None. The first measure selects among `candidates`.
    season
        The number of steps that the naive forecast repeats.
    settings, paper_settings
        Changes to both the defaults and `paper()`, and to `paper()` alone.
    candidates
        Alternative changes to the defaults. The best on the validation windows is tested.
    context, paper_context
        The forecaster's `context` with the default settings, and with `paper()`.
    max_windows
        The number of evenly spaced windows to score with the default settings.
    defaults_only
        Whether the run with `paper()` would repeat another experiment's.
    """

    model: str
    dataset: str
    horizon: int
    split_dataset: Callable[[Path, str, int], Split]
    published: dict[str, float | None]
    season: int = 1
    variant: str | None = None
    settings: Changes = field(default_factory=dict)
    paper_settings: Changes = field(default_factory=dict)
    candidates: tuple[Changes, ...] = ({},)
    context: int | None = None
    paper_context: int | None = None
    max_windows: int = 400
    samples: int = 100
    defaults_only: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.model, self.variant, self.dataset, str(self.horizon)]))

    def build_split(self, directory: Path) -> Split:
        return self.split_dataset(directory, self.dataset, self.horizon)


def select_experiments(patterns: Sequence[str], paper: bool = False) -> list[Experiment]:
    """Return the experiments whose names match a shell pattern. Each pattern must match one."""
    available = [each for each in EXPERIMENTS if not (paper and each.defaults_only)]
    selected: dict[str, Experiment] = {}
    for pattern in patterns:
        matches = {each.name: each for each in available if fnmatchcase(each.name, pattern)}
        if not matches:
            raise InputError(
                f"No experiment matches {pattern!r}{' with --paper' * paper}. "
                "'plumecast reproduce' lists them."
            )
        selected |= matches
    return list(selected.values())


# The order of the figures below.
GLUONTS_DATASETS = (
    "exchange_rate_nips",
    "solar_nips",
    "electricity_nips",
    "traffic_nips",
    "taxi_30min",
    "wiki2000_nips",
)
# ETT's parts are 12, 4 and 4 months of 30 days.
LONG_HORIZON_SPLITS: dict[str, Callable[[Path, str, int], Split]] = {
    "ETTh1": partial(split_long_horizon, lengths=(8640, 2880, 2880)),
    "ETTm1": partial(split_long_horizon, lengths=(34_560, 11_520, 11_520)),
    # TimeDiff's data loader has its own split for this set, instead of the usual 70% and 20%.
    "wind": partial(split_long_horizon, percentages=(80, 10)),
}


def _build_gluonts_experiment(
    model: str, dataset: str, published: dict[str, float | None], **fields: Any
) -> Experiment:
    about = CATALOG[dataset]
    # The last value is the stronger baseline on exchange rates.
    season = 1 if about.freq == "B" else about.season
    return Experiment(model, dataset, about.horizon, split_gluonts, published, season, **fields)


def _build_multivariate_experiments(
    model: str,
    figures: dict[str, list[float | None]],
    contexts: Sequence[int | None] = (None,) * len(GLUONTS_DATASETS),
    **settings: str,
) -> Iterator[Experiment]:
    """Yield an experiment for each of the leading `GLUONTS_DATASETS` that `figures` cover."""
    variant = "-".join(settings.values()) or None
    for index, row in enumerate(zip(*figures.values(), strict=True)):
        yield _build_gluonts_experiment(
            model,
            GLUONTS_DATASETS[index],
            dict(zip(figures, row, strict=True)),
            variant=variant,
            settings=settings,
            paper_context=contexts[index],
        )


def _build_tsdiff_experiments() -> Iterator[Experiment]:
    # The context, the strength of quantile guidance, and the CRPS of each guidance.
    for dataset, context, strength, figures in [
        ("m4_hourly", 312, 2.0, (0.039, 0.045, 0.036)),
        ("exchange_rate_nips", 360, 8.0, (0.013, 0.018, 0.011)),
        ("solar_nips", 336, 8.0, (0.338, 0.391, 0.358)),
        ("electricity_nips", 336, 4.0, (0.050, 0.062, 0.049)),
        ("traffic_nips", 336, 4.0, (0.094, 0.116, 0.098)),
        ("wiki2000_nips", 360, 2.0, (0.218, 0.257, 0.221)),
    ]:
        strengths = {"conditional": None, "mean_square": 0.125, "quantile": strength}
        for guidance, figure in zip(strengths, figures, strict=True):
            paper_settings = {
                "context": context,
                "strength": strengths[guidance],
                "lags": () if dataset.startswith(("m4", "wiki")) else None,
                "skip": "input" if dataset.startswith(("exchange", "traffic")) else "none",
            }
            experiment = _build_gluonts_experiment(
                "tsdiff",
                dataset,
                {"CRPS": figure},
                variant=guidance,
                settings={"guidance": guidance},
                paper_settings=paper_settings,
            )
            if guidance == "quantile":
                # The paper's strength for this set, and the largest that it uses.
                candidates = tuple({"strength": value} for value in sorted({strength, 8.0}))
                experiment = replace(experiment, candidates=candidates)
            yield experiment


def _build_tsflow_experiments() -> Iterator[Experiment]:
    # These figures are quoted at second hand. Another source gives 0.008 for Exchange.
    for dataset, figure in [
        ("m4_hourly", 0.029),
        ("exchange_rate_nips", 0.005),
        ("solar_nips", 0.341),
        ("electricity_nips", 0.045),
        ("traffic_nips", 0.082),
    ]:
        yield _build_gluonts_experiment("tsflow", dataset, {"CRPS": figure})
    wiki_settings = {"scaling": "mean_abs", "lags": tuple(range(30, 211, 30))}
    yield _build_gluonts_experiment(
        "tsflow", "wiki2000_nips", {"CRPS": 0.207}, paper_settings=wiki_settings
    )


def _build_sssd_experiments() -> Iterator[Experiment]:
    for context, horizon, figure in [
        (96, 24, 0.351),
        (48, 48, 0.612),
        (384, 96, 0.538),
        (288, 288, 0.797),
        (384, 672, 0.804),
    ]:
        yield Experiment(
            "sssd",
            "ETTm1",
            horizon,
            LONG_HORIZON_SPLITS["ETTm1"],
            {"MSE": figure, "MSE of the mean": None},
            season=96,
            settings={"scaling": "global"},
            context=context,
            paper_context=context,
            samples=30,
        )


def _build_timediff_experiments() -> Iterator[Experiment]:
    # Mixup in every window, as in the paper, makes each draw nearly a point forecast.
    mixup = {"scaling": "global", "mixup": 1.0, "guess_steps": None, "calibrate": False}
    for dataset, horizon, season, figure in [
        ("ETTh1", 168, 24, 0.407),
        ("ETTm1", 192, 96, 0.336),
        ("wind", 192, 96, 0.896),
    ]:
        experiment = Experiment(
            "timediff",
            dataset,
            horizon,
            LONG_HORIZON_SPLITS[dataset],
            {"MSE": figure, "MSE of the mean": None},
            season,
            settings={"scaling": "global"},
            paper_context=1440,
            samples=30,
        )
        yield experiment
        yield replace(
            experiment,
            variant="mixup",
            settings=mixup,
            # The paper also chooses the length of the history on validation data.
            candidates=tuple({"recent": recent} for recent in (336, 720, 1440)),
            samples=10,
            defaults_only=True,
        )


EXPERIMENTS = (
    *_build_multivariate_experiments(
        "timegrad",
        {
            "CRPS-sum": [0.006, 0.287, 0.0206, 0.044, 0.114, 0.0485],
            "CRPS": [0.009, 0.367, 0.049, 0.110, 0.311, 0.261],
        },
    ),
    *_build_multivariate_experiments(
        "scoregrad", {"CRPS-sum": [0.006, 0.268, 0.0192, 0.043, 0.102, 0.041]}, sde="vp"
    ),
    *_build_multivariate_experiments(
        "scoregrad", {"CRPS-sum": [0.006, 0.256, 0.0194, 0.041, 0.101, 0.043]}, sde="subvp"
    ),
    *_build_multivariate_experiments(
        "csdi",
        {
            "CRPS-sum": [None, 0.298, 0.017, 0.020, 0.123, 0.047],
            "CRPS": [None, 0.338, 0.041, 0.073, 0.271, 0.207],
        },
        contexts=[None, 168, 168, 168, 48, 90],
    ),
    # The paper does not say whether its NRMSE is of each series or of their total.
    *_build_multivariate_experiments(
        "dspd", {"NRMSE-sum": [0.012, 0.757, 0.045], "NRMSE": [None] * 3}, noise="gp"
    ),
    # The same paper has no forecasting figures for the continuous model.
    *_build_multivariate_experiments(
        "cspd", {"NRMSE-sum": [None] * 3, "NRMSE": [None] * 3}, noise="gp"
    ),
    # The paper's MIMIC-III needs credentials, so its figures do not apply to these open records.
    *(
        Experiment(
            model,
            "physionet2012_a",
            3,
            split_intensive_care,
            {"CRPS": None, "MSE": None},
            settings={"scaling": "global", "calendar": False},
            max_windows=100,
        )
        for model in ("tdstf", "csdi")
    ),
    *_build_sssd_experiments(),
    *_build_tsdiff_experiments(),
    *_build_tsflow_experiments(),
    *_build_timediff_experiments(),
    # The release scores the decoder's mean for the last column alone, and the paper does not say.
    Experiment(
        "d3vae",
        "ETTh1",
        8,
        partial(split_long_horizon, fraction=0.05),
        {
            "MSE of the mean, last series": 0.292,
            "plain CRPS, last series": 0.424,
            "MSE of the mean": None,
            "plain CRPS": None,
        },
        season=24,
    ),
    *(
        Experiment(
            "diffload",
            f"diffload_{name}",
            24,
            split_day_ahead,
            {"MAE": mae, "plain CRPS": crps},
            season=24,
        )
        for name, mae, crps in [("gef", 110.4, 83.24), ("cov", 20308, 15436), ("bdg2", 11.18, 8.72)]
    ),
)
