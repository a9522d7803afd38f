import pandas as pd
import pytest

from plumecast.errors import InputError


def build_csv(header, cells):
    rows = (f"{cell};{value}.5\n" for value, cell in enumerate(cells.split("|")))
    return f"{header};load\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("header", "cells", "last"),
    [
        ("when", "2024/1/9 0:00|2024/1/9 1:00", "2024-01-09 01:00"),
        ("when", "2024-01-09T00:00:00.25|2024-01-09T00:00:00.5", "2024-01-09 00:00:00.5"),
        ("date", "13/01/2024|01/02/2024", "2024-02-01"),
        ("date", "1/13/24 11:00 PM|2/1/24 12:30 AM", "2024-02-01 00:30"),
        ("date", "01/11/2023|01/12/2023|01/01/2024|01/02/2024", "2024-02-01"),
        ("date", "31 Jan 2024|1-Feb-24", "2024-02-01"),
        ("date", "Wed, January 31, 2024|Thursday, February 1st, 2024", "2024-02-01"),
        ("Monat", "Februar 2024|März 2024", "2024-03-01"),
        ("Month", "Jan-49|Feb-49", "1949-02-01"),
        ("Month", "1949-01|1949-02", "1949-02-01"),
        ("Month", "22-Nov|22-Dec|23-Jan", "2023-01-01"),
        ("Mese", "gennaio 2024|maggio 2024", "2024-05-01"),
        ("date", "2024-004|2024-005", "2024-01-05"),
        ("date", "2024365|2024366", "2024-12-31"),
        ("Week", "2024-01|2024-02", "2024-01-08"),
        ("Period", "Oct-Dec 2023|Nov-Jan 2024", "2023-11-01"),
        ("Jahr;Quartal", "2023;III|2023;IV", "2023-10-01"),
        ("tid", "2024K1|2024K2", "2024-04-01"),
        ("Zeit", "1. Quartal 2024|2. Quartal 2024", "2024-04-01"),
        ("date", "Mon Jan 15 10:00:00 2024|Mon Jan 15 11:00:00 2024", "2024-01-15 11:00"),
        ("Datum", "Mo, 15.01.2024|Di, 16.01.2024", "2024-01-16"),
        ("period", "2024M01|2024M02", "2024-02-01"),
        ("period", "01/2024|02/2024", "2024-02-01"),
        ("period", "2024Q1|2024-Q2", "2024-04-01"),
        ("period", "Q3 2024|Q4 2024", "2024-10-01"),
        ("period", "2024 H1|2024 H2", "2024-07-01"),
        ("period", "2010-11|2011-12|2012-13", "2012-01-01"),
        ("week", "2020-W52|2020-W53|2021-W01", "2021-01-04"),
        ("week", "202053|202101", "2021-01-04"),
        ("year", "1999|2000", "2000-01-01"),
        ("year", "FY2023|FY2024", "2024-01-01"),
        ("Zeitraum", "12.2023|01.2024", "2024-01-01"),
        ("Date", "1871.09|1871.1", "1871-10-01"),
        ("date", "31012024|01022024", "2024-02-01"),
        ("date", "01312024|02012024", "2024-02-01"),
        ("year;month", "2023;Nov|;Dec|2024;Jan|;Feb", "2024-02-01"),
        ("date;hour", "2024-01-31;22|;23|2024-02-01;0|;1", "2024-02-01 01:00"),
        ("date", "202311|202312", "2023-12-01"),
        ("date", "20240131|20240201", "2024-02-01"),
        ("date", "45322|45323,25", "2024-02-01 06:00"),
        ("timestamp", "1706742000|1706745600", "2024-02-01"),
        ("timestamp", "1706742000000|1706745600000", "2024-02-01"),
        ("at", "1706742000000000000|1706745600000000000", "2024-02-01"),
        (
            "span",
            "31.01.2024 22:00 - 31.01.2024 23:00|31.01.2024 23:00 - 01.02.2024 00:00",
            "2024-01-31 23:00",
        ),
        ("span", "2024-01-01/2024-01-07|2024-01-08/2024-01-14", "2024-01-08"),
        (
            "span",
            "2024-01-01 00:00-01:00|2024-01-01 01:00-02:00|2024-01-01 02:00-03:00",
            "2024-01-01 02:00",
        ),
        ("Date;Time", "13/03/2004;18.00.00|13/03/2004;19.00.00", "2004-03-13 19:00"),
        ("date;slot", "2024-01-01;00:00-01:00|2024-01-01;01:00-02:00", "2024-01-01 01:00"),
        ("date;hour", "2024-01-31;23|2024-01-31;24", "2024-02-01"),
        ("date;time", "20240131;30|20240131;1330", "2024-01-31 13:30"),
        ("date;hour;minute", "2024-01-31;0;0|2024-01-31;0;5", "2024-01-31 00:05"),
        ("year;month", "2023;12|2024;1", "2024-01-01"),
        ("Month;Year", "December;2023|January;2024", "2024-01-01"),
        ("year;quarter", "2024;1|2024;2", "2024-04-01"),
        ("year;week", "2020;53|2021;1", "2021-01-04"),
        ("Year;Period", "2024;M01|2024;M02", "2024-02-01"),
        ("year;month;day;hour", "2024;2;1;0|2024;2;1;1", "2024-02-01 01:00"),
    ],
)
def test_times_are_read_in_any_usual_form(read_text, header, cells, last):
    frame = read_text(build_csv(header, cells))
    assert list(frame.columns) == ["unique_id", "ds", "y"]
    assert frame["ds"].iloc[-1] == pd.Timestamp(last)
    assert frame["y"].tolist() == [row + 0.5 for row in range(cells.count("|") + 1)]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("t", "1999|2000", [1999, 2000]),
        ("ds", "0|0,5", [0.0, 0.5]),
        ("n", "7|8|9", [7, 8, 9]),
        ("time", "1.2|2.2", [1.2, 2.2]),
        ("time", "2024.04|2024.13", [2024.04, 2024.13]),
    ],
)
def test_step_numbers_stay_numbers(read_text, header, cells, expected):
    assert read_text(build_csv(header, cells))["ds"].equals(pd.Series(expected))


