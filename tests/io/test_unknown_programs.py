"""Files of no known layout: a plain table is read, and any other raises with a remedy."""

import warnings

import pytest

import q2_jointrpca as jr

from .files import (
    COUNTS,
    SAMPLES,
    assert_counts,
    format_rows,
    get_dropped_ids,
    make_row,
    make_table,
    make_transposed_table,
    read_content,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SEQUENCE = "ACGTTGCA" * 6

PLAIN_TABLES = {
    "ASVs under no heading": make_table([""], ["ASV_{}"]),
    "as R separates": make_table([], ['"gene{}"'], '"{}"', sep=" "),
    "spaces without quotes": make_table(
        ["feature-id"], ["m{}"], trailing_columns={"formula": "CH"}, sep=" "
    ),
    "sequences as columns": format_rows(
        [[SEQUENCE + "A" * n for n in range(8)]]
        + [[sample, *counts] for sample, counts in zip(SAMPLES, COUNTS.T, strict=True)]
    ),
    "a column of groups": make_transposed_table(
        ["Patient ID", "Arm"], ["{}", "placebo"], "acid {}"
    ),
    "row numbers first": make_transposed_table(
        ["Idx", "SampleID", "Class"], ["{n}", "{}", "case"], "M{}"
    ),
    "the index of pandas": make_transposed_table(["", "sample-id"], ["{n}", "{}"], "m{}", sep=","),
    "IDs last": make_table([], [], trailing_columns={"KO": "K0000{}"}),
    "rows of NA above": make_row("NA", value="NA") + make_table(["feature-id"], ["m{}"]),
    "genomes with their quality": make_table(
        ["MAG_ID"], ["x{}"], trailing_columns={"Completeness": "9{}.5"}
    ),
    "an annotation by name": make_table(["feature-id", "Retention time (min)"], ["m{}", "{}"]),
    **{
        heading: make_transposed_table([heading], ["{}"], "m{}")
        for heading in ("Sample ID", "SampleID", "#SampleID", "sample_name")
    },
}


@pytest.mark.parametrize("case", PLAIN_TABLES)
def test_a_plain_table_needs_no_setting(tmp_path, case):
    assert_counts(read_content(tmp_path, PLAIN_TABLES[case]))


def test_plain_table_emits_no_warning(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read_content(tmp_path, make_table(["feature-id"], ["m{}"])).dropped == ()


def make_table_with_totals():
    rows = [[f"m{n}", *counts, counts.sum()] for n, counts in enumerate(COUNTS)]
    return format_rows([["feature-id", *SAMPLES, "all_9"], *rows])


AMBIGUOUS_TABLES = {
    "bitscore": make_table(["feature-id", "bitscore"], ["m{}", "{}0"]),
    "Total reads": make_table(["feature-id"], ["m{}"], trailing_columns={"Total reads": "{}00"}),
    "log2FC": make_table(["gene"], ["m{}"], trailing_columns={"log2FC": "{}"}),
    "w7": make_table(["feature-id", "w7"], ["m{}", "0.{}3"]),
    "x1": make_table(["feature-id", "x1", "formula"], ["m{}", "{}7", "C{}H4"]),
    "all_9": make_table_with_totals(),
    "Age": make_transposed_table(["sample-id", "Age"], ["{}", "3{n}"]),
    "glucose": make_transposed_table(["sample-id"], ["{}"], trailing_columns={"glucose": "9{n}"}),
    "activity": make_table(["feature-id"], ["{}"]) + make_row("activity"),
    "Intensity": make_table(
        ["protein"], ["P{}"], "{} Intensity", {f"{s} Peptides": "{}" for s in SAMPLES}
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS_TABLES)
def test_suggested_manifest_resolves_ambiguous_column(tmp_path, name):
    with pytest.raises(ValueError, match=name) as error_info:
        read_content(tmp_path, AMBIGUOUS_TABLES[name])
    (tmp_path / "manifest.tsv").write_text(str(error_info.value).partition("manifest.tsv:\n")[2])
    assert_counts(jr.read_tables(tmp_path).tables[0])


def test_sample_named_like_annotation_requires_data_columns(tmp_path):
    text = format_rows([["#OTU ID", "Fresh", "RT", "Frozen"], ["o1", 1, 2, 3], ["o2", 4, 5, 6]])
    with pytest.raises(ValueError, match=r"'RT' is named like.*data_columns"):
        read_content(tmp_path, text)
    assert list(read_content(tmp_path, text, data_columns="RT").sample_ids) == [
        "Fresh",
        "RT",
        "Frozen",
    ]


def test_gene_named_like_annotation_does_not_determine_orientation(tmp_path):
    text = make_table([""], ["AB{}C"]).replace("AB2C", "CCS")
    with pytest.raises(ValueError, match="cannot tell whether the samples"):
        read_content(tmp_path, text)
    assert_counts(read_content(tmp_path, text, orientation="samples-as-columns"))


def test_table_without_id_column_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="'g1', seems to hold values"):
        read_content(tmp_path, make_table([], []), orientation="samples-as-columns")


def test_sample_accessions_determine_orientation(tmp_path):
    assert len(
        read_content(tmp_path, make_table(["Sample"], ["x{}"], "ERR10{}")).sample_ids
    ) == len(SAMPLES)


def test_row_numbers_are_rejected_as_sample_ids(tmp_path):
    (tmp_path / "a.tsv").write_text(make_transposed_table([""], ["{n}"]))
    (tmp_path / "b.tsv").write_text(make_transposed_table([""], ["{n}"], "metabolite {}"))
    with pytest.raises(ValueError, match="would pair the tables by row"):
        jr.read_tables(tmp_path)


def test_column_with_text_after_head_becomes_annotation(tmp_path):
    rows = "".join(make_row(f"m{n}", "C2H6" if n > 90 else "") for n in range(100))
    table = read_content(tmp_path, format_rows([["feature-id", "formula", *SAMPLES]]) + rows)
    assert (list(table.sample_ids), table.annotations["formula"].count()) == (SAMPLES, 9)


@pytest.mark.parametrize("sep", ["\t", ","])
def test_lineages_do_not_delimit_a_wide_table(tmp_path, sep):
    header = ["", *(f"a long name {n}" for n in range(400))]
    rows = [[f"k__B;p__P;c__C;o__O{n}", *[n**3] * 400] for n in range(30)]
    assert read_content(tmp_path, format_rows([header, *rows], sep)).values.shape == (30, 400)


@pytest.mark.parametrize("sep", ["\t", ","])
@pytest.mark.parametrize("title", ["", "# Constructed from biom file\n"])
def test_lineages_do_not_delimit_a_narrow_table(tmp_path, sep, title):
    rows = [[f"k__B;p__P;c__C;o__O;f__F;g__G{n};s__", n + 1, 7, 2] for n in range(4)]
    table = read_content(tmp_path, title + format_rows([["#OTU ID", "a", "b", "c"], *rows], sep))
    assert table.values.shape == (4, 3)


def test_long_form_table_is_rejected(tmp_path):
    rows = [[sample, f"m{n}", "rna", n] for sample in SAMPLES for n in range(3)]
    with pytest.raises(ValueError, match=r"long form.*pivot"):
        read_content(tmp_path, format_rows([["sample", "feature", "view", "value"], *rows]))


def test_header_row_id_column_and_sample_pattern_apply(tmp_path):
    text = make_row("run", "date", "by", value="x") + make_table(
        ["kind", "key", "fit"], ["ion", "k{}", "0.{}"], "area[{}]"
    )
    table = read_content(
        tmp_path, text, header_row=2, id_column="key", sample_pattern=r"area\[(.+)\]"
    )
    assert_counts(table, "k{}")
    assert get_dropped_ids(table) == {"run", "kind", "fit"}


def test_explicit_settings_do_not_disable_other_inference(tmp_path):
    text = make_table(["feature-id", "m/z", "fit"], ["m{}", "1{}0.5", "0.{}"]) + make_row(
        "Total", "", ""
    )
    table = read_content(tmp_path, text, annotation_columns="fit", header_row=1, id_column=1)
    assert_counts(table, "m{}")
    assert list(table.annotations) == ["fit", "m/z"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id_column": "key"}, "id_column names 'key', but the header has 'feature-id'"),
        ({"header_row": 99}, "header_row names this line"),
        ({"sample_pattern": "g"}, "matches none of 'g1'"),
        ({"annotation_columns": "fit"}, "annotation_columns names 'fit', which it lacks"),
    ],
)
def test_setting_that_matches_nothing_is_rejected(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        read_content(tmp_path, make_table(["feature-id"], ["m{}"]), **settings)
