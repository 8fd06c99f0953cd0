"""Declare the table layouts of known programs. The first layout that matches a file applies."""

from dataclasses import dataclass

from .manifest import SAMPLES_AS_COLUMNS, SAMPLES_AS_ROWS

_DIRECTORY_PREFIX = r"^.*[\\/]"
# The columns that ion identity networking adds, in MZmine and in XCMS's export for GNPS.
_ION_IDENTITY = (
    "row .*|correlation group id|annotation network number|best ion|partners|auto ms2 verify"
    "|identified by n=|neutral m mass"
)
_RAW_FILE_SUFFIX = r"(\.(mzml|mzxml|mzdata|cdf|raw|wiff|abf|d|dia))+$"
_MERGE_REMEDY = "It has the statistics of one sample. Merge the samples first, with"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A program's table layout. Each pattern must match a whole cell, ignoring case."""

    program: str
    # The header is the first row that starts with `corner` and has each of `headings`.
    corner: str = ".*"
    headings: tuple[str, ...] = ()
    is_below_class_row: bool = False  # the header must follow a row of repeated labels
    section: tuple[str, str] | None = None  # the lines before and after the table
    sheet: str | None = None  # the workbook's sheet that has the values as measured
    orientation: str | None = SAMPLES_AS_COLUMNS
    remedy: str = ""  # set if the file cannot be read: the cause, and what to do

    # The first that the header has applies; if it has none, rows are numbered.
    id_columns: tuple[str, ...] = ()
    # If set, duplicate IDs get this column's cell as a suffix, or else the row number.
    disambiguator: str | None = None
    # The first that matches any heading applies. Its group is the sample ID.
    value_columns: tuple[str, ...] = ()
    # An ID is a total, and not a sample, if it also occurs after several of these prefixes.
    channels: tuple[str, ...] = ()
    # Without `value_columns`: what to strip from a heading, and which columns are not samples.
    affixes: str | None = None
    annotations: str | None = None
    last_annotation: str | None = None
    total_column: str | None = None  # the next columns are subtotals while they never exceed it
    statistic_marker: str | None = None  # a cell above the heading of a column of statistics
    sample_id_rows: tuple[str, ...] = ()  # the key of the row above the header that has the IDs
    block_title: str | None = None  # a title above the header that spans the value columns

    unassigned_ids: str | None = None  # rows that are not features, besides the usual ones
    flag_columns: str | None = None  # columns that flag the rows that are not features


GENERIC_LAYOUT = Layout(program="", orientation=None)

