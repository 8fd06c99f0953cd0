"""Replaced zeros are restored at every entry point, and no other table is changed."""

import warnings

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import studies as real_studies
from q2_jointrpca.tables.replaced_zeros import restore_zeros
from q2_jointrpca.tables.table import coerce_table


def simulate_counts(seed=0, shape=(30, 60), log_mean=0.0):
    rng = np.random.default_rng(seed)
    logs = rng.normal(log_mean, 1.5, shape[1]) + rng.normal(0, 1, shape)
    counts = pd.DataFrame(rng.poisson(np.exp(logs)).astype(float))
    counts = counts.rename(index="s{:02}".format, columns="f{:02}".format)
    return counts.loc[:, counts.any()]


def normalize_totals(table):
    return table.div(table.sum(axis=1), axis=0)


def impute_minimum(table, fraction=0.5):
    return table.where(table > 0, table.where(table > 0).min() * fraction, axis=1)


def restore_frame(table):
    return restore_zeros(coerce_table(table)).to_frame()


COUNTS = simulate_counts()
FEW_ZEROS = simulate_counts(log_mean=2.5)
PROPORTIONS = normalize_totals(COUNTS)
INTENSITIES = 1000 * COUNTS * np.random.default_rng(1).lognormal(size=COUNTS.shape)
METADATA = pd.DataFrame({"group": ["a", "b"] * 15}, COUNTS.index)
# The table with replaced zeros, and the expected table, up to each sample's scale.
CASES = {
    "plus 1": (COUNTS + 1, COUNTS),
    "plus 0.5": (COUNTS + 0.5, COUNTS),
    "plus 0.65": (COUNTS + 0.65, COUNTS),
    "plus 1, few zeros": (FEW_ZEROS + 1, FEW_ZEROS),
    "plus 1, proportions": (normalize_totals(COUNTS + 1), COUNTS),
    "plus 0.5, proportions": (normalize_totals(COUNTS + 0.5), COUNTS),
    "proportions plus 1e-4": (PROPORTIONS + 1e-4, COUNTS),
    "intensities plus 1": (INTENSITIES + 1, INTENSITIES),
    "floor 0.5": (COUNTS.replace(0, 0.5), COUNTS),
    "floor 0.5, proportions": (normalize_totals(COUNTS.replace(0, 0.5)), COUNTS),
    "floor 1e-6": (PROPORTIONS.replace(0, 1e-6), COUNTS),
    "detection limit": (INTENSITIES.clip(lower=900), INTENSITIES.where(INTENSITIES > 900, 0)),
    "half minimum": (impute_minimum(INTENSITIES), INTENSITIES),
    "fifth of minimum": (impute_minimum(INTENSITIES, 0.2), INTENSITIES),
}


@pytest.mark.parametrize("case", CASES)
def test_the_table_with_zeros_is_recovered(case):
    replaced, expected = CASES[case]
    np.testing.assert_allclose(
        normalize_totals(restore_frame(replaced)), normalize_totals(expected)
    )


@pytest.mark.parametrize("shape", [(1, 300), (3, 100), (6, 4), (12, 10), (60, 80)])
def test_tables_without_replaced_zeros_are_unchanged(shape):
    rng = np.random.default_rng(0)
    for _ in range(5):
        counts = rng.poisson(rng.uniform(5, 60, shape[1]), shape)
        skewed = rng.lognormal(rng.normal(1, 0.7, shape[1]), 0.4, shape)
        tables = [
            counts,
            counts / counts.sum(axis=1, keepdims=True),
            rng.integers(1, 6, shape),
            rng.integers(1, 30, shape),
            skewed.round(1),
            (skewed + 2).round(),
            np.repeat(skewed, 3, axis=0),
        ]
        if shape[0] < 4:  # only the features that the batch contains, mostly with single reads
            tables.append(rng.geometric(0.6, shape))
        for table in tables:
            np.testing.assert_array_equal(restore_frame(pd.DataFrame(table)), table)


