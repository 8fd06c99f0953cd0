"""Reading table files in each encoding, dialect and format, and their manifests."""

import gzip
import io
import json

import biom
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import q2_jointrpca as jr
from q2_jointrpca.io import parsed_table
from q2_jointrpca.io.delimited import parse_numbers

from . import files
from .files import make_workbook, read_content

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")

ROWS = [
    ["feature-id", "m/z", "Name", "S1", "007", "Søren"],
    ["007", "101.5", "café acid", "1.5", "NA", "0"],
    ["7", "99.25", "1,2-diol", "0", "1200", "3"],
    ["NA", "303", "5'-AMP", "", "0.125", "12345.5"],
]
EXPECTED = pd.DataFrame(
    [[1.5, 0, np.nan], [np.nan, 1200, 0.125], [0, 3, 12345.5]],
    ["S1", "007", "Søren"],
    ["007", "7", "NA"],
    float,
)


def assert_same_cells(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual.loc[expected.index, expected.columns], expected)


def format_csv(rows=ROWS, sep=",", end="\n"):
    return files.format_rows(rows, sep, end)


def format_with_decimal_commas():
    return format_csv([[c.replace(".", ",") for c in row] for row in ROWS], ";")


def convert_to_numbers(rows):
    return [
        rows[0],
        *([*r[:3], *(float(c) if c[:1].isdigit() else c or None for c in r[3:])] for r in rows[1:]),
    ]


