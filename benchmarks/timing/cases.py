"""A case is one feature at one size. Its function prepares the inputs and returns the work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from timing.inputs import Size

AXES = ("series", "length", "horizon", "paths", "columns")
SMALL = Size(series=1, length=200, horizon=12, columns=0)
USUAL = Size()

# A call to time in this process, or the arguments of a Python process to time as a whole.
Work = Callable[[], object] | list[object]
Prepare = Callable[[Size], Work]


@dataclass(frozen=True)
class Case:
    """`imports` are imported beforehand. If one is missing, the case is skipped."""

    prepare: Prepare
    size: Size
    imports: Sequence[str]


CASES: dict[str, Case] = {}


def feature(
    name: str,
    axes: Sequence[str] = AXES,
    usual: Size = USUAL,
    imports: Sequence[str] = (),
    small: Size | None = SMALL,
) -> Callable[[Prepare], Prepare]:
    """Adds NAME/small, NAME/usual, and NAME/AXIS at ten times the usual size along each axis."""
    sizes = {"small": small, "usual": usual}
    sizes |= {axis: replace(usual, **{axis: 10 * getattr(usual, axis)}) for axis in axes}

    def add(prepare: Prepare) -> Prepare:
        for label, size in sizes.items():
            if size is not None:
                CASES[f"{name}/{label}"] = Case(prepare, size, imports)
        return prepare

    return add


def single(name: str, size: Size, imports: Sequence[str] = ()) -> Callable[[Prepare], Prepare]:
    def add(prepare: Prepare) -> Prepare:
        CASES[name] = Case(prepare, size, imports)
        return prepare

    return add


def peer(
    name: str, of: str, imports: Sequence[str], labels: Sequence[str] = ("small", "usual", *AXES)
) -> Callable[[Prepare], Prepare]:
    """Adds FEATURE/LABEL/NAME beside those cases of a feature that have these labels."""

    def add(prepare: Prepare) -> Prepare:
        for label in labels:
            if case := CASES.get(f"{of}/{label}"):
                CASES[f"{of}/{label}/{name}"] = Case(prepare, case.size, imports)
        return prepare

    return add


def command(*arguments: object) -> Work:
    return ["-m", "plumecast", *arguments]