def test_dates_that_fit_both_orders_raise_without_dayfirst(read_text):
    content = build_csv("date", "01/01/2024|02/01/2024|03/01/2024")
    with pytest.raises(InputError, match=r"Line 3, column 'date': '02/01/2024'.*--dayfirst"):
        read_text(content)
    assert read_text(content, dayfirst=True)["ds"].iloc[-1] == pd.Timestamp("2024-01-03")
    assert read_text(content, dayfirst=False)["ds"].iloc[-1] == pd.Timestamp("2024-03-01")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("2024-02-28|2024-02-30", "Line 3.*2024-02-30"),
        ("2024-02-27|2024-02-28|yesterday", "Line 4.*yesterday"),
        ("yesterday|2024-02-27|2024-02-28", "Line 2.*yesterday"),
        ("2023-12|2023|2024-01|2024-02", "Line 3.*'2023'"),
        ("2024-02-27||2024-02-29", "Line 3.*time is missing"),
        ("13/01/2024|14/01/2024|01/15/2024", "Line 4.*01/15/2024"),
        ("30-Jan|31-Jan|01-Feb", "without a year"),
        ("Jan-30|Jan-31|Feb-01", "without a year"),
        ("2024-01-01 00:00 IST|2024-01-01 01:00 IST", "'IST' can mean.*--tz"),
        ("2024-01-01 00:00Z|2024-01-01 01:00", "Line 3.*no UTC offset"),
    ],
)
def test_value_with_an_invalid_time_raises(read_text, cells, message):
    with pytest.raises(InputError, match=message):
        read_text(build_csv("date", cells))