FILE_VARIANTS = {
    "plain.csv": format_csv(),
    "tabs.tsv": format_csv(sep="\t"),
    "tabs named otherwise.csv": format_csv(sep="\t"),
    "UPPER.CSV": format_csv(),
    "semicolons.csv": format_csv(sep=";"),
    "decimal commas.csv": format_with_decimal_commas(),
    "tabs and decimal commas.txt": format_with_decimal_commas().replace(";", "\t"),
    "bom.csv": format_csv().encode("utf-8-sig"),
    "utf16.txt": format_csv(sep="\t", end="\r\n").encode("utf-16"),
    "windows.csv": format_csv(end="\r\n").encode("cp1252"),
    "old mac.csv": format_csv(end="\r"),
    "no last newline.csv": format_csv().rstrip(),
    "title.csv": "Run 3\n\n" + format_csv(),
    "padded title.csv": "Run 3,,,,,\nExported,2020,,,,\n,,,,,\n" + format_csv(),
    "comment.tsv": "# Constructed from biom file\n" + format_csv(sep="\t"),
    "empty rows.csv": format_csv(end="\n\n") + ",,,,,\n",
    "spaces.csv": format_csv([[f" {c} " for c in row] for row in ROWS]),
    "all quoted.csv": format_csv([[f'"{c}"' for c in row] for row in ROWS], "\t"),
    "trailing delimiter.csv": format_csv(end=",\n"),
    "empty first column.csv": format_csv([["", *row] for row in ROWS]),
    "ids last.csv": format_csv([row[::-1] for row in ROWS]),
    "thousands.csv": format_csv().replace("1200", '"1,200"').replace("12345.5", '"12,345.5"'),
    "totals.csv": format_csv([*ROWS, ["Total", "", "", "1.5", "1200.125", "12348.5"]]),
    "write.table.tsv": format_csv([ROWS[0][1:], *ROWS[1:]], "\t"),
    "samples as rows.csv": format_csv(
        [
            ["sample-id", "007", "7", "NA"],
            *list(zip(*ROWS, strict=True))[1:2],
            *list(zip(*ROWS, strict=True))[3:],
        ]
    ),
    "zipped.csv.gz": gzip.compress(format_csv().encode()),
    "book.xlsx": make_workbook({"data": convert_to_numbers(ROWS)}),
    "numbers as text.xlsx": make_workbook({"data": ROWS}),
    "with notes.XLSX": make_workbook(
        {"notes": [["By the lab"]], "data": [["Run 3"], [], *convert_to_numbers(ROWS)]}
    ),
    "renamed by galaxy.dat": make_workbook({"data": convert_to_numbers(ROWS)}),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_gives_expected_table(tmp_path, name):
    table = read_content(tmp_path, FILE_VARIANTS[name], name)
    assert_same_cells(table.to_frame(), EXPECTED)
    assert table.annotations["m/z"].tolist() == ["101.5", "99.25", "303"]


@pytest.mark.parametrize("name", ["β-alanine", "µ", "Søren", "乳酸", "10°"])
def test_non_ascii_utf8_id_is_decoded(tmp_path, name):
    table = read_content(tmp_path, f"feature-id,a,b\nlactate,1,2\n{name},776,53\n")
    assert list(table.feature_ids) == ["lactate", name]


def test_a_warning_names_an_encoding_that_was_assumed(tmp_path):
    with pytest.warns(jr.JointRPCAWarning, match="not UTF-8.*check its accents"):
        read_content(tmp_path, "feature-id,a,b\nцинк,1,2\n".encode("cp1251"))


def test_bytes_undefined_in_windows_1252_are_decoded_as_latin_1(tmp_path):
    with pytest.warns(jr.JointRPCAWarning, match="taken as iso-8859-1.*check its accents"):
        read_content(tmp_path, "feature-id,a,b\nÅngström acid,1,2\n".encode("mac-roman"))


@pytest.mark.parametrize("sep", ["\t", ",", ";"])
@pytest.mark.parametrize(
    "title", ["Run 3, May\n", '# Command:"count" "-a" "genes"\n', "# key, value\n" * 15]
)
def test_titles_and_apostrophes_do_not_determine_delimiter(tmp_path, sep, title):
    rows = [["feature-id", "a", "b", "c", "d"], *([f"a '{n}' b", n, 1, 2, 3] for n in range(3))]
    table = read_content(tmp_path, title + format_csv(rows, sep))
    assert table.to_frame().loc["a"].to_dict() == {f"a '{n}' b": n for n in range(3)}


def test_decimal_commas_in_every_cell_are_not_delimiters(tmp_path):
    table = read_content(tmp_path, "gene;a;b\n" + "".join(f"g{n};1,5;2,5\n" for n in range(30)))
    np.testing.assert_array_equal(table.values.toarray(), [[1.5, 2.5]] * 30)


@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize("template", ["{:.0f}", "{:.3f}", "{:.8f}", "{:.20f}", "{:.4e}", "{!r}"])
@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1, 1e5, 1e17, 1e25])
def test_parsed_numbers_equal_python_floats(decimal, template, scale):
    cells = [template.format(x) for x in np.random.default_rng(0).normal(0, scale, 500).tolist()]
    values, _ = parse_numbers("\n".join(cells).replace(".", decimal), decimal)
    assert values.tolist() == [float(cell) for cell in cells]


def test_hashes_that_resemble_exponents_are_read_as_text(tmp_path):
    hashes = [
        f"{n}e{exponent}".ljust(32, "f") for n, exponent in enumerate(range(2**31, 2**31 + 99))
    ]
    # The column 'parent' is blank in the head, so it is first parsed as values.
    rows = [[name, name if n > 90 else "", n, 0.5] for n, name in enumerate(hashes)]
    table = read_content(tmp_path, format_csv([["feature-id", "parent", "a", "b"], *rows]))
    assert list(table.feature_ids) == hashes
    assert table.annotations["parent"].dropna().tolist() == hashes[91:]


def test_not_detected_is_zero_and_blank_is_missing(tmp_path):
    table = read_content(
        tmp_path, "metabolite,a,b,c\nx,1.5,<LOD,\ny,ND,<LOD,3.1\nz,4.5,n.d.,<0.2\n"
    )
    np.testing.assert_array_equal(table.to_frame().T, [[1.5, 0, np.nan], [0, 0, 3.1], [4.5, 0, 0]])