LAYOUTS = (
    Layout(
        program="MetaPhlAn",
        corner="#?clade_name",
        headings=("relative_abundance",),
        remedy=f"{_MERGE_REMEDY} merge_metaphlan_tables.py.",
    ),
    Layout(
        program="MetaPhlAn",
        corner="#?clade_name",
        annotations="ncbi_tax_id|clade_taxid",
        affixes=r"[._](metaphlan\d?_bugs_list|(taxonomic_|metaphlan\d?_)?profile)$|^profiled_",
    ),
    Layout(
        program="HUMAnN",
        corner="# ?(gene family|pathway|reaction).*",
        affixes=r"_(abundance|coverage)(-(rpks?|cpm|relab))*$",
    ),
    Layout(
        program="mOTUs",
        corner="#(consensus_taxonomy|motu)",
        annotations="consensus_taxonomy|ncbi_tax_id",
        unassigned_ids="-1",
    ),
    Layout(program="mOTUs", corner="motu", headings=("taxonomy",), annotations="taxonomy"),
    Layout(
        program="Bracken",
        headings=("taxonomy_lvl", "new_est_reads"),
        remedy=f"{_MERGE_REMEDY} combine_bracken_outputs.py.",
    ),
    Layout(
        program="Bracken",
        headings=("name", "taxonomy_id", "taxonomy_lvl"),
        id_columns=("name",),
        disambiguator="taxonomy_id",
        value_columns=(r"(.+?)(?:[._]bracken(?:\.\w+)?)?_num",),
        annotations="taxonomy_id|taxonomy_lvl",
    ),
    Layout(
        program="mothur",
        headings=("label", "group", "num(otus|asvs|phylos)"),
        orientation=SAMPLES_AS_ROWS,
        id_columns=("group",),
        last_annotation="num(otus|asvs|phylos)",
    ),
    Layout(
        program="QIIME 2's taxa barplot",
        corner="index",
        headings=("([kd]|D_0)__.*",),
        orientation=SAMPLES_AS_ROWS,
        value_columns=("((?:[kd]__|D_0__|Unassigned).*)",),
    ),
    Layout(
        program="PICRUSt2",
        headings=("function|pathway", "sequence|taxon"),
        corner="function|pathway|sample",
        remedy="It is stratified by sequence. Give the file with 'unstrat' in its name.",
    ),
    Layout(program="PICRUSt2", corner="function"),
    Layout(
        program="CONCOCT", headings=("cov_mean_sample_.+",), value_columns=("cov_mean_sample_(.+)",)
    ),
    Layout(
        program="featureCounts",
        headings=("geneid", "chr", "start", "end", "strand", "length"),
        id_columns=("geneid",),
        last_annotation="length",
        affixes=rf"{_DIRECTORY_PREFIX}|([._]?aligned(\.sortedbycoord)?\.out|[._]sorted)?\.[bs]am$",
    ),
    Layout(
        program="XCMS",
        headings=("mzmin", "mzmax", "rtmin", "rtmax", "npeaks"),
        id_columns=("name|feature.*|row id", "|x|row.names"),
        last_annotation="npeaks",
        total_column="npeaks",
        annotations=f"peakidx|ms_level|metlin|isotopes|adduct|pcgroup|{_ION_IDENTITY}",
        affixes=_RAW_FILE_SUFFIX,
    ),
    Layout(
        program="MZmine",
        headings=("row id|row m/z",),
        id_columns=("row id",),
        value_columns=tuple(
            rf"(.+?)(?:\.(?:mzml|mzxml|cdf|raw|d))?(?: filtered)? peak {measure}"
            for measure in ("area", "height")
        ),
        annotations=_ION_IDENTITY,
    ),
    Layout(
        program="MZmine",
        headings=("id", "datafile:.+"),
        id_columns=("id",),
        value_columns=tuple(
            rf"datafile:(.+?)(?:\.(?:mzml|mzxml|cdf|raw|d))?:{measure}"
            for measure in ("area", "height")
        ),
    ),
    Layout(
        program="MS-DIAL",
        headings=("alignment id", r"average rt ?\(min\)"),
        id_columns=("alignment id",),
        last_annotation="(ms/ms|ei) spectrum",
        statistic_marker="average|stdev",
    ),
    Layout(
        program="Metabolon",
        sheet="origscale",
        headings=("biochemical( name)?|metabolite.id", "comp.id"),
        id_columns=("biochemical( name)?", "metabolite.id"),
        disambiguator="comp.id",
        sample_id_rows=("client.identifier", "sample.name", "parent.sample.(id|name)", "sample.id"),
    ),
    Layout(
        program="MetaboLights",
        headings=(
            "(database_)?identifier",
            "metabolite_identification|smallmolecule_abundance_sub",
        ),
        id_columns=("metabolite_identification", "description"),
        disambiguator="mass_to_charge",
        last_annotation="smallmolecule_abundance_(std_error_|stdev_)?sub",
    ),
    Layout(
        program="Metabolomics Workbench",
        section=(r"(MS_METABOLITE|NMR_METABOLITE|NMR_BINNED)_DATA_START", r"\w+_DATA_END"),
        corner=r"samples|bin range\(ppm\)",
    ),
    Layout(
        program="MaxQuant",
        headings=("protein ids", "(lfq |reporter )?intensity .+"),
        id_columns=("protein ids",),
        value_columns=(
            "lfq intensity (.+)",
            # Beside these, a channel without an experiment is its total over the experiments.
            r"reporter intensity corrected (\d+ .+)",
            "reporter intensity corrected (.+)",
            "intensity (?![lmh]$)(.+)",
        ),
        channels=("L", "M", "H"),
        flag_columns="reverse|(potential )?contaminant|only identified by site",
        unassigned_ids="REV__.*",
    ),
    Layout(
        program="DIA-NN",
        headings=("run", r"protein\.group", r"precursor\.id"),
        remedy="It has a row for each run and precursor. Give report.pg_matrix.tsv.",
    ),
    Layout(
        program="DIA-NN",
        corner=r"protein\.group",
        id_columns=(r"precursor\.id", r"protein\.group"),
        annotations=r"(protein|first|n|precursor)\..*|genes|proteotypic|\w+\.sequence",
        affixes=f"{_DIRECTORY_PREFIX}|{_RAW_FILE_SUFFIX}",
    ),
    Layout(
        program="FragPipe",
        headings=("protein id", "entry name", ".+ intensity"),
        id_columns=("protein",),
        disambiguator="protein group",
        value_columns=(
            "(.+) maxlfq intensity",
            "(.+) razor intensity",
            "(.+?)(?<!unique)(?<!total) intensity",
        ),
        unassigned_ids="(contam|rev)_.*",
    ),
    Layout(
        program="Proteome Discoverer",
        headings=("accession", "abundances?:? .+"),
        id_columns=("accession",),
        disambiguator="proteins unique sequence id",
        value_columns=(r"abundance:? (F\d+.*)",),
        flag_columns="contaminant",
    ),
    Layout(
        program="Compound Discoverer",
        headings=(r"rt \[min\]", "area: .+"),
        id_columns=("name",),
        disambiguator=r"calc\. mw|molecular weight",
        value_columns=(r"area: (.+?)(?:\.raw)?(?: \(F\d+\))?",),
    ),
    Layout(
        program="Spectronaut",
        headings=(r"r\.filename",),
        remedy="It has a row for each run and protein. Export a pivot report.",
    ),
    Layout(
        program="AlphaPept",
        corner="",
        headings=(".+_lfq",),
        value_columns=("(.+)_lfq",),
        unassigned_ids="REV__.*",
    ),
    Layout(
        program="Skyline",
        headings=("precursor.mz", "replicate(.name)?"),
        remedy="It has a row for each run and molecule. Export it with 'Pivot Replicate Name'.",
    ),
    Layout(
        program="Skyline",
        headings=(r"precursor.mz", r".+[. ]area"),
        id_columns=("peptide|molecule( name)?",),
        disambiguator=r"fragment.ion",
        value_columns=(r"(.+?)[. ](?:total[. ])?area",),
    ),
    Layout(
        program="Progenesis QI",
        corner="compound",
        headings=("max fold change",),
        block_title="normali[sz]ed abundance",
    ),
    Layout(
        program="asari",
        headings=("id_number", "parent_masstrack_id", "detection_counts"),
        last_annotation="detection_counts",
    ),
    Layout(
        program="MetaboScape",
        headings=("feature_id", "pepmass", "maxintensity"),
        last_annotation="maxintensity",
    ),
    Layout(
        program="El-MAVEN",
        headings=("metagroupid", "groupid", "medmz", "parent"),
        id_columns=("groupid",),
        last_annotation="parent",
    ),
    Layout(program="LEfSe", corner="(subject|sample)[ _]?(id|name)?|id", is_below_class_row=True),
)
