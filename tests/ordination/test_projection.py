import numpy as np
import pytest

import q2_jointrpca as jr
from q2_jointrpca import simulate

from ..support import (
    PROJECTION_TOLERANCE,
    assert_frames_close,
    create_sample_metadata,
    simulate_small_tables,
)


def build_split_options(tables, n_test=10, **labels):
    table = tables["microbes"]
    metadata = create_sample_metadata(
        table, split=["train"] * (len(table) - n_test) + ["test"] * n_test
    )
    for sample, label in labels.items():
        metadata.loc[sample, "split"] = label
    return {"sample_metadata": metadata, "train_test_column": "split"}


def take_samples(tables, samples):
    return {name: table[samples] for name, table in tables.items()}


@pytest.mark.parametrize("transform", ["rclr", "clr", "log", "standardize", "none"])
@pytest.mark.parametrize("count", [1, 2, 20])
def test_projection_does_not_depend_on_the_batch(count, transform):
    tables = simulate_small_tables(60)
    model = jr.joint_rpca(jr.prepare_tables(take_samples(tables, slice(40)), transform=transform))
    assert_frames_close(
        model.transform(take_samples(tables, slice(count))),
        model.scores[:count],
        PROJECTION_TOLERANCE,
    )
    new = model.transform(take_samples(tables, slice(40, 40 + count)))
    assert_frames_close(new, model.transform(tables)[40 : 40 + count], 1e-9)


def test_test_samples_do_not_affect_the_fit():
    tables = simulate_small_tables()
    options = {"min_feature_frequency": 10, "min_feature_count": 20}
    model = jr.joint_rpca(tables, **build_split_options(tables), **options)
    alone = jr.fit(take_samples(tables, slice(30)), **options)
    assert_frames_close(model.loadings, alone.loadings, 0)
    assert_frames_close(model.scores, alone.transform(tables), PROJECTION_TOLERANCE)
    assert model.held_out.tolist() == [False] * 30 + [True] * 10


def test_split_labels_ignore_case_and_spaces():
    tables = simulate_small_tables()
    typed = jr.joint_rpca(tables, **build_split_options(tables, s01="Train", s40="TEST "))
    assert_frames_close(
        typed.scores, jr.joint_rpca(tables, **build_split_options(tables)).scores, 0
    )


@pytest.mark.parametrize(
    ("label", "message"),
    [("validate", "'validate' for 1 sample: 's03'"), (" ", "blank.*'s03'"), (None, "blank.*'s03'")],
)
def test_invalid_split_labels_raise(label, message):
    with pytest.raises(ValueError, match=message):
        jr.joint_rpca(
            simulate_small_tables(), **build_split_options(simulate_small_tables(), s03=label)
        )


@pytest.mark.parametrize(
    "options",
    [{"n_test_samples": 1}, build_split_options(simulate_small_tables(), 1)],
    ids=["drawn", "marked"],
)
def test_one_test_sample_gives_a_finite_error(options):
    errors = jr.joint_rpca(simulate_small_tables(), **options).cross_validation.errors
    assert (errors["n_samples"] == 1).all()
    assert errors[["reconstruction_mean", "prediction_mean"]].stack().between(0.3, 3).all()


def test_the_reconstruction_error_is_that_of_the_projection():
    tables = {"microbes": simulate.generate_study(40, sizes={"m": 50}, reads=None).tables["m"]}
    model = jr.joint_rpca(tables, **build_split_options(tables))
    residuals = (np.log(tables["microbes"]) - model.denoise()["microbes"])[30:]
    per_sample = residuals.std(axis=1, ddof=0)
    last = model.cross_validation.errors.iloc[-1]
    assert last["reconstruction_mean"] == pytest.approx(per_sample.mean())
    assert last["reconstruction_sd"] == pytest.approx(per_sample.std(ddof=0))
    assert last["reconstruction_mean"] < last["prediction_mean"]
    assert 0.7 < last["prediction_mean"] < 0.9  # the planted noise, and that of the estimates


def test_projecting_one_village_does_not_recentre_it(studies):
    tables = studies.load_tables("qiita-10333")
    metadata = studies.load_metadata("qiita-10333")
    model = jr.joint_rpca(tables, sample_metadata=metadata, train_test_column="train_test")
    village = metadata.index[metadata["village"] == "Checherta"]
    projected = model.transform(
        {name: t.filter(village, inplace=False) for name, t in tables.items()}
    )
    assert_frames_close(projected, model.scores.loc[village], PROJECTION_TOLERANCE)
    assert np.linalg.norm(projected.mean() / model.scores.std()) > 0.8


def test_projection_tolerates_missing_features_and_omics():
    tables = simulate.generate_study(140).tables
    model = jr.joint_rpca(take_samples(tables, slice(100)))
    cohort = take_samples(tables, slice(100, None))
    partial = [
        cohort[name].iloc[:, np.arange(cohort[name].shape[1]) % 5 > 0]
        for name in ("metabolites", "microbes")
    ]
    projection = model.project(partial)
    assert projection.scores.corrwith(model.transform(cohort)).min() > 0.95
    first = projection.diagnostics.iloc[0]
    assert first["microbes coverage"] == pytest.approx(0.8, abs=0.05)
    assert (first["omics"], first["proteins coverage"], first["in_model"]) == (2, 0, "no")
    assert len(projection.biplot().samples) == 140


def test_unnamed_tables_are_matched_by_features_not_by_position():
    tables = list(simulate_small_tables().values())
    model = jr.fit(tables)
    assert_frames_close(model.transform(tables[::-1]), model.scores, PROJECTION_TOLERANCE)


def test_ambiguous_and_unmatched_tables_raise():
    table = simulate_small_tables()["microbes"]
    model = jr.fit({"dna": table, "rna": simulate_small_tables(seed=1)["microbes"]})
    with pytest.raises(ValueError, match="fit the omics 'dna', 'rna' alike"):
        model.transform(table)
    with pytest.raises(ValueError, match="none of the model's features"):
        model.transform({"dna": table.T})
    assert len(model.transform({"rna": table})) == 40


def test_a_sample_without_model_features_has_no_scores():
    table = simulate_small_tables()["microbes"]
    model = jr.rpca(table)
    table = table.assign(novel=1)
    table.iloc[0, :-1] = 0
    with pytest.warns(jr.JointRPCAWarning, match="1 sample cannot be placed.*'s01'"):
        projection = model.project(table)
    assert "s01" not in projection.scores.index
    assert projection.diagnostics.loc["s01", "placed"] == "no"


def test_a_training_sample_of_singletons_is_dropped_with_a_reason():
    table = simulate_small_tables()["microbes"].assign(only=0, here=0)
    table.iloc[0] = [0] * 80 + [5, 9]
    model = jr.rpca(table)
    assert "s01" not in model.scores.index
    assert "s01" in set(model.dropped["id"])


def test_why_not_names_every_covariate_with_a_new_level():
    tables = simulate_small_tables(80)
    metadata = create_sample_metadata(
        tables["microbes"],
        site=["a", "b"] * 25 + ["c"] * 20 + ["a"] * 10,
        kit=["x"] * 25 + ["y"] * 35 + ["z"] * 20,
    )
    model = jr.fit(
        take_samples(tables, slice(50)), sample_metadata=metadata, covariates=["site", "kit"]
    )
    with pytest.warns(jr.JointRPCAWarning):
        why_not = model.project(tables, metadata).diagnostics["why not"]
    site = "their site is new"
    kit = "their kit is new"
    assert why_not.tolist() == [""] * 50 + [site] * 10 + [f"{site}; {kit}"] * 10 + [kit] * 10
