"""Describe a fit in sentences for a paper's methods section."""

from collections.abc import Iterator

from ..._utils.formatting import format_count, format_software_version
from ...tables.filters import describe_dropped
from ..fitted import FittedModel
from ..preprocessing.encoding import OmicEncoding
from ..settings import Settings

TRANSFORM_TEMPLATES = {
    "rclr": "robust centred log-ratios, with zeros treated as {zeros}",
    "clr": "centred log-ratios with a pseudocount of {pseudocount:g}",
    "log": "natural logarithms, with zeros treated as {zeros}",
    "standardize": "standardised by feature",
    "none": "untransformed",
}
SOLVER_TEMPLATES = {
    "als": "alternating least squares with shrinkage estimated by variational Bayes, which "
    "{outcome} in {iterations} (tolerance {tolerance:g})",
    "optspace": "the published OptSpace procedure, for {iterations}",
}
WEIGHTING_TEMPLATES = {
    "entries": "Every observed entry had the same weight{weight_clause}.",
    "noise": "Each omic had its own noise variance.",
    "equal": "Each omic had its own noise variance and the same total weight{weight_clause}.",
    "balanced": "Each omic had its own noise variance, and a total weight in proportion to the "
    "square root of its effective number of entries{weight_clause}.",
}


def describe_fit(model: FittedModel) -> str:
    omics = "; ".join(_describe_omic(omic, model.settings) for omic in model.encoding.omics)
    sentences = [
        f"We ordinated {format_count(model.n_train, 'sample')} {_describe_method(model)}, from "
        f"{omics}.",
        _describe_coverage(model),
        *(describe_dropped(omic.dropped, omic.name) for omic in model.encoding.omics),
        _describe_censoring(model),
        _describe_solver(model),
        _describe_weighting(model),
        _describe_covariates(model),
        *_describe_options(model.settings),
        _describe_projection(model),
    ]
    return " ".join(filter(None, sentences))


def _describe_omic(omic: OmicEncoding, settings: Settings) -> str:
    transform = TRANSFORM_TEMPLATES[omic.recipe.transform].format(
        pseudocount=omic.recipe.pseudocount, zeros=settings.zeros
    )
    weight = f", weight {omic.weight:g}" if omic.weight != 1 else ""
    return f"{omic.name} ({format_count(len(omic.feature_ids), 'feature')}, {transform}{weight})"


def _describe_coverage(model: FittedModel) -> str:
    has_omic = model.has_omic_in_training
    if len(has_omic) == 1:
        return ""
    if has_omic.all():
        return "Every sample had every omic."
    counts = zip(model.omics, has_omic.sum(axis=1), strict=True)
    omic_counts = ", ".join(f"{count:,} had {omic}" for omic, count in counts)
    return f"Of these samples, {omic_counts}, and {has_omic.all(axis=0).sum():,} had every omic."


def _describe_method(model: FittedModel) -> str:
    sources = "(Cordazzo Vargas et al. 2026; Martino et al. 2019)"
    extensions = {
        "censored zeros": any(omic.censoring for omic in model.encoding.omics),
        "balanced weights": model.settings.weighting == "balanced" and len(model.omics) > 1,
    }
    if used_extensions := [name for name, is_used in extensions.items() if is_used]:
        return (
            f"with {format_software_version()}, using its own extension of Joint-RPCA {sources} to "
            f"{' and '.join(used_extensions)}, which the published method does not have"
        )
    return f"by Joint-RPCA {sources} in {format_software_version()}"


def _describe_censoring(model: FittedModel) -> str:
    rates = {
        omic.name: omic.censoring.dropout_rate for omic in model.encoding.omics if omic.censoring
    }
    if not rates:
        return ""
    text = (
        "A zero was taken as a value below its sample's detection limit, which was estimated "
        "from that sample's smallest values"
    )
    if dropouts := [f"{rate:.1%} of cells in {name}" for name, rate in rates.items() if rate]:
        text += f", or as a random dropout (an estimated {', '.join(dropouts)})"
    if model.settings.ordinate == "within-subjects":
        text += ", and entered at its expected value given the subject's other samples"
    if subsampled_omics := [
        omic.name
        for omic in model.encoding.omics
        if omic.censoring and omic.censoring.strides is not None
    ]:
        names = ", ".join(subsampled_omics)
        text += f". In {names}, a random share of rare features' zeros stood for all"
    return text + "."


def _describe_solver(model: FittedModel) -> str:
    settings = model.settings
    solver = SOLVER_TEMPLATES[settings.solver].format(
        iterations=format_count(model.convergence.iterations, "iteration"),
        outcome="converged" if model.converged else "did not converge",
        tolerance=settings.tolerance,
    )
    rank_clause = ""
    if settings.n_components == "auto":
        rank_clause = ", chosen from the singular values against permuted tables,"
        if model.spectrum is not None and model.spectrum["above"].all():
            rank_clause = ", the highest that was tested against permuted tables,"
    return f"A model of rank {model.n_components}{rank_clause} was fitted by {solver}."


def _describe_weighting(model: FittedModel) -> str:
    if len(model.omics) == 1:
        return ""
    has_user_weights = any(omic.weight != 1 for omic in model.encoding.omics)
    clause = ", before that was multiplied by the omic's stated weight" if has_user_weights else ""
    return WEIGHTING_TEMPLATES[model.settings.weighting].format(weight_clause=clause)


def _describe_covariates(model: FittedModel) -> str:
    terms = [
        f"a natural spline of {term.name}" if term.kind == "time" else term.label
        for term in model.encoding.terms
    ]
    return f"The fit was adjusted for {', '.join(terms)}." if terms else ""


def _describe_options(settings: Settings) -> Iterator[str]:
    if settings.ordinate != "samples":
        level = settings.ordinate.replace("-", " ")
        yield f"Samples were ordinated {level} ({settings.subject_column})."
    if settings.use_presence:
        yield (
            "The pattern of detection in each sparse table, adjusted for the number of features "
            "detected, was used as further evidence."
        )
    if settings.whiten:
        yield "Scores were scaled to unit length."


def _describe_projection(model: FittedModel) -> str:
    count = len(model.sample_ids) - model.n_train
    if not count:
        return ""
    verb = "was" if count == 1 else "were"
    return f"A further {format_count(count, 'sample')} had no part in the fit and {verb} projected."