def test_zero_padded_workbook_id_keeps_its_padding(tmp_path):
    def set_padded_format(sheet):
        sheet["A2"].number_format = "000"

    book = make_workbook(
        {"data": [["sample-id", "x", "y"], [7, 1, 2], [12, 3, 4]]}, set_padded_format
    )
    assert list(read_content(tmp_path, book, "t.xlsx").sample_ids) == ["007", "12"]


def test_a_sample_id_may_start_like_a_comment(tmp_path):
    table = read_content(tmp_path, "sample-id,x,y\n#1,1,2\n#2,3,4\nc,5,6\n")
    assert list(table.sample_ids) == ["#1", "#2", "c"]


def test_json_biom_from_r_is_read(tmp_path):
    content = {
        "id": {},
        "matrix_type": ["dense"],
        "rows": [{"id": [name], "metadata": ["k__B", f"p__{name}"]} for name in "xy"],
        "columns": [{"id": [name], "metadata": {}} for name in "ab"],
        "data": [[1, 0], [2, 3]],
    }
    table = read_content(tmp_path, json.dumps(content), "t.biom")
    assert table.to_frame().to_dict("list") == {"x": [1, 0], "y": [2, 3]}
    assert table.annotations["taxonomy"].tolist() == ["k__B; p__x", "k__B; p__y"]


def test_values_are_independent_of_chunk_size(tmp_path, monkeypatch):
    monkeypatch.setattr(parsed_table, "CHUNK_CELLS", 1)
    monkeypatch.setattr(parsed_table, "CHUNK_CHARACTERS", 50)
    rows = [
        ["feature-id", "a", "b"],
        *([f"f{n}", str(n), "1"] for n in range(250)),
        ["last", "2,5", "3"],
    ]
    frame = read_content(tmp_path, format_csv(rows, "\t")).to_frame()
    assert frame.loc["a"].tolist() == [*range(250), 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the file is empty"),
        ("feature-id|a|b\nx|1|2\n", "cannot determine the delimiter"),
        ("feature-id,a,b\n", "line 1: there is a header, but no values"),
        (
            "feature-id,a,b\nx,1,2\n\ny,3,4\nx,5,6\n",
            r"line 5: the ID 'x' is repeated \(first on line 2\)",
        ),
        ("feature-id,a,a\nx,1,2\n", "line 1: the ID 'a' is repeated"),
        (
            "feature-id,a,b\nx,1,2\ny,3\nz,5,6\n",
            "line 3: row 'y' has 2 cells, but the header has 3",
        ),
        ("feature-id,a,b\nx,1,2\ny,3,4,5\nz,5,6\n", "line 3: row 'y' has 4 cells"),
        (
            "feature-id,a,b\nx,1,2\ny,n.q.,4\nz,5,6\n",
            "line 3: 'n.q.' in column 'a' is not a number",
        ),
        ("feature-id,a,b\nx,1,2\n,3,4\n", "line 3: the row has values, but no ID"),
        ("feature-id,a,,c\nx,1,2,3\ny,3,4,5\n", "line 1: column 3 has values, but no ID"),
        (
            'feature-id,a,b\nx,"1,234",2\ny,3,4\n',
            "line 2: '1,234' in column 'a' may be 1234 or 1.234",
        ),
        ("feature-id;a;b\nx;1.234;2\ny;3;4\n", "line 2: '1.234' in column 'a' may be"),
        ("feature-id\ta\tb\nx\t754\t0\ny\t1.430\t4\n", "line 3: '1.430' .* may be 1.43 or 1430"),
        ("feature-id\ta\tb\nx\t1.5\t2\ny\t3,5\t4\n", "line 3: '3,5' .* decimal mark"),
        ("feature-id,a,b\nx,1,\0\n", "not plain text"),
        ('feature-id,a,b\n"x,1,2\ny,3,4\nz 5",5,6\n', "line 2: a quotation mark opens here"),
        ("feature-id,a,b\nx,1,1e300\n", "impossibly large value.*'x'.*'b'"),
        ("feature-id,a,b\nx,1,2\n".encode("utf-16-le"), "not plain text"),
        (
            make_workbook({"a": [["gene", "a", "b"], ["x", 754, "25.000"], ["y", 3, 4]]}),
            "may be 25 or",
        ),
        (
            make_workbook({"a": [["gene", "a", "b"], ["x", 2, "=B2*2"]]}),
            "C2 .* spreadsheet program",
        ),
        ("feature-id,a,b\nx,1,inf\n", "infinite value.*'x'.*'b'"),
        (
            "Sample,a,b\nx,1,2\ny,3,4\n",
            "cannot tell whether the samples are its rows.*manifest.tsv",
        ),
        ("id,group,sex,age\nx,a,f,3\ny,b,m,4\n", "Is this metadata"),
        (gzip.compress(format_csv().encode())[:-9], "truncated"),
        (
            make_workbook({"a": convert_to_numbers(ROWS), "b": convert_to_numbers(ROWS)}),
            "sheets 'a', 'b'. Name one",
        ),
        (b"\x89HDF\r\n\x1a\n", "cannot be read as BIOM"),
    ],
    ids=lambda value: "" if len(value) > 60 or isinstance(value, bytes) else None,
)
def test_invalid_file_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        read_content(tmp_path, content)


