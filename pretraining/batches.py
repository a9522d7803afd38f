"""Batches of features and targets, in a few fixed shapes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from plumecast.pretrained.encoder import MAX_TRAINED_HORIZON
from plumecast.pretrained.features import MAX_CONTEXT_LENGTH, Features, Inputs, build_features
from pretraining.corpus import Corpus
from pretraining.mixing import sample_series
from pretraining.random_rows import RandomRows

# Generating a series costs more than training on it, so each gives several windows.
WINDOWS_PER_SERIES = 3
BATCHES_PER_CHUNK = 6


@dataclass(frozen=True)
class Bucket:
    """`row_count` is for a GPU. `class_weights` follow the order of `FREQUENCIES`."""

    context_length: int
    horizon: int
    row_count: int
    joint_row_count: int
    column_count: int
    class_weights: tuple[float, ...]


BUCKETS = (
    Bucket(192, 32, 4608, 1536, 4, (6, 9, 30, 23, 2.5, 2, 2, 20, 0.3, 0.3, 5, 0.3, 0.1, 0.1, 0.1)),
    Bucket(704, 64, 2816, 1024, 5, (0.3, 1.5, 12, 17, 2, 3, 4, 36, 0.7, 0.7, 20, 2, 0.5, 0.3, 0.4)),
    Bucket(
        MAX_CONTEXT_LENGTH, 240, 1408, 256, 5,
        (0, 0.1, 1, 3, 2, 2, 3, 29, 0.5, 1, 42, 7, 3, 2.5, 4),
    ),
    Bucket(
        MAX_CONTEXT_LENGTH, MAX_TRAINED_HORIZON, 896, 64, 4,
        (0, 0.3, 2, 3, 3, 3, 4, 27, 0.5, 1, 30, 10, 7, 4, 5),
    ),
)  # fmt: skip
# The bucket of each update, repeated.
SCHEDULE = (0, 1, 2, 0, 1, 2, 0, 1, 2, 1, 3)


class Batch(NamedTuple):
    """`target` is compressed: at the floor it is `features.floor`, and integers are jittered."""

    features: Features
    target: Tensor
    is_at_floor: Tensor
    period: Tensor
    lead_scale: Tensor


def generate_chunk(
    corpus: Corpus, bucket: Bucket, row_count: int, real_fraction: float
) -> list[Batch]:
    """`BATCHES_PER_CHUNK` batches. They are made together, which amortises kernel launches."""
    context_length, horizon = bucket.context_length, bucket.horizon
    series_count = row_count * BATCHES_PER_CHUNK // WINDOWS_PER_SERIES
    classes = torch.multinomial(torch.tensor(bucket.class_weights), series_count, replacement=True)
    # An odd stride moves the origin to other phases of the seasons.
    length, stride = context_length + horizon, horizon // 3 // 2 * 2 + 3
    step_count = length + stride * (WINDOWS_PER_SERIES - 1)
    values, known, calendar = sample_series(
        corpus, classes[:, None], context_length, step_count, bucket.column_count, real_fraction
    )

    def cut_windows(series: Tensor) -> Tensor:
        return series.unfold(-1, length, stride).movedim(-2, 1).flatten(0, 1)

    def repeat(column: Tensor) -> Tensor:
        return column.repeat_interleave(WINDOWS_PER_SERIES, 0)

    values = cut_windows(values)
    rows = RandomRows(len(values), context_length)
    history, truth = _corrupt_history(rows, values[:, :context_length]), values[:, context_length:]
    is_declared = rows.bernoulli(0.95)
    periods = torch.cat([repeat(calendar.period), repeat(calendar.long_period) * is_declared], 1)
    has_floor = ~(history < 0).any(1, keepdim=True) & rows.bernoulli(0.95)
    lower = torch.where(has_floor, 0.0, -torch.inf)
    is_integer = (history.nan_to_num().frac() == 0).all(1, keepdim=True) & rows.bernoulli(0.95)
    keys = (
        cut_windows(calendar.keys * calendar.is_class("B", "D")[..., None]) * is_declared[..., None]
    )
    inputs = Inputs(history, horizon, periods, lower, is_integer, cut_windows(known), keys)
    features, scaling = build_features(inputs)

    is_at_floor = truth <= lower
    target = scaling.transform(truth + is_integer * (torch.rand_like(truth) - 0.5))
    target = torch.where(is_at_floor, features.floor, target.maximum(features.floor))
    target = target.masked_fill(~features.has_values.any(1, keepdim=True), torch.nan)
    # The longest bucket teaches the leads that the others reach too rarely.
    lead_scale = repeat(calendar.horizon) * rows.log_uniform(0.7, 1.5) * (6 if horizon > 256 else 1)
    return [
        Batch(
            Features(*(tensor[index].nan_to_num(0, 0, 0) for tensor in features)),
            *(tensor[index] for tensor in (target, is_at_floor, periods[:, :1], lead_scale)),
        )
        for index in torch.randperm(len(values)).view(BATCHES_PER_CHUNK, -1)
    ]


def _corrupt_history(rows: RandomRows, history: Tensor) -> Tensor:
    """Short histories, gaps, and faulty values, the last value among them."""
    context_length = rows.shape[1]
    age = context_length - rows.steps
    is_faulty = rows.events(rows.log_uniform(0.3, 5) / context_length) & rows.bernoulli(0.03)
    is_faulty = is_faulty | (age == 1) & rows.bernoulli(0.012)
    factor = torch.where(
        rows.bernoulli(0.5),
        rows.uniform(0, 0.7),
        rows.log_uniform(1.3, 30) ** rows.log_uniform(1, 3),
    )
    history = torch.where(is_faulty, (history * factor).round(), history)

    length = torch.where(rows.bernoulli(0.25), rows.log_uniform(0.03, 1), rows.uniform(0.2, 1.7))
    length = torch.where(rows.bernoulli(0.008), rows.log_uniform(1, 12), length * context_length)
    is_missing = rows.events(rows.log_uniform(0.005, 0.5) * rows.bernoulli(0.07))
    gaps = rows.gaussian_process(rows.log_uniform(2, 100)) > 1.5
    trailing_gap = rows.log_uniform(1, min(256, context_length / 2)) * rows.bernoulli(0.035)
    is_missing = is_missing | gaps & rows.bernoulli(0.07) | (age <= trailing_gap)
    return history.masked_fill(is_missing | (age > length + trailing_gap), torch.nan)
