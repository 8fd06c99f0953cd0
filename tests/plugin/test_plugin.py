import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

import biom
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import qiime2
from q2_types import feature_table
from qiime2 import Artifact, Metadata
from qiime2.plugin import ValidationError
from qiime2.sdk import PluginManager
from skbio import DistanceMatrix, OrdinationResults

import q2_jointrpca as jr
from q2_jointrpca import example_data, simulate
from q2_jointrpca._utils import limits
from q2_jointrpca.plugin import formats
from q2_jointrpca.plugin.workarounds import read_semantic_type
from q2_jointrpca.tables import ordination

from ..records import CLASSES, KINDS, build_records
from ..support import assert_frames_close
from .command_line import CLI_MATCHES_FRAMEWORK

COHORT = example_data.cohort(n_subjects=12)
RELEASED_ARTIFACTS = sorted(Path(__file__).parents[1].glob("format-*/*.qza"))
# parsl's default configuration looks up the host's external addresses.
LOOPBACK_CONFIG = Path(__file__).parents[2] / "scripts/parallel-local.toml"
# Slow imports that the plugin defers to the actions that need them.
LAZY_MODULES = ("altair", "bs4", "openpyxl", "sklearn")


def import_counts(frame):
    return Artifact.import_data("FeatureTable[Frequency]", simulate.convert_to_biom(frame))


@pytest.fixture(scope="module")
def tables():
    return {name: import_counts(table) for name, table in COHORT.tables.items()}


def test_the_qiime_command_fits_a_model(tables, tmp_path):
    """Start `qiime` as a new process, without the fork server."""
    tables["microbes"].save(str(tmp_path / "microbes.qza"))
    command = "qiime jointrpca fit --i-tables taxa:microbes.qza --p-n-components 2 --output-dir out"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    model = Artifact.load(tmp_path / "out/model.qza").view(jr.JointRPCAModel)
    assert model.omics == ["taxa"]
    assert_frames_close(
        model.scores, jr.fit({"taxa": COHORT.tables["microbes"]}, n_components=2).scores
    )


def test_joint_rpca_action_equals_the_python_api(actions, tables):
    results = actions.joint_rpca(tables)
    expected = jr.joint_rpca(COHORT.tables)
    for artifact in (results.biplot, results.model):
        biplot = artifact.view(OrdinationResults)
        assert_frames_close(biplot.samples.set_axis(expected.axis_names, axis=1), expected.scores)
        assert_frames_close(
            biplot.features.set_axis(expected.axis_names, axis=1), expected.loadings
        )
        np.testing.assert_allclose(biplot.proportion_explained, expected.proportion_explained)
    np.testing.assert_allclose(
        results.distance_matrix.view(DistanceMatrix).data, expected.distance_matrix().data
    )
    assert_frames_close(results.model.view(Metadata).to_dataframe(), expected.scores)
    assert "suggested_rank" in results.cross_validation_error.view(pd.DataFrame)
    assert "prediction_mean" in results.cross_validation_error.view(Metadata).columns
    network = actions.feature_network(results.model).network
    assert network.view(nx.Graph).number_of_edges() == len(network.view(pd.DataFrame)) > 0


@pytest.mark.parametrize(
    ("action", "function"),
    [
        ("feature_network", jr.JointRPCAModel.feature_network),
        ("feature_covariance", jr.JointRPCAModel.feature_covariance),
        ("bootstrap", jr.JointRPCAModel.bootstrap),
        ("vsp_best_features", jr.VSPModel.best_features),
        ("prepare_tables", jr.prepare_tables),
    ],
)
def test_actions_have_the_defaults_of_the_python_api(actions, action, function):
    action_parameters = getattr(actions, action).signature.parameters
    api_parameters = inspect.signature(function).parameters
    shared = action_parameters.keys() & api_parameters.keys()
    assert shared
    assert {name: action_parameters[name].default for name in shared} == {
        name: api_parameters[name].default for name in shared
    }