@pytest.mark.parametrize("other", ["0.125", "2.5", "1200"])
def test_another_cell_disambiguates_three_decimal_digits(tmp_path, other):
    table = read_content(tmp_path, f"feature-id,a,b\nx,1.431,{other}\ny,3.125,9\n")
    assert table.to_frame().to_dict("list") == {"x": [1.431, float(other)], "y": [3.125, 9]}


def test_intensities_with_three_decimal_digits_are_not_ambiguous(tmp_path):
    logs = pd.DataFrame(np.random.default_rng(0).uniform(8, 25, (30, 4)).round(3))
    logs = logs.add_prefix("s").add_prefix("f", axis=0)
    logs.iloc[0, 0] = 12
    table = read_content(tmp_path, logs.to_csv(float_format="%.3f", index_label="feature-id"))
    assert_same_cells(table.to_frame(), logs.T)


def test_numeric_workbook_cells_are_not_ambiguous(tmp_path):
    book = make_workbook({"counts": [["feature-id", "a", "b"], ["x", 1.431, 2], ["y", 3, 4]]})
    assert read_content(tmp_path, book, "t.xlsx").to_frame().loc["a", "x"] == 1.431


def test_settings_resolve_ambiguity(tmp_path):
    text = 'id,a,b,score\nx,"1,234",2,9\ny,3,4,9\n'
    table = read_content(
        tmp_path, text, orientation="samples-as-columns", decimal=".", annotation_columns="score"
    )
    assert table.to_frame().to_dict("list") == {"x": [1234, 2], "y": [3, 4]}


@pytest.mark.parametrize("kind", ["hdf5", "json", "hdf5.gz"])
def test_biom_taxonomy_becomes_annotation(tmp_path, kind):
    source = biom.Table(
        np.array([[1, 0], [2, 3]]),
        ["x", "y"],
        ["a", "b"],
        [{"taxonomy": ["k__B", f"p__{n}"]} for n in "CD"],
    )
    file = io.BytesIO()
    with h5py.File(file, "w") as hdf5_file:
        source.to_hdf5(hdf5_file, "test")
    content = {
        "hdf5": file.getvalue(),
        "json": json.dumps(json.loads(source.to_json("test")), indent=1),
    }
    table = read_content(tmp_path, content.get(kind) or gzip.compress(content["hdf5"]), "t.biom")
    assert table.to_frame().to_dict("list") == {"x": [1, 0], "y": [2, 3]}
    assert table.annotations["taxonomy"].tolist() == ["k__B; p__C", "k__B; p__D"]


