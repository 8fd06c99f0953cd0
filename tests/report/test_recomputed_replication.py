"""The replication page, recomputed from the two cohorts of a real study."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.stats import false_discovery_control, mannwhitneyu

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report

from .rendered_page import get_marks

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
AXES = ["PC1", "PC2", "PC3"]


@pytest.fixture(scope="module")
def study(studies, browser, tmp_path_factory):
    """One omic, so that the original cohort's ratios are not cross-fitted."""
    metadata = studies.load_metadata("franzosa-ibd")
    counts = studies.to_frames(studies.load_tables("franzosa-ibd"))["species"]
    original, new = (
        counts.loc[metadata.index[metadata["train_test"] == split]] for split in ("train", "test")
    )
    new = new.loc[:, new.any()]
    model = jr.fit({"species": original}, zeros="censored")
    result = model.replicate({"species": new}, metadata[["ibd"]], "ibd")
    directory = tmp_path_factory.mktemp("report")
    report.plot_replication(result, directory)
    page, errors = open_report(browser, directory)
    yield SimpleNamespace(
        original=original, new=new, groups=metadata["ibd"], model=model, result=result, page=page
    )
    assert errors == []


def compute_measures(counts, scores, features):
    measures = scores.copy()
    for axis, rows in features.groupby("axis"):
        sums = rows.groupby("side")["feature"].apply(lambda ids: counts[ids].sum(axis=1))
        with np.errstate(divide="ignore"):
            measures[f"species {axis} log-ratio"] = np.log(sums["numerator"] / sums["denominator"])
    return measures


def compute_aucs(study):
    """Return measures x cohorts."""
    model = study.model
    new_scores = model.transform({"species": study.new})
    cohorts = {
        "original": compute_measures(study.original, model.scores, model.log_ratios().features),
        "new": compute_measures(study.new, new_scores, study.result.features),
    }

    def compute_auc(values):
        values = values.dropna().rank()
        is_case = study.groups[values.index] == "IBD"
        statistic = mannwhitneyu(values[is_case], values[~is_case]).statistic
        return statistic / (is_case.sum() * (~is_case).sum())

    return pd.DataFrame({name: frame.apply(compute_auc) for name, frame in cohorts.items()})


def test_effects_are_aucs_of_the_scores_and_raw_ratios(study):
    expected = compute_aucs(study)
    points = pd.DataFrame(get_marks(study.page, "effects", "symbol"))
    drawn = points.pivot(index="measure", columns="cohort", values="effect")
    np.testing.assert_allclose(drawn.loc[expected.index, expected.columns], expected, atol=1e-4)
    assert "adjusted for any covariates" in study.page.inner_text("#effects figcaption")


def test_the_headline_counts_the_confirmed_effects_and_quotes_the_strongest(study):
    aucs = compute_aucs(study)
    p_values = study.result.effects.pivot(index="measure", columns="cohort", values="p")
    discovered = p_values.index[false_discovery_control(p_values["original"]) < 0.05]
    is_significant = false_discovery_control(p_values["new"][discovered]) < 0.05
    has_same_sign = (aucs.loc[discovered] - 0.5).prod(axis=1) > 0
    confirmed_count = (is_significant & has_same_sign).sum()
    assert confirmed_count >= 2
    header = study.page.inner_text("header")
    assert f"in {len(study.new)} new samples" in header
    assert f"of {len(discovered)} effects in the original cohort" in header
    assert f"the new one confirms {confirmed_count}" in header
    strongest = (aucs["original"] - 0.5).abs().idxmax()
    assert f"The strongest was {strongest}: AUC {aucs.at[strongest, 'original']:.2f} (" in header
    assert f"there, and {aucs.at[strongest, 'new']:.2f} (" in header


def test_the_headline_counts_the_features_that_both_cohorts_have(study):
    features = study.model.loadings.index
    assert features.isin(study.original.columns[study.original.any()]).all()
    sentence = f"measures {features.isin(study.new.columns).sum()} of {len(features)} in species"
    assert sentence in study.page.inner_text("header")


def test_loadings_are_those_of_a_separate_fit_after_rotation(study):
    features = study.model.loadings.index.intersection(study.new.columns)
    new_loadings = jr.fit({"species": study.new[features]}, zeros="censored").loadings
    is_fitted = [(frame[features] > 0).sum() > 1 for frame in (study.original, study.new)]
    features = features[is_fitted[0] & is_fitted[1]]
    target = study.model.loadings.loc[features, AXES].to_numpy()
    new_loadings = new_loadings.loc[features, AXES].to_numpy()
    rotated = new_loadings @ orthogonal_procrustes(new_loadings, target)[0]
    points = pd.DataFrame(get_marks(study.page, "loadings", "symbol"))
    np.testing.assert_allclose(points["x"], target[:, 0], rtol=1e-4)
    np.testing.assert_allclose(points["y"], rotated[:, 0], atol=1e-3 * abs(rotated).max())
    norms = np.linalg.norm(rotated, axis=0) * np.linalg.norm(target, axis=0)
    cosines = (rotated * target).sum(axis=0) / norms
    assert f"Agreement {cosines[0]:.2f};" in study.page.text_content("#loadings .chart")
    agreeing_count = (cosines > study.result.agreement["chance"]).sum()
    assert f"beyond chance for {agreeing_count} of 3 pairs" in study.page.inner_text("header")
