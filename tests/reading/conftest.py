import io

import pytest

from plumecast.reading import read


@pytest.fixture(scope="session")
def read_text():
    """Read a file given as a string."""
    return lambda content, **options: read(io.BytesIO(content.encode()), **options)
