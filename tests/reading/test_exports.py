"""Synthetic files in the layouts of statistics offices, weather services and markets."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from plumecast.errors import InputError

NAN = np.nan
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def repeat_months(template, count=26):
    """Format `template` for consecutive months from January 2021, with the values 1.5, 2.5, ..."""
    return "".join(
        template.format(y=2021 + n // 12, m=n % 12 + 1, name=MONTHS[n % 12], v=n + 1.5) + "\n"
        for n in range(count)
    )


def repeat_hours(template, count=26):
    """Like `repeat_months`, for hours from 13 May 2022."""
    return "".join(
        template.format(t=t, end=t + pd.Timedelta(hours=1), v=n + 1.5) + "\n"
        for n, t in enumerate(pd.date_range("2022-05-13", periods=count, freq="h"))
    )


def assert_series(frame, start, freq, values, name=None):
    if name is not None:
        frame = frame[frame["unique_id"] == name]
    frame = frame.sort_values("ds")
    np.testing.assert_array_equal(frame["y"], values)
    assert frame["ds"].tolist() == list(pd.date_range(start, periods=len(values), freq=freq))


STATION = """Synthetic station
Location: 100000E 200000N, Lat 50.000 Lon -1.000, 10 metres amsl
Estimated data is marked with a * after the value.
Missing data (more than 2 days missing in month) is marked by  ---.
   yyyy  mm   tmax     sun
              degC   hours
