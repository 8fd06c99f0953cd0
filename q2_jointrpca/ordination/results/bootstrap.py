"""Estimate the uncertainty of loadings and edges by refitting on resampled samples or subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from ..._utils.formatting import format_count, format_truncated_list
from ..._utils.limits import DENSE_CELLS
from ..._utils.parallel import ParallelMap, create_thread_pool
from ..._utils.progress import show_progress
from ..._utils.validation import validate_integer
from ...design.metadata import validate_column_exists
from ...storage.directory import Stored
from ...storage.serializers import validate_stored, validate_stored_array
from ...tables.collection import Tables
from ...tables.table import OmicTable, count_stored_entries
from ..axes import compute_explained_axes
from ..cross_validation.rank import compute_spectrum
from ..factorization import SOLVERS, StoppingRule
from ..fitted import FittedModel, Uncertainty
from ..network.covariance import compute_correlation_factors
from ..preprocessing.encoded import EncodedTables
from ..preprocessing.encoding import match_tables
from .log_ratios import compute_default_ratios, compute_ranking_loadings, find_extreme_rows
from .metadata_tests import parse_model_design

# A standard deviation over fewer resamples is uncertain by more than a quarter.
MIN_RESAMPLE_COUNT = 10
# Fewer groups have only a few dozen distinct resamples.
MIN_GROUP_COUNT = 5
# Refits differ from one another by far more than this.
REFIT_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False, kw_only=True)
class JointRPCAResamples(Stored):
    """Refits aligned to a model: resamples x features x axes."""

    STORAGE_KIND = "JointRPCAResamples"

    numbers: np.ndarray  # the 1-based index of each resample
    loadings: np.ndarray
    correlation_factors: np.ndarray
    model_singular_values: np.ndarray  # identifies the model
    n_groups: int | None = None  # the count of samples or subjects that were drawn from

    def validate_consistency(self) -> None:
        validate_stored(
            len(self.numbers) == len(self.loadings), "numbers and loadings differ in length."
        )
        validate_stored_array("correlation_factors", self.correlation_factors, *self.loadings.shape)


def fit_resamples(
    model: FittedModel,
    tables: Tables,
    n_resamples: int,
    *,
    first: int = 1,
    sample_metadata: pd.DataFrame | None = None,
    group_column: str | None = None,
    random_seed: int = 0,
    threads: int = 1,
) -> JointRPCAResamples:
    """Fit resamples `first`, `first` + 1, ... Each depends only on its index and `random_seed`."""
    validate_integer("random_seed", random_seed, 0)
    validate_resample_size(model, n_resamples)
    omic_tables = match_tables(model.encoding, tables)
    if group_column is not None and group_column not in model.metadata:
        validate_column_exists(sample_metadata, group_column, "group_column")
    design = parse_model_design(model, sample_metadata, group_column).design
    target = model.loadings.to_numpy()
    loadings = np.empty((n_resamples, *target.shape), dtype=np.float32)
    factors = np.empty(loadings.shape, dtype=np.float16)
    with create_thread_pool(threads, count_stored_entries(omic_tables.values())) as parallel_map:
        encoded = _encode_training_tables(model, omic_tables, parallel_map)
        groups = design.factorize_groups(design.resampling_column, encoded.sample_ids)
        group_count = int(groups.max()) + 1
        if group_count < MIN_GROUP_COUNT:
            raise ValueError(
                f"The bootstrap needs at least {MIN_GROUP_COUNT} groups, but the samples form "
                f"{format_count(group_count, 'group')}. Choose a finer group_column, such as "
                "subject."
            )
        with show_progress("Resampling", "refit", n_resamples) as advance:
            for index in range(n_resamples):
                rng = np.random.default_rng([random_seed, first + index])
                draws = rng.integers(group_count, size=group_count)
                draw_counts = np.bincount(draws, minlength=group_count)
                samples = np.arange(len(groups)).repeat(draw_counts[groups])
                refit, factors[index] = _refit_model(model, encoded, samples, parallel_map)
                loadings[index] = refit @ orthogonal_procrustes(refit, target)[0]
                advance()
    return JointRPCAResamples(
        numbers=np.arange(first, first + n_resamples),
        loadings=loadings,
        correlation_factors=factors,
        model_singular_values=model.latent_space.axes.singular_values,
        n_groups=group_count,
    )


def merge_resamples(
    model: FittedModel, tables: Tables, batches: Sequence[JointRPCAResamples]
) -> FittedModel:
    """Return `model` with the uncertainty from `batches`, and log-ratios that use it."""
    singular_values = model.latent_space.axes.singular_values
    if not all(np.array_equal(batch.model_singular_values, singular_values) for batch in batches):
        raise ValueError("The resamples belong to another model: their singular values differ.")
    batches = sorted(batches, key=lambda batch: batch.numbers[0])
    indices = np.concatenate([batch.numbers for batch in batches])
    if len(set(indices)) < max(len(indices), MIN_RESAMPLE_COUNT):
        raise ValueError(
            f"Give at least {MIN_RESAMPLE_COUNT} resamples, without duplicates. The batches have "
            f"{len(indices)}, of which {len(set(indices))} are distinct."
        )
    loadings = np.concatenate([batch.loadings for batch in batches])
    top_counts = np.zeros(loadings.shape[1:])
    axes = np.arange(model.n_components)
    start = 0
    for omic_fit in model.omic_fits:
        for refit in loadings[:, start : start + len(omic_fit.loadings)]:
            top_counts[start + find_extreme_rows(refit), axes[:, None, None]] += 1
        start += len(omic_fit.loadings)
    uncertainty = Uncertainty(
        errors=loadings.std(axis=0, ddof=1).astype(float),
        top_frequencies=top_counts / len(loadings),
        correlation_factors=np.concatenate([batch.correlation_factors for batch in batches]),
        means=loadings.mean(axis=0).astype(float),
        freedom=min(len(loadings), batches[0].n_groups or len(loadings)) - 1,
    )
    model = replace(model, uncertainty=uncertainty)
    omic_tables = match_tables(model.encoding, tables)
    if model.spectrum is None:  # refits that are rotated onto a noise axis seem to confirm it
        with create_thread_pool(1, 0) as parallel_map:
            encoded = _encode_training_tables(model, omic_tables, parallel_map)
            training = SOLVERS[model.settings.solver].build_training_set(encoded, parallel_map)
            model = model.with_spectrum(compute_spectrum(training, model.n_components))
    training_ids = model.sample_ids[: model.n_train]
    sums, counts = compute_default_ratios(
        model.encoding, compute_ranking_loadings(model), omic_tables, model.sample_ids, training_ids
    )
    return replace(model, ratio_sums=sums, ratio_feature_counts=counts)


def validate_resample_size(model: FittedModel, n_resamples: int) -> None:
    """Raise ValueError if the loadings of `n_resamples` refits exceed the size limit."""
    cell_count = n_resamples * sum(omic_fit.loadings.size for omic_fit in model.omic_fits)
    DENSE_CELLS.check(cell_count, "The resamples", "Lower n_resamples, or filter rare features.")


def _encode_training_tables(
    model: FittedModel, tables: dict[str, OmicTable], parallel_map: ParallelMap
) -> EncodedTables:
    """Encode the training samples. Raise ValueError if their depths differ from the model's."""
    training_ids = model.sample_ids[: model.n_train]
    expected_depths = model.sample_fit.depths[:, : model.n_train]
    measured_masks = model.has_omic_in_training | (expected_depths > 0)
    training_tables = {
        name: table.filter_ids("sample", table.sample_ids.isin(training_ids[mask]))
        for name, mask in zip(model.omics, measured_masks, strict=True)
        if (table := tables.get(name)) is not None
    }
    encoded = EncodedTables.encode(model.encoding, training_tables, model.metadata, parallel_map)
    depths = pd.DataFrame(encoded.depths.T, encoded.sample_ids).reindex(training_ids, fill_value=0)
    differs = ~np.isclose(depths.to_numpy().T, expected_depths)
    if differs.any():
        raise ValueError(
            "The bootstrap needs the tables that the model was fitted on, but "
            f"{model.omics[differs.any(axis=1).argmax()]!r} is absent or differs for "
            f"{format_truncated_list(training_ids[differs.any(axis=0)])}."
        )
    return encoded


def _refit_model(
    model: FittedModel, encoded: EncodedTables, samples: np.ndarray, parallel_map: ParallelMap
) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings and correlation factors of a fit to the indices in `samples`."""
    solver = SOLVERS[model.settings.solver]
    # Copies of one sample count as one observation of a feature.
    rows = encoded.take(np.unique(samples)).select_prevalent_rows(solver.rules.min_feature_entries)
    training = encoded.take(samples).to_training_set(rows, parallel_map)
    start = model.sample_fit.scores[samples].T
    start = start / (start.std(axis=1, keepdims=True) + 1e-300)
    stopping = StoppingRule(tolerance=REFIT_TOLERANCE, max_iterations=model.settings.max_iterations)
    factorization = solver.factorize(
        training, model.n_components, stopping, parallel_map=parallel_map, start=start
    )
    explained = compute_explained_axes(training, factorization, parallel_map)
    deviations = explained.axes.singular_values / np.sqrt(len(samples))
    loadings = np.vstack([omic_fit.loadings for omic_fit in explained.omic_fits])
    return loadings, compute_correlation_factors(explained.omic_fits, deviations)
