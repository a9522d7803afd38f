"""Conditions, ensembles and updates from the command line."""

from pathlib import Path

import pandas as pd
import pytest

import plumecast as pc

SHOP = "shop.csv --horizon 3 --target sales"
pytestmark = pytest.mark.filterwarnings("ignore:The model finds")


def test_conditions_hold_in_the_written_paths(run):
    Path("given.csv").write_text("date,store,sales\n2024-01-31,007,31\n")
    conditions = "--given given.csv --total 93 id=007 --between none 31 store=012 start=2024-02-01"
    assert run(f"forecast {SHOP} --max-steps 0 --save m {conditions} --paths a.csv").status == 0
    assert run(f"predict m shop.csv {conditions} --paths b.csv --plot b.png").status == 0
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    paths = pd.read_csv("b.csv")["plume"].to_numpy().reshape(-1, 2, 3)
    assert (paths[:, 0, 0] == 31).all() and (paths[:, 0].sum(axis=1) == 93).all()
    assert paths[:, 1, 1:].max() <= 31


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--total many", "begins with a number"),
        ("--between 3", "two numbers"),
        ("--total 5 007", "id=ID"),
        ("--total 5 brand=x", "no key column 'brand'"),
        ("--total 5 store=7", "No series has store '7'"),
        ("--total 90.5", "Integers cannot"),
    ],
)
def test_invalid_conditions_raise_before_training(run, options, message):
    result = run(f"forecast {SHOP} {options} --save m")
    assert result.status == 2 and message in result.err and not Path("m").exists()


@pytest.mark.parametrize("known", ["heat", "heat price"])
def test_an_ensemble_file_gives_each_member_its_paths(run, known):
    shop = pd.read_csv("shop.csv", dtype={"store": str})
    shop.assign(heat=shop.index % 3).to_csv("shop.csv", index=False)
    days = ["2024-01-31", "2024-02-01", "2024-02-02"]
    rows = [f"{day},{name},{heat}" for name, heat in (("cold", 0), ("warm", 50)) for day in days]
    Path("weather.csv").write_text("\n".join(["date,member,heat", *rows]))
    line = f"forecast {SHOP} --model probe --known {known} --future weather.csv --paths p.csv"
    result = run(line)
    assert result.status == 0, result.err
    paths = pd.read_csv("p.csv")["probe"].to_numpy().reshape(-1, 2, 6)
    assert paths[:, 1] - paths[:, 0] == pytest.approx(50, abs=1e-3)


def test_update_replaces_the_model_unless_told_where_to_write(run):
    lines = Path("shop.csv").read_text().splitlines()
    Path("early.csv").write_text("\n".join(lines[:21] + lines[34:54]))
    assert run("fit early.csv --horizon 3 --target sales --max-steps 0 -o m").status == 0
    assert run("update m shop.csv -o n").status == 0
    assert [pc.load(name).summary.observations for name in "mn"] == [40, 60]
    assert run("update m shop.csv").status == 0
    assert pc.load("m").summary.observations == 60
