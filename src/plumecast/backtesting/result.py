"""The result of a backtest, as frames."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast._support.files import PathLike
from plumecast.backtesting.accumulator import Run
from plumecast.backtesting.confidence_intervals import Estimate, ResamplingUnits
from plumecast.backtesting.config import BacktestConfig
from plumecast.backtesting.ensemble import Ensemble
from plumecast.backtesting.fit_records import build_settings_frame, describe_model
from plumecast.backtesting.kept_results import KeptResults, WindowKey
from plumecast.backtesting.plan import Plan, build_label_frame
from plumecast.backtesting.series_chart import build_series_chart
from plumecast.backtesting.verdict import Finding, assess_coverage, assess_loss
from plumecast.errors import InputError
from plumecast.forecaster import Forecaster
from plumecast.reading.frame_types import PANDAS, FrameType, convert_frame
from plumecast.report import (
    BacktestContent,
    ModelScores,
    ModelSetup,
    render_notebook_summary,
    write_report,
)
from plumecast.risk.forecast import Forecast

REPR_SCORES = ["wql", "cover80", "total", "peak", "across", "crps"]


@dataclass(frozen=True, repr=False, eq=False)
class Backtest:
    """The result of `backtest`: a verdict, scores and forecasts.

    `runs` has the record of each model and seed.
    """

    plan: Plan
    runs: dict[str, list[Run]]
    _config: BacktestConfig
    _kept: KeptResults
    _ensemble: Ensemble | None = None
    kind: FrameType = PANDAS

    @property
    def baseline(self) -> str | None:
        """The name of seasonal naive, if it ran."""
        return self._config.baseline

    @property
    def levels(self) -> list[float]:
        return self._config.levels

    @cached_property
    def scores(self) -> Any:
        """A row for each model and seed, pooled over series, steps and windows."""
        return convert_frame(self._build_scores(), self.kind)

    @cached_property
    def by_series(self) -> Any:
        """A row for each model, seed and series."""
        labels = {"unique_id": pd.Index(self.plan.panel.ids)[self.plan.scored]}
        return self._stack_tables("by_series", labels)

    @cached_property
    def by_lead(self) -> Any:
        """A row for each model, seed and `lead`: the steps from the cutoff, starting at 1."""
        return self._stack_tables("by_lead", {"lead": self.plan.leads})

    @cached_property
    def by_window(self) -> Any:
        """A row for each model, seed and `cutoff`. `series` counts those that it scored."""
        labels = {"cutoff": self.cutoffs, "series": np.count_nonzero(self.plan.counts, axis=1)}
        return self._stack_tables("by_window", labels)

    @cached_property
    def cutoffs(self) -> pd.Index:
        """For each window, the last time whose values were used."""
        return self.plan.panel.grid.to_index(self.plan.cutoffs)

    @cached_property
    def forecasts(self) -> Any:
        """unique_id, ds, cutoff, y and each model's columns; with several seeds, also seed."""
        plan, windows = self.plan, self.plan.windows
        series = np.repeat(np.concatenate([window.series for window in windows]), plan.horizon)
        labels = build_label_frame(plan, windows)
        order = np.argsort(series, kind="stable")
        by_seed = list(zip(*self.runs.values(), strict=True))
        parts = []
        for runs in by_seed:
            seed_labels = labels.assign(seed=runs[0].seed) if len(by_seed) > 1 else labels
            parts.append(
                pd.concat([seed_labels, *(run.columns for run in runs)], axis=1).take(order)
            )
        return convert_frame(pd.concat(parts, ignore_index=True), self.kind)

    @cached_property
    def settings(self) -> Any:
        """A row for each model: its settings, columns and budget, and what its fits used."""
        return convert_frame(build_settings_frame(self._describe_models()), self.kind)

    @cached_property
    def ensemble_weights(self) -> Any:
        """A row for each seed, `cutoff` and member `model`, with its `weight` in that window."""
        ensemble = self._require_ensemble()
        labels: Any = [list(ensemble.weights), self.cutoffs, ensemble.members]
        frame = pd.MultiIndex.from_product(labels, names=["seed", "cutoff", "model"]).to_frame(
            False
        )
        weights = np.ravel([rows[:-1] for rows in ensemble.weights.values()])
        return convert_frame(frame.assign(weight=weights), self.kind)

    def combine(self, forecasts: Mapping[str, Forecast] | Sequence[Forecast]) -> Forecast:
        """Return the ensemble of new `forecasts`, one of each member, weighted on all windows.

        A list is matched to the members by the forecasts' names.
        """
        return self._require_ensemble().combine_forecasts(forecasts)

    def get_forecast(
        self, model: str | None = None, cutoff: Any = None, seed: int | None = None
    ) -> Forecast:
        """Return one window's paths. It needs `keep_paths=True`.

        The defaults are the best model, the last cutoff and the first seed.
        """
        return self._kept.get_forecast(self.plan, self._find_key(model, cutoff, seed), self.kind)

    def get_forecaster(
        self, model: str | None = None, cutoff: Any = None, seed: int | None = None
    ) -> Forecaster:
        """Return the fit that forecast one window, without a history. It needs `keep_models=True`.

        The defaults are those of `get_forecast`.
        """
        return self._kept.get_forecaster(self._find_key(model, cutoff, seed))

    def save_paths(self, directory: PathLike) -> None:
        """Write each kept window as `<model>-<seed>-<cutoff>.forecast`, for `load_forecast`."""
        self._kept.save_paths(self.plan, self.kind, directory)

    def save_models(self, directory: PathLike) -> None:
        """Write each kept fit as `<model>-<seed>-<cutoff>.plume`, for `load`."""
        self._kept.save_models(self.plan, directory)

    def compare(self, reference: str | None = None) -> Any:
        """Return each model's relative change in loss from a reference, and its coverage.

        Both come with 95% intervals, and seeds are averaged. The reference is by default seasonal
        naive, or else the best model.
        """
        reference = reference or self.baseline or self.best
        self._require_model(reference)
        rows = [
            (model, *astuple(self.change(model, reference)), *astuple(self.coverage(model)))
            for model in self.runs
        ]
        columns = [f"{name}{end}" for name in ("change", "cover80") for end in ("", "_lo", "_hi")]
        return convert_frame(pd.DataFrame(rows, columns=["model", *columns]), self.kind)

    def report(self, path: PathLike, *, series: Any = None, title: str | None = None) -> None:
        """Write one HTML page that works offline. `series` names ids that it must chart."""
        write_report(path, self, series=series, title=title)

    @cached_property
    def best(self) -> str:
        """The model with the lowest loss, excluding the baseline unless it ran alone."""
        models = [model for model in self.runs if model != self.baseline] or list(self.runs)
        return min(models, key=lambda model: self.loss(model).sum())

    @property
    def verdict(self) -> list[Finding]:
        """Whether the best model beats seasonal naive, and whether its intervals are calibrated."""
        coverage = assess_coverage(self.best, self.coverage(self.best))
        if self.baseline is None or self.baseline == self.best:
            return [coverage]
        return [assess_loss(self.best, self.change(self.best, self.baseline)), coverage]

    @cached_property
    def units(self) -> ResamplingUnits:
        return ResamplingUnits.from_plan(self.plan)

    def loss(self, model: str) -> Float[np.ndarray, "window series"]:
        """Return the unweighted quantile loss, averaged over seeds."""
        return np.mean([run.loss for run in self.runs[model]], axis=0)

    def change(self, model: str, reference: str) -> Estimate:
        return self.units.estimate_change(self.loss(model), self.loss(reference))

    def coverage(self, model: str) -> Estimate:
        covered = np.mean([run.covered for run in self.runs[model]], axis=0)
        return self.units.estimate_fraction(covered, self.plan.counts)

    def to_report_content(self) -> BacktestContent:
        plan, first_runs = self.plan, [runs[0] for runs in self.runs.values()]
        return BacktestContent(
            models={model: self._pool_seeds(model) for model in self.runs},
            best=self.best,
            baseline=self.baseline,
            verdict=[astuple(finding) for finding in self.verdict],
            changes={
                reference: {model: astuple(self.change(model, reference)) for model in self.runs}
                for reference in filter(None, [self.baseline, self.best])
            },
            unit_kind=self.units.kind,
            unit_count=self.units.count,
            names=plan.panel.names,
            grid=plan.panel.grid,
            cutoffs=plan.cutoffs,
            leads=plan.leads,
            levels=self.levels,
            get_chart=partial(build_series_chart, plan, first_runs, self.levels),
            setups=self._describe_models(),
            samples=self._config.samples,
            sampler=self._config.sampler,
            metrics=list(self._config.metrics),
            by=self._config.by,
            ensemble_weights=self._ensemble.get_final_weights() if self._ensemble else {},
        )

    def __repr__(self) -> str:
        plan, decimals = self.plan, {"fit_seconds": 1, "predict_seconds": 1}
        columns = ["model", "seed", *REPR_SCORES, *self._config.metrics, *decimals]
        table, by = self._build_scores()[columns].round(decimals), self._config.by
        subject = "series" if by is None else f"sums by {'/'.join(by)}" if by else "total"
        title = (
            f"Backtest of {len(plan.scored):,} of {len(plan.panel):,} {subject}, horizon "
            f"{plan.horizon}, windows {len(plan.windows):,}, from {self.cutoffs[0]} on"
        )
        text = table.to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([title, *map(str, self.verdict), "", text])

    def _repr_html_(self) -> str:
        return render_notebook_summary(self.to_report_content())

    def _require_model(self, model: str) -> None:
        if model not in self.runs:
            raise InputError(f"No model is named {model!r}. Choose from {list(self.runs)}.")

    def _require_ensemble(self) -> Ensemble:
        if self._ensemble is None:
            raise InputError("This backtest has no ensemble. Run it with ensemble=True.")
        return self._ensemble

    def _find_key(self, model: str | None, cutoff: Any, seed: int | None) -> WindowKey:
        model, plan = model or self.best, self.plan
        self._require_model(model)
        seeds = [run.seed for run in self.runs[model]]
        if seed is not None and seed not in seeds:
            raise InputError(f"Model {model} has no seed {seed!r}. Choose from {seeds}.")
        tick = plan.cutoffs[-1] if cutoff is None else plan.panel.grid.to_ticks([cutoff])[0]
        if tick not in plan.cutoffs:
            raise InputError(
                f"No window has cutoff {cutoff!r}. Choose from .cutoffs, which run from "
                f"{self.cutoffs[0]} to {self.cutoffs[-1]}."
            )
        return model, seeds[0] if seed is None else seed, plan.cutoffs.tolist().index(tick)

    def _describe_models(self) -> dict[str, ModelSetup]:
        return {
            candidate.name: describe_model(
                [each for each in self._kept.fits if each.fold.candidate.name == candidate.name],
                self._config.fit_options,
            )
            for candidate in self._config.candidates
        }

    def _pool_seeds(self, model: str) -> ModelScores:
        runs = self.runs[model]
        by_series, by_lead, by_window = (
            pd.concat(getattr(run, table) for run in runs).groupby(level=0).mean()
            for table in ("by_series", "by_lead", "by_window")
        )
        by_series["loss"] = self.loss(model).sum(axis=0)[self.plan.scored]
        by_seed = pd.DataFrame(run.scores for run in runs)
        rank_counts = np.sum([run.rank_counts for run in runs], axis=0)
        return ModelScores(by_seed, by_series, by_lead, by_window, rank_counts)

    def _list_runs(self) -> list[Run]:
        return [run for runs in self.runs.values() for run in runs]

    def _build_scores(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"model": r.model, "seed": r.seed, **r.scores} for r in self._list_runs()
        )

    def _stack_tables(self, table: str, labels: dict[str, Any]) -> Any:
        """Concatenate every run's `table`, with its model, seed and `labels` as columns."""
        frames = []
        for run in self._list_runs():
            head = pd.DataFrame({"model": run.model, "seed": run.seed, **labels})
            frames.append(head.join(getattr(run, table).reset_index(drop=True)))
        return convert_frame(pd.concat(frames, ignore_index=True), self.kind)