def build_local_rows(zone, start, freq="h", form="%Y-%m-%d %H:%M", periods=24):
    times = pd.date_range(start, periods=periods, freq=freq, tz=zone)
    rows = [f"{name},{time:{form}},{at}\n" for name in "ab" for at, time in enumerate(times)]
    return rows, [*times, *times]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("zone", "start", "freq", "pass_tz"),
    [
        ("Europe/Berlin", "2021-10-31", "15min", False),
        ("Europe/Berlin", "2021-10-31", "15min", True),
        ("America/Denver", "2021-11-07", "h", True),
    ],
)
def test_the_repeated_autumn_hour_keeps_both_values(
    read_text, zone, start, freq, pass_tz, backwards
):
    rows, times = build_local_rows(zone, start, freq)
    order = slice(None, None, -1 if backwards else 1)
    frame = read_text("unique_id,ds,y\n" + "".join(rows[order]), tz=zone if pass_tz else None)
    assert frame["ds"].tolist() == times[order]
    assert frame.attrs["plumecast"]["options"]["tz"] == zone


def test_other_duplicates_do_not_suggest_a_zone(read_text):
    frame = read_text("ds,y\n2021-10-24 02:00,1\n2021-10-24 02:00,2\n")
    assert frame["ds"].tolist() == [pd.Timestamp("2021-10-24 02:00")] * 2


def test_the_skipped_spring_hour_may_only_be_empty(read_text):
    content = "ds,y\n2021-03-28 01:00,1\n2021-03-28 02:00,{}\n2021-03-28 03:00,2\n"
    assert read_text(content.format(""), tz="Europe/Berlin")["y"].tolist() == [1, 2]
    with pytest.raises(InputError, match=r"Line 3.*skipped"):
        read_text(content.format(5), tz="Europe/Berlin")


def test_changing_offsets_keep_the_local_clock(read_text):
    rows, times = build_local_rows("America/Chicago", "2021-11-01", "D", "%Y-%m-%dT%H:%M%z")
    content = "unique_id,ds,y\n" + "".join(rows)
    assert read_text(content)["ds"].tolist() == times
    assert set(read_text(content)["ds"].dt.hour) == {0}
    assert set(read_text(content, tz="UTC")["ds"].dt.hour) == {5, 6}


def test_unix_time_is_converted_to_the_zone(read_text):
    frame = read_text("time,y\n1706745600,1\n", tz="Asia/Tokyo")
    assert frame["ds"].iloc[0] == pd.Timestamp("2024-02-01 09:00", tz="Asia/Tokyo")


@pytest.mark.parametrize("cells", ["24-01-30|24-01-31|24-02-01", "24-01-29|24-01-30|24-01-31"])
def test_two_digit_year_first_is_read_with_a_warning(read_text, cells):
    with pytest.warns(UserWarning, match="year first"):
        assert read_text(build_csv("date", cells))["ds"].dt.year.tolist() == [2024] * 3


def test_repeated_hour_that_fits_several_zones_raises_unless_the_header_names_one(read_text):
    rows, times = build_local_rows("America/Chicago", "2021-11-07")
    with pytest.raises(InputError, match=r"America/Chicago.*--tz"):
        read_text("unique_id,ds,y\n" + "".join(rows))
    assert read_text("unique_id,Time (CST/CDT),y\n" + "".join(rows))["ds"].tolist() == times


def test_hour_ending_times_repeat_the_later_hour(read_text):
    content = build_csv("time", "|".join(f"2021-11-07 0{hour}:00" for hour in (1, 2, 2, 3)))
    times = pd.date_range("2021-11-07 05:00", periods=4, freq="h", tz="UTC")
    assert read_text(content, tz="America/New_York")["ds"].tolist() == list(times)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M %Z", "%a %b %d %H:%M:%S %Z %Y"])
@pytest.mark.parametrize(
    ("zone", "start"), [("America/Chicago", "2021-11-07"), ("Europe/London", "2021-10-31")]
)
def test_zone_abbreviations_give_the_instants(read_text, zone, start, form):
    rows, times = build_local_rows(zone, start, form=form)
    frame = read_text("unique_id,ds,y\n" + "".join(rows))
    assert frame["ds"].tolist() == times
    assert str(frame["ds"].dt.tz) == zone


def test_zone_abbreviations_may_have_their_own_column(read_text):
    rows, times = build_local_rows("America/Denver", "2021-11-07", form="%Y-%m-%d %H:%M,%Z")
    assert read_text("unique_id,datetime,tz_cd,y\n" + "".join(rows))["ds"].tolist() == times
