"""A table as people save it gives what the clean file gives."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli import InputError
from cdrop_cli.data.tables import reading
from cdrop_cli.data.tables.parsing import cells_of, number_in
from tests.made_up import folds_of, houses

FRAME = houses(120)
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()


def seen(content, target="sold"):
    Path("a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    (data,) = folds_of(name="table", path="a.csv", target=target)
    return data.objective.classes, *(array for part in (data.train, data.test) for array in (part.inputs, part.labels))


def with_column(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


SAVED = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "a title": f"Houses, 2024\n\n{CLEAN}",
    "a title as wide as the table": f"Houses,,,,\n,,,,\n{CLEAN}",
    "empty rows": "\n".join([HEADER, *ROWS[:5], "", ",,,,", *ROWS[5:], ",,,,", ""]),
    "a byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "capitals in the header": "\n".join([HEADER.upper(), *ROWS]),
    "a delimiter at each line's end": "\n".join([HEADER, *(f"{row}," for row in ROWS)]),
    "the header again": "\n".join([HEADER, *ROWS[:50], HEADER, *ROWS[50:]]),
    "a total and a remark": f"{CLEAN}Total,,,,\nSource: the land registry\n",
    "columns in another order": FRAME[FRAME.columns[::-1]].to_csv(index=False),
    "other marks for missing": FRAME.to_csv(index=False, na_rep="n/a"),
    "currency and thousands": with_column(price=FRAME.price.map("${:,.2f}".format)),
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("target", ["sold", "price"])
@pytest.mark.parametrize("way", SAVED)
def test_another_way_to_save_it_changes_nothing(way, target):
    np.testing.assert_equal(seen(SAVED[way], target), seen(CLEAN, target))


def test_parquet_gives_what_csv_gives():
    content = FRAME.astype({"town": "category"}).set_axis(FRAME.index[::-1] ** 2).to_parquet()
    np.testing.assert_equal(seen(content), seen(CLEAN))
    np.testing.assert_equal(seen(gzip.compress(content), "price"), seen(CLEAN, "price"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows below its header"),
        ("\n".join(ROWS), "column"),
        (CLEAN.replace("sold", "solde"), "did you mean 'solde'"),
        (CLEAN.replace("area", "town"), "two columns are named 'town'"),
        (CLEAN.replace("north", "nörth").encode("latin-1"), "not UTF-8"),
        ("\n".join([HEADER, *ROWS[:5], ROWS[5] + ",1,2", *ROWS[6:]]), "line 7 has more cells"),
        ("\n".join([HEADER, *ROWS[:5], ROWS[5] + ",1", *ROWS[6:]]), "row 6 has more cells"),
        (CLEAN.replace("north", '"north', 1), "quotation mark"),
        (with_column(area=["12o", *FRAME.area[1:]]), "'area' holds numbers, but also '12o'"),
        (with_column(day=["01/02/2024", "03/04/2024"] * 60), "day or with the month"),
        ("size;sold\n1.234;yes\n5;no\n", "decimals or thousands"),
        (gzip.compress(CLEAN.encode())[:-20], "ended before"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_in_one_way_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        seen(content)


@pytest.mark.parametrize(("limit", "what"), [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns"), ("MAX_CELLS", "cells")])
def test_a_table_past_a_limit_is_refused_before_it_is_parsed(limit, what, monkeypatch):
    monkeypatch.setattr(reading, limit, 4)
    monkeypatch.delattr(pd, "read_csv")
    with pytest.raises(InputError, match=f"more than 4 {what}"):
        seen(CLEAN)


@given(st.integers(-(10**12), 10**12))
def test_an_amount_is_the_same_in_either_convention(cents):
    english = f"{cents / 100:,.2f}"
    assert number_in(english, ".") == number_in(english.translate({44: ".", 46: ","}) + " €", ",") == cents / 100


@pytest.mark.parametrize("written", ["−1.5", "(1.50)", "1.5-", "-150%", "-$1.5", "－１．５"])
def test_a_negative_number_has_many_forms(written):
    assert number_in(written, ".") == -1.5


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"])
def test_dates_are_days(form):
    dates = pd.Series(pd.to_datetime(["1970-01-02", "1970-02-13"]).strftime(form))
    assert cells_of(dates, ".").numbers.tolist() == [1, 43]
