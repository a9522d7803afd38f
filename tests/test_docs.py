"""Runs the examples of every page, current or released, and checks the links between pages."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

import plumecast as pc
from plumecast.cli.main import build_parser, main
from plumecast.models import REGISTRY

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
# One directory for each release, with the code blocks of its pages.
RELEASED_DIRECTORY = ROOT / "tests" / "compatibility" / "examples"


def get_page_name(page):
    return str(page.relative_to(ROOT))


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def get_commands(page):
    lines = "".join(get_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("plumecast ")]


def get_examples(page):
    return get_code_blocks(page, "python"), get_commands(page)


def is_unchanged(released_page):
    """Whether the current page has the same examples, so that they need not run twice."""
    current = ROOT.joinpath(*released_page.relative_to(RELEASED_DIRECTORY).parts[1:])
    return current.exists() and get_examples(current) == get_examples(released_page)


RELEASED_PAGES = sorted(RELEASED_DIRECTORY.rglob("*.md"))
EXAMPLE_PAGES = PAGES + [page for page in RELEASED_PAGES if not is_unchanged(page)]


def find_failing_commands(lines):
    def add_step_limit(line):
        return line + ["--max-steps", "2"] * ("max_steps" in build_parser().parse_args(line))

    return [line for line in lines if main(add_step_limit(line)) != 0]


def limit_training_steps(monkeypatch):
    fit = pc.Forecaster.fit

    def fit_two_steps(self, data, **options):
        return fit(self, data, **options | {"max_steps": 2})

    monkeypatch.setattr(pc.Forecaster, "fit", fit_two_steps)


@pytest.mark.parametrize(
    "page", [p for p in EXAMPLE_PAGES if get_code_blocks(p, "python")], ids=get_page_name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if (lines := get_commands(page)) and lines[0][0] == "example":
        limit_training_steps(monkeypatch)
        assert find_failing_commands(lines) == []
    registered, namespace = set(REGISTRY), {"__name__": "__main__"}
    try:
        for example in get_code_blocks(page, "python"):
            exec(compile(example, get_page_name(page), "exec"), namespace)
    finally:
        for added in set(REGISTRY) - registered:
            del REGISTRY[added]
    if page.parent.name == "recipes":  # Their Python writes the files that their commands read.
        assert find_failing_commands(lines) == []


@pytest.mark.parametrize("page", [p for p in EXAMPLE_PAGES if get_commands(p)], ids=get_page_name)
def test_command_lines_parse(page):
    for line in get_commands(page):
        assert build_parser().parse_args(line).command


@pytest.mark.parametrize("pages", [PAGES, RELEASED_PAGES], ids=["current", "released"])
def test_the_settings_on_the_models_pages_are_valid(pages):
    fragments = "".join(
        b for page in pages if "models" in get_page_name(page) for b in get_code_blocks(page, "py")
    )
    calls = re.findall(r"^pc\.Forecaster\(.*", fragments, re.MULTILINE)
    made = [eval(call, {"pc": pc, "Sampler": pc.diffusion.Sampler}) for call in calls]
    assert {forecaster.name for forecaster in made} >= {"timegrad", "csdi"}


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_example_command_runs_once_it_is_listed(tmp_path, monkeypatch, capsys):
    command = ModuleType("tail")
    exec(get_code_blocks(ROOT / "docs" / "extending.md", "python")[-1], vars(command))
    monkeypatch.setattr(sys.modules["plumecast.cli.main"], "COMMANDS", ["tail"])
    monkeypatch.setitem(sys.modules, "plumecast.cli.commands.tail", command)
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text("day,sales\n2024-01-01,5\n2024-01-02,6\n2024-01-03,7\n")
    assert main(["tail", "sales.csv", "--rows", "2"]) == 0
    assert capsys.readouterr().out.split()[1:] == ["sales,2024-01-02,6.0", "sales,2024-01-03,7.0"]
    assert main(["tail", "sales.csv", "-o", "sales.csv"]) == 2
