"""Likely input mistakes are rejected or reported, and valid input is accepted."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import report
from q2_jointrpca.tables.collection import coerce_tables
from q2_jointrpca.tables.input_validation import build_control_warnings, validate_inputs

from ..support import create_sample_metadata, simulate_small_tables

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
MICROBES = simulate_small_tables()["microbes"]
METADATA = create_sample_metadata(MICROBES, site=["gut", "skin"] * 20, age=range(40))
INTENSITIES = pd.DataFrame(
    np.random.default_rng(0).lognormal(np.linspace(10, 18, 60), 1, (40, 60)), MICROBES.index
)


@pytest.mark.parametrize("spelling", ["S07", "s07 ", "s 07"])
@pytest.mark.parametrize("fit", [jr.fit, jr.select_rank])
def test_ids_that_differ_in_case_or_spaces_are_rejected(fit, spelling):
    tables = simulate_small_tables() | {"microbes": MICROBES.rename(index={"s07": spelling})}
    with pytest.raises(ValueError, match=f"case or spaces.*{spelling!r}.*'s07'"):
        fit(tables)
    with pytest.raises(ValueError, match=f"'s07' in table .* and {spelling!r} in the meta"):
        fit(simulate_small_tables(), sample_metadata=METADATA.rename(index={"s07": spelling}))


def test_ids_that_differ_by_case_within_a_table_are_distinct():
    tables = {
        name: table.rename(index={"s08": "S07"}) for name, table in simulate_small_tables().items()
    }
    assert len(jr.fit(tables).scores) == 40


def test_samples_without_metadata_are_dropped():
    with pytest.warns(
        jr.JointRPCAWarning, match=r"1 sample \(not in the metadata\), such as 's40'"
    ):
        assert len(jr.fit(simulate_small_tables(), sample_metadata=METADATA[:-1]).scores) == 39
    prepared = jr.prepare_tables(simulate_small_tables(), sample_metadata=METADATA[:-1])
    assert len(jr.fit(prepared, sample_metadata=METADATA[:-1]).scores) == 39


@pytest.mark.parametrize("logs", [np.log2(INTENSITIES), np.log10(INTENSITIES), np.log1p(MICROBES)])
def test_logarithms_require_an_explicit_transform(logs):
    with pytest.raises(ValueError, match="look like logarithms"):
        jr.fit(logs)
    for transform in ("none", "rclr"):
        assert len(jr.fit(jr.prepare_tables(logs, transform=transform)).scores) == 40


def test_real_abundances_are_not_classified_as_logarithms(studies):
    for name in ("biocrust", "decomposer", "franzosa-ibd", "ihmp-last", "mammalian", "88-soils"):
        tables = coerce_tables(studies.load_tables(name))
        validate_inputs(tables.tables)
        for table in tables.to_frames().values():
            validate_inputs(coerce_tables(100 * table.div(table.sum(axis=1), axis=0)).tables)
            if (table % 1 == 0).all(axis=None):
                with pytest.raises(ValueError, match="look like logarithms"):
                    validate_inputs(coerce_tables(np.log2(1 + table).round(2)).tables)


def test_control_samples_are_reported_before_the_first_section(tmp_path):
    table = MICROBES.rename(index={"s01": "Blank_1", "s02": "pooled.QC"})
    report.summarize(jr.fit(table), tmp_path)
    page_header = (tmp_path / "index.html").read_text(encoding="utf-8").partition("<section")[0]
    assert "may be blanks or quality controls" in page_header
    assert all("Blank_1" in " ".join(model.notes) for model in (jr.fit(table), jr.vsp(table, 2)))


@pytest.mark.parametrize(
    "name", ["QC01", "QC3b", "PQC_1", "pQC01pos", "TQC12", "run2_sQC4_neg", "PooledQC", "NTC"]
)
def test_control_ids_are_detected(name):
    (warning,) = build_control_warnings(pd.Index([name, "s01", "s02"]))
    assert warning.values == {"samples": [name]}


# The last is creek water, in the Earth Microbiome Project.
@pytest.mark.parametrize(
    "name", ["control_1", "QCX7", "blanket", "case_1", "pos3", "722.AQC4cm.3.s.3.1.sequence"]
)
def test_ids_that_resemble_controls_are_ignored(name):
    assert build_control_warnings(pd.Index([name, "s01", "s02"])) == []


def test_where_selects_samples():
    tables = jr.prepare_tables(
        simulate_small_tables(), sample_metadata=METADATA, where="[site]='gut' AND age<10"
    )
    for frame in tables.to_frames().values():
        assert list(frame.index) == ["s01", "s03", "s05", "s07", "s09"]
    assert sum(len(entry.ids) for entry in tables["microbes"].dropped) == 35


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "age<3", "sample_metadata": None}, "give sample_metadata too"),
        ({"where": "[place]='gut'"}, "no such column: place.*'site', 'age'"),
        ({"where": "age>99"}, "No sample of the tables satisfies"),
        ({"sample_metadata": METADATA[["age", "age"]]}, "has the column 'age' twice"),
    ],
)
def test_invalid_sample_selection_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        jr.prepare_tables(simulate_small_tables(), **{"sample_metadata": METADATA} | options)


def test_metadata_series_equals_one_column_frame():
    model = jr.fit(simulate_small_tables())
    actual = model.metadata_tests(METADATA["site"]).axes
    expected = model.metadata_tests(METADATA[["site"]]).axes
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(("value", "content"), [(0, "0"), (np.nan, "missing")])
def test_empty_table_error_names_the_table(value, content):
    counts = simulate_small_tables()["microbes"]
    tables = {"taxa": counts * value}
    metadata = pd.DataFrame({"group": np.arange(len(counts)) % 2}, counts.index)
    for run_analysis in (
        lambda: jr.fit(tables),
        lambda: jr.feature_tests({"other": counts, **tables}, metadata, "group"),
        lambda: jr.predict_outcome(tables, metadata, "group"),
        lambda: jr.fit(counts, 1).transform(tables),
    ):
        with pytest.raises(ValueError, match=f"'taxa' is empty: every value .* is {content}\\."):
            run_analysis()