def test_manifest_settings_apply_to_directory(tmp_path):
    (tmp_path / "taxa.tsv").write_text("id\ta\tb\tc\nt1\t1\t2\t3\nt2\t4\t5\t6\n")
    (tmp_path / "lipids.csv").write_text("Sample,l1,l2\nb,-1,0\na,0,2\n")
    (tmp_path / "metadata.tsv").write_text("id\tgroup\na\tx\n")
    (tmp_path / "~$lipids.xlsx").write_text("lock")
    (tmp_path / "manifest.tsv").write_text(
        "File\tName\tTransform\tWeight\nlipids.csv\tfats\t None\t0,5\n", "utf-16"
    )
    with pytest.warns(jr.JointRPCAWarning, match="Not read as tables: 'metadata.tsv'"):
        tables = jr.read_tables(tmp_path)
    assert list(tables["taxa"].sample_ids) == ["a", "b", "c"]
    assert list(tables["fats"].sample_ids) == ["b", "a"]
    assert (tables["fats"].transform, tables["fats"].weight) == ("none", 0.5)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("file\nother.csv\n", "line 2: .* has no file 'other.csv'"),
        ("file\ttransform\nt.csv\tsqrt\n", "line 2: transform must be one of"),
        ("file\ttransfrom\nt.csv\tlog\n", "line 2: .*not 'transfrom'"),
        ("file,name\nt.csv,x\n", "line 1: .*tabs"),
        ("file\tname\nt.csv\tx\tlog\n", "line 2: there are 3 cells, but 2 columns"),
        ("file\tsample_pattern\nt.csv\t(.+\n", "line 2: .* is not a regular expression"),
    ],
)
def test_invalid_manifest_error_names_line(tmp_path, manifest, message):
    (tmp_path / "t.csv").write_text(format_csv())
    (tmp_path / "manifest.tsv").write_text(manifest)
    with pytest.raises(ValueError, match=f"manifest.tsv, {message}"):
        jr.read_tables(tmp_path)


def test_manifest_accepts_cr_line_endings_and_notes_column(tmp_path):
    (tmp_path / "t.csv").write_text(format_csv())
    (tmp_path / "manifest.tsv").write_bytes(b"file\tnotes\tname\rt.csv\trun 3\tacids\r")
    assert list(jr.read_tables(tmp_path)) == ["acids"]


def test_tables_sharing_both_axes_require_orientation(tmp_path):
    for name in ("dna.csv", "rna.csv"):
        (tmp_path / name).write_text("id,a,b\nx,1,2\ny,3,4\n")
    with pytest.raises(ValueError, match="cannot tell"):
        jr.read_tables(tmp_path)


PROFILES = {
    "metaphlan": [
        "UNCLASSIFIED",
        "k__B",
        "k__B|g__G",
        "k__B|g__G|s__G_a",
        "k__B|g__G|s__G_a|t__1",
        "k__B|g__G|s__G_b",
    ],
    "humann": [
        "UNMAPPED",
        "UNINTEGRATED",
        "UNINTEGRATED|g__G.s__a",
        "P1",
        "P1|g__G.s__a",
        "P1|unclassified",
    ],
    "collapsed": ["k__B;p__P", "k__B;p__P;c__C", "k__B;__;__"],
}


@pytest.mark.parametrize(
    ("profile", "level", "expected_indices"),
    [
        ("metaphlan", None, [3, 5]),
        ("metaphlan", "genus", [2]),
        ("metaphlan", "all", range(6)),
        ("humann", None, [3]),
        ("humann", "stratified", [4, 5]),
        ("collapsed", None, range(3)),
    ],
)
def test_level_selects_non_overlapping_features(tmp_path, profile, level, expected_indices):
    ids = PROFILES[profile]
    table = read_content(
        tmp_path,
        format_csv([["Sample", "a", "b"], *([i, "1", "2"] for i in ids)], "\t"),
        level=level,
    )
    assert list(table.feature_ids) == [ids[n] for n in expected_indices]
    assert sum(len(entry.ids) for entry in table.dropped) == len(ids) - len(expected_indices)


