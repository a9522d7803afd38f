"""plume: the pretrained forecast, adapted to the data as far as validation windows support."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.conditioning.constraints import Conditioned, Constraints
from plumecast.copula.calibration import fit_blend_weight, fit_calibration
from plumecast.copula.marginals import Marginals
from plumecast.data.validation import require_memory
from plumecast.models.base import HeldOut, Request, Task, Training
from plumecast.models.factor_history import FactorHistory
from plumecast.models.loadings import estimate_loadings
from plumecast.models.periods import get_periods
from plumecast.models.plume.adaptation.correlation import ResidualCorrelation
from plumecast.models.plume.adaptation.fine_tuning import fine_tune_denoiser
from plumecast.models.plume.adaptation.folds import Folds, sample_indices
from plumecast.models.plume.adaptation.local import LocalForecaster
from plumecast.models.plume.adjustments.chain import AdjustedPanel, AdjustmentChain
from plumecast.models.plume.adjustments.stops import find_stopped_steps
from plumecast.models.plume.anchor import find_anchor, predict_anchor_knots
from plumecast.models.plume.backbone import (
    PretrainedForecast,
    count_affordable_windows,
    forecast_windows,
)
from plumecast.models.plume.calendars.model import CalendarModel
from plumecast.models.plume.cold_start import ColdStart
from plumecast.models.plume.dependence import build_distribution
from plumecast.models.plume.distribution import PathDistribution
from plumecast.models.plume.format1 import Format1Plume
from plumecast.models.plume.gaps import forecast_across_gaps
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.leaders import Leaders
from plumecast.models.plume.sampling import CopulaModel, build_request_windows
from plumecast.models.plume.settings import Plume
from plumecast.models.plume.support import CONTEXT_LENGTH, close_gap_above_bound, keep_positive
from plumecast.models.plume.weights import PretrainedWeights, get_shipped_checksum
from plumecast.models.registry import register
from plumecast.models.threads import use_one_thread
from plumecast.pretrained.features import MAX_CONTEXT_LENGTH
from plumecast.pretrained.knots import get_knot_scores
from plumecast.training import Trainer

# With fewer values no network is trained.
MIN_TRAINED_VALUES = 250
# Prior blend weights of the local forecaster and of an anchor.
LOCAL_PRIOR, ANCHOR_PRIOR = 0.55, 0.4
# The calibration for data too short to train on. The mean of two forecasts has a smaller error than
# their mean spread, and calibration on long data narrows it by about this fraction.
BLEND_NARROWING = 0.08
VALUES_PER_UPDATE = 8
COPULA_BYTES_PER_PAIR = 40
LOCAL_BUDGET_FRACTION = 0.8
HELD_OUT_CELLS, MAX_HELD_OUT_WINDOWS = 300_000, 12_000
# An anchor's cost is the same for each covariate as for the target.
ANCHOR_COLUMNS, MIN_ANCHOR_WINDOWS = 48, 16
# Jobs up to these sizes run in one thread: cells of paths, and values of a fit without training.
SMALL_REQUEST_CELLS, SMALL_FIT_VALUES = 60_000, 20_000
SUMMARY_CELLS, SUMMARY_DRAWS = 20_000, 64


@register("plume", Plume)
class PlumeModel(CopulaModel):
    """The default: a pretrained diffusion forecaster that a fit adapts to your data."""

    uses_preprocessing = updates_on_subset = True
    local_weight: Tensor
    anchor_weight: Tensor
    calibration: Tensor
    loadings: Tensor

    def __init__(self, settings: Plume, task: Task) -> None:
        super().__init__(settings, task)
        copula_bytes = COPULA_BYTES_PER_PAIR * task.horizon**2
        purpose = f"The dependence of {task.horizon:,} steps"
        require_memory(copula_bytes, purpose, "Shorten the horizon.")
        self.pretrained = PretrainedWeights()
        self.calendar = CalendarModel(settings, task)
        self.adjustments = AdjustmentChain(task)
        self.leaders = Leaders(task)
        self.factor_history = FactorHistory(task)
        self.cold_start = ColdStart(task.schema.static.width)
        self.local = LocalForecaster(settings, task)
        self.correlation = ResidualCorrelation(self.local.layout.seasons[0], get_periods(task)[0])
        self.register_buffer("local_weight", torch.tensor(0.0))
        self.register_buffer("anchor_weight", torch.tensor(ANCHOR_PRIOR))
        self.register_buffer("calibration", get_knot_scores())
        self.register_buffer("loadings", torch.zeros(len(task.variables) + 1, 0))
        self._rows = {name: row for row, name in enumerate(task.variables)}

    @property
    def lookback(self) -> int:
        return self.task.context or max(MAX_CONTEXT_LENGTH, self.local.lookback)

    @classmethod
    def get_class_for_format(cls, version: int) -> type[CopulaModel]:
        return Format1Plume if version == 1 else cls

    @classmethod
    def get_asset_ids(cls) -> tuple[int, ...]:
        return (get_shipped_checksum(),)

    def fit(self, data: Training, trainer: Trainer) -> HeldOut | None:
        limit = SMALL_FIT_VALUES if trainer.max_steps == 0 else MIN_TRAINED_VALUES
        with use_one_thread(data.panel.values.size < limit and not self.settings.anchor):
            self.leaders.fit(data.panel, data.usable_lengths)
            held_out = self._fit_base(self.calendar.fit(data), trainer)
            self.factor_history.fit(data.panel, data.usable_lengths, self.loadings)
            return self.calendar.restore_held_out(data, held_out)

    def _fit_base(self, data: Training, trainer: Trainer) -> HeldOut | None:
        """Fit to data without calendar effects and in local time."""
        settings, task = self.settings, self.task
        self.eval()
        self.pretrained.load_shipped()
        if settings.anchor:
            find_anchor(settings.anchor, self.device)  # Fail before training.
        adjusted = self.adjustments.fit(data, for_training=trainer.max_steps != 0)
        data = replace(data, panel=adjusted.panel, bounds=adjusted.bounds)
        panel, usable_lengths = data.panel, data.usable_lengths
        self.cold_start.fit(panel, usable_lengths)
        factor_count = settings.factors * (settings.dependence != "independent")
        loadings = estimate_loadings(
            panel, usable_lengths, task.variables, task.horizon, get_periods(task), factor_count
        )
        self.loadings = self.tensor(loadings)
        return None if trainer.max_steps == 0 else self._adapt(data, adjusted, trainer)

    def inherit_statistics(self, previous: PlumeModel) -> None:
        rows = [previous._rows.get(name, -1) for name in self.task.variables]
        self.loadings = previous.loadings[[*rows, -1]]
        self.factor_history.inherit_values(previous.factor_history)
        self.cold_start, self.adjustments = previous.cold_start, previous.adjustments
        self.leaders.inherit_links(previous.leaders)

    def predict_special_days(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        if request.panel.grid.kind != "date":
            return super().predict_special_days(request)
        adjustment = self.calendar.predict_adjustment(request)
        return adjustment.gain, adjustment.offset

    def get_series_dependencies(self) -> list[tuple[str, str]]:
        return self.leaders.get_pairs()

    def get_loadings(self, request: Request) -> Float[Tensor, "series factor"]:
        return self.factor_history.get_loadings(request, self.loadings)

    def sample(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        # Before batching, because a warning in a worker thread cannot point at the caller.
        self.calendar.validate_request(request)
        with use_one_thread(self._is_small(request)):
            return super().sample(request)

    def sample_given(self, request: Request, constraints: Constraints) -> Conditioned:
        self.calendar.validate_request(request)
        with use_one_thread(self._is_small(request)):
            return super().sample_given(request, constraints)

    def _is_small(self, request: Request) -> bool:
        cell_count = len(request.panel) * max(request.draws.samples, 200) * self.task.horizon
        return cell_count <= SMALL_REQUEST_CELLS and not self.settings.anchor

    def predict_distribution(
        self, request: Request, series: Int[np.ndarray, " chosen"]
    ) -> PathDistribution:
        distribution = self.calendar.predict_distribution(self._predict_base, request, series)
        marginals = self.leaders.correct_marginals(distribution.marginals, request, series)
        return replace(distribution, marginals=marginals)

    def _predict_base(
        self, request: Request, series: Int[np.ndarray, " chosen"]
    ) -> PathDistribution:
        settings = self.settings
        if len(series) < len(request.panel):
            request = request.select(series)
        positions = request.origins[:, None] + np.arange(-CONTEXT_LENGTH, 0)
        history = request.panel.gather(
            request.panel.values, np.arange(len(series))[:, None], positions
        )
        adjusted = self.adjustments.adjust_history(request.panel, request.bounds, request.origins)
        request = replace(request, panel=adjusted.panel, bounds=adjusted.bounds)
        windows = build_request_windows(request, np.arange(len(series)), self.local.layout)
        forecast = self._predict_pretrained(windows)
        marginals = self.cold_start.fill_marginals(forecast.marginals, windows)
        recent = windows.read_recent(CONTEXT_LENGTH)
        marginals = self._blend_local(marginals, windows, recent)
        marginals = marginals.recalibrate(self.calibration)
        marginals = marginals.with_knots(marginals.knots[:, : request.horizon])
        if settings.anchor and self.anchor_weight > 0:
            knots = predict_anchor_knots(settings.anchor, windows, marginals, self.lookback)
            marginals = marginals.average_quantiles(knots, self.anchor_weight)
        marginals = close_gap_above_bound(marginals, recent).sharpen_bound()
        marginals = adjusted.restore(marginals, windows.series, windows.origin)
        marginals = keep_positive(marginals, history)
        if settings.dependence == "independent":
            return PathDistribution(marginals, lambda white: white)
        is_gaussian = settings.dependence == "gaussian" or request.is_second_order
        denoiser = None if is_gaussian else self.pretrained.denoiser
        whitening = self.correlation.compute_whitening(forecast.copula, windows.starts)
        call_count = settings.calls or self.pretrained.default_call_count
        return build_distribution(
            marginals, forecast.tokens, whitening, self.task.horizon, denoiser, call_count
        )

    def _predict_pretrained(self, windows: WindowBatch) -> PretrainedForecast:
        context_length = min(self.lookback, MAX_CONTEXT_LENGTH)
        windows = windows.with_context(context_length)
        network, country = self.pretrained.network, self.settings.holidays
        return forecast_across_gaps(
            lambda task, batch: forecast_windows(network, task, country, batch), self.task, windows
        )

    def _blend_local(
        self, pretrained: Marginals, windows: WindowBatch, recent: Float[np.ndarray, "window step"]
    ) -> Marginals:
        if self.local_weight == 0:
            return pretrained
        knots = pretrained.knots.clone()
        # Without history, only trained networks can improve on the cold start.
        is_covered = windows.has_history | self.local.quantiles.is_trained
        # The local networks have seen no stop, whereas pretraining has stops and outages.
        is_covered &= ~find_stopped_steps(recent)[:, -1]
        if (rows := np.flatnonzero(is_covered)).size:
            base = pretrained[rows]
            local = base.convert_knots(self.local.predict(windows[rows]))
            knots[rows.tolist()] = base.blend(local, self.local_weight).knots
        return pretrained.with_knots(knots)

    def _adapt(self, data: Training, adjusted: AdjustedPanel, trainer: Trainer) -> HeldOut | None:
        settings, horizon = self.settings, self.task.horizon
        folds, windows = self._split_validation(data)
        steps = min(settings.marginals.steps, 50 + folds.value_count // VALUES_PER_UPDATE)
        recipe = replace(settings.marginals, steps=steps)
        has_enough = folds.value_count >= MIN_TRAINED_VALUES and len(windows) >= settings.members
        if has_enough and folds.probabilities.any():
            self.local.quantiles.fit(folds, windows, trainer, recipe, LOCAL_BUDGET_FRACTION)
        if trainer.interrupted and not trainer.log:
            return None
        is_trained = self.local.quantiles.is_trained
        # Smoothing alone knows one season, so it helps only series too short to show more.
        is_blended = is_trained or data.panel.lengths.max() < MIN_TRAINED_VALUES
        self._set_local_weight(LOCAL_PRIOR * is_blended)
        if len(windows) == 0:
            return None

        update_count = trainer.count_steps(recipe)
        count = count_affordable_windows(data.panel, horizon, update_count, trainer.max_seconds)
        rng, generator = trainer.random("plume calibration")
        windows, weights = folds.subsample(windows, count, rng)
        truth = windows.read_truth(np.arange(horizon))
        with torch.no_grad():
            forecast = self._predict_pretrained(windows)
            marginals = forecast.marginals
            if is_blended:
                local = marginals.convert_knots(self.local.cross_validate(folds, windows, weights))
                self._set_local_weight(
                    folds.fit_weight(marginals, local, windows, weights, LOCAL_PRIOR)
                )
                marginals = marginals.blend(local, self.local_weight)
            if is_trained:
                self.calibration.copy_(fit_calibration(marginals, truth, weights, generator))
            marginals = marginals.recalibrate(self.calibration)
            forecast = replace(forecast, marginals=marginals)
            self.correlation.fit(forecast, truth, windows.starts, int(folds.ends.max()), generator)
            if settings.anchor and not trainer.interrupted:
                self._fit_anchor_weight(marginals, folds, windows, rng)
        if settings.dependence in ("auto", "diffusion") and not trainer.interrupted:
            tuned = fine_tune_denoiser(
                self.pretrained.denoiser, forecast, windows, self.correlation, folds, trainer,
                settings.denoiser, 1 - LOCAL_BUDGET_FRACTION, settings.dependence == "diffusion",
            )  # fmt: skip
            if tuned is not None:
                self.pretrained.set_denoiser(tuned)

        rows = rng.permutation(len(windows))[: max(20, SUMMARY_CELLS // horizon)]
        # The summary scores single steps, so dependence along time is not needed.
        scores = torch.randn(len(rows), SUMMARY_DRAWS, horizon, generator=generator)
        restored = adjusted.restore(marginals[rows], windows.series[rows], windows.origin[rows])
        distribution = PathDistribution(restored, lambda white: white)
        paths = distribution.compute_paths(scores.to(self.device)).swapaxes(0, 1)
        return HeldOut(windows.series[rows], windows.origin[rows], paths)

    def _set_local_weight(self, weight: float) -> None:
        self.local_weight.fill_(weight)
        if not self.local.quantiles.is_trained:
            narrowing = BLEND_NARROWING * 4 * weight * (1 - weight)
            self.calibration.copy_((1 - narrowing) * get_knot_scores())

    def _split_validation(self, data: Training) -> tuple[Folds, WindowBatch]:
        layout, members = self.local.layout, self.settings.members
        limit = min(MAX_HELD_OUT_WINDOWS, HELD_OUT_CELLS // self.task.horizon)
        folds = Folds(data, layout, members)
        windows = folds.get_validation_windows(limit)
        if data.held_out_stated and len(windows) < members:
            # The requested validation span is too short, so use blocked cross-validation.
            return self._split_validation(replace(data, held_out_stated=False))
        return folds, windows

    def _fit_anchor_weight(
        self, base: Marginals, folds: Folds, windows: WindowBatch, rng: np.random.Generator
    ) -> None:
        """Fit the weight on few windows, mostly recent ones of large series: the anchor is slow."""
        schema, loss_scales = self.task.schema, folds.get_loss_scales(windows)
        column_count = 1 + schema.known.width + schema.past.width
        count = max(MIN_ANCHOR_WINDOWS, ANCHOR_COLUMNS // column_count)
        chosen = sample_indices(folds.get_recency_weights(windows) * loss_scales, count, rng)
        base, windows = base[chosen], windows[chosen]
        truth = windows.read_truth(np.arange(self.task.horizon))
        importance = base.scale / loss_scales[chosen] ** 2
        other = predict_anchor_knots(str(self.settings.anchor), windows, base, self.lookback)
        weight = fit_blend_weight(base, other, truth, importance, ANCHOR_PRIOR, chosen)
        self.anchor_weight.fill_(weight)
