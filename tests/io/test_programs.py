"""The file of each known program, with the program's headings and made-up values."""

import biom
import h5py
import numpy as np
import pytest

import q2_jointrpca as jr
from q2_jointrpca.io.vendor_formats import LAYOUTS

from .files import (
    COUNTS,
    SAMPLES,
    assert_counts,
    format_rows,
    get_dropped_ids,
    make_row,
    make_table,
    make_transposed_table,
    make_workbook,
    read_content,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


def make_sample_columns(pattern, cell):
    """Return one more column per sample, named by `pattern` and filled with `cell`."""
    return {pattern.format(sample): cell for sample in SAMPLES}


def insert_below_header(text, *rows):
    header, rest = text.split("\n", 1)
    return "".join([header, "\n", *rows, rest])


SPECIES = "k__B|p__P|c__C|o__O|f__F|g__G|s__G_{}"
GTDB = SPECIES.replace("k__", "d__")
CLADES = "".join(make_row("|".join(GTDB.split("|")[:n])) for n in range(1, 7))
MZMINE = ["row ID", "row m/z", "row retention time"]
PEAK = ["{}", "2{}0.1", "{}.4"]
IONS = ["row ion mobility", "correlation group ID", "identified by n=", "neutral M mass"]
MS_DIAL = ["Alignment ID", "Average Rt(min)", "Average Mz", "Fill %", "MS/MS spectrum"]
MS_DIAL_CELLS = [*PEAK, "0.8", "61.2:40"]
XCMS = ["name", "mz", "mzmin", "mzmax", "rt", "rtmin", "rtmax", "npeaks", "gut"]
MAF = ["database_identifier", "metabolite_identification", "mass_to_charge", "taxid"]
BRACKEN = ["name", "taxonomy_id", "taxonomy_lvl"]
LEFSE = format_rows([["class", *"aaabb"], *([f"trait {n}", *"12121"] for n in range(5))])

# The file, its feature IDs, and some of the IDs that must be dropped.
PROGRAM_FILES = {
    "MetaPhlAn, every rank": (
        "#mpa_v\n"
        + make_table(["clade_name"], [GTDB], "{}_profile")
        + CLADES
        + make_row("UNCLASSIFIED"),
        GTDB,
        {"UNCLASSIFIED", "d__B|p__P"},
    ),
    "MetaPhlAn, species alone": (
        insert_below_header(make_table(["clade_name"], [SPECIES]), make_row("UNCLASSIFIED")),
        SPECIES,
        {"UNCLASSIFIED"},
    ),
    ", MetaPhlAn 2": (
        insert_below_header(
            make_table(["ID"], [SPECIES]), make_row("#SampleID", value="Metaphlan2_Analysis")
        ),
        SPECIES,
        {"#SampleID"},
    ),
    "HUMAnN": (
        make_table(["# Pathway HUMAnN v4"], ["PWY-{}: made up"], "{}_Abundance")
        + "".join(
            make_row(f"PWY-1: made up|{s}") for s in ("s__A_b.t__SGB4", "f__F", "unclassified")
        )
        + make_row("UNMAPPED"),
        "PWY-{}: made up",
        {"UNMAPPED", "PWY-1: made up|f__F"},
    ),
    "mOTUs": (
        "# version\n"
        + make_table(["#consensus_taxonomy", "NCBI_tax_id"], ["G s [ref_mOTU_v3_{}]", "5{}"])
        + make_row("unassigned", "NA"),
        "G s [ref_mOTU_v3_{}]",
        {"unassigned", "NCBI_tax_id"},
    ),
    "mOTUs, version 4": (
        format_rows([["#tool_version=4.0.4", *(f"setting{n}=1" for n in range(5))]])
        + make_table(["mOTU", "Taxonomy"], ["mOTUv4.0_00000{}", GTDB])
        + make_row("mOTUv4.0_unassigned", "d__;p__"),
        "mOTUv4.0_00000{}",
        {"mOTUv4.0_unassigned"},
    ),
    "Bracken": (
        make_table(
            BRACKEN,
            ["G s{}", "8{}", "S"],
            "{}.bracken_num",
            make_sample_columns("{}.bracken_frac", "0.{}"),
        ),
        "G s{}",
        {"g1.bracken_frac"},
    ),
    "Bracken, one name twice": (make_table(BRACKEN, ["other", "8{}", "G"]), "other (8{})", set()),
    "mothur": (
        make_transposed_table(["label", "Group", "numOtus"], ["0.03", "{}", "8"]),
        "Otu{}",
        {"numOtus"},
    ),
    "QIIME 2's taxa barplot": (
        make_transposed_table(
            ["index"], ["{}"], "d__B;p__P{}", {"site": "gut", "months": "3{n}"}, ","
        ),
        "d__B;p__P{}",
        {"site", "months"},
    ),
    "PICRUSt2": (
        make_table(["function", "description"], ["EC:1.1.{}", "made up"]),
        "EC:1.1.{}",
        set(),
    ),
    "featureCounts": (
        '# Program:featureCounts; Command:"featureCounts"\n'
        + make_table(
            ["Geneid", "Chr", "Start", "End", "Strand", "Length"],
            ["gene{}", "1", "{}001", "{}700", "+", "700"],
            "aligned/{}.bam",
        ),
        "gene{}",
        {"Start", "Length"},
    ),
    ", HTSeq": (
        make_table(["gene_id"], ["gene{}"]) + make_row("__no_feature"),
        "gene{}",
        {"__no_feature"},
    ),
    "XCMS": (
        make_table(
            XCMS,
            ["FT{}", *["1{}0.5"] * 3, *["6{}.2"] * 3, "5", "3"],
            trailing_columns={"pcgroup": "{}"},
        ),
        "FT{}",
        {"mzmax", "gut", "pcgroup"},
    ),
    "MZmine, empty columns": (
        make_table(MZMINE + IONS, [*PEAK, "", "", "", ""], "{}.mzML Peak area", {"": ""}, ","),
        "{}",
        {"row m/z"},
    ),
    "MZmine, ion identities": (
        make_table(MZMINE + IONS, [*PEAK, "", "1", "2", "19{}.1"], "{}.mzML Peak area", sep=","),
        "{}",
        {"neutral M mass"},
    ),
    "MZmine, bare names": (make_table([*MZMINE, "partners"], [*PEAK, "1{}"], sep=","), "{}", set()),
    "MZmine, modular": (
        make_table(
            ["id", "area"],
            PEAK[:2],
            "datafile:{}.mzML:area",
            make_sample_columns("datafile:{}.mzML:rt", "2"),
        ),
        "{}",
        {"datafile:g1.mzML:rt"},
    ),
    "MS-DIAL": (
        make_row("", "", "", "", "Class", value="gut") + make_table(MS_DIAL, MS_DIAL_CELLS),
        "{}",
        {"Fill %"},
    ),
    "MS-DIAL, with averages": (
        format_rows([["", "", "", "", "Batch ID", *"11111", "Average", "Stdev"]])
        + make_table(MS_DIAL, MS_DIAL_CELLS, trailing_columns={"gut": "4{}0", "gut ": "{}1"}),
        "{}",
        {"gut"},
    ),
    "Metabolon": (
        make_workbook(
            {
                "ScaledImp": [["BIOCHEMICAL", *SAMPLES], ["acid 1", 1, 2, 3, 4, 5]],
                "OrigScale": [
                    [None, None, "SAMPLE NAME", *SAMPLES],
                    [None, None, "AGE", 31, 45, 22, 60, 38],
                    ["BIOCHEMICAL", "COMP ID", "Group HMDB", *"aaabb"],
                    *([f"acid {n}", 50 + n, None, *c] for n, c in enumerate(COUNTS.tolist(), 1)),
                ],
            }
        ),
        "acid {}",
        {"AGE", "COMP ID", "ScaledImp"},
    ),
    "MetaboLights": (
        make_table([*MAF, "smallmolecule_abundance_sub"], ["", "unknown", "1{}0.5", "9606", ""]),
        "unknown (1{}0.5)",
        {"taxid"},
    ),
    "Metabolomics Workbench": (
        "#METABOLOMICS WORKBENCH\n"
        + "PR:NOTE\ttext\n" * 70
        + "MS_METABOLITE_DATA_START\n"
        + insert_below_header(
            make_table(["Samples"], ["acid {}"]), make_row("Factors", value="Diet:high")
        )
        + "MS_METABOLITE_DATA_END\n#END\n",
        "acid {}",
        {"Factors"},
    ),
    "MaxQuant": (
        make_table(
            ["Protein IDs", "Reverse"],
            ["P0{}", ""],
            "LFQ intensity {}",
            make_sample_columns("Intensity {}", "{}"),
        )
        + make_row("P99", "+", *"12345"),
        "P0{}",
        {"P99", "Intensity g1"},
    ),
    "DIA-NN": (
        make_table(
            ["Protein.Group", "Genes", "N.Sequences"], ["P0{}", "AB{}", "{}"], r"D:\runs\{}.raw"
        ),
        "P0{}",
        {"N.Sequences"},
    ),
    "FragPipe": (
        make_table(
            ["Protein", "Protein ID", "Entry Name"],
            ["sp|P{}", "P{}", "A_HUMAN"],
            "{} MaxLFQ Intensity",
            make_sample_columns("{} Spectral Count", "{}"),
        ),
        "sp|P{}",
        {"g1 Spectral Count"},
    ),
    "Skyline": (
        make_table(["Molecule", "Precursor Mz"], ["acid {}", "1{}0.5"], "{} Total Area"),
        "acid {}",
        {"Precursor Mz"},
    ),
    "Progenesis QI": (
        format_rows([["", "", "Normalised abundance", "", "", "", "", "Raw abundance"]], ",")
        + make_table(
            ["Compound", "Max Fold Change"],
            ["{}.1_90n", "{}"],
            "{}",
            make_sample_columns("{} ", "9"),
            ",",
        ),
        "{}.1_90n",
        {"Max Fold Change"},
    ),
    "AlphaPept": (
        make_table([""], ["sp|P{}"], "{}_LFQ", make_sample_columns("{}", "9{}")),
        "sp|P{}",
        {"g1"},
    ),
    "CONCOCT": (make_table(["contig"], ["k99_{}"], "cov_mean_sample_{}"), "k99_{}", set()),
    "asari": (
        make_table(["id_number", "parent_masstrack_id", "detection_counts"], ["F{}", "{}", "5"]),
        "F{}",
        {"detection_counts"},
    ),
    "MetaboScape": (make_table(["FEATURE_ID", "PEPMASS", "MaxIntensity"], PEAK), "{}", {"PEPMASS"}),
    "Compound Discoverer": (
        make_table(["Name", "RT [min]"], ["acid {}", "{}"], "Area: {}.raw (F1)"),
        "acid {}",
        {"RT [min]"},
    ),
    "El-MAVEN": (
        make_table(["metaGroupId", "groupId", "medMz", "parent"], ["0", "{}", "9{}.1", "9{}.1"]),
        "{}",
        {"medMz"},
    ),
    "LEfSe": (LEFSE + make_table(["subject_id"], ["taxon{}"]), "taxon{}", {"class"}),
    ", MetaboAnalyst": (
        insert_below_header(
            make_table(["Sample"], ["acid {}"], sep=","), make_row("Label", value="gut", sep=",")
        ),
        "acid {}",
        {"Label"},
    ),
}


@pytest.mark.parametrize("case", PROGRAM_FILES)
def test_a_file_of_a_known_program_needs_no_setting(tmp_path, case):
    content, features, expected_dropped = PROGRAM_FILES[case]
    program = case.split(",")[0]
    origin = f", from {program}" if program else ""
    with pytest.warns(jr.JointRPCAWarning, match=f"t.csv{origin}: read 5 samples .* 8 features"):
        table = read_content(tmp_path, content)
    assert_counts(table, features)
    assert expected_dropped <= get_dropped_ids(table)


def test_proteome_discoverer_keeps_its_file_numbers(tmp_path):
    scaled = make_sample_columns("Abundances (Scaled): F1: {}", "9{}")
    table = read_content(tmp_path, make_table(["Accession"], ["P0{}"], "Abundance: F1: {}", scaled))
    assert list(table.sample_ids) == [f"F1: {sample}" for sample in SAMPLES]
    np.testing.assert_array_equal(table.values.toarray(), COUNTS)


UNSUPPORTED_FILES = {
    "MetaPhlAn": (["#clade_name", "clade_taxid", "relative_abundance"], "merge_metaphlan_tables"),
    "Bracken": ([*BRACKEN, "added_reads", "new_est_reads"], "combine_bracken_outputs"),
    "PICRUSt2": (["function", "sequence", "g1", "g2"], "stratified.*unstrat"),
    "DIA-NN": (["Run", "Protein.Group", "Precursor.Id", "RT"], "pg_matrix"),
    "Skyline": (["Peptide", "Replicate", "Precursor Mz", "Area"], "Pivot Replicate Name"),
    "Spectronaut": (["R.FileName", "PG.ProteinGroups", "PG.Quantity"], "pivot report"),
}


@pytest.mark.parametrize("program", UNSUPPORTED_FILES)
def test_unsupported_program_file_error_has_remedy(tmp_path, program):
    header, remedy = UNSUPPORTED_FILES[program]
    with pytest.raises(ValueError, match=f"{program} is not a table of samples.*{remedy}"):
        read_content(tmp_path, format_rows([header, ["x", *range(1, len(header))]]))


def test_every_program_has_a_case():
    tested = {case.split(",")[0] for case in (*PROGRAM_FILES, *UNSUPPORTED_FILES)} | {
        "Proteome Discoverer"
    }
    assert {layout.program for layout in LAYOUTS} <= tested


def test_stratified_level_selects_strata(tmp_path):
    table = read_content(tmp_path, PROGRAM_FILES["HUMAnN"][0], level="stratified")
    strata = [identifier.split("|")[1] for identifier in table.feature_ids]
    assert strata == ["s__A_b.t__SGB4", "f__F", "unclassified"]


def test_level_selects_rank_in_lineage_with_empty_ranks(tmp_path):
    lineage = "sk__Bacteria;k__;p__P;c__;o__;f__;g__G{}"
    assert_counts(
        read_content(tmp_path, make_table(["#SampleID"], [lineage]), level="genus"), lineage
    )


def test_programs_agree_on_sample_ids(tmp_path):
    for index, case in enumerate(["MetaPhlAn, every rank", "HUMAnN", "MZmine, empty columns"]):
        (tmp_path / f"omic{index}.txt").write_text(PROGRAM_FILES[case][0])
    assert [list(t.sample_ids) for t in jr.read_tables(tmp_path).values()] == [SAMPLES] * 3


@pytest.mark.parametrize(
    ("measure", "names", "expected"),
    [
        ("Intensity", ["L", "H", "a", "L a", "M a", "H a"], ["L a", "M a", "H a"]),
        ("Intensity", ["a", "H a", "b"], ["a", "H a", "b"]),
        ("Reporter intensity corrected", ["1", "2", "1 a", "2 a"], ["1 a", "2 a"]),
    ],
    ids=["SILAC", "label-free", "TMT"],
)
def test_maxquant_totals_are_not_samples(tmp_path, measure, names, expected):
    header = ["Protein IDs", *(f"{measure} {name}" for name in names)]
    values = np.arange(100, 100 + 3 * len(names)).reshape(3, -1)
    table = read_content(
        tmp_path, format_rows([header, *([f"P{n}", *v] for n, v in enumerate(values))])
    )
    assert list(table.sample_ids) == expected
    np.testing.assert_array_equal(table.values.toarray(), values[:, -len(expected) :])


@pytest.mark.parametrize("domain", ["d__Eukaryota", "k__Eukaryota"])
def test_kraken_reads_count_once_at_each_level(tmp_path, domain):
    clades = [domain, "x__Opisthokonta", "k__Fungi", "p__Ascomycota", "x__Clade", "s__Candida_x"]
    ids = ["|".join(clades[: n + 1]) for n in range(len(clades))]
    content = format_rows([["#Classification", *SAMPLES]]) + "".join(map(make_row, ids))
    for level, expected in (("domain", ids[0]), ("phylum", ids[3]), (None, ids[5])):
        table = read_content(tmp_path, content, level=level)
        assert list(table.feature_ids) == [expected]
    assert list(jr.prepare_tables(table, group_by="domain").tables[0].feature_ids) == ["Eukaryota"]


@pytest.mark.parametrize("is_hdf5", [False, True])
def test_an_empty_rank_in_biom_keeps_its_position(tmp_path, is_hdf5):
    lineages = [["Bacteria", "P", "", "", "F", "Dorea", "x"], ["Bacteria", "P", "C", "O", "F", "G"]]
    source = biom.Table(COUNTS[:2], ["a", "b"], SAMPLES, [{"taxonomy": x} for x in lineages])
    file = tmp_path / "t.biom"
    if is_hdf5:
        with h5py.File(file, "w") as hdf5_file:
            source.to_hdf5(hdf5_file, "test")
    else:
        file.write_text(source.to_json("test"))
    grouped = jr.prepare_tables(jr.read_tables(file), group_by="genus")
    assert list(grouped["t"].feature_ids) == ["Dorea", "G"]
