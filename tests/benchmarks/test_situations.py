import numpy as np
import pytest

from benchmarks.situation_kinds import KINDS, draw_situation, score_paths, select_kinds


@pytest.mark.parametrize("name", KINDS)
def test_kind_is_seeded_and_has_a_future_for_each_series(name):
    situation = draw_situation(name, 0)
    assert situation.history.equals(draw_situation(name, 0).history)
    assert not situation.history.equals(draw_situation(name, 1).history)
    assert situation.truth.shape[1] == situation.history["unique_id"].nunique()
    assert np.isfinite(situation.truth).all()


def test_scores_match_the_exact_values_for_a_shifted_normal_forecast():
    situation = draw_situation("lagged_effect", 0)
    exact = score_paths(situation.truth, situation)
    assert (exact.loss, exact.total_loss, exact.median_error) == (1, 1, 0)
    assert exact.coverage == pytest.approx(0.8, abs=0.01)
    # The noise has a deviation of 2. One deviation of bias covers Φ(2.28) - Φ(-0.28).
    shifted = score_paths(situation.truth + 2, situation)
    assert shifted.coverage == pytest.approx(0.6, abs=0.02)
    assert shifted.median_error == pytest.approx(2 / situation.history["y"].mean())
    assert 1.3 < shifted.loss < 1.55


def test_kinds_are_selected_by_name_or_family():
    assert {"line_through_zero", "level_shift"} < set(select_kinds(["bounds", "level_shift"]))
    with pytest.raises(ValueError, match="missing"):
        select_kinds(["missing"])
