"""The commands `explain` and `anomalies`, with a saved model and without one."""

from pathlib import Path

import pandas as pd
import pytest

FIT = "fit shop.csv --horizon 3 --known price --model probe --set spread=1 -o m.plume"


def test_explain_writes_every_table(run):
    run(FIT)
    outputs = "--totals t.csv --elasticities e.csv --report r.html"
    table = run(f"explain m.plume shop.csv --reference price=100 {outputs}").table
    assert table["price"].tolist() == pytest.approx([30, 31, 32] * 2, abs=1e-3)
    assert pd.read_csv("t.csv")["price"].tolist() == pytest.approx([93, 93], abs=1e-3)
    assert pd.read_csv("e.csv")["elasticity"].tolist() == pytest.approx([1, 1], abs=0.01)
    assert "007" in Path("r.html").read_text()


def test_anomalies_lists_the_flagged_rows(run):
    run("fit shop.csv --horizon 3 --target sales --model probe --set spread=1 -o m.plume")
    shop = pd.read_csv("shop.csv", dtype={"store": str})
    shop.loc[20, "sales"] = 500
    shop.to_csv("shop.csv", index=False)
    result = run("anomalies m.plume shop.csv --only-anomalies")
    assert result.table[["unique_id", "ds", "y"]].values.tolist() == [["007", "2024-01-21", 500]]
    assert "Flagged 1 of 44 values" in result.err


def test_both_commands_work_without_a_model(run):
    assert len(run("explain shop.csv --known price --horizon 3").table) == 6
    assert len(run("anomalies shop.csv --known price --start 2024-01-29 --stride 4").table) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain shop.csv --known price", "give --horizon"),
        ("explain m.plume shop.csv --reference 100", "--reference takes COL=VALUE: got '100'"),
        ("anomalies m.plume shop.csv --known price", "--known is fixed by the fit"),
        ("predict m.plume shop.csv --plot-events price", "need --plot"),
        ("predict m.plume shop.csv --plot p.png --plot-covariates x", "'x' is not a known column"),
    ],
)
def test_bad_options_are_reported(run, line, message):
    run(FIT)
    result = run(line)
    assert result.status == 2
    assert message in result.err
