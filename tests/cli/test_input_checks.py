import numpy as np
import pandas as pd
import pytest

from tests.probe import FITS, REQUESTS


def edit_shop(function):
    function(pd.read_csv("shop.csv", dtype={"store": str})).to_csv("shop.csv", index=False)


def test_exclusions_apply_in_fit_update_predict_and_backtest(run):
    edit_shop(lambda shop: shop.assign(out=np.where(shop["sales"] == 29, "yes", "no")))
    options = (
        "shop.csv --horizon 2 --model probe --target sales --exclude out 007=2024-01-03..2024-01-04"
    )
    assert run(f"fit {options} -o m.plume").status == 0
    assert np.flatnonzero(np.isnan(FITS[0][1].values)).tolist() == [2, 3, 29, 59]
    assert run("update m.plume shop.csv --exclude 2024-01-29").status == 0
    assert run("predict m.plume shop.csv --exclude 012=2024-01-28").status == 0
    assert REQUESTS[-1].panel.find_last_observed().tolist() == [27, 26]
    assert run(f"backtest {options} --windows 1 -o out.csv").status == 0
    assert pd.read_csv("out.csv")["y"].isna().tolist() == [False, True] * 2


def test_change_of_units_is_one_line_on_standard_error(run):
    edit_shop(
        lambda shop: shop.assign(sales=(50 + shop["sales"] % 3) * (1 + 999 * (shop.index == 29)))
    )
    result = run("forecast shop.csv --horizon 2 --model probe --target sales")
    assert result.status == 0
    assert result.err.count("warning: The units may have changed: series '007'") == 1


def test_missing_future_value_is_interpolated(run):
    times = pd.date_range("2024-01-31", periods=7)
    pd.DataFrame({"date": times, "price": [1, 2, 3, None, 5, 6, 7]}).to_csv("f.csv", index=False)
    options = "--horizon 7 --model probe --known price --future f.csv -o out.csv"
    result = run(f"forecast shop.csv {options}")
    assert result.status == 0 and result.err.count("warning: Interpolated") == 1
    assert pd.read_csv("out.csv")["probe"][3] == pytest.approx(4, abs=1e-3)


def test_score_sums_the_observed_series_and_fails_without_any(run):
    run("forecast shop.csv --horizon 2 --model probe --target sales --save-forecast f.forecast")
    result = run("risk f.forecast --score shop.csv")
    assert result.status == 2 and "shop.csv has no value" in result.err
    actuals = {"date": ["2024-01-31", "2024-02-01", "2024-01-31"], "store": ["007", "007", "012"]}
    pd.DataFrame(actuals | {"sales": 29}).to_csv("actuals.csv", index=False)
    assert run("risk f.forecast --by --score actuals.csv -o out.csv").status == 0
    assert pd.read_csv("out.csv").loc[0, ["observed", "wql"]].tolist() == [2, 0]
