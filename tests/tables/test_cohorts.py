"""Grouping features to common IDs, and stacking cohorts."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import studies as real_studies
from q2_jointrpca.tables.taxonomy import name_taxa

from ..support import simulate_small_tables

HIGHER_TAXA = ["Bacteria", "Firmicutes", "Clostridia", "Clostridiales", "Lachnospiraceae"]
PREFIXED_TAXA = [f"{letter}__{name}" for letter, name in zip("kpcof", HIGHER_TAXA, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "; ".join([*PREFIXED_TAXA, "g__[Ruminococcus]", "s__gnavus"]),
        "|".join([*PREFIXED_TAXA, "g__Ruminococcus", "s__Ruminococcus_gnavus", "t__SGB4584"]),
        ".".join([*PREFIXED_TAXA, "g__Ruminococcus", "s__Ruminococcus_gnavus"]),
        "d__Bacteria;p__;c__;o__;f__;g__Ruminococcus;s__Ruminococcus gnavus",
        ";".join(
            f"D_{index}__{name}"
            for index, name in enumerate([*HIGHER_TAXA, "Ruminococcus", "Ruminococcus gnavus"])
        ),
        "".join(f'"{name}"(100);' for name in [*HIGHER_TAXA, "Ruminococcus", "gnavus"]),
        ";".join(["Root", *HIGHER_TAXA, "Ruminococcus", "gnavus"]),
        "d:Bacteria(1.0000),g:Ruminococcus(0.9800),s:Ruminococcus_gnavus(0.9100)",
        "s__Ruminococcus_gnavus",
        "Ruminococcus_gnavus",
        "Ruminococcus.gnavus",
        " [Ruminococcus] gnavus",
    ],
)
def test_taxon_name_is_independent_of_notation(text):
    genus = "[Ruminococcus]" if "[" in text else "Ruminococcus"
    assert name_taxa([text], "genus") == {text: genus}
    assert name_taxa([text], "species") == {text: "Ruminococcus gnavus"}


@pytest.mark.parametrize(
    "text",
    [
        "; ".join([*PREFIXED_TAXA, "g__", "s__"]),
        ";".join([*HIGHER_TAXA, "Lachnospiraceae_unclassified"]),
        ";".join([*HIGHER_TAXA, "NA", "NA"]),
        "; ".join([*PREFIXED_TAXA, "g__uncultured", "s__uncultured_bacterium"]),
        "Lachnospiraceae_bacterium",
        "Unassigned",
        "ASV_12",
        "Otu0001",
        "4b5eeb300368260019c1fbc7a3c718fc",
    ],
)
def test_placeholder_names_are_ignored(text):
    assert name_taxa([text], "genus") == name_taxa([text], "species") == {}


COUNTS = pd.DataFrame(
    [[1, 2, 4, 8, 5], [0, np.nan, np.nan, 3, 0], [np.nan, np.nan, 1, 0, 0]],
    list("xyz"),
    list("abcde"),
)
EXPECTED_SUMS = [[3, 4, 8], [0, np.nan, 3], [np.nan, 1, 0]]


@pytest.mark.parametrize(
    ("group_by", "annotations", "names"),
    [
        ("genus", {"Taxon": ["g__A; s__x", "g__A", "g__B", "g__C", "g__"]}, ["A", "B", "C"]),
        ("Genus", {"Family": "F", "Genus": ["A", "g__A", "B", "C", None]}, ["A", "B", "C"]),
        (
            "species",
            {"Genus": list("AABBC"), "Species": ["x", "x", "x", "y", None]},
            ["A x", "B x", "B y"],
        ),
        (
            "id",
            {"id": ["cpd:C00001", "C00001 ", "HMDB00122", "HMDB0000123*", "NA"]},
            ["C00001", "HMDB0000122", "HMDB0000123"],
        ),
    ],
)
def test_groups_are_summed_and_unmapped_features_are_reported(group_by, annotations, names):
    feature_metadata = pd.DataFrame(annotations, COUNTS.columns)
    with pytest.warns(jr.JointRPCAWarning, match="1 of its 5 features, with 20.8% of its total"):
        tables = jr.prepare_tables(
            {"t": COUNTS}, feature_metadata=feature_metadata, group_by=group_by
        )
    assert tables.to_frames()["t"].equals(pd.DataFrame(EXPECTED_SUMS, COUNTS.index, names, float))
    assert tables.dropped[["id", "reason"]].to_numpy().tolist() == [["e", f"no {group_by}"]]


def test_signed_values_are_averaged():
    feature_metadata = pd.DataFrame({"id": list("ppqqq")}, COUNTS.columns)
    tables = jr.prepare_tables(
        -COUNTS, "t", "none", feature_metadata=feature_metadata, group_by="id"
    )
    expected = (-COUNTS).T.groupby(feature_metadata["id"]).mean().T
    assert np.allclose(tables.to_frames()["t"], expected, equal_nan=True)


@pytest.mark.parametrize(
    ("group_by", "message"), [("genus", "has a genus"), ("kegg", "neither a rank")]
)
def test_group_by_without_mapped_features_is_rejected(group_by, message):
    with pytest.raises(ValueError, match=message):
        jr.prepare_tables(COUNTS, group_by=group_by)


FIRST_COHORT = {omic: table[:20] for omic, table in simulate_small_tables().items()}
SECOND_COHORT = {omic: table.iloc[20:, :40] for omic, table in simulate_small_tables().items()}


@pytest.mark.parametrize(
    "cohorts",
    [
        {"one": FIRST_COHORT, "two": SECOND_COHORT},
        [FIRST_COHORT, list(SECOND_COHORT.values())[::-1]],
        [
            FIRST_COHORT["microbes"],
            SECOND_COHORT["microbes"],
            FIRST_COHORT["metabolites"],
            SECOND_COHORT["metabolites"],
        ],
    ],
    ids=["by name", "by features", "flat list"],
)
def test_unmeasured_features_are_missing_after_stacking(cohorts, tmp_path):
    jr.stack_tables(cohorts).save(tmp_path / "stacked")
    frames = jr.MultiOmicTables.load(tmp_path / "stacked").to_frames()
    for omic, frame in zip(FIRST_COHORT, frames.values(), strict=True):
        assert frame.equals(pd.concat([FIRST_COHORT[omic], SECOND_COHORT[omic]]).astype(float))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (FIRST_COHORT, "20 sample IDs in common"),
        (
            {"microbes": SECOND_COHORT["microbes"].add_prefix("x")},
            "shares no feature with the others",
        ),
        (SECOND_COHORT["microbes"].add_prefix("x"), "No two cohorts share a feature"),
        (jr.prepare_tables(SECOND_COHORT, transform="clr"), "transform of 'microbes' differs"),
    ],
)
def test_incompatible_cohorts_are_rejected(second, message):
    with pytest.raises(ValueError, match=message):
        jr.stack_tables([FIRST_COHORT, second])


@pytest.mark.parametrize(
    "tables",
    [
        [*FIRST_COHORT.values(), *SECOND_COHORT.values()],
        [jr.prepare_tables(FIRST_COHORT), jr.prepare_tables(SECOND_COHORT)],
    ],
)
def test_fit_of_unstacked_cohorts_suggests_stack_tables(tables):
    with pytest.raises(ValueError, match="join them with stack-tables"):
        jr.fit(tables)


def test_distinct_lineages_are_not_summed():
    expected = {
        "o__A; f__B; g__Eubacterium": "Eubacterium",
        "o__A; f__B; g__[Eubacterium]": "[Eubacterium]",
        "o__A; f__B; g__Bacillus; s__x": "Bacillus (B)",
        "o__A; f__B; g__Bacillus; s__y": "Bacillus (B)",
        "o__A; f__C; g__Bacillus": "Bacillus (C)",
        "o__A; f__; g__Bacillus": "Bacillus (A)",
        "o__D; f__E; g__Bacillus": "Bacillus (E)",
        "o__D; f__; g__Bacillus": "Bacillus (E)",
        "p__Firmicutes; f__B; g__Dorea": "Dorea",
        "p__Bacillota; f__B; g__Dorea": "Dorea",
        "g__Dorea": "Dorea",
    }
    counts = pd.DataFrame([2.0 ** np.arange(len(expected))], ["s"], list(expected))
    grouped = jr.prepare_tables(counts, "t", group_by="genus").to_frames()["t"]
    assert grouped.loc["s"].to_dict() == counts.loc["s"].groupby(expected).sum().to_dict()


def test_real_genera_equal_the_sums_by_family_and_genus(studies):
    table = real_studies.load_tables("ibd-2538")["16S"]
    taxonomy = real_studies.load_taxonomy("ibd-2538")
    grouped = jr.prepare_tables(table, "t", feature_metadata=taxonomy, group_by="genus")
    totals = pd.Series(table.sum("observation"), table.ids("observation"))
    expected = totals.groupby(taxonomy["Taxon"].str.extract(r"(f__[^;]*; ?g__[^;]+)")[0]).sum()
    assert sorted(grouped.to_frames()["t"].sum()) == sorted(expected)


def test_stacked_cohort_sums_have_the_same_terms():
    species = ["Dorea a", "Dorea b", "Blautia a", "Blautia b", "Rothia a"]
    first = pd.DataFrame([[1, 2, 4, 8, 16]] * 2, ["a", "b"], species)
    second = first.set_axis(["c", "d"]).drop(columns=["Dorea b", "Rothia a"])
    stacked = jr.stack_tables([first, second])
    with pytest.warns(jr.JointRPCAWarning, match="1 of 5 features are missing from a cohort"):
        grouped = jr.prepare_tables(stacked, "t", group_by="genus")
    expected = {"Blautia": 12.0, "Dorea": 1.0, "Rothia": [16, 16, np.nan, np.nan]}
    assert grouped.to_frames()["t"].equals(pd.DataFrame(expected, list("abcd")))
    assert grouped.dropped["id"].tolist() == ["Dorea b"]
