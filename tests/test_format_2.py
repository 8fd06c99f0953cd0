"""Artifacts that release 0.2.0 wrote. They are never rewritten."""

import json
from pathlib import Path

import pandas as pd
import pytest

from q2_jointrpca import example_data, report

from .records import KINDS, export_artifacts, load_record
from .support import assert_frames_close

ARTIFACT_DIRECTORY = Path(__file__).parent / "format-2"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return export_artifacts(ARTIFACT_DIRECTORY, tmp_path_factory.mktemp("exports"))


def read_file_names(directory):
    return set(json.loads((directory / "header.json").read_text())["files"])


@pytest.mark.parametrize("kind", KINDS)
def test_resaving_keeps_every_file(exports, kind, tmp_path):
    load_record(exports[kind]).save(tmp_path)
    assert read_file_names(tmp_path) >= read_file_names(exports[kind])


@pytest.mark.parametrize("name", ["JointRPCAModel", "model-censored"])
def test_model_matches_its_exported_tsv_files(exports, name, tmp_path):
    model = load_record(exports[name])
    tables = load_record(exports["MultiOmicTables"])
    scores = pd.read_table(exports[name] / "scores.tsv", index_col=0)[["PC1", "PC2"]]
    loadings = pd.read_table(exports[name] / "loadings.tsv", index_col=0)[["PC1", "PC2"]]
    assert_frames_close(model.scores, scores)
    assert_frames_close(model.loadings, loadings)
    assert_frames_close(
        model.transform(tables, example_data.cohort(n_subjects=6).metadata), scores, 1e-6
    )
    report.summarize(model, tmp_path)
    assert "PC2" in (tmp_path / "index.html").read_text()


def test_vsp_projection_reproduces_training_factors(exports):
    vsp_model = load_record(exports["VSPModel"])
    tables = load_record(exports["MultiOmicTables"])
    assert_frames_close(vsp_model.transform(tables["microbes"]), vsp_model.sample_factors, 1e-6)
