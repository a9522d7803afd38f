import pytest


@pytest.fixture(autouse=True, scope="module")
def limit_probe_series():
    """As on real data, the schema must be inferred from a few of the series."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("scale.predict", "backtesting.partitioned"):
            patch.setattr(f"plumecast.{module}.PROBE_SERIES_COUNT", 8)
        yield
