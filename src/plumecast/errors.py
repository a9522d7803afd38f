"""The public exceptions and warnings."""


class InputError(ValueError):
    """A mistake in data or arguments. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """Training or sampling diverged and could not be recovered."""


class InterruptedWarning(UserWarning):
    """Ctrl-C ended training early, and the best model so far was kept."""


class DataWarning(UserWarning):
    """The input of a forecast looks faulty, or conflicts with an assumption about it."""
