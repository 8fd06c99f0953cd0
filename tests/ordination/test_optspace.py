import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr

from ..support import assert_frames_close, simulate_small_tables

CASES = [
    ("biocrust", 3, 10, "split"),
    ("franzosa-ibd", 3, 5, "split"),
    ("franzosa-ibd", 4, 25, "all"),
    ("mammalian", 3, 5, "all"),
    ("moving-pictures", 2, 5, "all"),
    ("sleep-apnea", 3, 5, "all"),
]


def fit_published(studies, name, rank, iterations, samples):
    metadata = studies.load_metadata(name)
    return jr.joint_rpca(
        studies.subset_samples(studies.load_tables(name), metadata.index, prevalence=-1),
        rank,
        solver="optspace",
        max_iterations=iterations,
        whiten=True,
        sample_metadata=metadata,
        train_test_column="train_test" if samples == "split" else None,
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_matches_gemelli(studies, case):
    directory = studies.ROOT / "reference" / "gemelli" / "{}_r{}_i{}_{}".format(*case)
    scores, loadings, singular_values = (
        pd.read_csv(directory / file, sep="\t", converters={0: str}).pipe(
            lambda t: t.set_index(t.columns[0])
        )
        for file in ("scores.tsv", "loadings.tsv.gz", "singular-values.tsv")
    )
    model = fit_published(studies, *case)
    signs = np.sign((model.scores.loc[scores.index] * scores).sum())
    qualified = [f"{omic.name}:{i}" for omic in model.encoding.omics for i in omic.feature_ids]
    assert_frames_close(model.scores[~model.held_out] * signs, scores, 1e-6)
    assert_frames_close(model.loadings.set_axis(qualified) * signs, loadings, 1e-6)
    np.testing.assert_allclose(model.singular_values, singular_values.iloc[:, 0], rtol=1e-6)


def test_reproduces_the_biocrust_benchmark(studies):
    model = fit_published(studies, *CASES[0])
    covariances = model.feature_covariance(["rplo 1 (Cyanobacteria)"], "metabolites", "covariance")
    ranked = covariances.iloc[0].sort_values(ascending=False).index
    true_positives = (
        (studies.STUDY_DIRECTORY / "biocrust" / "true-positives.txt").read_text().splitlines()
    )
    assert [ranked[:top].isin(true_positives).sum() for top in (10, 20, 40)] == [6, 8, 13]


def test_projected_scores_have_the_training_scale():
    tables = simulate_small_tables(200)
    model = jr.joint_rpca({n: t[:120] for n, t in tables.items()}, solver="optspace")
    projected = model.transform(tables)
    assert projected[:120].corrwith(model.scores).min() > 0.9
    np.testing.assert_allclose(projected[120:].std(), model.scores.std(), rtol=0.35)
    assert_frames_close(
        model.transform({n: t[150:151] for n, t in tables.items()}), projected[150:151], 1e-9
    )


def test_optspace_supports_errors_bootstrap_and_network():
    tables = simulate_small_tables()
    tables["microbes"] = tables["microbes"][3:]
    model = jr.joint_rpca(tables, solver="optspace")
    assert model.converged is None
    assert model.held_out[["s01", "s02", "s03"]].all()
    assert model.cross_validation.errors["iteration"].max() == 5
    assert model.variance_explained.to_numpy().max() < 1
    assert len(model.bootstrap(tables, 10).feature_network("cosine").edges) > 0
