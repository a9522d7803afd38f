"""Training series: real ones, synthetic ones, and mixtures of both."""

import torch
from torch import Tensor

from plumecast.pretrained.operations import compress
from pretraining.corpus import Corpus, Windows
from pretraining.frequencies import CLASS_INDEX, Calendar
from pretraining.random_rows import RandomRows
from pretraining.synthetic.observation import sample_counts
from pretraining.synthetic.prior import SWITCHING_FRACTION, generate_series

DEFAULT_REAL_FRACTION = 0.52
# Of the real rows, those that are not augmented.
PLAIN_FRACTION = 0.3
MAX_REAL_COLUMNS = 3


def sample_series(
    corpus: Corpus,
    frequency_class: Tensor,
    origin: int,
    step_count: int,
    column_count: int,
    real_fraction: float,
) -> tuple[Tensor, Tensor, Calendar]:
    """Values [row, step], known columns of the first third [row, column, step], a calendar."""
    row_count = len(frequency_class)
    rows, first = RandomRows(row_count, step_count), slice(row_count // 3)
    # Series without a declared season use the corpus of frequencies where seasons matter least.
    fallback_class = torch.where(rows.bernoulli(0.6), CLASS_INDEX["B"], CLASS_INDEX["5min"])
    source_class = torch.where(
        frequency_class == CLASS_INDEX["none"], fallback_class, frequency_class
    )
    # Later windows of the series also need their origins inside it.
    middle_origin = origin + (step_count - origin) // 5
    windows = corpus.sample(source_class, middle_origin, step_count)
    calendar = Calendar.generate(rows, frequency_class, windows.first_day)
    synthetic, known, effect = generate_series(rows, calendar, origin, row_count // 3, column_count)

    real = windows.read()
    unrelated = corpus.sample(source_class, middle_origin, step_count).read()
    other = torch.where(rows.bernoulli(0.3), windows.read(sibling=True), unrelated)
    source = rows.uniform()
    mixed = _augment(rows, real, other, synthetic.roll(row_count // 2, 0), origin)
    real = torch.where(source < PLAIN_FRACTION * real_fraction, real, mixed)
    is_real = (source < real_fraction) & windows.is_found
    # The last rows hold the switching processes, which the corpus has too few of.
    is_real[row_count - round(0.7 * SWITCHING_FRACTION * row_count) :] = False
    real[first] = _add_known_columns(windows, real[first], is_real[first], known, effect, origin)
    values = torch.where(is_real, real, synthetic)
    return values.masked_fill(~values.isfinite(), torch.nan), known, calendar


def _augment(
    rows: RandomRows, real: Tensor, other: Tensor, synthetic: Tensor, origin: int
) -> Tensor:
    """Variations that keep the network from memorising the small corpus."""
    mixed = _mix_series(rows, real, other, rows.log_uniform(0.15, 1.5), origin)
    mixed = _mix_series(
        rows, mixed, synthetic, rows.log_uniform(0.1, 1) * rows.bernoulli(0.4), origin
    )
    mean, _, is_nonnegative = _get_moments(mixed, origin)
    relative = (mixed / (mean + 1e-8)).relu() ** torch.exp(
        0.4 * rows.normal() * rows.bernoulli(0.4)
    )
    counts = sample_counts(rows, relative * rows.log_uniform(0.3, 3000)) + 0 * mixed
    mixed = torch.where(is_nonnegative, torch.where(rows.bernoulli(0.18), counts, relative), mixed)
    return torch.where(rows.bernoulli(0.05), -mixed, mixed)


def _add_known_columns(
    windows: Windows, real: Tensor, is_real: Tensor, known: Tensor, effect: Tensor, origin: int
) -> Tensor:
    """Real rows get real columns or related series in `known`, or else the synthetic effect."""
    rows, first = RandomRows(*real.shape), slice(len(real))
    uses_own = windows.has_known[first] & rows.bernoulli(0.8)
    uses_real = (uses_own | rows.bernoulli(0.3)) & is_real
    for index in range(MAX_REAL_COLUMNS):
        sibling = windows.read(first, sibling=True) * rows.bernoulli(1 if index == 0 else 0.5)
        column = torch.where(uses_own, windows.read(first, index + 1), sibling)
        known[:, index] = torch.where(uses_real, column, known[:, index])
    weight = rows.log_uniform(0.1, 1.5) * rows.bernoulli(0.9)
    return torch.where(uses_real, real, _mix_series(rows, real, effect, weight, origin))


def _mix_series(
    rows: RandomRows, values: Tensor, other: Tensor, weight: Tensor, origin: int
) -> Tensor:
    """Adds or multiplies `other` into `values`, with `weight` times the variation of `values`."""
    mean, deviation, is_nonnegative = _get_moments(values, origin)
    other_mean, other_deviation, _ = _get_moments(other, origin)
    standardised = ((other - other_mean) / other_deviation).nan_to_num(0, 0, 0).clamp(-30, 30)
    exponent = weight * (deviation / (mean.abs() + 1e-8)).clamp(max=0.6) * compress(standardised)
    is_product = is_nonnegative & (rows.bernoulli(0.6) | (mean < 2 * deviation))
    product = values * exponent.clamp(-4, 3).exp()
    return torch.where(is_product, product, values + weight * deviation * standardised)


def _get_moments(values: Tensor, origin: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and mean absolute deviation before `origin`, and whether no value is negative."""
    history = values[:, max(0, origin - 600) : origin]
    mean = history.nanmean(1, keepdim=True)
    deviation = (history - mean).abs().nanmean(1, keepdim=True) + 1e-8
    return mean, deviation, ~(values[:, :origin] < 0).any(1, keepdim=True)
