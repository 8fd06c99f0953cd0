import re
import runpy
from pathlib import Path

import pandas as pd
import pytest
from qiime2 import Artifact, Metadata, Visualization

import q2_jointrpca as jr
from q2_jointrpca import example_data

from ..records import build_records

ROOT = Path(__file__).parents[2]


def read_code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


@pytest.mark.cli
def test_the_joint_rpca_tutorial_runs(shell, tmp_path):
    shell(read_code_blocks("tutorial-joint-rpca.md", "bash"))
    errors = Artifact.load(tmp_path / "rank/cross_validation_error.qza")
    assert errors.view(jr.JointRPCACrossValidation).suggested_rank == 3
    assert "through_axes" in (tmp_path / "network/network.graphml").read_text()
    Visualization.load(tmp_path / "results/report.qzv").export_data(tmp_path / "page")
    page = (tmp_path / "page/index.html").read_text(encoding="utf-8")
    assert re.search(r"PC1 explains 3[345]\.\d%.*diagnosis between subjects \(R²\s=\s0.75", page)
    assert re.search(r"PC2 explains 1[678]\.\d%.*week within subjects", page)


@pytest.mark.cli
def test_the_replication_tutorial_runs(shell, tmp_path):
    shell(read_code_blocks("tutorial-replication.md", "bash"))
    Visualization.load(tmp_path / "replication.qzv").export_data(tmp_path / "page")
    effects = pd.read_csv(tmp_path / "page/data/effects.tsv", sep="\t", index_col="measure")
    assert set(effects.filter(like="PC1", axis=0)["verdict"]) == {"replicates"}
    diagnostics = Artifact.load(tmp_path / "placed/diagnostics.qza").view(Metadata).to_dataframe()
    assert set(diagnostics["comparable"]) == {"no"}
    first, pooled = (
        Artifact.load(tmp_path / name / "model.qza").view(jr.JointRPCAModel).scores
        for name in ("first", "pooled")
    )
    assert len(pooled) == 200
    assert first.corrwith(pooled).min() > 0.8


@pytest.mark.cli
def test_the_tutorial_on_questions_runs(shell, tmp_path):
    shell(read_code_blocks("tutorial-questions.md", "bash"))
    prediction = Artifact.load(tmp_path / "outcome/prediction.qza").view(jr.OutcomePrediction)
    assert prediction.subject_column == "subject"
    assert prediction.performance > 0.9
    tests = Artifact.load(tmp_path / "features/tests.qza").view(Metadata).to_dataframe()
    assert (tests["q"] < 0.05).any()
    Visualization.load(tmp_path / "courses.qzv").export_data(tmp_path / "page")
    q = pd.read_csv(tmp_path / "page/data/tests.tsv", sep="\t", index_col=["term", "measure"])["q"]
    assert (
        max(q["group", "PC1"], q["time", "PC2"], q["group by time", "PC1"])
        < 0.05
        < q["time", "PC1"]
    )


@pytest.mark.cli
def test_the_vsp_tutorial_runs(shell, tmp_path):
    shell(read_code_blocks("tutorial-vsp.md", "bash"))
    assert Artifact.load(tmp_path / "results/model.qza").view(jr.VSPModel).n_components == 4


@pytest.mark.cli
def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(read_code_blocks("python.md", "python"), namespace)
    assert namespace["placed"].shape == (120, 3)
    assert (tmp_path / "report/index.html").exists()


@pytest.mark.cli
def test_the_scikit_learn_recipe_runs():
    namespace = {}
    exec(read_code_blocks("onward.md", "python"), namespace)
    assert namespace["accuracy"].mean() > 0.9


@pytest.mark.cli
def test_the_r_recipe_runs(shell, tmp_path):
    if shell("Rscript -e 'library(ggplot2); library(vegan)' &>/dev/null || echo absent"):
        pytest.skip("needs R with ggplot2 and vegan")
    example_data.write_examples(tmp_path / "data")
    jr.fit(example_data.cohort().tables).save(tmp_path / "model")
    (tmp_path / "recipe.R").write_text(read_code_blocks("onward.md", "r"))
    assert re.search(r"(diagnosis|Model) .* 0\.001", shell("Rscript recipe.R"))
    assert (tmp_path / "ordination.pdf").exists()


def test_every_name_on_the_python_page_exists():
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \|(.*\|.*)\|$", page, re.MULTILINE)
    assert len(rows) == 3
    for name, cells in rows:
        members = set(re.findall(r"`(\w+)`", cells)) - {"diagnose"}
        assert [member for member in members if not hasattr(build_records()[name], member)] == []


def test_the_action_reference_matches_the_plugin():
    reference = runpy.run_path(str(ROOT / "scripts/write_reference.py"))["format_reference"]()
    assert (ROOT / "docs/actions.md").read_text(encoding="utf-8") == reference, "run make docs"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_relative_links_have_existing_targets(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
