"""The prediction page, recomputed from real studies."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report

from .rendered_page import get_marks

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


def render_prediction(browser, directory, tables, metadata, column, **options):
    result = jr.predict_outcome(tables, metadata, column, **options)
    report.plot_prediction(result, directory)
    page, errors = open_report(browser, directory)
    assert errors == []
    return SimpleNamespace(tables=tables, metadata=metadata, result=result, page=page)


@pytest.fixture(scope="module")
def ibd(studies, browser, tmp_path_factory):
    tables = studies.to_frames(studies.load_tables("franzosa-ibd"))
    metadata = studies.load_metadata("franzosa-ibd")[["ibd", "train_test"]]
    directory = tmp_path_factory.mktemp("report")
    return render_prediction(
        browser, directory, tables, metadata, "ibd", train_test_column="train_test"
    )


def compute_auc(result, metadata):
    scores = result.predictions["score: IBD"]
    is_case = metadata["ibd"][scores.index] == "IBD"
    statistic = mannwhitneyu(scores[is_case], scores[~is_case]).statistic
    return statistic / (is_case.sum() * (~is_case).sum())


def test_the_headline_and_the_roc_curve_give_the_auc_of_the_test_samples(ibd):
    test_ids = ibd.metadata.index[ibd.metadata["train_test"] == "test"]
    assert sorted(ibd.result.predictions.index) == sorted(test_ids)
    auc = compute_auc(ibd.result, ibd.metadata)
    header = ibd.page.inner_text("header")
    assert f"The omics predict it: AUC {auc:.2f} (" in header
    assert f"We predicted {len(test_ids)} samples" in header
    assert f"IBD (AUC {auc:.2f})" in ibd.page.text_content("#roc .chart")
    curve = pd.DataFrame(ibd.page.evaluate("REPORT.datasets.roc"))
    heights = curve["true"].rolling(2).mean()
    assert (curve["false"].diff() * heights).sum() == pytest.approx(auc, abs=1e-4)


def test_each_omic_scores_as_a_prediction_from_its_table_alone(ibd):
    points = pd.DataFrame(get_marks(ibd.page, "models", "symbol")).set_index("model")
    results = {"all omics": ibd.result}
    for omic, table in ibd.tables.items():
        results[f"{omic} alone"] = jr.predict_outcome(
            {omic: table}, ibd.metadata, "ibd", train_test_column="train_test", n_permutations=0
        )
    for name, result in results.items():
        auc = compute_auc(result, ibd.metadata)
        assert points.at[name, "performance"] == pytest.approx(auc, abs=1e-4)


def test_omics_with_overlapping_intervals_are_not_ranked(ibd):
    alone = ibd.result.models.loc[["species alone", "metabolites alone"]]
    assert alone["low"].max() < alone["high"].min()
    header = ibd.page.inner_text("header")
    assert "does best" not in header
    assert f"{alone['performance'].idxmax()} has the highest estimate" in header


def test_the_signature_has_spearman_correlations_of_relative_abundances(ibd):
    is_case = ibd.metadata.query("train_test == 'train'")["ibd"] == "IBD"
    bars = get_marks(ibd.page, "signature", "rect")
    assert f"A signature of {len(bars)} features" in ibd.page.inner_text("header")
    for bar, feature in zip(bars, ibd.result.signature.index, strict=True):
        table = ibd.tables[bar["omic"]].loc[is_case.index]
        expected = (table[feature] / table.sum(axis=1)).corr(is_case, method="spearman")
        assert bar["correlation"] == pytest.approx(expected, abs=1e-3)
        assert bar["way"] == ("higher in IBD" if expected > 0 else "lower in IBD")


def test_the_page_names_the_omics_and_features_that_a_test_cohort_has(ibd, browser, tmp_path):
    is_test = ibd.metadata["train_test"] == "test"
    training = {omic: table.loc[is_test.index[~is_test]] for omic, table in ibd.tables.items()}
    species = ibd.tables["species"]
    test = {"species": species.loc[is_test.index[is_test], (species > 0).sum().nlargest(63).index]}
    stacked = jr.stack_tables({"training": training, "test": test})
    study = render_prediction(
        browser, tmp_path, stacked, ibd.metadata, "ibd", train_test_column="train_test"
    )
    header = study.page.inner_text("header")
    assert "No tested sample has “metabolites”" in header
    assert f"only the 63 of {species.shape[1]} features" in header
    assert "all omics" not in study.page.text_content("main")
    assert set(study.result.signature.index) <= set(test["species"].columns)


def test_r_squared_is_that_of_the_drawn_predictions(studies, browser, tmp_path):
    metadata = studies.load_metadata("88-soils")[["ph"]]
    tables = studies.subset_samples(studies.load_tables("88-soils"), metadata.index, 0.1)
    study = render_prediction(browser, tmp_path, tables, metadata, "ph", n_folds=2)
    points = pd.DataFrame(get_marks(study.page, "fit", "symbol")).set_index("id")
    observed = metadata["ph"][points.index]
    np.testing.assert_allclose(points["observed"], observed, rtol=1e-4)
    r_squared = 1 - ((observed - points["predicted"]) ** 2).mean() / observed.var(ddof=0)
    header = study.page.inner_text("header")
    assert f"The omics predict it: R² {r_squared:.2f} (" in header
    assert f"We predicted {len(points)} samples in 2 folds" in header
