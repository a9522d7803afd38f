import gzip

import numpy as np
import pytest

from plumecast import InputError
from plumecast.datasets.archives import ArchiveReader
from tests.archives import build_archive, format_entries

READER = ArchiveReader("D", series_count=1)


def read_entries(directory, train, test):
    path = directory / "synthetic.tar.gz"
    path.write_bytes(build_archive("synthetic", train, test))
    return READER(path)


def test_sliding_windows_and_a_later_test_period_keep_their_times(tmp_path):
    test = [("2016-01-01", [3, 4]), ("2016-01-02", [4, 5])]
    frame = read_entries(tmp_path, [("2015-01-01", [1, 2])], test)
    assert dict(zip(frame["ds"].dt.strftime("%F"), frame["y"], strict=True)) == {
        "2015-01-01": 1,
        "2015-01-02": 2,
        "2016-01-01": 3,
        "2016-01-02": 4,
        "2016-01-03": 5,
    }


def test_missing_values_are_nan(tmp_path):
    frame = read_entries(tmp_path, [("2015-01-01", [1])], [("2015-01-01", [1, "NaN", None, 4])])
    np.testing.assert_array_equal(frame["y"], [1, np.nan, np.nan, 4])


def test_a_directory_saved_by_gluonts_is_read(tmp_path):
    for part, values in {"train": [1], "test": [1, 2]}.items():
        (tmp_path / part).mkdir()
        content = gzip.compress(format_entries([("2015-01-01", values)]))
        (tmp_path / part / "data.json.gz").write_bytes(content)
    assert list(READER(tmp_path)["y"]) == [1, 2]


@pytest.mark.parametrize("entry", [("2015-01-01", ["one"]), ("no date", [1]), (None, [1])])
def test_an_invalid_entry_raises_with_the_file_name(tmp_path, entry):
    with pytest.raises(InputError, match=r"Cannot read .*synthetic\.tar\.gz"):
        read_entries(tmp_path, [entry], [entry])
