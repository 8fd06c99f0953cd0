"""A usage example for every action. The tests run them through each interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import pandas as pd
from qiime2 import Artifact, Metadata, ResultCollection

from .. import example_data
from ..communities.api import vsp
from ..downstream.differential_abundance import feature_tests
from ..downstream.prediction.api import predict_outcome
from ..ordination.api import joint_rpca, select_rank
from ..ordination.results.bootstrap import fit_resamples
from ..simulate import convert_to_biom
from ..tables.prepare import prepare_tables
from .outputs import convert_to_metadata


class Input(NamedTuple):
    """A reference to a key of ARTIFACTS, COLLECTIONS or METADATA, which is also its file name."""

    name: str


class HasLine(NamedTuple):
    """An assertion that the file `path` of `output` (its member `key`) matches `expression`."""

    output: str
    path: str
    expression: str
    key: str | None = None


class HasType(NamedTuple):
    """An assertion that `output` has `semantic_type`."""

    output: str
    semantic_type: str


@dataclass
class UsageExample:
    """A call of `action` with `arguments`. --help shows it under `title`."""

    action: str
    title: str
    arguments: dict[str, Any]
    assertions: tuple[HasLine | HasType, ...]

    def __call__(self, use: Any) -> None:
        """Run or render the example with the usage driver `use`."""
        action = use.UsageAction("jointrpca", self.action)
        inputs = {name: _init_variables(use, value) for name, value in self.arguments.items()}
        output_names = {name: name for name in action.get_action().signature.outputs}
        results = use.action(
            action, use.UsageInputs(**inputs), use.UsageOutputNames(**output_names)
        )
        for assertion in self.assertions:
            output = getattr(results, assertion.output)
            if isinstance(assertion, HasType):
                output.assert_output_type(assertion.semantic_type)
            else:
                output.assert_has_line_matching(assertion.path, assertion.expression, assertion.key)


def _init_variables(use: Any, argument: Any) -> Any:
    """Replace each Input in `argument` by a usage variable of `use`."""
    if isinstance(argument, list):
        return [_init_variables(use, member) for member in argument]
    if not isinstance(argument, Input):
        return argument
    name = argument.name
    if name in METADATA:
        return use.init_metadata(name, METADATA[name])
    if name in COLLECTIONS:
        return use.init_artifact_collection(name, COLLECTIONS[name])
    return use.init_artifact(name, ARTIFACTS[name])


# Inputs are computed only when an example runs.
_get_cohort = cache(lambda: example_data.cohort(n_subjects=16))
_get_second_cohort = cache(lambda: example_data.simulate_second_cohort(n_subjects=16))
_get_survey = cache(lambda: example_data.simulate_survey(n_samples=60, n_features=200))
_get_model = cache(lambda: joint_rpca(_get_cohort().tables))


def _import_record(record: Any) -> Artifact:
    return Artifact.import_data(type(record).__name__, record)


def _import_counts(table: pd.DataFrame) -> Artifact:
    return Artifact.import_data("FeatureTable[Frequency]", convert_to_biom(table))


def _import_second_cohort() -> Artifact:
    """Import the second cohort's tables under the feature IDs of the first."""
    study = _get_second_cohort()
    tables = prepare_tables(study.tables, feature_metadata=study.taxonomy, group_by="accession")
    return _import_record(tables)


ARTIFACTS: dict[str, Callable[[], Artifact]] = {
    "microbes": lambda: _import_counts(_get_cohort().tables["microbes"]),
    "sites": lambda: _import_counts(_get_survey().tables["microbes"]),
    "fitted": lambda: _import_record(_get_model()),
    "communities": lambda: _import_record(vsp(_get_survey().tables["microbes"], 4, center=False)),
    "edges": lambda: _import_record(_get_model().feature_network(tables=_get_cohort().tables)),
    "predicted": lambda: _import_record(
        predict_outcome(_get_cohort().tables["microbes"], _get_cohort().metadata, "diagnosis")
    ),
    "tested": lambda: Artifact.import_data(
        "ImmutableMetadata",
        convert_to_metadata(
            feature_tests(_get_cohort().tables, _get_cohort().metadata, "diagnosis")
        ),
    ),
    "fold1": lambda: _import_record(select_rank(_get_cohort().tables, 4, n_folds=2, fold=1)),
    "fold2": lambda: _import_record(select_rank(_get_cohort().tables, 4, n_folds=2, fold=2)),
    "batch": lambda: _import_record(fit_resamples(_get_model(), _get_cohort().tables, 10)),
}
COLLECTIONS: dict[str, Callable[[], ResultCollection]] = {
    "omics": lambda: ResultCollection(
        {omic: _import_counts(table) for omic, table in _get_cohort().tables.items()}
    ),
    "one_omic": lambda: ResultCollection({"microbes": ARTIFACTS["microbes"]()}),
    "second_omics": lambda: ResultCollection({"second": _import_second_cohort()}),
    "cohorts": lambda: ResultCollection(
        {
            "first": _import_record(prepare_tables(_get_cohort().tables)),
            "second": _import_second_cohort(),
        }
    ),
    "runs": lambda: ResultCollection(
        {"ranks": _import_record(select_rank(_get_cohort().tables, 4))}
    ),
}
METADATA: dict[str, Callable[[], Metadata]] = {
    "cohort": lambda: Metadata(_get_cohort().metadata),
    "cohort_taxa": lambda: Metadata(_get_cohort().taxonomy),
    "second_cohort": lambda: Metadata(_get_second_cohort().metadata),
    "survey": lambda: Metadata(_get_survey().metadata),
    "survey_taxa": lambda: Metadata(_get_survey().taxonomy),
}

