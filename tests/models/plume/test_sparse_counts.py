"""The probability and size of rare counts, whose lower quantiles all lie at the bound."""

import numpy as np
import pytest
import torch
from scipy.stats import norm, poisson

from plumecast.copula.marginals import KNOT_SCORES, MEDIAN_KNOT, Marginals
from plumecast.data.bounds import Bounds
from plumecast.models.plume.adaptation.quantiles import _combine_members

RATES = np.geomspace(0.03, 0.6, 40)


def build_poisson_marginals(depth):
    """Exact quantiles of counts plus uniform noise. Those at zero lie `depth` below it."""
    rates, levels = RATES[:, None], norm.cdf(KNOT_SCORES)
    counts = poisson.ppf(levels, rates)
    fractions = (levels - poisson.cdf(counts - 1, rates)) / poisson.pmf(counts, rates)
    knots = torch.tensor(np.where(counts > 0, counts - 0.5 + fractions, -depth)).float()
    ones = np.ones(len(RATES))
    return Marginals(0 * ones, ones, knots[:, None], Bounds(0 * ones, np.inf * ones, ones > 0))


@pytest.mark.parametrize("depth", [0.2, 5])
def test_the_probability_of_a_count_does_not_depend_on_knots_below_the_bound(depth):
    marginals = build_poisson_marginals(depth).extrapolate_to_bound()
    zero_scores = marginals.get_score_range(np.zeros((len(RATES), 1)))[1][:, 0]
    ratios = norm.sf(zero_scores) / poisson.sf(0, RATES)
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    # The probability changes by a factor of two or more between knots.
    assert np.abs(np.log(ratios)).max() < np.log(1.5)


def test_members_widen_the_forecast_only_if_their_medians_differ_above_the_bound():
    quantiles = torch.tensor(KNOT_SCORES + np.array([-1, -3])[:, None, None, None]).float()
    mean = quantiles.mean(dim=0)
    torch.testing.assert_close(_combine_members(quantiles, floor=0), mean)
    # The medians have variance 2, and each member has variance 1.
    median = mean[..., MEDIAN_KNOT, None]
    expected = median + 3**0.5 * (mean - median)
    torch.testing.assert_close(_combine_members(quantiles, floor=-10), expected)