@pytest.mark.parametrize(
    ("name", "shape", "annotations"),
    [
        ("biom_convert_with_taxonomy.tsv", (34, 759), ["taxonomy"]),
        ("hmp2_humann_pathabundance_stratified.tsv", (129, 51), []),
        ("hmp2_metaphlan_profiles.tsv", (129, 171), []),
        ("humann_genefamilies_tiny.tsv", (3, 3), []),
        ("metaphlan3_merged.txt", (6, 16), ["NCBI_tax_id"]),
        ("prism_metabolomics_with_NA.csv", (102, 900), []),
    ],
)
def test_real_file_matches_pandas(studies, name, shape, annotations):
    path = studies.ROOT / "data" / "raw" / name
    table = jr.read_tables(path).tables[0]
    assert table.to_frame().shape == shape
    assert list(() if table.annotations is None else table.annotations) == annotations
    has_comment = name.startswith(("biom", "metaphlan3"))
    reference = pd.read_csv(
        path,
        sep="," if name.endswith("csv") else "\t",
        skiprows=int(has_comment),
        converters={0: str},
    )
    reference = reference.rename(columns=lambda heading: heading.removesuffix("_profile"))
    expected = reference.set_index(reference.columns[0]).loc[table.feature_ids, table.sample_ids]
    np.testing.assert_allclose(table.to_frame().T, expected, rtol=1e-12)


def test_real_signed_table_with_samples_as_rows_matches_pandas(studies):
    path = studies.ROOT / "data" / "raw" / "kim_metabolites_samples_as_rows_negative.tsv"
    tables = jr.read_tables(path, orientation="samples-as-rows", transform="none")
    expected = pd.read_csv(path, sep="\t", index_col=0)
    np.testing.assert_array_equal(tables.tables[0].to_frame(), expected)
    assert (jr.fit(tables).sample_fit.counts == expected.shape[1]).all()


ID_LISTS = st.lists(
    st.one_of(
        st.sampled_from(
            ["007", "NA", "=1+1", "m/z", "Total", "#x", 'a"b', "a,b", "a;b", "1e5", "β", "'=1"]
        ),
        st.text("abcé0 .|", min_size=1, max_size=4).map(lambda t: f"x{t}x"),
    ),
    min_size=2,
    max_size=5,
    unique=True,
)


@pytest.mark.parametrize("file_format", ["tsv", "biom"])
@given(samples=ID_LISTS, features=ID_LISTS, data=st.data())
@pytest.mark.calibration
def test_write_and_read_round_trip(tmp_path_factory, file_format, samples, features, data):
    cells = st.one_of(
        st.sampled_from([0.0, np.nan, 3.0]), st.floats(-1e30, 1e30, allow_subnormal=False)
    )
    values = data.draw(st.lists(cells, min_size=25, max_size=25))
    frame = pd.DataFrame(
        np.reshape(values, (5, 5))[: len(samples), : len(features)], samples, features
    )
    taxa = pd.DataFrame({"Taxon": ["k__B; p__C"]}, features[:1])
    tables = jr.prepare_tables(frame, "my omic/1", "none", weight=0.25, feature_metadata=taxa)
    directory = tmp_path_factory.mktemp("export")
    jr.write_tables(tables, directory, file_format)
    (table,) = jr.read_tables(directory).values()
    assert_same_cells(table.to_frame(), frame)
    assert (table.name, table.transform, table.weight) == ("my omic/1", "none", 0.25)
    assert table.annotations["Taxon"].dropna().to_dict() == taxa["Taxon"].to_dict()


def test_a_typographic_minus_sign_is_read_as_negative(tmp_path):
    path = tmp_path / "scaled.tsv"
    path.write_text("feature-id\ts1\ts2\nf1\t\u22121.5\t2\nf2\t3\t\u22124\n", encoding="utf-8")
    frame = jr.read_tables(path, transform="none").to_frames()["scaled"]
    assert frame.to_numpy().tolist() == [[-1.5, 3], [2, -4]]
