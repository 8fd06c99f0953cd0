"""The help text of every parameter, shared by the actions and the Python API's docstrings."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import TypeVar

Function = TypeVar("Function", bound=Callable)

HELP = {
    "sample_metadata": "Metadata of the samples.",
    "feature_metadata": "Taxonomy or other annotations of the features.",
    "name_column": "The annotation that names the features; a taxonomy or a name unless set.",
    "threads": "How many threads to use; 0 is every core. The result does not depend on it.",
    "random_seed": "The seed of every random choice of the analysis, such as folds, permutations "
    "and resamples. A model's later tests use its seed.",
    # Filters
    "min_sample_count": "Keep samples whose total in a table is above this.",
    "min_feature_count": "Keep features whose total is above this.",
    "min_feature_frequency": (
        "Keep features that are present in more than this percentage of samples."
    ),
    # Tables
    "name": "The name of the table. With several tables, the one to prepare.",
    "transform": (
        "'rclr' (the default) for sparse counts or proportions, whose zeros stay zeros; 'clr' adds "
        "a pseudocount instead; 'log' for absolute amounts; 'standardize' or 'none' for signed "
        "values, whose zeros are observed. Stating one keeps a pseudocount or an imputed floor "
        "that is in the table, which is otherwise treated as not detected."
    ),
    "where": (
        "Keep only the samples whose metadata satisfy this SQLite WHERE clause, such as "
        "[site]='gut'."
    ),
    "group_by": (
        "Sum the features by a taxonomic rank, such as 'genus' or 'species', or by an annotation "
        "column, such as one of HMDB IDs. Features that have none are left out and listed."
    ),
    "blanks_as_zeros": "Write 0 for a missing value, which a feature table cannot hold.",
    "pseudocount": "Added before the clr transform; 1 unless set.",
    "weight": "How much the table's entries count in the fit; 1 unless set.",
    # Joint-RPCA
    "n_components": (
        "The number of axes. 'auto' takes those, up to 10, that stand above permuted tables."
    ),
    "min_components": "The fewest axes that 'auto' keeps, if the data allow them.",
    "max_iterations": (
        "For 'als', the most iterations before giving up (1000); for 'optspace', exactly how "
        "many to run (5)."
    ),
    "tolerance": (
        "'als' stops when no axis moves by more than this in an iteration, scaled by its sampling "
        "error. The default leaves an axis well within that error."
    ),
    "n_test_samples": (
        "How many samples to hold out for the error curve if there is no train-test column: 10, "
        "or a quarter of a small study. The model is then finished on all samples."
    ),
    "train_test_column": (
        "A metadata column of 'train' and 'test'. Test samples take no part in training: a fit "
        "only projects them, and the choice of a rank leaves them out."
    ),
    "solver": (
        "'als' fits the model to convergence. 'optspace' is the published procedure, for "
        "reproducing gemelli."
    ),
    "zeros": (
        "'censored', the default: a zero is a value below its sample's detection limit, which "
        "uses presence and withstands uneven depth. 'missing': a zero says nothing, as in the "
        "published model. solver='optspace' and use_presence imply 'missing'."
    ),
    "weighting": (
        "'entries': every observed value counts the same. 'noise': each omic has its own noise "
        "variance, for tables in different units. 'equal': each omic counts the same. "
        "'balanced': halfway from 'noise' to 'equal', so that no wide or tiny omic takes over."
    ),
    "covariates": (
        "Metadata columns, numeric or categorical, to adjust for. The axes show what remains. "
        "Samples without a value are left out."
    ),
    "adjust_for_depth": "Also adjust for the logarithm of each count table's depth.",
    "subject_column": (
        "The metadata column that tells which samples share a subject. Hold-outs, resamples and "
        "tests then keep subjects whole."
    ),
    "find_subjects": (
        "Unless subject_column is set, take the subjects from a column that is named for them, "
        "such as host_subject_id, or whose many groups have samples that are far more alike than "
        "chance. A test also keeps whole any cages or batches in which its column is constant."
    ),
    "numeric_columns": (
        "Metadata columns that are quantities. Otherwise, up to 12 repeated whole numbers or dates "
        "are taken as the codes of groups."
    ),
    "time_column": "A metadata column of numbers or dates, over which a smooth trend is taken out.",
    "ordinate": (
        "'between-subjects' gives all samples of a subject one place; 'within-subjects' first "
        "removes each subject's mean. Both need subject_column."
    ),
    "use_presence": "Use which features a sparse table detects as further evidence.",
    "whiten": "Scale every axis to unit length, as gemelli does.",
    # Cross-validation and the bootstrap
    "max_components": "The highest rank to try: 8 unless set, or fewer in a small study.",
    "n_folds": "The number of folds.",
    "n_repeats": "How many times to draw the folds.",
    "fold": "Run only this fold, from 1 to folds times repeats.",
    "group_column": "A metadata column whose groups are kept whole; the subjects' unless set.",
    "n_resamples": "The number of resamples.",
    "first": "The number of the first resample, which with the seed decides its draw.",
    "n_batches": "The number of jobs into which the resamples are split.",
    # Replication and downstream analyses
    "column": "The metadata column to test: groups or numbers.",
    "reference": (
        "The group that the others are compared with. Unless set, one that is named like a "
        "control, or else the first."
    ),
    "interaction_column": (
        "Test whether the effect of column differs by this column, such as visit by treatment."
    ),
    "order": "The column's groups as stages, from first to last. The test is then of a trend.",
    "outcome_column": "The metadata column to predict: classes or numbers.",
    "n_permutations": "How many permutations give P.",
    "signature_size": "How many features the signature has.",
    "model_metadata": "Metadata of the model's own samples, if sample_metadata lacks them.",
    # Interpretation
    "n_features": (
        "How many features to take from each end of an axis. By default, the smallest count from "
        "10 on that gives 90% of the model's training samples a finite ratio."
    ),
    "measure": (
        "'correlation' includes each feature's residual variance. 'covariance' is the published "
        "W W'. 'cosine' is what gemelli calls correlation."
    ),
    "threshold": (
        "The least absolute weight of an edge. Unless set: 0.15 with tables; without, 0.5 for "
        "correlation, 0.9 for cosine and 0 for covariance."
    ),
    "max_neighbors": "How many partners each feature may choose in each omic.",
    "scope": "Keep all edges, those across omics, or those within them.",
    "min_samples": (
        "A feature seen in fewer samples than this, or than half of a small study, gets no edge."
    ),
    "row_omic": "The omic whose features are the rows.",
    "column_omic": "The omic whose features are the columns; the rows' unless set.",
    "features": (
        "Use only the features with these IDs. One that several omics have matches in each; "
        "write omic:ID for one of them."
    ),
    "omics": "The omics to complete; all unless set.",
    "remove_covariates": "Leave out the fitted effects of covariates and time.",
    # Vintage Sparse PCA
    "normalize_depth": (
        "Bring every sample to one depth, so that depth makes no factor. It gives the average of "
        "all rarefactions, and drops no sample. A table with negative values stays as it is."
    ),
    "center": (
        "Subtract row and column means. One community then becomes the baseline of the others, "
        "and has no factor. Unless set, it is on only with recenter."
    ),
    "degree_normalize": "Divide by the square roots of the regularised degrees.",
    "renormalize": "Undo the degree normalisation on the factors.",
    "recenter": "Add the means back to the factors.",
    "tau_row": "Added to the features' degrees; their mean unless set.",
    "tau_col": "Added to the samples' degrees; their mean unless set.",
    "kaiser_normalize_u": "Give all features equal say in finding their rotation.",
    "kaiser_normalize_v": "Give all samples equal say in finding their rotation.",
    "diagnose": (
        "Also compare the spectrum with permuted tables, and localisation across taus, for "
        "summarize-vsp. This takes about 15 times as long."
    ),
    "columns": "The metadata columns to take labels from; all categorical unless set.",
    "taxonomy": "The taxonomy of the features, to take labels from.",
    "taxonomic_rank": "The rank at which taxa become labels.",
    "n_best": "The most labels per factor and source.",
    "sample_weighting": (
        "What a topic over the samples sums: 'members', the reads of the community's features; "
        "'loadings', all reads times their loadings, as in the VSP paper, which one abundant "
        "feature of another community can dominate."
    ),
}
# Overrides of HELP, for analyses in which a parameter has another meaning.
VSP_HELP = {
    "n_components": (
        "The number of factors. 'auto' takes those, up to 30, that stand above permuted tables."
    ),
    "transform": "Applied to every value first.",
}
TRAJECTORY_HELP = {
    "time_column": "A metadata column of numbers or dates. Visits may be irregular.",
    "group_column": "A metadata column of up to eight groups, whose courses are compared.",
}
FEATURE_TEST_HELP = {
    "covariates": "Metadata columns, numeric or categorical, to adjust for.",
    "min_samples": (
        "A feature seen in fewer samples than this, or than a quarter of a small study, is not "
        "tested."
    ),
}
OUTCOME_HELP = {
    "covariates": "Metadata columns that get a model of their own, and one with the omics.",
    "train_test_column": (
        "A metadata column of 'train' and 'test'. Only the test samples are predicted, without "
        "folds; they need no outcome."
    ),
}
ALIGN_TO_HELP = "An earlier model, whose order and signs the axes take."

PARAMETERS_HEADING = "Parameters\n----------\n"
PLACEHOLDER = "{shared}"
ANNOTATION_REPLACEMENTS = {
    " | None": "",
    " | ": " or ",
    "pd.": "",
    "Sequence[str]": "list of str",
    "Transform": "str",
}
# Complete entries for the parameters whose types differ between Python and the actions.
PYTHON_ENTRIES = {
    "tables": (
        "tables : dict, list, MultiOmicTables or one table\n"
        "    BIOM tables, DataFrames with samples as rows, AnnData, a MuData, or what\n"
        "    `read_tables` and `prepare_tables` return. The keys of a dict name the omics."
    ),
    "table": (
        "table : biom.Table, DataFrame, AnnData or MultiOmicTables\n"
        "    One table. In a DataFrame, samples are rows."
    ),
    "align_to": f"align_to : JointRPCAModel, optional\n    {ALIGN_TO_HELP}",
}


def document_parameters(help_texts: Mapping[str, str] = HELP) -> Callable[[Function], Function]:
    """Return a decorator that documents a function's undocumented parameters from `help_texts`.

    The docstring's Parameters section must end in ``{shared}``. The function's module must
    postpone its annotations, which also keeps the output of `help` readable.
    """

    def complete_docstring(function: Function) -> Function:
        if function.__doc__ is None:  # under python -OO
            return function
        head, body = inspect.cleandoc(function.__doc__).split(PARAMETERS_HEADING)
        documented, tail = body.split(PLACEHOLDER)
        overrides = PYTHON_ENTRIES | {
            entry.split()[0]: entry for entry in re.findall(r"\w.*(?:\n +.*)*", documented)
        }
        entries = [
            overrides.get(name) or _format_entry(parameter, help_texts[name])
            for name, parameter in inspect.signature(function).parameters.items()
            if name != "self"
        ]
        function.__doc__ = head + PARAMETERS_HEADING + "\n".join(entries) + tail
        return function

    return complete_docstring


def _format_entry(parameter: inspect.Parameter, help_text: str) -> str:
    heading = f"{parameter.name} : {parameter.annotation}"
    for old, new in ANNOTATION_REPLACEMENTS.items():
        heading = heading.replace(old, new)
    if parameter.default is None:
        heading += ", optional"
    elif parameter.default is not parameter.empty:
        heading += f", default {parameter.default!r}"
    return heading + "\n" + textwrap.indent(textwrap.fill(help_text, 84), "    ")
