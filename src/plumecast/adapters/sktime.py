"""An sktime forecaster."""

from importlib.util import find_spec
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast._support.extras import needs_extra
from plumecast.adapters.items import ITEM, Items, to_time_index
from plumecast.data.bounds import Limits
from plumecast.data.frequency_inference import create_unsized_grid
from plumecast.data.frequency_parsing import apply_freq
from plumecast.errors import InputError
from plumecast.forecaster import Forecaster
from plumecast.models import Plume, Settings
from plumecast.models.registry import find_entry

with needs_extra("sktime", "The sktime adapter"):
    from sklearn.utils import check_random_state
    from sktime.forecasting.base import BaseForecaster

INNER_MTYPES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


class PlumecastForecaster(BaseForecaster):
    """Any of plumecast's models in sktime. One model learns from all instances and variables.

    `X` holds columns whose future is known. The point forecast is the median of the paths.

    Parameters
    ----------
    model : str or settings, default="plume"
        A name, or settings such as `plumecast.models.Plume(members=8)`.
    horizon : int, optional
        The most steps ahead that `predict` may ask for. Without it, `fit` needs `fh`.
    samples : int, default=200
        The number of paths from which quantiles are read.
    random_state : int, RandomState or None, default=0
        The seed of training and sampling.
    context, device, bounds, whole, max_steps, max_seconds : optional
        As for `plumecast.Forecaster` and its `fit`.

    Attributes
    ----------
    forecaster_ : plumecast.Forecaster
        The fitted model.

    Examples
    --------
    >>> from plumecast.adapters.sktime import PlumecastForecaster
    >>> from sktime.datasets import load_airline
    >>> forecaster = PlumecastForecaster(max_steps=5).fit(load_airline(), fh=[1, 2, 3])
    >>> forecaster.predict_interval(coverage=0.8).shape
    (3, 2)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "plumecast",
        "maintainers": "plumecast",
        "y_inner_mtype": INNER_MTYPES,
        "X_inner_mtype": INNER_MTYPES,
        "capability:multivariate": True,
        "capability:exogenous": True,
        "capability:missing_values": True,
        "capability:pred_int": True,
        "capability:insample": False,
        "capability:pred_int:insample": False,
        "capability:update": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
        "X-y-must-have-same-index": False,
    }

    def __init__(
        self,
        model: str | Settings = "plume",
        horizon: int | None = None,
        samples: int = 200,
        random_state: Any = 0,
        context: int | None = None,
        device: str | None = None,
        bounds: Limits | None = None,
        whole: bool | None = None,
        max_steps: int | None = None,
        max_seconds: float | None = None,
    ) -> None:
        self.model, self.horizon, self.samples = model, horizon, samples
        self.random_state, self.context, self.device = random_state, context, device
        self.bounds, self.whole = bounds, whole
        self.max_steps, self.max_seconds = max_steps, max_seconds
        super().__init__()
        known = find_entry(model).model.supports.known
        self.set_tags(**{"requires-fh-in-fit": horizon is None, "capability:exogenous": known})

    def predict_paths(self, fh: Any = None, X: Any = None) -> pd.DataFrame:
        """Sample paths: the rows of `predict`, under a first index level named "sample"."""
        self.check_is_fitted()
        return self._sample_paths_frame(self._check_fh(fh), self._check_X(X)[0])

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        small = Plume(members=2, width=4, dependence="gaussian")
        return [
            {"model": small, "samples": 20, "max_steps": 1},
            {"model": "seasonal_naive", "samples": 20, "horizon": 6},
        ]

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: Any) -> None:
        self._observed, self._exogenous, self._step = y, X, _infer_step(y.index, self.cutoff)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        steps = 1 if fh is None else int(self._find_leads(fh)[1].max())
        items = self._build_items()
        forecaster = Forecaster(
            max(steps, self.horizon or 1), self.model, self._get_freq(items), int(seed),
            context=self.context, device=self.device, bounds=self.bounds, whole=self.whole,
        )  # fmt: skip
        known = list(items.rows.columns.drop([ITEM, "ds"]))
        budget = {"max_steps": self.max_steps, "max_seconds": self.max_seconds}
        self.forecaster_ = items.fit(forecaster, known=known, **budget)

    def _update(self, y: pd.DataFrame, X: Any = None, update_params: bool = True) -> None:
        self._observed = _merge_rows(self._observed, y)
        self._exogenous = _merge_rows(self._exogenous, X)
        if update_params:
            steps = self.max_steps and max(1, self.max_steps // 10)
            history = self._build_items().to_long_frame()
            self.forecaster_.update(history, max_steps=steps, max_seconds=self.max_seconds)

    def _predict(self, fh: Any, X: pd.DataFrame | None) -> pd.DataFrame:
        index, paths = self._sample_paths(fh, X)
        return pd.DataFrame(metrics.quantiles(paths, [0.5])[0], index, self._observed.columns)

    def _predict_quantiles(self, fh: Any, X: Any, alpha: list[float]) -> pd.DataFrame:
        index, paths = self._sample_paths(fh, X)
        values = np.moveaxis(metrics.quantiles(paths, alpha), 0, -1).reshape(len(index), -1)
        return pd.DataFrame(values, index, self._get_columns("predict_quantiles", alpha=alpha))

    def _predict_var(self, fh: Any, X: Any = None, cov: bool = False) -> pd.DataFrame:
        if cov:
            raise NotImplementedError("Compute covariances from predict_paths.")
        index, paths = self._sample_paths(fh, X)
        return pd.DataFrame(paths.var(axis=0), index, self._get_columns("predict_var"))

    def _predict_proba(self, fh: Any, X: Any, marginal: bool = True) -> Any:
        if find_spec("skpro") is None:
            return super()._predict_proba(fh=fh, X=X, marginal=marginal)
        from skpro.distributions import Empirical

        paths = self._sample_paths_frame(fh, X)
        return Empirical(paths, time_indep=marginal, index=paths.loc[0].index)

    def _sample_paths_frame(self, fh: Any, X: pd.DataFrame | None) -> pd.DataFrame:
        index, paths = self._sample_paths(fh, X)
        frames = {n: pd.DataFrame(p, index, self._get_columns()) for n, p in enumerate(paths)}
        return pd.concat(frames, names=["sample"])

    def _sample_paths(
        self, fh: Any, X: pd.DataFrame | None
    ) -> tuple[pd.Index, Float[np.ndarray, "sample row variable"]]:
        """Sample every step after the cutoff, and keep those in `fh`."""
        ends, leads = self._find_leads(fh)
        steps = int(leads.max())
        if steps > self.forecaster_.horizon:
            raise InputError(
                f"The model was fitted for {self.forecaster_.horizon} steps, not {steps}. Fit it "
                f"again with horizon={steps}."
            )
        codes, cutoffs = pd.factorize(_get_times(ends))
        times = [self._build_time_range(cutoff, periods=steps + 1)[1:] for cutoff in cutoffs]
        time_indices = (steps * codes[:, None] + np.arange(steps)).ravel()
        index = _replace_times(ends.repeat(steps), times[0].append(times[1:])[time_indices])
        requested = (steps * np.arange(len(ends))[:, None] + leads - 1).ravel()

        future = _build_rows(index, _merge_rows(self._exogenous, X))
        if self._exogenous is not None:
            # X need not cover the steps that fh skips.
            skipped = ~future.index.isin(requested)
            nearest = future.groupby(ITEM).bfill().fillna(future.groupby(ITEM).ffill())
            future.loc[skipped, nearest.columns] = nearest[skipped]
        paths = self._build_items().predict_paths(self.forecaster_, future, self.samples)
        return index[requested], paths.reshape(self.samples, len(index), -1)[:, requested]

    def _get_history(self) -> pd.DataFrame:
        """`update` may move the cutoff back, and what follows it must not be read."""
        return self._observed[_get_times(self._observed.index) <= self.cutoff[0]]

    def _build_items(self) -> Items:
        history = self._get_history()
        values = history.to_numpy(float, na_value=np.nan)
        return Items(_build_rows(history.index, self._exogenous), values)

    def _find_leads(self, fh: Any) -> tuple[pd.Index, Int[np.ndarray, "instance requested"]]:
        """Each instance's last row, and the steps from there that `fh` asks for."""
        index = self._get_history().index
        ends = self.cutoff.rename(index.names[-1])
        if index.nlevels > 1:
            ends = index[~_get_instances(index).duplicated(keep="last")]
        fh_index = fh.to_pandas()
        if fh.is_relative and fh_index.dtype.kind in "iu":
            return ends, np.tile(fh_index.to_numpy(), (len(ends), 1))
        codes, cutoffs = pd.factorize(_get_times(ends))
        requested = [cutoff + fh_index if fh.is_relative else fh_index for cutoff in cutoffs]
        leads = np.array(
            [
                self._build_time_range(c, end=w.max()).get_indexer(w)
                for c, w in zip(cutoffs, requested, strict=True)
            ]
        )
        if leads.min() < 1:
            raise InputError(f"fh must name later times on the data's grid: got {list(fh_index)}.")
        return ends, leads[codes]

    def _build_time_range(
        self, start: Any, end: Any = None, periods: int | None = None
    ) -> pd.Index:
        if isinstance(start, pd.Timestamp):
            return pd.date_range(start, end, periods, self._step, unit=start.unit)
        if isinstance(start, pd.Period):
            return pd.period_range(start, end, periods, self._step)
        return pd.RangeIndex(start, end + 1 if periods is None else start + periods)

    def _get_freq(self, items: Items) -> str | int | None:
        """sktime's step, unless it is one that plumecast must find from the times."""
        freq = getattr(self._step, "freqstr", self._step)
        try:
            apply_freq(create_unsized_grid(items.rows["ds"]), freq)
        except InputError:
            return None
        return freq


