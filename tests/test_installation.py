"""plumecast as a user gets it: built from a git URL, and run with the base dependencies alone."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

pytestmark = pytest.mark.skipif(
    os.name != "posix" or not shutil.which("git"), reason="Needs git and symbolic links"
)


def run_command(directory, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment = {
        name: value for name, value in environment.items() if not name.startswith("GIT_")
    }
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def link_installed(requirements, site, extras=("",)):
    """Avoids a download by linking what these requirements need, and nothing else."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not any(
            requirement.marker.evaluate({"extra": name}) for name in extras
        ):
            continue
        package = metadata.distribution(requirement.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
        link_installed(package.requires or [], site, ("", *requirement.extras))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    clone = home / "clone"
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run_command(clone, *git, *step)
    pip = [sys.executable, "-m", "pip"]
    run_command(home, *pip, "wheel", "--no-deps", "--no-build-isolation", f"git+{clone.as_uri()}")
    shutil.rmtree(clone)

    venv.create(home / "env", symlinks=True)
    site = sysconfig.get_path("purelib", "venv", {"base": home / "env"})
    link_installed(PROJECT["dependencies"], Path(site))
    (wheel,) = home.glob("*.whl")
    run_command(
        home, *pip, "--python", "env/bin/python", "install", "--no-index", "--no-compile", wheel
    )
    return home


def test_the_main_job_runs(home):
    run_command(home, "env/bin/plumecast", "example", "-o", "load.csv")
    job = "forecast load.csv --horizon 6 --known temperature --max-steps 2 -o out.csv"
    run_command(
        home, "env/bin/plumecast", *job.split(), "--plot", "out.png", "--report", "out.html"
    )
    assert pd.read_csv(home / "out.csv")["plume-hi-80"].count() == 3 * 6
    assert (home / "out.png").read_bytes().startswith(b"\x89PNG")
    assert "<script" in (home / "out.html").read_text()


def test_a_missing_extra_gives_the_command_that_installs_it(home):
    script = """
import plumecast
for statement in (
    "import plumecast.adapters.sktime",
    "import plumecast.adapters.gluonts",
    "with plumecast.Cluster(1): pass",
):
    try:
        exec(statement)
    except ImportError as error:
        print(isinstance(error, plumecast.InputError), str(error).partition("). ")[2])
"""
    sktime, gluonts, ray = run_command(home, "env/bin/python", "-c", script).splitlines()
    assert sktime == 'True Run: pip install "sktime>=1.3"'
    if sys.version_info < (3, 15):
        assert gluonts == 'True Run: pip install "gluonts>=0.17"'
        assert ray == 'True Run: pip install "ray<2.62,>=2.61"'
    else:
        for extra, message in (("gluonts", gluonts), ("ray", ray)):
            assert message.startswith(f"True {extra} cannot be installed on Python 3.")
            assert "With Python 3.14" in message and f'pip install ".[{extra}]"' in message


@pytest.mark.parametrize("name", ["main", "adapters"])
def test_a_lock_file_pins_every_dependency_and_has_no_address(name):
    lines = (ROOT / "requirements" / f"{name}.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines]  # An index option is not a valid requirement.
    assert all(pin.url is None and str(pin.specifier).startswith("==") for pin in pins)
    assert {Requirement(line).name for line in PROJECT["dependencies"]} <= {p.name for p in pins}
