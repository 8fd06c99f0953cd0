"""Each health check reports 'look' for a planted fault, and 'not run' if it is inapplicable."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import shuffles, simulate_depth
from q2_jointrpca import report, simulate
from q2_jointrpca.ordination.diagnostics.artefacts import find_influential_samples

from ..support import create_sample_metadata, run_first_in_fast_tier, simulate_small_tables

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


def run_checks(model, directory, metadata=None):
    report.summarize(model, directory, metadata)
    return pd.read_csv(directory / "data" / "checks.tsv", sep="\t", index_col=0)


def simulate_tables(n_samples=60):
    return simulate.generate_study(n_samples).tables


def simulate_noise():
    rng = np.random.default_rng(0)
    return {name: shuffles.shuffle_features(t, rng) for name, t in simulate_tables().items()}


def modify_microbes(modify):
    tables = simulate_tables()
    return tables | {"microbes": modify(tables["microbes"])}


def simulate_gradient():
    rng = np.random.default_rng(0)
    distances = rng.random((80, 1)) - rng.uniform(-0.1, 1.1, 500)
    logs = rng.normal(0, 1, 500) - distances**2 / (2 * 0.1**2) + rng.normal(0, 0.5, (80, 500))
    return pd.DataFrame(simulate.draw_read_counts(np.exp(logs), 2000, rng))


def simulate_outliers():
    table = simulate.generate_study(60, (0.7,), {"a": 200}, reads=20_000).tables["a"]
    table.iloc[:2] = table.iloc[:2, ::-1].to_numpy()
    return table


def simulate_uneven_depth():
    table = simulate.generate_study(100, (1, 0.7), {"microbes": 400}, reads=5000).tables["microbes"]
    return simulate_depth.thin_samples(table, np.arange(100) < 50, np.random.default_rng(0))


def append_dots_to_ids(table):
    return table.rename(index={name: f"{name}." for name in table.index[5:]})


WARNING_CASES = {
    "Convergence": (lambda: jr.fit(simulate_tables(), max_iterations=2), "did not converge"),
    "Axes above noise": (lambda: jr.joint_rpca(simulate_noise()), "PC1 to PC3"),
    "Held-out error": (lambda: jr.joint_rpca(simulate_noise(), 10), "say little"),
    "Samples that carry an axis": (lambda: jr.fit(simulate_outliers(), 2), "'s01'"),
    "Depth": (lambda: jr.fit(simulate_uneven_depth(), zeros="missing"), "zeros='censored'"),
    "Dominant gradient": (lambda: jr.fit(simulate_gradient()), "One gradient"),
    "Replaced zeros": (lambda: jr.fit(modify_microbes(lambda table: table + 1)), "pseudocount"),
    "Overlap of omics": (
        lambda: jr.fit(modify_microbes(lambda table: table[:2])),
        "Only 2 of the 2",
    ),
    "Overlap of omics, marks": (lambda: jr.fit(modify_microbes(append_dots_to_ids)), "punctuation"),
    "Omics are related": (
        lambda: jr.fit(
            modify_microbes(lambda t: shuffles.shuffle_sample_ids(t, np.random.default_rng(0)))
        ),
        "'microbes'",
    ),
    "Agreement of omics": (
        lambda: jr.fit(
            modify_microbes(lambda table: table.rename(index={"s03": "s40", "s40": "s03"}))
        ),
        "'s03' with 's40' in microbes",
    ),
}
NOT_RUN_CASES = {
    "Convergence": lambda: jr.fit(simulate_small_tables(), solver="optspace"),
    "Axes above noise": lambda: jr.fit(simulate_small_tables()),
    "Held-out error": lambda: jr.fit(simulate_small_tables()),
    "Samples that carry an axis": lambda: jr.fit(simulate_small_tables(8), 2),
    "Depth": lambda: jr.fit(simulate_small_tables(8), 2),
    "Dominant gradient": lambda: jr.fit(simulate_small_tables(reads=None)),
    "Dominant gradient, few": lambda: jr.fit(simulate_gradient()[:20]),
    "Replaced zeros": lambda: jr.fit(
        jr.prepare_tables(simulate_small_tables()["microbes"], "a", "standardize")
    ),
    "Overlap of omics": lambda: jr.fit(simulate_small_tables()["microbes"]),
    "Omics are related": lambda: jr.fit(modify_microbes(lambda table: table[:4])),
    "Agreement of omics": lambda: jr.fit(simulate_noise()),
}


def test_significant_relation_without_predictive_accuracy_warns(studies, tmp_path):
    model = jr.fit(studies.load_tables("ihmp-last"))
    relations = model.omic_relations()
    assert relations["p"].max() < 0.001
    assert relations["accuracy"]["metatranscriptomics"] < 0
    result, detail = run_checks(model, tmp_path).loc["Omics are related"]
    assert result == "look"
    assert "do not predict 'metatranscriptomics'" in detail


@pytest.mark.parametrize(("outlier_scale", "expected_axes"), [(2, []), (6, ["PC1"])])
def test_carrier_threshold_holds_for_thousands_of_samples(outlier_scale, expected_axes):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(4000) * np.where(np.arange(4000) < 400, outlier_scale, 1)
    model = jr.fit(pd.DataFrame(np.exp(np.outer(scores, np.linspace(-0.1, 0.1, 6)))), 1)
    assert list(find_influential_samples(model)) == expected_axes


@pytest.mark.calibration
def test_clean_study_passes_every_check(tmp_path):
    checks = run_checks(jr.joint_rpca(simulate_tables()), tmp_path)
    assert set(checks["Result"]) == {"ok"}
    assert set(checks.index) <= set(WARNING_CASES) & set(NOT_RUN_CASES)
    assert 'class="caution"' not in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("case", run_first_in_fast_tier(WARNING_CASES))
def test_planted_fault_warns(case, tmp_path):
    fit, expected_text = WARNING_CASES[case]
    result, detail = run_checks(fit(), tmp_path).loc[case.split(",")[0]]
    assert result == "look"
    assert expected_text in detail
    assert 'class="caution"' in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("case", NOT_RUN_CASES)
@pytest.mark.calibration
def test_inapplicable_check_is_not_run(case, tmp_path):
    assert run_checks(NOT_RUN_CASES[case](), tmp_path)["Result"][case.split(",")[0]] == "not run"


@pytest.mark.calibration
def test_a_noise_axis_is_marked_and_lists_no_features(tmp_path):
    report.summarize(jr.joint_rpca(simulate.generate_study(60, (1, 0.7)).tables), tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert page.count("of the variance, and may be noise") == 1
    assert "%, may be noise)" in (tmp_path / "figures.js").read_text()
    top = pd.read_csv(tmp_path / "data" / "top-features.tsv", sep="\t")
    assert set(top["axis"]) == {"PC1", "PC2"}
    assert "95% intervals" not in page


def test_page_names_the_detected_subject_column_and_no_covariate_association(tmp_path):
    tables = simulate_tables()
    scores = jr.fit(tables).scores
    metadata = create_sample_metadata(scores, patient_id=np.arange(60) // 3, age=scores["PC1"])
    model = jr.fit(tables, sample_metadata=metadata, covariates=["age"])
    report.summarize(model, tmp_path, metadata)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "goes with" not in page
    assert "adjusted for it" in page
    assert "subjects in the column “patient_id”" in page