EXAMPLES: dict[str, UsageExample] = {}


def _add_example(
    action: str, title: str, /, *assertions: HasLine | HasType, **arguments: Any
) -> None:
    EXAMPLES[action] = UsageExample(action, title, arguments, assertions)


# Tables
_add_example(
    "prepare_tables",
    "name_and_filter",
    HasLine("prepared_tables", "header.json", '"name": "taxa"'),
    tables=Input("one_omic"),
    name="taxa",
    min_feature_frequency=10.0,
)
_add_example(
    "stack_tables",
    "two_cohorts",
    HasLine("stacked_tables", "tables.0.sample_ids.json", "s48.*patient-01"),
    tables=Input("cohorts"),
)
_add_example(
    "extract_table",
    "one_of_three",
    HasType("table", "FeatureTable[Frequency]"),
    tables=Input("omics"),
    name="proteins",
)
_add_example(
    "apply_transforms",
    "rclr_values",
    HasLine("transformed_tables", "header.json", '"transform": "none"'),
    tables=Input("one_omic"),
)

# Ordination
_add_example(
    "joint_rpca",
    "three_omics",
    HasLine("biplot", "ordination.txt", r"Site\s48\s3"),
    HasLine("model", "header.json", '"converged": true'),
    tables=Input("omics"),
)
_add_example(
    "rpca",
    "one_omic",
    HasType("distance_matrix", "DistanceMatrix"),
    table=Input("microbes"),
    n_components=2,
)
_add_example(
    "fit",
    "adjusted_fit",
    HasLine("model", "header.json", '"kind": "time"'),
    tables=Input("omics"),
    sample_metadata=Input("cohort"),
    time_column="week",
)
_add_example(
    "transform",
    "new_samples",
    HasLine("diagnostics", "metadata.tsv", "microbes coverage"),
    model=Input("fitted"),
    tables=Input("one_omic"),
)

# Cross-validation
_add_example(
    "cross_validate",
    "one_fold",
    HasLine("cross_validation_error", "errors.tsv", r"\s4\s2\smicrobes"),
    tables=Input("omics"),
    max_components=4,
    fold=2,
)
_add_example(
    "merge_cross_validation",
    "two_folds",
    HasLine("cross_validation_error", "errors.tsv", r"\s4\s2\smicrobes"),
    folds=[Input("fold1"), Input("fold2")],
)
_add_example(
    "select_rank",
    "folds_by_subject",
    HasLine("visualization", "index.html", "suggests rank 3"),
    tables=Input("omics"),
    max_components=5,
    n_folds=3,
    sample_metadata=Input("cohort"),
    group_column="subject",
)

# Interpretation
_add_example(
    "feature_loadings",
    "defaults",
    HasLine("loadings", "metadata.tsv", "PC1 standard error"),
    model=Input("fitted"),
)
_add_example(
    "sample_scores",
    "defaults",
    HasLine("scores", "metadata.tsv", "microbes agreement"),
    model=Input("fitted"),
)
_add_example(
    "split_biplot",
    "defaults",
    HasLine("biplots", "ordination.txt", r"Site\s42\s3", key="proteins"),
    model=Input("fitted"),
)
_add_example(
    "feature_network",
    "tested_network",
    HasLine("network", "network.graphml", '<edge source=.*<data key="q">'),
    model=Input("fitted"),
    tables=Input("omics"),
)
_add_example(
    "denoise",
    "defaults",
    HasLine("denoised_tables", "header.json", '"transform": "none"'),
    model=Input("fitted"),
)
_add_example(
    "rotate",
    "defaults",
    HasLine("rotated_model", "header.json", '"kind": "VSPModel"'),
    model=Input("fitted"),
)
_add_example(
    "feature_covariance",
    "microbes_by_metabolites",
    HasLine("covariance", "metadata.tsv", "metabolites-150"),
    model=Input("fitted"),
    row_omic="microbes",
    column_omic="metabolites",
)
_add_example(
    "log_ratios",
    "signature",
    HasLine("log_ratios", "metadata.tsv", "microbes PC1 log-ratio"),
    model=Input("fitted"),
    tables=Input("omics"),
    n_features=5,
)