"""
MONTHLY = {
    "italian": ("Anno,Mese,Vendite\n" + repeat_months("{y},{m},{v}"), {}),
    "unknown names": ("a,b,c\n" + repeat_months("{y},{m},{v}"), {"time": ["a", "b"]}),
    "no header": (repeat_months(" {y} {m:4} {v:9.2f}"), {}),
    "no header, named": (repeat_months("{y} {m} {v}"), {"time": ["column 1", "column 2"]}),
    "comments": (
        '# Synthetic "record, 2 years\n#\n#      mean  number\n#      value of days\n'
        + repeat_months(" {y} {m:4} {v:9.2f}  28"),
        {"target": "column 3"},
    ),
    "comments above a header": (
        "# Synthetic, 2021\n#\nyear,month,decimal date,average\n"
        + repeat_months("{y},{m},{y}.0417,{v}"),
        {"target": "average"},
    ),
    "flags and remarks": (
        STATION
        + repeat_months("   {y}  {m:2}   ---    {v:5}")
        .replace("24.5", "24.5*")
        .replace("25.5", "25.5#  Provisional")
        .replace("26.5", "26.5   all data from site 2")
        + "Site closed\n",
        {"target": "sun"},
    ),
    "unnamed year and month": (
        "Synthetic index;;;\n;;Index;Change\n;;2020=100;in (%)\n"
        + repeat_months("{y};{name};{v};+0,2").replace(".5", ",5")
        + "______________\n© Synthetic office, 2023;;;\n",
        {"target": "Index"},
    ),
    "annual and quarterly rows": (
        '"Title","Output"\n"CDID","AB1C"\n"Release date","15-01-2025"\n"Important notes",\n'
        '"2021","9"\n"2022","9"\n"2021 Q1","9"\n"2021 Q2","9"\n'
        + repeat_months('"{y} {name}","{v}"').upper(),
        {},
    ),
    "annual average as month 13": (
        "Series ID,Year,Period,Value\n"
        + repeat_months("CU00,{y},M{m:02},{v}").replace(",12.5\n", ",12.5\nCU00,2021,M13,7\n"),
        {},
    ),
    "integers with a point": ("Year,Month,Sales\n" + repeat_months("{y}.0,{m}.0,{v}"), {}),
    "three-month seasons": (
        " SEAS  YR   ANOM\n"
        + "".join(
            f"  {'DJFMAMJJASONDJ'[n % 12 :][:3]} {2021 + n // 12} {n + 1.5:6}\n" for n in range(26)
        ),
        {},
    ),
    "prefixed periods across": (
        "group;" + repeat_months("CPI {y}M{m:02}").replace("\n", ";")[:-1]
        + "\nAll;" + repeat_months("{v}").replace("\n", ";")[:-1],
        {},
    ),
    "sdmx": (
        "DATAFLOW,LAST UPDATE,freq,geo,TIME_PERIOD,OBS_VALUE,OBS_FLAG\n"
        + repeat_months("X:Y(1.0),06/02/26 23:00:00,M,XA,{y}-{m:02},{v},"),
        {},
    ),
    "annual table below": (
        "Synthetic factors\n\n,Excess\n"
        + repeat_months("{y}{m:02},  {v}")
        + "\n Annual: January-December\n,Excess\n  2021,  9\n  2022,  9\n\nCopyright 2023\n",
        {},
    ),
    "short year first": ("Month,Sales\n" + repeat_months("{y}-{name},{v}").replace("202", "2"), {}),
    "year over month": (
        "Item,2021" + "," * 11 + ",2022" + "," * 11 + ",2023,\n"
        + "," + repeat_months("{name}").replace("\n", ",")[:-1]
        + "\nA," + repeat_months("{v}").replace("\n", ",")[:-1],
        {},
    ),
    "fixed-width years down": (
        "Synthetic areal series, starting from 2021\nLast updated 01-Mar-2023 09:22\n"
        + "year" + "".join(f"{name.lower():>7}" for name in MONTHS) + "     win     ann\n"
        + "".join(
            f"{2021 + y}" + "".join(f"{12 * y + m + 1.5:7}" for m in range(12))
            + "    10.0   100.0\n"
            for y in range(2)
        )
        + "2023   25.5   26.5" + " " * 70 + "    10.0\n",
        {},
    ),
    "unnamed years down": (
        " 2021 2023\n"
        + "".join(
            f" {2021 + y}"
            + "".join(f"{n + 1.5 if n < 26 else -99.99:8}" for n in range(12 * y, 12 * y + 12))
            + "\n"
            for y in range(3)
        )
        + "  -99.99\n Synthetic index\n from site 5\n",
        {},
    ),
    "html": (
        "<html><body><table><tr><td colspan=2>Synthetic</td></tr><tr><th>Month<th>Sales\n"
        + repeat_months("<tr><td>{y}-{m:02}</td><td><b>{v}</b>&nbsp;</td></tr>")
        + "</table>",
        {},
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MONTHLY)
def test_monthly_export(read_text, name):
    content, options = MONTHLY[name]
    frame = read_text(content, **options)
    assert_series(frame, "2021-01", "MS", np.arange(26) + 1.5)
    assert frame.equals(read_text(content, **frame.attrs["plumecast"]["options"]))


HOURLY = {
    "hour ranges": (
        "Synthetic prices in EUR/MWh;;\nData was last updated 31-12-2022;;\n;Hours;SYS\n"
        + repeat_hours("{t:%d-%m-%Y};{t:%H}\xa0-\xa0{end:%H};{v}").replace(".5", ",5")
    ),
    "start and end": "Delivery Start (CET);Delivery End (CET);Price (EUR)\n"
    + repeat_hours("{t:%d.%m.%Y %H:%M:%S};{end:%d.%m.%Y %H:%M:%S};{v}"),
    "date, start and end": "Datum;Anfang;Ende;Last\n"
    + repeat_hours("{t:%d.%m.%Y};{t:%H:%M};{end:%H:%M};{v}"),
    "digits": "Channel,Date + hour (YYYYMMDDHH),Sessions\n"
    + repeat_hours("Direct,{t:%Y%m%d%H},{v}"),
    "digits beside a station": "STATIONS_ID;MESS_DATUM;TT;eor\n"
    + repeat_hours("   44;{t:%Y%m%d%H};  {v};eor"),
    "commented header and units": "#YY  MM DD hh mm WSPD\n#yr  mo dy hr mn m/s\n"
    + repeat_hours("{t:%Y %m %d %H %M} {v:4}"),
    "unnamed parts": repeat_hours("{t:%Y %m %d %H} {v:6}"),
    "six-digit time": "<TICKER>,<DATE>,<TIME>,<CLOSE>\n"
    + repeat_hours("AB,{t:%Y%m%d},{t:%H%M%S},{v}"),
    "formats under the header": "site\tdatetime\tflow\n5s\t20d\t14n\n"
    + repeat_hours("A\t{t}\t{v}"),
    "unlabelled total": "Hour,Views\n" + repeat_hours("{t},{v}") + ",364\n",
    "label after a total": "Hour,Views\n" + repeat_hours("{t},{v}") + ",99,Grand total\n",
    "fixed-width timestamps": "Timestamp            Value\n" + repeat_hours("{t} {v:6}"),
    "basic ISO": "time,P\n" + repeat_hours("{t:%Y%m%dT%H%M},{v}"),
    "ISO hours": "period,P\n" + repeat_hours("{t:%Y-%m-%dT%H},{v}"),
    "parameters above": "latitude,longitude\n52.5,13.4\n\ntime,temperature (°C)\n"
    + repeat_hours("{t:%Y-%m-%dT%H:%M},{v}"),
    "day of year": "-BEGIN HEADER-\nSynthetic, 2022\n-END HEADER-\nYEAR,DOY,HR,T2M\n"
    + repeat_hours("{t:%Y},{t:%j},{t.hour},{v}"),
}


@pytest.mark.parametrize("name", HOURLY)
def test_hourly_export(read_text, name):
    frame = read_text(HOURLY[name])
    assert_series(frame, "2022-05-13", "h", np.arange(26) + 1.5)
    assert frame.equals(read_text(HOURLY[name], **frame.attrs["plumecast"]["options"]))


def test_unknown_names_that_may_be_year_and_month_raise(read_text):
    with pytest.raises(InputError, match=r"time=\['a', 'b'\]"):
        read_text("a,b,c\n" + repeat_months("{y},{m},{v}"))


def test_age_groups_are_not_hour_ranges(read_text):
    rows = [f"2024-01-0{day},{age},1\n" for day in (1, 2) for age in ("10-14", "15-19")]
    assert set(read_text("date,age,count\n" + "".join(rows))["unique_id"]) == {"10-14", "15-19"}


def test_compound_labels_with_flags(read_text):
    frame = read_text(
        "freq,unit,geo\\TIME_PERIOD\t2018 \t2019 \t2020 \t2021 \n"
        "A,NR,XA\t100 \t110 b\t120 \t130 ep\nA,NR,XB\t: \t210 \t: c\t230 \n"
    )
    assert_series(frame, "2018", "YS", [100, 110, 120, 130], "XA")
    assert_series(frame, "2018", "YS", [NAN, 210, NAN, 230], "XB")


def test_flag_columns_and_a_legend(read_text):
    frame = read_text(
        "Data extracted on 05/01/2024\nDataset:,Synthetic\n\nTime frequency,,Annual\n\n"
        "TIME,2018,,2019,,2020,\nGEO (Labels),,,,,,\nAria,1.5,,2.5,p,3.5,p\nBora,4,b,:,,6,\n\n"
        "Special value\n:,not available\nAvailable flags:\np,provisional\n"
    )
    assert set(frame["unique_id"]) == {"Aria", "Bora"}
    assert_series(frame, "2018", "YS", [4, NAN, 6], "Bora")


def test_bounds_and_multipliers(read_text):
    frame = read_text("Category: All\n\nMonth,kites\n2021-01,<1\n2021-02,<1\n2021-03,4\n")
    assert_series(frame, "2021-01", "MS", [0.5, 0.5, 4])
    content = '"Date","Price","Vol.","Change %"\n"01/19/2024","1,219.5","29.65K","0.5%"\n'
    content += '"01/18/2024","1,218.5","1.10M","-0.1%"\n"01/17/2024","1,217.5","","0.00%"\n'
    assert_series(read_text(content), "2024-01-17", "D", [NAN, 1_100_000, 29_650], "Vol.")


@pytest.mark.parametrize(
    ("header", "first"),
    [
        ("Price,Close,Close,Open,Open\nTicker,A,B,A,B\nDate,,,,", "Close/A"),
        ("Date,North,,South,\n,units,price,units,price", "North/units"),
        (",North,,South,\nDate,units,price,units,price", "North/units"),
    ],
)
def test_two_header_rows_are_combined(read_text, header, first):
    frame = read_text(f"{header}\n2024-01-01,1,2,3,4\n2024-01-02,5,6,7,8\n")
    assert frame["unique_id"].nunique() == 4
    assert_series(frame, "2024-01-01", "D", [1, 5], first)


def test_stacked_tables_give_the_first_with_a_warning(read_text):
    content = "# Report\n\nPage,Views\nHome,7\nHelp,8\n\n# Users\nNth day,Users\n0000,1\n0001,2\n"
    content += "\n\nNth day,Sessions\n0000,3\n0001,4\n"
    with pytest.warns(UserWarning, match="Read table '2' and skipped '1', '3'"):
        assert read_text(content)["y"].tolist() == [1, 2]
    assert read_text(content, sheet="3")["y"].tolist() == [3, 4]
    with pytest.warns(UserWarning, match="Read table '3'"):
        assert read_text(content, target="Sessions", time="Nth day")["y"].tolist() == [3, 4]


def test_stacked_tables_with_the_same_times_raise(read_text):
    table = "date,sales\n2024-01-01,1\n2024-01-02,2\n"
    with pytest.raises(InputError, match="Both table '1' and table '2'"):
        read_text(f"North\n{table}\nSouth\n{table}")


def test_numbered_hours_and_days_across(read_text):
    hours = ",".join(f"h{n}" for n in range(1, 25))
    rows = [f"2024,1,{day + 1}," + ",".join(map(str, 24 * day + np.arange(24))) for day in (0, 1)]
    frame = read_text("\n".join([f"year,month,day,{hours}", *rows]))
    assert_series(frame, "2024-01-01 01:00", "h", np.arange(48))
    days = ",".join(map(str, range(1, 32)))
    frame = read_text(f"Year,Month,{days}\n2023,1,{days}\n2023,2,{days[:-9]},,,\n")
    assert_series(frame, "2023-01-01", "D", [*range(1, 32), *range(1, 29)])


def test_settlement_periods_count_from_local_midnight(read_text):
    rows = [
        f"{day},{period},7\n"
        for day, count in (("2021-10-30", 48), ("2021-10-31", 50), ("2021-11-01", 48))
        for period in range(1, count + 1)
    ]
    content = "SETTLEMENT_DATE,SETTLEMENT_PERIOD,ND\n" + "".join(rows)
    start = pd.Timestamp("2021-10-30", tz="Europe/London")
    assert_series(read_text(content, tz="Europe/London"), start, "30min", [7] * 146)
    with pytest.raises(InputError, match="--tz"):
        read_text(content)


@pytest.mark.parametrize(
    "content",
    [
        "store,date,y\nA,2024-01-01,1\n,2024-01-02,2\nB,2024-01-01,3\n,2024-01-02,4\n",
        "date,store,y\n2024-01-01,A,1\n,B,3\n2024-01-02,A,2\n,B,4\n",
    ],
)
def test_merged_cells_saved_as_empty_cells_are_filled(read_text, content):
    frame = read_text(content)
    assert_series(frame, "2024-01-01", "D", [1, 2], "A")
    assert_series(frame, "2024-01-01", "D", [3, 4], "B")


@pytest.mark.parametrize(
    ("comment", "cells"), [("", "-999"), ("# Missing: -99\n", "-99"), ("", "-99.99 -99.99 -99.99")]
)
def test_missing_value_codes_are_masked_with_a_warning(read_text, comment, cells):
    values = ["10", "12", *cells.split(), "11", "13"]
    content = comment + "t,y\n" + "".join(f"{n},{v}\n" for n, v in enumerate(values))
    with pytest.warns(UserWarning, match="read as missing"):
        assert read_text(content)["y"].dropna().tolist() == [10, 12, 11, 13]
    assert read_text(content, missing="none")["y"].tolist() == list(map(float, values))


def test_possible_missing_value_code_raises(read_text):
    with pytest.raises(InputError, match=r"missing=9999\.9"):
        read_text("t,y\n1,10\n2,12\n3,9999.9\n4,11\n")


@pytest.mark.parametrize("is_transposed", [False, True])
def test_hour_ranges_against_days_are_one_series(read_text, is_transposed):
    hours = [f"{hour:02} - {(hour + 1) % 24:02}" for hour in range(24)]
    table = pd.DataFrame(np.arange(48).reshape(2, 24), ["13-01-2024", "14-01-2024"], hours)
    content = (table.T if is_transposed else table).to_csv()
    frame = read_text(content)
    assert_series(frame, "2024-01-13", "h", np.arange(48))
    assert frame.equals(read_text(content, **frame.attrs["plumecast"]["options"]))


def test_zone_named_only_around_the_transition(read_text):
    times = ["01:00:00", "02:00:00 (CEST)", "02:00:00 (CET)", "03:00:00", "04:00:00"]
    rows = [f'"27/10/2024 {a} - 27/10/2024 {b}","BZN|XA","5"\n' for a, b in pairwise(times)]
    frame = read_text('"MTU (CET/CEST)","Area","Price"\n' + "".join(rows))
    assert_series(frame, pd.Timestamp("2024-10-27 01:00", tz="Europe/Berlin"), "h", [5] * 4)


def test_ids_that_start_like_comments_are_data(read_text):
    rows = [f"{name},a,b,2024-01-0{day},1\n" for name in ("#1", "% 2") for day in (1, 2)]
    frame = read_text("store,region,kind,date,y\n" + "".join(rows))
    assert frame["unique_id"].tolist() == ["#1", "#1", "% 2", "% 2"]


def test_single_spike_of_nines_is_a_value(read_text):
    assert read_text("t,y\n1,1\n2,2\n3,999\n4,0\n")["y"].max() == 999


def test_table_count_is_limited(read_text):
    with pytest.raises(InputError, match="over 500 tables"):
        read_text("".join(f"t,y{n}\n1,2\n\n" for n in range(501)))


def test_event_on_the_first_day_is_not_a_merged_cell(read_text):
    rows = [
        f"{name},2024-01-0{day},{'New Year' * (day == 1)},1\n" for name in "AB" for day in (1, 2)
    ]
    assert read_text("store,date,event,y\n" + "".join(rows))["event"].count() == 2
