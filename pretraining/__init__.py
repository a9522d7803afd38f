"""Produces the weights that plume ships: `python -m pretraining --help`."""