def test_real_tables_are_unchanged_until_their_zeros_are_replaced(studies):
    for name in real_studies.NAMES:
        for omic, table in real_studies.load_tables(name).items():
            assert not restore_zeros(coerce_table(table)).has_restored_zeros, (name, omic)
    counts = real_studies.to_frames(real_studies.load_tables("moving-pictures"))["16S"]
    for replaced in (counts + 1, normalize_totals(counts + 0.5), impute_minimum(counts)):
        np.testing.assert_allclose(
            normalize_totals(restore_frame(replaced)), normalize_totals(counts)
        )


def test_an_import_is_reversible_after_saving_and_exporting(tmp_path):
    replaced = impute_minimum(INTENSITIES)
    replaced.rename_axis("sample-id").to_csv(tmp_path / "peaks.tsv", sep="\t")
    with pytest.warns(jr.JointRPCAWarning, match="a floor for each feature.*not detected"):
        jr.read_tables(tmp_path / "peaks.tsv").save(tmp_path / "saved")
    tables = jr.MultiOmicTables.load(tmp_path / "saved")
    assert set(tables.dropped["id"]) == set(COUNTS.columns[(COUNTS == 0).any()])
    np.testing.assert_allclose(tables["peaks"].to_frame(), INTENSITIES)
    np.testing.assert_allclose(tables.to_frames()["peaks"], replaced)

    jr.write_tables(tables, tmp_path / "exported")
    for source in (tables, jr.read_tables(tmp_path / "exported")):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            overridden = jr.prepare_tables(source, transform="log")
        np.testing.assert_allclose(overridden["peaks"].to_frame(), replaced)
        assert overridden.dropped.empty


def test_filters_grouping_and_stacking_use_the_restored_zeros():
    families = pd.DataFrame({"set": np.arange(COUNTS.shape[1]) // 2}, COUNTS.columns)
    options = {"feature_metadata": families, "group_by": "set", "min_feature_frequency": 70}
    prepared = jr.prepare_tables(COUNTS + 1, "taxa", **options)
    expected = jr.prepare_tables(COUNTS, "taxa", **options).to_frames()["taxa"]
    pd.testing.assert_frame_equal(prepared.to_frames()["taxa"], expected)
    overridden = jr.prepare_tables(prepared, transform="rclr")
    pd.testing.assert_frame_equal(overridden.to_frames()["taxa"], expected + 2)

    stacked = jr.stack_tables([COUNTS[:15] + 1, COUNTS[15:]])
    np.testing.assert_array_equal(stacked.tables[0].to_frame(), COUNTS)


@pytest.mark.parametrize("case", ["plus 1", "plus 0.5, proportions", "half minimum"])
def test_a_saved_model_restores_the_zeros_of_a_single_new_sample(case, tmp_path):
    replaced, expected = CASES[case]
    jr.fit(replaced, 2).save(tmp_path)
    model = jr.JointRPCAModel.load(tmp_path)
    reference = jr.fit(expected, 2)
    np.testing.assert_allclose(model.scores, reference.scores, atol=1e-4)
    np.testing.assert_allclose(
        model.transform(replaced[:1]), reference.transform(expected[:1]), atol=1e-4
    )
    assert "treated as not detected" in model.notes[-1]


def test_model_with_explicit_transform_keeps_floors_of_new_samples():
    explicit_tables = jr.prepare_tables(COUNTS + 1, transform="rclr")
    with pytest.warns(jr.JointRPCAWarning, match="taken as measured"):
        model = jr.fit(explicit_tables, 2)
    pd.testing.assert_frame_equal(model.transform(COUNTS + 1), model.transform(explicit_tables))


def test_feature_tests_and_vsp_match_those_of_the_table_with_zeros():
    with pytest.warns(jr.JointRPCAWarning, match="a pseudocount of 1,"):
        tests = jr.feature_tests(COUNTS + 1, METADATA, "group")
    pd.testing.assert_frame_equal(tests, jr.feature_tests(COUNTS, METADATA, "group"))
    with pytest.warns(jr.JointRPCAWarning, match="a pseudocount of 1,"):
        model = jr.vsp(COUNTS + 1, 2)
    reference = jr.vsp(COUNTS, 2)
    pd.testing.assert_frame_equal(model.sample_factors, reference.sample_factors)
    pd.testing.assert_frame_equal(model.transform(COUNTS[:1] + 1), reference.transform(COUNTS[:1]))
