"""Inference for plume models saved in format 1, which were trained on the user's data alone.

Nothing here trains. Attribute names are those of the saved weights, and the results are pinned by
fixtures, so this package changes only together with the code that it imports.
"""

from plumecast.models.plume.format1.model import Format1Plume

__all__ = ["Format1Plume"]