@pytest.mark.parametrize(
    ("action", "function"),
    [
        ("joint_rpca", jr.joint_rpca),
        ("rpca", jr.rpca),
        ("fit", jr.fit),
        ("analyze", jr.joint_rpca),
        ("select_rank", jr.select_rank),
        ("cross_validate", jr.select_rank),
        ("vsp", jr.vsp),
        ("analyze_vsp", jr.vsp),
    ],
)
def test_actions_have_every_setting_of_the_python_api(actions, action, function):
    expected = {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty
    }
    if action == "select_rank":
        del expected["fold"]
    expected |= {
        "analyze_vsp": {"diagnose": True},
        "analyze": {"n_components": "auto", "min_components": 3},
    }.get(action, {})
    signature = getattr(actions, action).signature
    parameters = {**signature.inputs, **signature.parameters}
    assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.cli
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ("censored", "entries")),
        ({"weighting": "equal"}, ("censored", "equal")),
        ({"zeros": "missing", "weighting": "entries"}, ("missing", "entries")),
        ({"solver": "optspace"}, ("missing", "entries")),
        ({"use_presence": True}, ("missing", "entries")),
    ],
    ids=str,
)
def test_analyze_censors_zeros_unless_a_setting_implies_otherwise(actions, arguments, expected):
    sparse = {"taxa": import_counts(COHORT.tables["microbes"].iloc[:, :60] // 60)}
    settings = actions.analyze(sparse, **arguments).model.view(jr.JointRPCAModel).settings
    assert (settings.zeros, settings.weighting) == expected


@pytest.mark.cli
def test_analyze_tests_edges_with_visits_in_time_order(actions):
    # Without the metadata's weeks, the visits would be taken in the order of these IDs.
    ids = COHORT.metadata.index
    shuffled = dict(zip(ids, np.random.default_rng(0).permutation(ids), strict=True))
    metadata = COHORT.metadata.rename(index=shuffled)
    table = {"proteins": COHORT.tables["proteins"].rename(index=shuffled)}
    results = actions.analyze({"proteins": import_counts(table["proteins"])}, Metadata(metadata))
    model = results.model.view(jr.JointRPCAModel)
    expected = model.feature_network(tables=table, sample_metadata=metadata).edges
    assert not expected["q"].equals(model.feature_network(tables=table).edges["q"])
    pd.testing.assert_frame_equal(results.network.view(pd.DataFrame), expected)


def test_prepared_and_plain_tables_mix_and_unnamed_ones_are_matched(actions, tables):
    (prepared,) = actions.prepare_tables([tables["proteins"]], name="enzymes", transform="log")
    model = actions.fit([tables["microbes"], prepared]).model
    assert model.view(jr.JointRPCAModel).omics == ["table1", "enzymes"]
    projected = actions.transform(model, [tables["proteins"], tables["microbes"]]).projected_biplot
    np.testing.assert_allclose(
        projected.view(OrdinationResults).samples, model.view(pd.DataFrame), atol=1e-3
    )


@pytest.mark.cli
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.skipif("emperor" not in PluginManager().plugins, reason="needs q2-emperor")
def test_emperor_opens_the_biplots(actions, tables, rank):
    from qiime2.plugins.emperor.actions import biplot

    joint = actions.fit(tables, n_components=rank)
    communities = actions.vsp(tables["microbes"], rank)
    for artifact in (
        joint.biplot,
        communities.biplot,
        actions.split_biplot(joint.model).biplots["proteins"],
    ):
        (view,) = biplot(artifact, Metadata(COHORT.metadata))
        assert view.get_index_paths()["html"]


def test_feature_ids_that_metadata_rejects_are_escaped(actions):
    table = COHORT.tables["proteins"].rename(columns={"proteins-001": "#1", "proteins-002": "id"})
    model = actions.fit([import_counts(table)]).model
    with pytest.warns(jr.JointRPCAWarning, match="'#1', 'id'"):
        (loadings,) = actions.feature_loadings(model)
    assert loadings.view(Metadata).ids[:3] == ("_#1", "_id", "proteins-003")


@pytest.mark.cli
def test_sample_and_feature_ids_may_start_with_a_hash(actions):
    table = COHORT.tables["proteins"].iloc[:, :30]
    sample_ids = {table.index[0]: "#s1", table.index[-1]: "#s2"}
    feature_ids = {table.columns[0]: "#f1", table.columns[-1]: "#f2"}
    artifact = import_counts(table.rename(index=sample_ids, columns=feature_ids))
    with pytest.warns(jr.JointRPCAWarning, match="'#f1', '#f2'; they now start with '_'"):
        joint = actions.analyze([artifact])
    with pytest.warns(jr.JointRPCAWarning, match="'#s1', '#s2', '#f1' and 1 more; they now"):
        communities = actions.analyze_vsp(artifact, n_components=2)
    assert {"#s1", "#s2"} < set(joint.distance_matrix.view(DistanceMatrix).ids)
    assert {"_#f1", "_#f2"} < set(joint.loadings.view(Metadata).ids)
    assert {"_#s1", "_#s2"} < set(communities.clusters.view(Metadata).ids)
    for results in (joint, communities):
        biplot = results.biplot.view(OrdinationResults)
        assert {"#s1", "#s2"} < set(biplot.samples.index)
        assert {"#f1", "#f2"} < set(biplot.features.index)


def test_distances_are_rejected_if_every_sample_id_starts_with_a_hash(actions):
    table = COHORT.tables["proteins"].iloc[:, :30].add_prefix("#", axis=0)
    expected = r"all start with '#': '#s01', .* \(from 'proteins'\). Rename them, or use fit"
    with pytest.raises(ValueError, match=expected):
        actions.joint_rpca({"proteins": import_counts(table)})


def test_the_distance_limit_is_checked_before_fitting(actions, tables, monkeypatch):
    monkeypatch.setattr(ordination, "DISTANCE_SAMPLES", limits.Limit(maximum=10, unit="samples"))
    with pytest.raises(ValueError, match="Use fit"):
        actions.joint_rpca(tables, n_components=50)


@pytest.mark.cli
def test_invalid_input_creates_no_output_directory(tables, shell, tmp_path):
    tables["microbes"].save(str(tmp_path / "a.qza"))
    import_counts(COHORT.tables["proteins"].add_prefix("run_", axis=0)).save(
        str(tmp_path / "b.qza")
    )
    output = shell(
        "qiime jointrpca joint-rpca --i-tables taxa:a.qza proteins:b.qza --output-dir out",
        fails=True,
    )
    assert "No sample of 'proteins' is in 'taxa'" in output
    assert not (tmp_path / "out").exists()


@pytest.mark.cli
def test_an_invalid_file_is_rejected_without_a_traceback(shell, tmp_path):
    (tmp_path / "t.csv").write_text("feature-id,a,b\nx,1,2\ny,3\nz,4,5\n")
    command = "qiime tools import --type MultiOmicTables --input-format MultiOmicFileFormat"
    output = shell(f"{command} --input-path t.csv --output-path t.qza", fails=True)
    assert "t.csv, line 3" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    "export", ["MultiOmicFilesDirectoryFormat", "MultiOmicBIOMDirectoryFormat"]
)
def test_a_file_imports_and_exports(tmp_path, export):
    frame = COHORT.tables["proteins"]
    frame.to_csv(tmp_path / "proteins.csv", index_label="Sample")
    artifact = Artifact.import_data(
        "MultiOmicTables", str(tmp_path / "proteins.csv"), "MultiOmicSamplesAsRowsFormat"
    )
    assert artifact.view(biom.Table) == simulate.convert_to_biom(frame)
    artifact.view(getattr(formats, export)).save(tmp_path / "export")
    reloaded = Artifact.import_data(
        "MultiOmicTables", str(tmp_path / "export"), "MultiOmicFilesDirectoryFormat"
    )
    assert_frames_close(reloaded.view(dict)["proteins"], frame, 0)
    assert (tmp_path / "proteins.csv").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_validators_catch_a_truncated_artifact(kind, tmp_path):
    Artifact.import_data(kind, build_records()[kind]).export_data(tmp_path)
    Artifact.import_data(kind, str(tmp_path))
    largest = max(
        (f for f in tmp_path.iterdir() if f.name != "header.json"), key=lambda f: f.stat().st_size
    )
    largest.write_bytes(largest.read_bytes()[:-20])
    with pytest.raises(ValidationError, match=largest.name):
        Artifact.import_data(kind, str(tmp_path))


@pytest.mark.parametrize(
    "path", RELEASED_ARTIFACTS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_artifacts_of_each_release_are_still_valid(path):
    artifact = Artifact.load(path)
    artifact.validate()
    view = CLASSES[str(artifact.type)]
    assert isinstance(artifact.view(view), view)


PARALLEL_SCRIPT = """
import sys

import qiime2
from qiime2.plugins.jointrpca import actions
from qiime2.sdk.parallel_config import ParallelConfig, load_config_from_file

if __name__ == "__main__":
    tables, model = [qiime2.Artifact.load("t.qza")], qiime2.Artifact.load("m.qza")
    with ParallelConfig(*load_config_from_file(sys.argv[1])):
        ranks = actions.select_rank.parallel(tables, max_components=3, n_folds=3)
        resampled = actions.bootstrap.parallel(model, tables, n_resamples=12)
        ranks._result().cross_validation_error.save("cv.qza")
        resampled._result().bootstrapped_model.save("b.qza")
"""


def count_worker_actions(path):
    """Count the actions in the provenance of the artifact at `path` that a parsl worker ran."""
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith("/action.yaml")]
        return sum(b"HighThroughputExecutor" in archive.read(name) for name in names)


@pytest.mark.cli
def test_parallel_results_equal_serial_results(shell, tmp_path):
    model = jr.fit(COHORT.tables)
    Artifact.import_data("MultiOmicTables", COHORT.tables).save(str(tmp_path / "t.qza"))
    Artifact.import_data("JointRPCAModel", model).save(str(tmp_path / "m.qza"))
    config_path = shlex.quote(str(LOOPBACK_CONFIG))
    if CLI_MATCHES_FRAMEWORK:
        shell(
            "command qiime jointrpca select-rank --i-tables t.qza --p-max-components 3 "
            f"--p-n-folds 3 --parallel-config {config_path} "
            "--o-cross-validation-error cv.qza --o-visualization cv.qzv; "
            f"command qiime jointrpca bootstrap --parallel-config {config_path} "
            "--i-model m.qza --i-tables t.qza --p-n-resamples 12 --o-bootstrapped-model b.qza"
        )
    else:
        (tmp_path / "parallel.py").write_text(PARALLEL_SCRIPT)
        shell(f"python parallel.py {config_path}")
    assert count_worker_actions(tmp_path / "cv.qza") == 4  # 3 folds and their merge
    assert count_worker_actions(tmp_path / "b.qza") == 5  # 4 batches and their merge
    serial = jr.select_rank(COHORT.tables, 3, n_folds=3).to_frame()
    pd.testing.assert_frame_equal(Artifact.load(tmp_path / "cv.qza").view(pd.DataFrame), serial)
    errors = Artifact.load(tmp_path / "b.qza").view(jr.JointRPCAModel).uncertainty.errors
    np.testing.assert_allclose(
        errors, model.bootstrap(COHORT.tables, 12).uncertainty.errors, rtol=1e-4
    )


@pytest.mark.cli
def test_folds_resume_from_the_cache(actions, tables, tmp_path):
    from q2_jointrpca.ordination.cross_validation import rank

    cache = qiime2.Cache(tmp_path / "cache")
    results = []
    with mock.patch.object(
        rank, "_compute_fold_errors", wraps=rank._compute_fold_errors
    ) as compute_errors:
        for reuse in (False, True):
            with cache, cache.create_pool("ranks", reuse=reuse):
                results.append(actions.select_rank(tables, max_components=2, n_folds=2))
    assert [call.args[3] for call in compute_errors.call_args_list] == [1, 2]
    pd.testing.assert_frame_equal(*(result[0].view(pd.DataFrame) for result in results))


@pytest.mark.cli
@pytest.mark.skipif(not CLI_MATCHES_FRAMEWORK, reason="q2cli 2024.5 cannot replay on rachis")
def test_replaying_the_provenance_of_analyze_gives_a_script_that_runs(actions, shell, tmp_path):
    example_data.write_examples(tmp_path)
    imported = Artifact.import_data(
        "MultiOmicTables", str(tmp_path / "cohort/tables"), "MultiOmicFilesDirectoryFormat"
    )
    metadata = Metadata.load(tmp_path / "cohort/metadata.tsv")
    results = actions.analyze([imported], metadata, n_components=2, covariates=["site"])
    results.report.save(str(tmp_path / "report.qzv"))
    shell(
        "qiime tools replay-provenance --in-fp report.qzv --out-fp replay.sh "
        "--use-recorded-metadata"
    )
    # Replay leaves the path of imported data, and its format, for the user to fill in.
    import_arguments = "cohort/tables --input-format MultiOmicFilesDirectoryFormat"
    script = (tmp_path / "replay.sh").read_text().replace("<your data here>", import_arguments)
    script = script.replace('.tsv".tsv', '.tsv"')  # a bug in q2cli 2024.5
    (tmp_path / "replay.sh").write_text(script)
    shell("source replay.sh")
    (model,) = tmp_path.glob("*model*.qza")
    assert_frames_close(Artifact.load(model).view(pd.DataFrame), results.model.view(pd.DataFrame))


@pytest.mark.skipif("feature-table" not in PluginManager().plugins, reason="needs q2-feature-table")
def test_the_emp_analysis_finds_the_large_river_community(studies, shell, tmp_path):
    emp = studies.STUDY_DIRECTORY / "emp-2k"
    where = " OR ".join(
        f"Taxon LIKE '%p__{p}%'" for p in ("Proteobacteria", "Bacteroidetes", "Firmicutes")
    )
    shell(f"""
        qiime tools import --type 'FeatureTable[Frequency]' --input-path '{emp}/16S.biom' \
            --output-path emp.qza
        qiime feature-table filter-features --i-table emp.qza --p-min-samples 10 \
            --m-metadata-file '{emp}/taxonomy.tsv' --p-where "{where}" --o-filtered-table phyla.qza
        qiime jointrpca vsp --i-table phyla.qza --p-n-components 20 --output-dir vsp \
            --p-center --p-no-normalize-depth
        qiime jointrpca vsp-topics --i-model vsp/model.qza --i-table phyla.qza \
            --m-sample-metadata-file '{emp}/metadata.tsv' --p-columns env_biome \
            --p-sample-weighting loadings --output-dir topics
    """)
    composition = Artifact.load(tmp_path / "topics/composition.qza").view(Metadata).to_dataframe()
    assert composition["env_biome: Large river biome"].max() == pytest.approx(0.88, abs=0.01)


def test_loading_the_plugin_imports_no_lazy_module():
    code = "import sys, q2_jointrpca.plugin_setup; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "q2_jointrpca.plugin_setup" in loaded_modules
    assert [name for name in LAZY_MODULES if name in loaded_modules] == []


@pytest.mark.parametrize("module_name", LAZY_MODULES)
def test_the_package_imports_each_lazy_module_somewhere(module_name):
    """Fail if LAZY_MODULES lists a module that no regression could import eagerly."""
    statement = re.compile(rf"^\s*(from|import) {module_name}\b", re.MULTILINE)
    source_paths = Path(jr.__file__).parent.rglob("*.py")
    assert any(statement.search(path.read_text(encoding="utf-8")) for path in source_paths)


def test_a_random_column_gives_blank_labels(actions):
    table = example_data.simulate_survey().tables["microbes"]
    model = actions.vsp(import_counts(table), n_components=4).model
    coins = np.random.default_rng(0).choice(["heads", "tails"], len(table))
    metadata = Metadata(pd.DataFrame({"coin": coins}, table.index.rename("sample-id")))
    (labels,) = actions.vsp_best_features(model, sample_metadata=metadata)
    actual = labels.view(Metadata).to_dataframe()
    assert actual["factor"].tolist() == ["F1", "F2", "F3", "F4"]
    assert actual["label"].isna().all()


def test_semantic_type_is_read_from_the_path_of_a_data_file(tables):
    path = Path(str(tables["microbes"].view(feature_table.BIOMV210Format)))
    assert read_semantic_type(path) == "FeatureTable[Frequency]"


@pytest.mark.skipif(not hasattr(feature_table, "Unconstrained"), reason="needs a newer q2-types")
def test_unconstrained_tables_are_not_log_transformed(actions):
    logs = np.log1p(COHORT.tables["microbes"])
    artifact = Artifact.import_data("FeatureTable[Unconstrained]", simulate.convert_to_biom(logs))
    expected = jr.fit(jr.prepare_tables(logs, transform="none"))
    assert_frames_close(actions.fit([artifact]).model.view(pd.DataFrame), expected.scores)


def test_where_selects_the_same_samples_as_qiime2(actions, tables):
    metadata = Metadata(COHORT.metadata)
    column = COHORT.metadata.columns[0]
    where = f"[{column}]='{COHORT.metadata[column].iloc[0]}'"
    (prepared,) = actions.prepare_tables(tables, sample_metadata=metadata, where=where)
    sample_ids = prepared.view(jr.MultiOmicTables)["microbes"].sample_ids
    assert set(sample_ids) == metadata.get_ids(where) < set(metadata.ids)
