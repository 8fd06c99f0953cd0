"""Artifacts that release 0.1.0 wrote. They and the results that it gave are never rewritten."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import example_data, report
from q2_jointrpca._utils.model_warnings import MESSAGE_FORMATTERS

from .records import export_artifacts, load_record
from .support import assert_frames_close

ARTIFACT_DIRECTORY = Path(__file__).parent / "format-1"
# Per model: its warnings, and the first rows of each result.
EXPECTED = json.loads((ARTIFACT_DIRECTORY / "expected.json").read_text())


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return export_artifacts(ARTIFACT_DIRECTORY, tmp_path_factory.mktemp("exports"))


@pytest.mark.parametrize("is_resaved", [False, True])
@pytest.mark.parametrize("name", EXPECTED)
def test_model_loads_with_original_results_and_warnings(exports, name, is_resaved, tmp_path):
    model = load_record(exports[name])
    if is_resaved:
        model.save(tmp_path)
        model = load_record(tmp_path)
    expected = dict(EXPECTED[name])
    assert list(model.notes) == expected.pop("notes")
    if "transform" in expected:
        tables = load_record(exports["MultiOmicTables"])
        projected = model.transform(tables, example_data.cohort(n_subjects=6).metadata)
        np.testing.assert_allclose(projected[:4], expected.pop("transform"), atol=1e-10)
    for result, rows in expected.items():
        np.testing.assert_allclose(getattr(model, result)[:4], rows, atol=1e-12)


def test_loaded_results_are_mutually_consistent(exports):
    tables = load_record(exports["MultiOmicTables"])
    model = load_record(exports["JointRPCAModel"])
    vsp_model = load_record(exports["VSPModel"])
    assert_frames_close(model.transform(tables), model.scores, 1e-9)
    assert_frames_close(vsp_model.transform(tables["microbes"]), vsp_model.sample_factors, 1e-6)
    pd.testing.assert_frame_equal(
        model.feature_network(threshold=0.3).edges,
        load_record(
            exports["MultiOmicNetwork"]
        ).edges.infer_objects(),  # text has a type in pandas 3
    )
    assert load_record(exports["JointRPCACrossValidation"]).suggested_rank == 2
    assert load_record(exports["JointRPCAResamples"]).loadings.shape == (2, len(model.loadings), 2)


def test_rotation_has_only_rotation_settings(exports):
    settings = load_record(exports["rotation"]).settings
    assert vars(settings) == {
        "kaiser_normalize_u": True,
        "kaiser_normalize_v": False,
        "subject_column": None,
        "find_subjects": True,
    }


def test_health_check_is_independent_of_warning_text(exports, monkeypatch, tmp_path):
    monkeypatch.setitem(MESSAGE_FORMATTERS, "gradient", lambda: "Reworded.")
    report.summarize(load_record(exports["model-gradient"]), tmp_path)
    checks = pd.read_csv(tmp_path / "data" / "checks.tsv", sep="\t", index_col=0)
    assert checks.loc["Dominant gradient"].tolist() == ["look", "Reworded."]


@pytest.mark.parametrize(
    "message",
    [
        "n_components='auto' stops at 30; the table supports more.",
        "1 sample with too few counts, or none, got no factors.",
        "1,234 samples with too few counts, or none, got no factors.",
        "Words that no release wrote.",
    ],
)
def test_warning_messages_survive_migration(exports, tmp_path, message):
    directory = shutil.copytree(exports["VSPModel"], tmp_path / "model")
    header = json.loads((directory / "header.json").read_text())
    header["record"]["notes"] = [message]
    (directory / "header.json").write_text(json.dumps(header))
    assert load_record(directory).notes == (message,)


LOAD_SCRIPT = """
import sys
import q2_jointrpca as jr
for directory in sys.argv[1:]:
    model = jr.JointRPCAModel.load(directory)
    print(model.settings.shrink_more)
model.save("again")
print(open("again/header.json").read().count('"shrink_more": false'))
"""


def test_old_models_load_after_a_setting_is_added(exports, tmp_path):
    """Add a setting to a copy of the package, as docs/contributing.md describes."""
    package = shutil.copytree(Path(jr.__file__).parent, tmp_path / "q2_jointrpca")
    additions = {
        "ordination/settings.py": ("    whiten: bool = False\n", "    shrink_more: bool = True\n"),
        "storage/schema.py": (
            "JOINT_SETTINGS = RecordSerializer(\n",
            "    shrink_more=Field(VALUE, default=False),\n",
        ),
    }
    for file, (line, addition) in additions.items():
        source = (package / file).read_text()
        assert source.count(line) == 1
        (package / file).write_text(source.replace(line, line + addition))
    models = [str(exports[name]) for name, results in EXPECTED.items() if "scores" in results]
    output = subprocess.check_output([sys.executable, "-c", LOAD_SCRIPT, *models], cwd=tmp_path)
    # They get the value that describes how they were made, and not the new default.
    assert output.decode().split() == ["False"] * 5 + ["1"]


@pytest.mark.parametrize("name", ["VSPModel", "rotation"])
def test_report_of_old_vsp_model_names_its_release(exports, tmp_path, name):
    model = load_record(exports[name])
    assert model.sample_clusters.equals(model.sample_factors.idxmax(axis=1).astype(object))
    report.summarize_vsp(model, tmp_path)
    assert "made by release 0.1.0" in (tmp_path / "index.html").read_text()
