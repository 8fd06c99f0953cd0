"""The stages of a Joint-RPCA fit, from tables to a `FittedModel`. `fit_model` runs them all."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._utils.model_warnings import ModelWarning
from .._utils.parallel import ParallelMap
from .._utils.progress import show_progress
from ..design.study_design import StudyDesign, exclude_incomplete_samples
from ..design.summary import summarize_design
from ..solvers.als.projection import Posterior
from ..tables.collection import MultiOmicTables
from ..tables.design import exclude_samples, parse_table_design
from ..tables.filters import estimate_read_depths
from .axes import compute_explained_axes
from .cross_validation.holdout import HoldOut, choose_test_samples, subsample_by_subject
from .cross_validation.rank import compute_spectrum, limit_rank
from .cross_validation.result import JointRPCACrossValidation
from .diagnostics.artefacts import collect_fit_warnings
from .diagnostics.cross_fit import OmicComparison
from .factorization import (
    SOLVERS,
    Calibration,
    Factorization,
    LatentSpace,
    SampleFit,
    StoppingRule,
    count_observed_features,
    project_samples,
)
from .fitted import Checks, FittedModel
from .preprocessing.encoded import EncodedTables, TrainingSet
from .preprocessing.split import get_max_rank, split_and_encode, validate_rank, validate_variance
from .results.alignment import align_axes
from .results.log_ratios import compute_default_ratios
from .settings import MAX_AUTO_RANK, Settings


def fit_model(
    tables: MultiOmicTables,
    settings: Settings,
    metadata: pd.DataFrame | None,
    n_test_samples: int | None,
    threads: int,
    parallel_map: ParallelMap,
    align_to: FittedModel | None = None,
) -> tuple[FittedModel, OmicComparison | None]:
    """Return the model and, for several omics, their comparison, which the caller may defer.

    `n_test_samples` is 0 for no held-out errors, or None for the default count.
    """
    # Preprocess: select, filter and transform the samples and features.
    tables, settings, design = apply_design(tables, settings, metadata)
    summary = summarize_design(design)
    train, test = split_and_encode(tables.tables, settings, design, parallel_map)
    training = SOLVERS[settings.solver].build_training_set(train, parallel_map)
    validate_variance(training)

    # Choose the rank.
    spectrum = None
    factorization = None
    rank = settings.n_components
    if isinstance(rank, str):
        rank, spectrum, factorization = _choose_rank(training, parallel_map)
    validate_rank(train, rank)

    # Measure the errors of held-out samples, and factorise.
    cross_validation = None
    baseline_error = None
    if n_test_samples != 0:
        if settings.train_test_column and test is not None:
            hold_out = HoldOut(training, test)
            factorization = _factorize(training, rank, parallel_map, hold_out)
            errors = hold_out.pop_errors(rank)
            kept_whole = settings.train_test_column
        else:
            # A separate fit, so that the model does not depend on which samples were drawn.
            hold_out, kept_whole = _draw_hold_out(train, n_test_samples, rank, parallel_map)
            errors = hold_out.compute_errors(rank, parallel_map)
        cross_validation = JointRPCACrossValidation(
            errors=errors, kept_whole=kept_whole, design=summary
        )
        baseline_error = hold_out.compute_baseline_error(parallel_map)
    factorization = factorization or _factorize(training, rank, parallel_map)
    if spectrum is None and cross_validation is not None:
        spectrum = compute_spectrum(training, rank, parallel_map, factorization)

    # Sort the axes by explained variance, or as in `align_to`.
    explained = compute_explained_axes(training, factorization, parallel_map)
    scores = explained.axes.compute_scores(factorization.u, train.design_matrix)
    fit_warnings = [ModelWarning(code="design", values={"text": note}) for note in summary.notes]
    fit_warnings += collect_fit_warnings(training, factorization.convergence, parallel_map)
    if align_to is not None:
        labelled_scores = pd.DataFrame(scores, train.sample_ids)
        explained, axis_warnings = align_axes(explained, train.encoding, labelled_scores, align_to)
        scores = explained.axes.compute_scores(factorization.u, train.design_matrix)
        fit_warnings += axis_warnings

    # Project the test samples, and assemble the model.
    is_optspace = settings.solver == "optspace"
    space = LatentSpace(
        rows=training.rows,
        posterior=factorization.posterior.round_to_working_precision(training.matrices),
        axes=explained.axes,
        calibration=Calibration.from_scores(training.matrices, scores) if is_optspace else None,
    )
    subsets = [train]
    if test is not None:
        subsets.append(test)
        fit_warnings += test.cautions
    sample_ids = pd.Index(np.concatenate([subset.sample_ids for subset in subsets]), dtype=object)
    loadings = [omic_fit.loadings for omic_fit in explained.omic_fits]
    ratio_sums, ratio_feature_counts = compute_default_ratios(
        train.encoding, loadings, tables, sample_ids, train.sample_ids
    )
    reads = [estimate_read_depths(table).reindex(sample_ids) for table in tables.tables]
    model = FittedModel(
        encoding=train.encoding,
        sample_ids=sample_ids,
        n_train=len(train.sample_ids),
        sample_fit=_build_sample_fit(training, scores, test, space, parallel_map),
        metadata=design.to_model_frame().loc[sample_ids],
        design_matrix=np.hstack([subset.design_matrix for subset in subsets]),
        latent_space=space,
        omic_fits=explained.omic_fits,
        proportions=explained.proportions,
        convergence=factorization.convergence,
        cautions=tuple(fit_warnings),
        ratio_sums=ratio_sums,
        ratio_feature_counts=ratio_feature_counts,
        cross_validation=cross_validation,
        accuracy=np.full(len(train.entries), np.nan),
        uncertainty=None,
        checks=Checks(reads=np.array(reads), baseline_error=baseline_error),
        subject_source=design.subject_source,
        searched_columns=tuple(design.columns),
    )
    if spectrum is not None:
        model = model.with_spectrum(spectrum)
    if len(tables.tables) == 1:
        return model, None
    # A table may share its values with the caller's, which could change before the comparison.
    copies = tuple(replace(table, values=table.values.copy()) for table in tables.tables)
    return model, OmicComparison(tables=copies, training=training, threads=threads)


def apply_design(
    tables: MultiOmicTables, settings: Settings, metadata: pd.DataFrame | None
) -> tuple[MultiOmicTables, Settings, StudyDesign]:
    """Parse the design. Return the tables on its samples, and the settings with its subjects."""
    options = settings.design_options
    design = parse_table_design(tables.tables, metadata, options)
    design = exclude_incomplete_samples(design, options.modelled_columns).detect_subjects()
    selected = tuple(exclude_samples(table, design.excluded) for table in tables.tables)
    settings = replace(settings, subject_column=design.resampling_column)
    return MultiOmicTables(tables=selected), settings, design


def _choose_rank(
    training: TrainingSet, parallel_map: ParallelMap
) -> tuple[int, pd.DataFrame, Factorization | None]:
    """Return the count of axes above noise, their spectrum, and the fit if it has that rank."""
    encoded = training.encoded
    min_rank = min(encoded.settings.min_components, get_max_rank(encoded))
    max_rank = max(limit_rank(encoded, MAX_AUTO_RANK), min_rank)
    validate_rank(encoded, max_rank)
    factorization = _factorize(training, max_rank, parallel_map)
    spectrum = compute_spectrum(training, max_rank, parallel_map, factorization)
    rank = max(int(spectrum["above"].sum()), min_rank, 1)
    return rank, spectrum, factorization if rank == max_rank else None


def _draw_hold_out(
    encoded: EncodedTables, n_test_samples: int | None, rank: int, parallel_map: ParallelMap
) -> tuple[HoldOut, str]:
    """Return a random hold-out, and the column whose groups it keeps whole ('' for none)."""
    is_test = choose_test_samples(encoded, n_test_samples, rank)
    kept_whole = encoded.settings.train_test_column or encoded.settings.subject_column or ""
    subjects = encoded.subjects
    if subjects is not None and np.isin(subjects[is_test], subjects[~is_test]).any():
        kept_whole = ""
    train = subsample_by_subject(encoded, np.flatnonzero(~is_test))
    return HoldOut.from_indices(encoded, train, np.flatnonzero(is_test), parallel_map), kept_whole


def _factorize(
    training: TrainingSet, rank: int, parallel_map: ParallelMap, hold_out: HoldOut | None = None
) -> Factorization:
    """Fit to the user's tolerance with a progress bar, and record the errors of `hold_out`."""
    settings = training.encoded.settings
    stopping = StoppingRule(
        tolerance=settings.tolerance, max_iterations=settings.max_iterations, exact_scores=True
    )
    with show_progress("Fitting", "iteration") as advance:

        def record_iteration(posterior: Posterior) -> None:
            advance()
            if hold_out is not None:
                hold_out.record_errors(posterior)

        return SOLVERS[settings.solver].factorize(
            training, rank, stopping, callback=record_iteration, parallel_map=parallel_map
        )


def _build_sample_fit(
    training: TrainingSet,
    scores: np.ndarray,
    test: EncodedTables | None,
    space: LatentSpace,
    parallel_map: ParallelMap,
) -> SampleFit:
    """Return the training samples with their `scores`, followed by the projection of `test`."""
    omic_count = len(training.rows)
    # With several omics, `OmicComparison` computes the training samples' scores in each.
    omic_scores = scores[None] if omic_count == 1 else np.full((omic_count, *scores.shape), np.nan)
    counts = count_observed_features(training.encoded, training.matrices)
    depths = training.encoded.depths
    if test is not None:
        matrices = test.build_matrices(training.rows, parallel_map)
        projected = project_samples(space, test, matrices, parallel_map, each_omic=True)
        scores = np.vstack((scores, projected.scores))
        omic_scores = np.hstack((omic_scores, projected.omic_scores))
        counts = np.hstack((counts, projected.counts))
        depths = np.hstack((depths, projected.depths))
    return SampleFit(scores=scores, omic_scores=omic_scores, counts=counts, depths=depths)
