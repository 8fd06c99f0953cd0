"""Every action as a job: its plain Python call, and its QIIME 2 inputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import biom
import pandas as pd
from qiime2 import Artifact, Metadata

import q2_jointrpca as jr
from evaluation import studies
from evaluation.simulate_large_tables import simulate_large_study
from q2_jointrpca import report
from q2_jointrpca.ordination.results.bootstrap import fit_resamples, merge_resamples

Job = tuple[Callable[[], object] | None, dict]


def _load_real_study(name: str, column: str) -> tuple[studies.Study, pd.DataFrame]:
    return studies.load_tables(name), studies.load_metadata(name)[[column]]


def _simulate_tall_study() -> tuple[studies.Study, pd.DataFrame]:
    tables = simulate_large_study(4000, 2000, 0.1, n_omics=2, seed=1)
    samples = pd.Index(tables["omic0"].ids(), name="id")
    return tables, pd.DataFrame({"group": list("abcd") * 1000}, samples)


INPUTS = {
    "small": partial(_load_real_study, "ihmp-last", "ibd"),
    "wide": partial(_load_real_study, "qiita-10333", "village"),
    "tall": _simulate_tall_study,
}


def _import_table(table: biom.Table) -> Artifact:
    return Artifact.import_data("FeatureTable[Frequency]", table)


def _import_result(result: object) -> Artifact:
    """Import `result` as the semantic type that has the name of its class."""
    return Artifact.import_data(type(result).__name__, result)


def build_jobs(size: str, output_directory: Path) -> dict[str, Job]:
    """Return the job of each action on `INPUTS[size]`. Reports go to `output_directory`."""
    study, metadata = INPUTS[size]()
    # On the command line, a key must be a Python identifier.
    tables = {f"omic{index}": table for index, table in enumerate(study.values())}
    table = max(tables.values(), key=lambda table: table.shape[0])
    model = jr.joint_rpca(tables)
    vsp_model = jr.vsp(table, 10)
    network = model.feature_network(tables=tables)
    cross_validation = model.cross_validation
    resamples = fit_resamples(model, tables, 10)
    top_features = list(model.prevalence.nlargest(300).index)
    smallest_omic = model.feature_omics.value_counts().idxmin()
    (column,) = metadata.columns
    shuffled = metadata.sample(frac=1, random_state=0)
    halves = [jr.prepare_tables(tables, sample_metadata=shuffled[start::2]) for start in (0, 1)]
    half_model = jr.fit(halves[0])
    time_metadata = metadata.assign(day=shuffled.index.get_indexer(metadata.index) % 30)

    table_artifacts = {name: _import_table(omic_table) for name, omic_table in tables.items()}
    table_artifact = _import_table(table)
    model_artifact = _import_result(model)
    vsp_artifact = _import_result(vsp_model)
    network_artifact = _import_result(network)
    cv_artifact = _import_result(cross_validation)
    resamples_artifact = _import_result(resamples)
    feature_selection = Metadata(pd.DataFrame(index=pd.Index(top_features, name="id")))
    metadata_inputs = {"sample_metadata": Metadata(metadata)}
    model_inputs = {"model": model_artifact, "tables": table_artifacts}
    rank_inputs = {"tables": table_artifacts, "max_components": 3}
    return {
        # This reads and writes a few rows, so it measures QIIME 2's overhead.
        "merge-cross-validation": (
            partial(cross_validation.merge, [cross_validation]),
            {"folds": [cv_artifact]},
        ),
        "prepare-tables": (partial(jr.prepare_tables, tables), {"tables": table_artifacts}),
        "extract-table": (
            lambda: jr.prepare_tables(tables).to_biom("omic0"),
            {"tables": table_artifacts, "name": "omic0"},
        ),
        "apply-transforms": (
            partial(jr.apply_transforms, tables[smallest_omic]),
            {"tables": {smallest_omic: table_artifacts[smallest_omic]}},
        ),
        "stack-tables": (
            partial(jr.stack_tables, halves),
            {
                "tables": {
                    f"c{index}": Artifact.import_data("MultiOmicTables", half)
                    for index, half in enumerate(halves)
                }
            },
        ),
        "replicate": (
            lambda: report.plot_replication(
                half_model.replicate(tables, metadata, column), output_directory
            ),
            {
                "model": _import_result(half_model),
                "tables": table_artifacts,
                "column": column,
                **metadata_inputs,
            },
        ),
        "joint-rpca": (
            lambda: jr.joint_rpca(tables).distance_matrix(),
            {"tables": table_artifacts},
        ),
        "rpca": (lambda: jr.rpca(table).distance_matrix(), {"table": table_artifact}),
        "fit": (partial(jr.fit, tables), {"tables": table_artifacts}),
        "transform": (partial(model.project, tables), model_inputs),
        "select-rank": (partial(jr.select_rank, tables, 3), rank_inputs),
        "cross-validate": (partial(jr.select_rank, tables, 3, fold=2), rank_inputs | {"fold": 2}),
        "bootstrap": (partial(model.bootstrap, tables, 20), model_inputs | {"n_resamples": 20}),
        "resample": (partial(fit_resamples, model, tables, 10), model_inputs | {"n_resamples": 10}),
        "merge-resamples": (
            partial(merge_resamples, model, tables, [resamples]),
            model_inputs | {"resamples": [resamples_artifact]},
        ),
        "feature-tests": (
            lambda: report.plot_feature_tests(
                jr.feature_tests(tables, metadata, column), output_directory
            ),
            {"tables": table_artifacts, "column": column, **metadata_inputs},
        ),
        "predict-outcome": (
            lambda: report.plot_prediction(
                jr.predict_outcome(tables, metadata, column), output_directory
            ),
            {"tables": table_artifacts, "outcome_column": column, **metadata_inputs},
        ),
        "plot-trajectories": (
            partial(
                report.plot_trajectories, model, output_directory, time_metadata, "day", column
            ),
            {
                "model": model_artifact,
                "sample_metadata": Metadata(time_metadata),
                "time_column": "day",
                "group_column": column,
            },
        ),
        "feature-loadings": (model.feature_loadings, {"model": model_artifact}),
        "sample-scores": (model.agreement, {"model": model_artifact}),
        "split-biplot": (model.split_biplot, {"model": model_artifact}),
        "log-ratios": (partial(model.log_ratios, tables), model_inputs),
        "feature-network": (partial(model.feature_network, tables=tables), model_inputs),
        "feature-covariance": (
            partial(model.feature_covariance, top_features),
            {"model": model_artifact, "features": feature_selection},
        ),
        "denoise": (
            partial(model.denoise, [smallest_omic]),
            {"model": model_artifact, "omics": [smallest_omic]},
        ),
        "rotate": (model.rotate, {"model": model_artifact}),
        "vsp": (partial(jr.vsp, table, 10), {"table": table_artifact, "n_components": 10}),
        "vsp-transform": (
            partial(vsp_model.transform, table),
            {"model": vsp_artifact, "table": table_artifact},
        ),
        "vsp-best-features": (
            partial(vsp_model.best_features, metadata),
            {"model": vsp_artifact, **metadata_inputs},
        ),
        "vsp-topics": (
            partial(vsp_model.topics, table),
            {"model": vsp_artifact, "table": table_artifact},
        ),
        "summarize": (
            partial(report.summarize, model, output_directory, metadata),
            {"model": model_artifact, **metadata_inputs},
        ),
        "plot-cv": (
            partial(report.plot_cv, cross_validation, output_directory),
            {"cross_validation_error": {"a": cv_artifact}},
        ),
        "plot-network": (
            partial(report.plot_network, network, output_directory),
            {"network": network_artifact},
        ),
        "plot-mixing-matrix": (
            partial(report.plot_mixing_matrix, vsp_model, output_directory),
            {"model": vsp_artifact},
        ),
        "summarize-vsp": (
            partial(report.summarize_vsp, vsp_model, output_directory, metadata),
            {"model": vsp_artifact, **metadata_inputs},
        ),
        "analyze": (None, {"tables": table_artifacts, **metadata_inputs}),
        "analyze-vsp": (None, {"table": table_artifact, "n_components": 10, **metadata_inputs}),
    }