def _infer_step(index: pd.Index, cutoff: pd.Index) -> Any:
    """A pandas frequency, or 1 for step numbers. A panel's dates often lose their own."""
    step = getattr(cutoff, "freq", 1)
    if step is None:
        step = getattr(_get_times(index).unique().sort_values(), "inferred_freq", None)
    if step is None:
        raise InputError("The dates of y have no frequency. Set one, as with y.asfreq('D').")
    return step


def _get_times(index: pd.Index) -> pd.Index:
    return index.get_level_values(-1)


def _get_instances(index: Any) -> pd.Index:
    return index.droplevel(-1)


def _replace_times(index: pd.Index, times: pd.Index) -> pd.Index:
    if index.nlevels == 1:
        return times.rename(index.name)
    instances = [index.get_level_values(level) for level in range(index.nlevels - 1)]
    return pd.MultiIndex.from_arrays([*instances, times], names=index.names)


def _build_rows(index: pd.Index, X: pd.DataFrame | None) -> pd.DataFrame:
    names: Any = "y"
    if index.nlevels > 1:
        codes, instances = _get_instances(index).factorize()
        names = np.array([str(instance) for instance in instances], dtype=object)[codes]
    rows = pd.DataFrame({ITEM: names, "ds": to_time_index(_get_times(index))})
    if X is None:
        return rows
    return rows.join(X.reindex(index).reset_index(drop=True).rename(columns="X[{}]".format))


def _merge_rows(old: Any, new: pd.DataFrame | None) -> Any:
    """Return the rows of both, preferring `new`. If `old` is None, the model uses none."""
    if old is None or new is None:
        return old
    if missing := [name for name in old.columns if name not in new.columns]:
        raise InputError(f"Column {missing[0]!r} was there in fit, but is missing now. Add it.")
    both = pd.concat([old, new[old.columns]])
    return both[~both.index.duplicated(keep="last")].sort_index()
