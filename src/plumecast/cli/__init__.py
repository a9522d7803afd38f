"""The command line. Its modules import PyTorch and pandas only once a command runs."""

from plumecast.cli.main import main, run_script

__all__ = ["main", "run_script"]
