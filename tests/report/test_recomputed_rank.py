"""The rank page's numbers, recomputed from a real table by PCA in numpy.

The table has no zeros, so the model is PCA of the clr up to shrinkage. Each fold is one diagnosis,
so the folds are known and differ in size.
"""

import re

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report

from .rendered_page import get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
MAX_RANK = 3


@pytest.fixture(scope="module")
def table(studies):
    table = studies.to_frames(studies.load_tables("franzosa-ibd"))["metabolites"]
    return table.loc[:, (table > 0).all()]


@pytest.fixture(scope="module")
def diagnoses(studies, table):
    return studies.load_metadata("franzosa-ibd")["diagnosis"][table.index]


@pytest.fixture(scope="module")
def clr(table):
    return np.log(table).sub(np.log(table).mean(axis=1), axis=0)


@pytest.fixture(scope="module")
def validation(table, diagnoses):
    metadata = diagnoses.to_frame()
    return jr.select_rank(
        table,
        MAX_RANK,
        n_folds=3,
        sample_metadata=metadata,
        group_column="diagnosis",
        zeros="missing",
    )


@pytest.fixture(scope="module")
def page(browser, validation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rank")
    report.plot_cv(validation, directory)
    page, errors = open_report(browser, directory)
    yield page
    assert errors == []


def compute_errors(clr, diagnoses, rank, is_hidden=None):
    """Return each sample's RMS error under a PCA of the other diagnoses.

    With `is_hidden`, those entries are predicted from the rest. Otherwise all are reconstructed.
    """
    errors = pd.Series(np.nan, clr.index)
    for _, test in clr.groupby(diagnoses):
        training = clr.drop(test.index)
        components = np.linalg.svd(training - training.mean(), full_matrices=False)[2][:rank]
        basis = np.column_stack((np.ones(clr.shape[1]), components.T))
        for sample, values in zip(test.index, (test - training.mean()).to_numpy(), strict=True):
            scored = slice(None) if is_hidden is None else is_hidden[clr.index.get_loc(sample)]
            visible = slice(None) if is_hidden is None else ~scored
            fitted = basis @ np.linalg.lstsq(basis[visible], values[visible], rcond=None)[0]
            errors[sample] = np.sqrt(np.mean((values - fitted)[scored] ** 2))
    return errors


def read_points(page, figure):
    return pd.DataFrame(get_marks(page, figure, "symbol")).query("omic == '(all)'")


def read_findings(validation, directory):
    report.plot_cv(validation, directory)
    html = (directory / "index.html").read_text(encoding="utf-8")
    return re.search(r'<ul class="findings">(.*?)</ul>', html)[1]


def test_error_curves(page, validation, clr, diagnoses):
    is_hidden = np.random.default_rng(0).random(clr.shape) < 0.2
    predicted = read_points(page, "error-by-rank").set_index("rank")
    select_choice(page, "error-by-rank", "All entries, rebuilt")
    rebuilt = read_points(page, "error-by-rank").set_index("rank")
    assert list(rebuilt.index) == list(range(MAX_RANK + 1))
    for rank in rebuilt.index:
        errors = compute_errors(clr, diagnoses, rank)
        # At rank 0 only the feature means are shrunk, and negligibly.
        tolerance = 0.02 if rank else 0.001
        assert rebuilt.at[rank, "mean"] == pytest.approx(errors.mean(), rel=tolerance)
        assert rebuilt.at[rank, "sd"] == pytest.approx(errors.std(ddof=0), rel=0.04)
        # The hidden entries differ from the product's.
        expected = compute_errors(clr, diagnoses, rank, is_hidden).mean()
        assert predicted.at[rank, "mean"] == pytest.approx(expected, rel=0.05)
        assert predicted.at[rank, "mean"] == pytest.approx(validation.final_error(rank), rel=1e-4)
    last = read_points(page, "error-by-iteration").sort_values("iteration").iloc[-1]
    assert last["mean"] == predicted.at[last["rank"], "mean"]
    for figure in ("error-by-rank", "error-by-iteration"):
        assert "scale of the transformed" in page.inner_text(f"#{figure} figcaption")


def test_singular_values(page, clr):
    points = pd.DataFrame(get_marks(page, "spectrum-1", "symbol"))
    values = points.pivot(index="axis", columns="series", values="value")
    # The fit weights a feature by 1 / (its entry count + 30).
    weighted = (clr - clr.mean()).to_numpy() / np.sqrt(len(clr) + 30)
    expected = np.linalg.svd(weighted, compute_uv=False)[:MAX_RANK]
    np.testing.assert_allclose(values["observed"], expected, rtol=0.03)
    permuted = np.random.default_rng(0).permuted(weighted, axis=0)
    assert values["permuted"][1] == pytest.approx(np.linalg.norm(permuted, 2), rel=0.1)


def test_headline_at_max_components_gives_a_lower_bound(page, clr, diagnoses):
    findings = page.inner_text(".findings")
    sizes = diagnoses.value_counts()
    assert f"3 sets of {sizes.min()} to {sizes.max()} samples" in findings
    is_hidden = np.random.default_rng(0).random(clr.shape) < 0.2
    errors = [
        compute_errors(clr, diagnoses, rank, is_hidden).mean() for rank in range(MAX_RANK + 1)
    ]
    assert f"suggests rank {np.argmin(errors)}, the highest that was tried" in findings
    assert "gives only a lower bound" in findings
    assert "singular values suggest" not in findings


def test_headline_below_max_components_names_the_parameter(studies, tmp_path):
    validation = jr.select_rank(studies.load_tables("biocrust")["metabolites"])
    final = validation.final_errors.query("omic == '(all)'")
    logs = np.log(final.pivot(index="fold", columns="rank", values="prediction_mean"))
    findings = read_findings(validation, tmp_path)
    rank = int(re.search(r"suggests rank (\d): fit with n_components=\1\.", findings)[1])
    gains = logs.loc[:, rank:].rsub(logs[rank - 1], axis=0)
    assert (gains.mean() > 2 * gains.sem()).any()
    spectrum = validation.spectrum
    assert f"gives rank {(spectrum['singular_value'] > spectrum['needed']).sum()};" in findings
