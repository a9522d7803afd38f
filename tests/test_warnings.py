"""The pytest configuration turns this project's deprecation warnings into errors."""

import warnings

import pytest


@pytest.mark.parametrize("category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])
def test_a_deprecation_warning_from_a_plumecast_module_is_an_error(category):
    with pytest.raises(category):
        warnings.warn_explicit("deprecated", category, "calendar.py", 1, "plumecast.data.calendar")
