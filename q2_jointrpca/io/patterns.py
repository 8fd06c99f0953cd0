"""Recognize kinds of headings and IDs by name, whichever program wrote them."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

# The number of leading IDs that are enough to classify an axis.
MAX_INSPECTED_IDS = 500

_compile_caseless = partial(re.compile, flags=re.IGNORECASE)

# Heading patterns apply through `match_heading`, which turns punctuation into spaces.
FEATURE_HEADING = _compile_caseless(
    r"(z?otu|asv|feature|clade|gene|gene family|transcript|pathway|protein|peptide|metabolite"
    r"|compound|lipid|taxon|taxonomy|genome|mag|contig)s? ?(id|name|symbol)?|taxa|row ?id"
)
# Programs also put these in the corner of a table whose samples are columns.
SAMPLE_HEADING = _compile_caseless(
    r"(sample|patient|subject|participant|specimen) ?(id|name)|patient|subject"
)
ROW_NUMBER_HEADING = _compile_caseless(r"|idx|index|no|nr|n|x|row|number|unnamed: 0|1")
# These columns may be numeric, so only their names distinguish them from samples.
ANNOTATION = _compile_caseless(
    r"(row |average |precursor |consensus ?|ncbi ?|clade |pubchem ?)?"
    r"(taxonomy|taxon|lineage|tax(on|onomy)? ?id|m ?/? ?z|ret(ention)? ?(time|index)"
    r"|(exact |monoisotopic |neutral |molecular )?(mass|weight)|charge|confidence"
    r"|(gene |sequence )?length|entrez ?(gene ?)?id"
    r"|completeness|contamination|strain heterogeneity)"
    r"( ?[(\[]?(min|minutes|s|sec|da|bp)[)\]]?)?"
    r"|(rt|ri|ccs) ?[(\[]?(min|minutes|sec)[)\]]?|(row|average|pubchem) ?(rt|ri|ccs|cid)"
)
# Annotations too, but also names of samples and of genes.
ABBREVIATION = _compile_caseless("rt|ri|ccs|cid")
# The heading that follows the IDs in tables for MetaboAnalyst and similar tools.
CLASS_LABEL = _compile_caseless("label|class|group|factors")
SAMPLE_METADATA = _compile_caseless(
    r"(host |sample |study |subject |patient )?"
    r"(age|sex|gender|bmi|height|batch|plate|run|(run|injection) order|order|day|week|month|year"
    r"|visit|time ?(point)?|dose|depth|ph|temperature|replicate|rep|cohort|site|diagnosis|disease"
    r"|status|treatment|condition|phenotype|outcome|arm|diet|label|factors|subject|patient|id"
    r"|latitude|longitude|reads|read count|total reads|library size|sequencing depth|dilution"
    r"|shannon|richness)( ?(\(.*\)|years|days|id|number))?"
)
# Words in a heading that mark a statistic of each feature.
STATISTIC = _compile_caseless(
    "ids?|index|number|num|no|rank|scores?|quality|probability|confidence|mz|rt|mass|mw|ppm|error"
    "|length|size|start|end|position|gc|charge|pi|peptides|psms|spectra|sequences|unique|coverage"
    "|mean|average|avg|median|min|max|sd|std(e?v)?|var|variance|cv|rsd|se|sum|totals?|fold|l?fc"
    "|ratio|log(fc)?|[pq](val|value|adj)?|fdr|value|stat|anova|percent|pct|prevalence|frequency"
    "|counts?|occurrence|detected|missing|width|snr|noise|completeness|contamination|identity"
    "|evalue|(mz|rt)(min|max|med)|npeaks"
)
# Words in a heading that distinguish the several columns of one sample.
MEASURE = _compile_caseless(
    "intensity|area|height|abundances?|counts?|reads|tpm|[fr]pkm|cpm|frac(tion)?|percent|coverage"
    "|lfq|ibaq|spectral|peptides|quantity|norm(ali[sz]ed)?|raw|scaled|mean|average|sd|stdev|cv"
    "|ratio|score|[pq]value|rt|mz"
)
# Samples that often lack the number which the others have.
CONTROL = _compile_caseless(
    r".*(blank|blk|qc|pool|control|ctrl|mock|neg|pos|ntc|water|zymo|input|undetermined|medi[au]).*"
    r"|wt|ko|nc|pc"
)
LINEAGE = re.compile(r"(?:sk|[kd]|D_0)__[^|;]*(?:[|;]|$)")
# Lineages, sequences, and accessions of a well-known kind.
FEATURE_ID = re.compile(
    rf"{LINEAGE.pattern}|[pcofgs]__|(?:Bacteria|Archaea|Eukaryota|Root)[|;]|.*\|[a-z]__|[ACGT]{{30}}"
    r"|(?i:z?otu|asv|esv|gene|feature|taxon|protein|metabolite|compound|mag|contig|mstrg)[_. -]?\d"
    r"|[0-9a-f]{32}$|K\d{5}|EC[:.]\d|ENS[A-Z]*[GTP]\d{6}|UniRef\d|(?:sp|tr)\|\w+\|"
    r"|.*PWY|HMDB\d|COG\d{4}|PF\d{5}|GO:\d|M\d+T\d+|\d{2,4}\.\d{4,6}(?:$|[_/@])"
    r"|FT\d{3}|[\d.]+_[\d.]+(?:m/z|n)$|(?:C18|C8|HILIC).?(?:neg|pos)_(?:Cluster|QI)"
    r"|(?:Bacteroides|Prevotella|\w+(?:bacter(?:ium)?|bacillus|coccus|monas|ella|idium))(?:$|[ _.])"
)
# Samples may be named for what they were fed, so these are weaker evidence.
COMPOUND = re.compile(r"(?i).*[a-z]{2}(ic[ _.]acid|ate|ine|ose)$")
# 'S1' does not match, since species are numbered the same way.
SAMPLE_ID = re.compile(
    r"(?i)(sample|[sed]r[rsx]|gsm|sam[ne]a?|patient|subject|donor|mouse|control|case)[ _.-]?\d"
    r"|.*\.(mzx?ml|cdf|raw|bam|fastq)$"
)


def match_heading(pattern: re.Pattern, heading: str) -> bool:
    return pattern.fullmatch(re.sub(r"[#_.\s-]+", " ", heading).strip()) is not None


def match_cell(pattern: str | None, cell: str) -> re.Match | None:
    """Match `pattern` against the whole of `cell`, ignoring case. None matches nothing."""
    return None if pattern is None else re.fullmatch(pattern, cell, re.IGNORECASE | re.DOTALL)


def find_indices(pattern: str | None, cells: Iterable[str]) -> list[int]:
    """Return the indices of the `cells` that match `pattern`, as in `match_cell`."""
    if pattern is None:
        return []
    match = re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
    return [index for index, cell in enumerate(cells) if match(cell)]


def extract_id(match: re.Match) -> str:
    """Return the last group of `match`, or the whole match if it has no group."""
    return match[match.lastindex or 0].strip()


def find_words(pattern: re.Pattern, heading: str) -> frozenset[str]:
    """Return the words of `heading` that match `pattern`, in lower case. 'medMz' has two words."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", heading)
    return frozenset(word.lower() for word in words if pattern.fullmatch(word))


def has_many_matches(pattern: re.Pattern, ids: Sequence[str]) -> bool:
    """Return whether over a third of the first `ids` start with `pattern`."""
    first_ids = ids[:MAX_INSPECTED_IDS]
    return 3 * sum(pattern.match(name) is not None for name in first_ids) > len(first_ids)
