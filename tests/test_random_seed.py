"""`random_seed` reaches each random choice, and equal seeds give equal results."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import simulate
from q2_jointrpca.ordination.preprocessing import censoring
from q2_jointrpca.stats.jackknife import compute_rank_effect
from q2_jointrpca.stats.permutation_tests import SAMPLES, DesignArrays

from .support import create_sample_metadata, simulate_small_tables

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SEEDS = (0, 1, 1)
# Modules whose constant seed selects nothing that a result reports.
CONSTANT_SEED_MODULES = {
    "stats/permutation_tests.py",  # hashes rows of the hat matrix
    "tables/stacking.py",  # hashes patterns of missing values
    "solvers/linalg.py",  # ARPACK's start vector
}


def assert_depends_only_on_seed(results):
    default, other, repeated = results
    np.testing.assert_array_equal(other, repeated)
    assert not np.array_equal(default, other)


@pytest.fixture(scope="module")
def models():
    return [jr.fit(simulate_small_tables(), 2, random_seed=seed) for seed in SEEDS]


def test_seed_selects_cross_fit_folds_and_leaves_scores_unchanged(models):
    assert_depends_only_on_seed([model.prediction_accuracy for model in models])
    pd.testing.assert_frame_equal(models[0].scores, models[1].scores)


@pytest.mark.parametrize("subject_column", [None, "subject"])
def test_seed_selects_permutations_and_sign_flips(models, subject_column):
    noise = np.random.default_rng(0).standard_normal(40)
    metadata = create_sample_metadata(models[0].scores, noise=noise, subject=np.arange(40) // 2)
    frames = [model.metadata_tests(metadata, subject_column, False).axes for model in models]
    for unit in frames[0]["unit"].unique():
        assert_depends_only_on_seed([frame["p"][frame["unit"] == unit] for frame in frames])


def test_seed_selects_jackknife_partition():
    rng = np.random.default_rng(0)
    response = rng.standard_normal(150)
    column = rng.standard_normal(150)
    designs = [replace(DesignArrays.from_sample_count(150), random_seed=seed) for seed in SEEDS]
    effects = [
        compute_rank_effect(response + column, column, d, SAMPLES, is_numeric=True) for d in designs
    ]
    assert_depends_only_on_seed([effect.low for effect in effects])


@pytest.mark.calibration
def test_seed_selects_subsampled_zeros(monkeypatch):
    monkeypatch.setattr(censoring, "MAX_EXACT_CELLS", 0)
    monkeypatch.setattr(censoring, "MIN_SAMPLE_CELLS", 100)
    monkeypatch.setattr(censoring, "MIN_FEATURE_CELLS", 20)
    tables = simulate.generate_study(100, sizes={"a": 2000}, reads=200).tables
    assert_depends_only_on_seed(
        [jr.fit(tables, 1, zeros="censored", random_seed=seed).scores for seed in SEEDS]
    )


def has_constant_seed(call):
    seeds = [k.value for k in call.keywords if k.arg in ("seed", "random_seed", "random_state")]
    if getattr(call.func, "attr", None) in ("default_rng", "RandomState"):
        seeds += call.args
    return any(isinstance(seed, ast.Constant) for seed in seeds)


def test_no_analysis_has_a_constant_seed():
    package = Path(jr.__file__).parent
    modules = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] != "report"  # jitter and the points that are drawn
        and any(word in path.read_text("utf-8") for word in ("seed=", "default_rng", "andom_state"))
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and has_constant_seed(node)
    }
    assert modules <= CONSTANT_SEED_MODULES
