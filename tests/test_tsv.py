import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from q2_jointrpca._utils import tsv
from q2_jointrpca._utils.tsv import format_floats, round_significant


@pytest.mark.parametrize("float_format", [None, "%.6g"])
@pytest.mark.parametrize("columns", [slice(None), slice(1)])
def test_write_rows_matches_pandas(tmp_path, monkeypatch, float_format, columns):
    monkeypatch.setattr(tsv, "CHUNK_CELLS", 16)
    table = pd.DataFrame(
        {
            'a\t"b"': ["plain", 'a "quote"', "a\ttab", "two\nlines", "a\rb", "nan", None],
            "float": [1 / 3, np.nan, -2.0, 123456.789, 0.0, 0.001, 7.5],
            "infinite": [np.inf, -np.inf, np.nan, 1.5, 2.0, 3.0, 4.0],
            "integer": np.arange(7) - 3,
            "nullable": pd.array([1, None, 3, 4, 5, 6, 7], dtype="Int64"),
            "flag": np.arange(7) > 3,
            "category": pd.Categorical([1, 2, None, 1, 2, 1, 2]),
        }
    ).iloc[:, columns]
    tsv.write_rows(tmp_path / "a.tsv", [list(table)], table, float_format)
    expected = table.to_csv(
        sep="\t",
        index=False,
        float_format=float_format,
        lineterminator=csv.excel_tab.lineterminator,
    )
    assert (tmp_path / "a.tsv").read_bytes().decode() == expected


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_formatted_floats_round_trip(values):
    assert [float(text) for text in format_floats(np.array(values))] == values


def test_formatting_handles_matrices_integers_and_nan():
    matrix = np.array([[1.5, np.nan], [np.nan, -2.0]])
    assert format_floats(matrix.T) == ["1.5\t", "\t-2.0"]
    assert format_floats(np.array([3, -4])) == ["3", "-4"]
    assert format_floats(np.array([np.nan])) == [""]
    with pytest.raises(ValueError, match="infinite"):
        format_floats(np.array([np.inf]))


@given(st.floats(1e-12, 1e9))
def test_rounding_keeps_significant_digits(value):
    (rounded,) = round_significant(np.array([value]), 10)
    assert abs(rounded - value) <= 5.1e-10 * value
    assert rounded == float(f"{rounded:.11g}")
