"""Real studies with simulated metadata columns, either null or associated with the first axis.

Each design takes the model for zeros, a generator and an effect size, where 0 means null.
It returns a `Draw`, which is tested with clean metadata and with corrupted metadata.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import simulate_depth, studies
from evaluation.designs import compare_columns, corrupt_metadata
from q2_jointrpca.stats.association import MetadataTests
from q2_jointrpca.stats.permutation_tests import DesignArrays

MODELS = {zeros: {"zeros": zeros} for zeros in ("missing", "censored")}
# The subject and time columns of the studies that have them.
SUBJECT_AND_TIME_COLUMNS = {"ihmp": ["subject", "week"], "sleep-apnea": ["host_subject_id", "age"]}


def _load_study(name: str) -> studies.Study:
    """Load the samples of the study `name` that have metadata."""
    return studies.subset_samples(studies.load_tables(name), studies.load_metadata(name).index)


@cache
def load_study_frames(name: str) -> dict[str, pd.DataFrame]:
    return studies.to_frames(_load_study(name))


@cache
def fit_study(name: str, zeros: str, **options: object) -> jr.JointRPCAModel:
    metadata = studies.load_metadata(name) if options else None
    return jr.fit(_load_study(name), sample_metadata=metadata, **MODELS[zeros], **options)


def _standardize(values: pd.Series) -> pd.Series:
    return (values - values.mean()) / values.std()


def _compute_signal(model: jr.JointRPCAModel) -> pd.Series:
    return _standardize(model.scores["PC1"].rank())


def _add_noise(values: pd.Series, rng: np.random.Generator) -> pd.Series:
    return values + rng.standard_normal(len(values))


def _split_at_median(values: pd.Series) -> pd.Series:
    """Return 1 for `values` above the median, and 0 otherwise."""
    return (values > values.median()).astype(int)


@dataclass(frozen=True)
class Draw:
    run_tests: Callable[[pd.DataFrame], MetadataTests]
    metadata: pd.DataFrame  # has the column 'drawn'
    subject_column: str | None = None

    def test_column(self, corruption_rng: np.random.Generator | None) -> MetadataTests:
        metadata = self.metadata
        if corruption_rng is not None:
            metadata = corrupt_metadata(metadata, "drawn", self.subject_column, corruption_rng)
        tests = self.run_tests(metadata)
        return replace(
            tests,
            axes=tests.axes.query("column == 'drawn'"),
            permanova=tests.permanova.query("column == 'drawn'"),
        )


def _build_draw(model: jr.JointRPCAModel, column: pd.Series, name: str = "") -> Draw:
    """Include the subject column of the study `name`, which the tests must detect themselves."""
    if not name:
        return Draw(model.metadata_tests, column.to_frame("drawn"))
    metadata = studies.load_metadata(name)[SUBJECT_AND_TIME_COLUMNS[name]]
    return Draw(
        model.metadata_tests, metadata.assign(drawn=column), SUBJECT_AND_TIME_COLUMNS[name][0]
    )


def _load_subjects_and_times(name: str, samples: pd.Index) -> tuple[pd.Series, pd.Series]:
    metadata = studies.load_metadata(name).loc[samples]
    return metadata[SUBJECT_AND_TIME_COLUMNS[name][0]], metadata[SUBJECT_AND_TIME_COLUMNS[name][1]]


def draw_independent_groups(zeros, rng, effect, name="franzosa-ibd"):
    model = fit_study(name, zeros)
    return _build_draw(model, _split_at_median(_add_noise(effect * _compute_signal(model), rng)))


def draw_small_group(zeros, rng, effect):
    """Draw a group of 15 in a study with too many samples for permutation."""
    model = fit_study("ihmp", zeros)
    values = _add_noise(effect * _compute_signal(model), rng)
    return _build_draw(model, (values.rank(ascending=False) <= 15).astype(int))


def draw_confounded_column(zeros, rng, effect, groups=True):
    model = fit_study("mammalian", zeros, covariates=("diet",))
    diet = studies.load_metadata("mammalian")["diet"]
    independent_component = _standardize(_add_noise(effect * _compute_signal(model), rng))
    values = (
        0.8 * _standardize((diet == diet.mode()[0]).astype(float)) + 0.6 * independent_component
    )
    return _build_draw(model, _split_at_median(values) if groups else values)


def draw_subject_label(zeros, rng, effect, name, altered=False, **options):
    model = fit_study(name, zeros, **options)
    subjects, _ = _load_subjects_and_times(name, model.sample_ids)
    means = _standardize(_compute_signal(model).groupby(subjects).mean())
    labels = subjects.map(_split_at_median(_add_noise(effect * means, rng)))
    if altered:
        labels.iloc[rng.integers(len(labels))] ^= 1
    return _build_draw(model, labels, name)


def _compute_within_subject_signal(model: jr.JointRPCAModel, subjects: pd.Series) -> pd.Series:
    signal = _compute_signal(model)
    return _standardize(signal - signal.groupby(subjects).transform("mean"))


def draw_random_walk(zeros, rng, effect, name, n_subjects=None, **options):
    model = fit_study(name, zeros, **options)
    subjects, times = _load_subjects_and_times(name, model.sample_ids)
    steps = _add_noise(0.0 * times, rng).iloc[np.argsort(times.to_numpy(), kind="stable")]
    walk = _standardize(steps.groupby(subjects).cumsum())
    values = walk + effect * _compute_within_subject_signal(model, subjects)
    if n_subjects:
        most_sampled = subjects.value_counts().index[:40]
        values = values.where(subjects.isin(rng.choice(most_sampled, n_subjects, replace=False)))
    return _build_draw(model, values, name)


def draw_single_switch(zeros, rng, effect, name):
    """Switch each subject's label once; with an `effect`, mostly in its scores' direction."""
    model = fit_study(name, zeros)
    subjects, times = _load_subjects_and_times(name, model.sample_ids)
    quantiles = times.groupby(subjects).rank(pct=True)
    switch_quantiles = pd.Series(rng.uniform(0.2, 0.8, subjects.nunique()), subjects.unique())
    is_late = quantiles > subjects.map(switch_quantiles)
    score_directions = np.sign(
        (_compute_within_subject_signal(model, subjects) * is_late).groupby(subjects).sum()
    )
    switches_on = subjects.map(_add_noise(effect * score_directions, rng) > 0)
    return _build_draw(model, (is_late == switches_on).astype(int), name)


def draw_small_study(zeros, rng, effect, n_samples, groups):
    table = load_study_frames("franzosa-ibd")["metabolites"].sample(n_samples, random_state=rng)
    model = jr.fit(table, 2, **MODELS[zeros])
    values = _add_noise(effect * _compute_signal(model), rng)
    return _build_draw(model, _split_at_median(values) if groups else values)


def draw_unequal_dispersion(zeros, rng, effect):
    """Double the scores of a fifth of the samples. An `effect` also shifts them on PC1."""
    scores = fit_study("franzosa-ibd", zeros).scores
    is_wide = pd.Series(rng.permutation(len(scores)) % 5 == 0, scores.index)
    scores.loc[is_wide] *= 2
    scores["PC1"] += effect * scores["PC1"].std() * is_wide
    run_tests = partial(compare_columns, scores, arrays=DesignArrays.from_sample_count(len(scores)))
    return Draw(run_tests, is_wide.to_frame("drawn"))


def draw_missing_omic(zeros, rng, effect):
    """Draw a noisy indicator of the 30% of samples that lack metabolomics."""
    tables = load_study_frames("ihmp-last")
    full_model = fit_study("ihmp-last", zeros)
    is_missing = pd.Series(rng.permutation(len(full_model.scores)) % 10 < 3, full_model.sample_ids)
    metabolomics = tables["metabolomics"].drop(is_missing.index[is_missing])
    model = jr.fit({**tables, "metabolomics": metabolomics}, **MODELS[zeros])
    return _build_draw(
        model,
        (_add_noise(2.5 * is_missing + effect * _compute_signal(model), rng) > 1.25).astype(int),
    )


def draw_thinned_half(zeros, rng, effect, proportions=False):
    """Draw an indicator of the samples that are thinned to a quarter of their reads."""
    table = load_study_frames("sleep-apnea")["16S"]
    signal = _compute_signal(fit_study("sleep-apnea", zeros))
    is_thinned = _split_at_median(_add_noise(effect * signal, rng))[table.index]
    table = simulate_depth.thin_samples(table.round(), is_thinned.to_numpy(dtype=bool), rng, 0.25)
    if proportions:
        table = table.div(table.sum(axis=1), axis=0)
    return _build_draw(jr.fit(table, **MODELS[zeros]), is_thinned)


def _build_ordinate_options(level: str) -> dict:
    return {"name": "sleep-apnea", "subject_column": "host_subject_id", "ordinate": level}


# Each design's function, its arguments, and an effect size that is realistic for it.
DESIGNS = {
    "independent samples, coded 0 and 1": (draw_independent_groups, {}, 0.3),
    "a group of 15 among 1,856": (draw_small_group, {}, 1),
    "groups near a covariate": (draw_confounded_column, {}, 1),
    "numbers near a covariate": (draw_confounded_column, {"groups": False}, 0.4),
    "a label per subject, ihmp": (draw_subject_label, {"name": "ihmp"}, 0.4),
    "a label per subject, sleep-apnea": (draw_subject_label, {"name": "sleep-apnea"}, 1.5),
    "one value of it altered": (draw_subject_label, {"name": "sleep-apnea", "altered": True}, 1.5),
    "a random walk, ihmp": (draw_random_walk, {"name": "ihmp"}, 0.1),
    "a random walk, sleep-apnea": (draw_random_walk, {"name": "sleep-apnea"}, 0.3),
    "a random walk in four subjects": (draw_random_walk, {"name": "ihmp", "n_subjects": 4}, 0.4),
    "one switch, ihmp": (draw_single_switch, {"name": "ihmp"}, 0.5),
    "one switch, sleep-apnea": (draw_single_switch, {"name": "sleep-apnea"}, 1.5),
    "ordinated between subjects": (
        draw_subject_label,
        _build_ordinate_options("between-subjects"),
        1.5,
    ),
    "ordinated within subjects": (
        draw_random_walk,
        _build_ordinate_options("within-subjects"),
        0.3,
    ),
    "four samples against four": (draw_small_study, {"n_samples": 8, "groups": True}, 5),
    "numbers on five samples": (draw_small_study, {"n_samples": 5, "groups": False}, 5),
    "a fifth with twice the spread": (draw_unequal_dispersion, {}, 1),
    "30% lack an omic": (draw_missing_omic, {}, 1),
    "half thinned fourfold": (draw_thinned_half, {}, 1.5),
    "the same, as proportions": (draw_thinned_half, {"proportions": True}, 1.5),
}


def compute_rejection_rates(
    design: str, zeros: str, draw_count: int, is_null: bool
) -> dict[str, float]:
    """Return the share of tests with P < 0.05 if `is_null`, and otherwise the power on PC1."""
    draw_design, arguments, effect = DESIGNS[design]
    rng = np.random.default_rng(0)
    corruption_rng = np.random.default_rng(1)
    draws = (
        draw_design(zeros, rng, 0 if is_null else effect, **arguments) for _ in range(draw_count)
    )
    clean, corrupted = zip(
        *((draw.test_column(None), draw.test_column(corruption_rng)) for draw in draws), strict=True
    )
    summarize = _compute_false_positives if is_null else _compute_power
    return summarize(clean) | {
        f"{name}, dirty": rate for name, rate in summarize(corrupted).items()
    }


def _compute_power(results: tuple[MetadataTests, ...]) -> dict[str, float]:
    return {
        "power": np.mean(
            [(tests.axes.query("axis == 'PC1'")["p"] < 0.05).any() for tests in results]
        )
    }


def _compute_false_positives(results: tuple[MetadataTests, ...]) -> dict[str, float]:
    axes = pd.concat(tests.axes for tests in results)
    permanova = pd.concat(tests.permanova for tests in results)
    return {
        "axes": _compute_max_rejection_rate(axes, "p"),
        "all axes": _compute_max_rejection_rate(permanova, "p"),
        "spread": _compute_max_rejection_rate(permanova, "dispersion_p"),
    }


def _compute_max_rejection_rate(tests: pd.DataFrame, column: str) -> float:
    tests = tests.dropna(subset=column)
    return (tests[column] < 0.05).groupby(tests["unit"]).mean().max()
