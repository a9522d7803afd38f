import io

import pandas as pd
import pytest

from plumecast.cli import main
from tests.risk.factories import build_forecast
from tests.synthetic import long_frame, seasonal


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    build_forecast([[[1, 5, 2], [9, 9, 0]], [[4, 4, 0], [0, 0, 3]]], freq="D", lead=[1, 2]).save(
        "f"
    )

    def run_cli(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return err if status else pd.read_csv(io.StringIO(out))

    return run_cli


@pytest.mark.parametrize(
    ("options", "column", "expected"),
    [
        ("--total --steps lead", "m-mean", [2.5, 9]),
        ("--total --below s1=4 s0=8", "probability", [0, 0.5]),
        ("--peak --series s1", "m", [6]),
        ("--above 3 --running 2", "probability", [0.5, 0.5]),
        ("--by --start 2024-01-02", "m-mean", [9, 2.5]),
        ("--freq W --partial keep", "m-covered", [3 / 7, 3 / 7]),
        ("--scenarios 1 --end 2024-01-01", "m", [2.5, 4.5]),
    ],
)
def test_risk_command_reads_a_saved_forecast(run_cli, options, column, expected):
    assert run_cli(f"risk f {options}")[column].tolist() == pytest.approx(expected)


def test_an_ineffective_option_is_rejected(run_cli):
    assert "--steps needs --total" in run_cli("risk f --steps 2")


def test_a_forecast_is_saved_and_scored_later(run_cli):
    data = long_frame(seasonal(1, 100))
    data[:96].to_csv("old.csv", index=False)
    data.to_csv("new.csv", index=False)
    table = run_cli("forecast old.csv --horizon 6 --model seasonal_naive --save-forecast g")
    pd.testing.assert_frame_equal(run_cli("risk g"), table)
    assert run_cli("risk g --score new.csv")["observed"].tolist() == [4]


def test_actuals_are_read_like_the_history_and_summed_like_the_forecast(run_cli):
    days = pd.date_range("2024-04-01", "2024-06-09")
    rows = pd.concat(
        pd.DataFrame({"day": days, "shop": shop, "area": "north", "sales": 2.5, "staff": 3})
        for shop in ("007", "012")
    )
    style = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "index": False}
    rows[rows["day"] < "2024-06-03"].to_csv("old.csv", **style)
    # By itself, this file does not show that its days come first, or that -1 is no value.
    new = rows[rows["day"] >= "2024-06-03"].drop(columns="staff").assign(sales=3.5)
    new.assign(sales=[-1] + [3.5] * 13).to_csv("new.csv", **style)
    options = "--id shop --target sales --missing -1 --model seasonal_naive --save-forecast g"
    run_cli(f"forecast old.csv --horizon 7 {options}")

    def get_scores(options):
        return run_cli(f"risk g --score new.csv {options}")[["observed", "mae"]].values.tolist()

    assert get_scores("") == [[13, 1]]
    assert get_scores("--by area") == [[7, pytest.approx(13 / 7)]]
    assert get_scores("--freq W") == [[1, 7]]
