"""Runs the adapters' page, whose examples the main environment lacks the packages for."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("tests/compatibility/examples/*/docs/ecosystem.md"), ROOT / "docs/ecosystem.md"]
# Keyed by the examples, so that a released page runs only if it differs from the current one.
PAGE_NAMES = {
    tuple(re.findall(r"^```py\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)): str(
        page.relative_to(ROOT)
    )
    for page in PAGES
}


@pytest.mark.parametrize("examples", PAGE_NAMES, ids=PAGE_NAMES.values())
def test_examples_run(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in examples:
        exec(example, namespace)
    assert namespace["scores"]["ND"] < 0.1