# The bootstrap
_add_example(
    "resample",
    "one_batch",
    HasType("resamples", "JointRPCAResamples"),
    model=Input("fitted"),
    tables=Input("omics"),
    n_resamples=5,
)
_add_example(
    "merge_resamples",
    "merged_batch",
    HasLine("bootstrapped_model", "header.json", "uncertainty.errors.npy"),
    model=Input("fitted"),
    tables=Input("omics"),
    resamples=[Input("batch")],
)
_add_example(
    "bootstrap",
    "resampled_subjects",
    HasLine("bootstrapped_model", "header.json", "uncertainty.errors.npy"),
    model=Input("fitted"),
    tables=Input("omics"),
    n_resamples=20,
    sample_metadata=Input("cohort"),
    group_column="subject",
)

# Vintage Sparse PCA
_add_example(
    "vsp",
    "four_habitats",
    HasLine("clusters", "metadata.tsv", r"site-01\sF"),
    table=Input("sites"),
    n_components=4,
    center=False,
)
_add_example(
    "vsp_transform",
    "new_sites",
    HasLine("factors", "metadata.tsv", r"F4\scommunity"),
    model=Input("communities"),
    table=Input("sites"),
)
_add_example(
    "vsp_best_features",
    "habitat_labels",
    HasLine("labels", "metadata.tsv", r"habitat\s1\sriver"),
    model=Input("communities"),
    sample_metadata=Input("survey"),
    taxonomy=Input("survey_taxa"),
)
_add_example(
    "vsp_topics",
    "habitat_topics",
    HasLine("composition", "metadata.tsv", "habitat: river"),
    model=Input("communities"),
    table=Input("sites"),
    sample_metadata=Input("survey"),
)

# Reports
_add_example(
    "summarize",
    "cohort_report",
    HasLine("visualization", "index.html", "goes with diagnosis"),
    model=Input("fitted"),
    sample_metadata=Input("cohort"),
    subject_column="subject",
)
_add_example(
    "plot_cv",
    "error_curves",
    HasLine("visualization", "index.html", "suggests rank 3"),
    cross_validation_error=Input("runs"),
)
_add_example(
    "plot_network",
    "network_report",
    HasLine("visualization", "index.html", "between omics"),
    network=Input("edges"),
)
_add_example(
    "replicate",
    "other_cohort",
    HasLine("visualization", "index.html", "the new one confirms [1-9]"),
    model=Input("fitted"),
    tables=Input("second_omics"),
    sample_metadata=Input("second_cohort"),
    column="diagnosis",
    model_metadata=Input("cohort"),
)
for _action in ("plot_mixing_matrix", "summarize_vsp"):
    _add_example(
        _action,
        "labelled",
        HasLine("visualization", "index.html", "is on its diagonal"),
        model=Input("communities"),
        sample_metadata=Input("survey"),
        feature_metadata=Input("survey_taxa"),
    )

# Downstream analyses
for _action in ("compute_prediction", "predict_outcome"):
    _add_example(
        _action,
        "diagnosis",
        HasLine("prediction", "header.json", "AUC"),
        tables=Input("one_omic"),
        sample_metadata=Input("cohort"),
        outcome_column="diagnosis",
    )
for _action in ("compute_feature_tests", "feature_tests"):
    _add_example(
        _action,
        "diagnosis",
        HasLine("tests", "metadata.tsv", "disease vs control"),
        tables=Input("one_omic"),
        sample_metadata=Input("cohort"),
        column="diagnosis",
    )
_add_example(
    "plot_prediction",
    "prediction_report",
    HasLine("visualization", "index.html", "The omics predict"),
    prediction=Input("predicted"),
)
_add_example(
    "plot_feature_tests",
    "features_report",
    HasLine("visualization", "index.html", "higher and"),
    tests=Input("tested"),
)
_add_example(
    "plot_trajectories",
    "weeks_by_diagnosis",
    HasLine("visualization", "index.html", "Changes with .week.: .*PC2"),
    model=Input("fitted"),
    sample_metadata=Input("cohort"),
    time_column="week",
    group_column="diagnosis",
)

# Whole analyses
_add_example(
    "analyze",
    "whole_cohort",
    HasLine("report", "index.html", "goes with diagnosis"),
    tables=Input("omics"),
    sample_metadata=Input("cohort"),
    feature_metadata=Input("cohort_taxa"),
    subject_column="subject",
)
_add_example(
    "analyze_vsp",
    "whole_survey",
    HasLine("report", "index.html", "Named by labels that most of their samples have"),
    table=Input("sites"),
    sample_metadata=Input("survey"),
)
