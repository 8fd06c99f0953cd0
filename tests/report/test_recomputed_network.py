"""The network page's numbers, recomputed from the tables of a real study."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import q2_jointrpca as jr
from q2_jointrpca import report

from .written_page import read_page

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
STUDY = "franzosa-ibd"
ENDS = ["source", "target"]


@pytest.fixture(scope="module")
def tables(studies):
    tables = studies.to_frames(studies.load_tables(STUDY))
    return {omic: table.sort_index() for omic, table in tables.items()}


@pytest.fixture(scope="module")
def model(tables):
    return jr.fit(tables)


@pytest.fixture(scope="module")
def network(model, tables):
    return model.feature_network(tables=tables)


@pytest.fixture(scope="module")
def page(network, tmp_path_factory):
    return write_page(network, tmp_path_factory.mktemp("page"))


def write_page(network, directory):
    report.plot_network(network, directory)
    return read_page(directory)


def read_finder_edges(page):
    """Return the rows that a search lists, with the page's headings as columns."""
    finder = page.report["finders"]["graph"]
    features = pd.DataFrame(finder["features"])
    edges = pd.DataFrame(finder["pairs"])
    for end in ENDS:
        edges[f"{end}_omic"] = edges[end].map(features["omic"])
        edges[end] = edges[end].map(features["label"])
    return edges


def select_cross_edges(edges):
    return edges[edges["source_omic"] != edges["target_omic"]]


def select_cells(matrix, edges):
    rows = matrix.index.get_indexer(edges["source"])
    columns = matrix.columns.get_indexer(edges["target"])
    assert min(rows.min(), columns.min()) >= 0
    return matrix.to_numpy()[rows, columns]


def compute_normal_scores(values):
    return special.ndtri(values.rank() / (len(values) + 1))


def compute_censored_scores(counts, totals, limits):
    """Return Kaplan-Meier normal scores of one feature's proportions, with zeros censored."""
    bounds = np.where(counts > 0, counts, 0.99 * limits) / totals
    order = np.argsort(-bounds)
    is_detected = counts[order] > 0
    below = np.cumprod(1 - is_detected / np.arange(len(bounds) + 1, 1, -1))
    z = special.ndtri(below.clip(max=1 - 1e-9))
    scores = np.where(is_detected, z, -np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / below)
    ties = np.unique(bounds, return_inverse=True)[1]
    return (np.bincount(ties[order], scores) / np.bincount(ties))[ties]


def compute_unit_residuals(values, covariates):
    predictors = np.column_stack((np.ones(len(values)), covariates))
    residuals = values - predictors @ np.linalg.lstsq(predictors, values, rcond=None)[0]
    return residuals / np.sqrt((residuals**2).sum())


def test_adjusted_r_is_the_depth_adjusted_correlation_of_proportions(tables, page):
    edges = select_cross_edges(read_finder_edges(page))
    # Species are percentages, whose least value gives a sample's depth. Metabolites are not.
    minima = {omic: table[table > 0].min(axis=1) for omic, table in tables.items()}
    limits = {"species": minima["species"], "metabolites": minima["metabolites"].min()}
    scores = []
    depths = []
    for omic, table in tables.items():
        totals = table.sum(axis=1)
        linked = table[table.columns.intersection(edges[ENDS].stack())]
        references = (totals.to_numpy(), np.asarray(limits[omic]))
        scores.append(linked.apply(compute_censored_scores, raw=True, args=references))
        depths += [compute_normal_scores(totals / limits[omic]) ** power for power in (1, 2, 3)]
    residuals = compute_unit_residuals(pd.concat(scores, axis=1), np.column_stack(depths))
    expected = select_cells(residuals.T @ residuals, edges)
    # The page gives the weaker of this correlation and that relative to the typical feature.
    shortfall = np.sign(expected) * (expected - edges["Adjusted r"])
    assert (shortfall.abs() < 1e-3).mean() > 0.25
    assert shortfall.between(-0.03, 0.2).all()
    assert (edges["Samples"] == len(residuals)).all()
    assert (edges["Weight"] / edges["Adjusted r"]).between(0, 1 + 1e-4).all()


def test_evidence_of_noncompositional_tables_with_a_covariate(studies, tables, tmp_path):
    """Without a reference feature or censoring, every column has a short closed form."""
    logs = {
        omic: np.log1p(table.loc[:, (table > 0).mean() > 0.6]) for omic, table in tables.items()
    }
    prepared = jr.prepare_tables(logs, transform="standardize")
    metadata = studies.load_metadata(STUDY)
    model = jr.fit(prepared, sample_metadata=metadata, covariates=["diagnosis"])
    page = write_page(model.feature_network(scope="cross", tables=prepared), tmp_path)
    edges = read_finder_edges(page)
    assert len(edges) > 100
    assert "The tests allowed for “diagnosis”." in page.get_headline()

    values = pd.concat(logs.values(), axis=1)
    covariates = pd.get_dummies(metadata["diagnosis"][values.index], drop_first=True, dtype=float)
    residuals = compute_unit_residuals(compute_normal_scores(values), covariates)
    r = residuals.T @ residuals
    expected_r = select_cells(r, edges)
    np.testing.assert_allclose(edges["Adjusted r"], expected_r, atol=1e-4)
    assert abs(select_cells(values.rank().corr(), edges) - expected_r).max() > 0.1

    axes = np.linalg.qr(compute_unit_residuals(model.scores.loc[values.index], covariates))[0]
    projections = residuals.T @ axes
    axis_part = np.sign(expected_r) * select_cells(projections @ projections.T, edges)
    expected_share = (axis_part / abs(expected_r)).clip(0, 1)
    np.testing.assert_allclose(edges["Through the axes"], expected_share, atol=1e-3)

    n = len(values)
    inflation = (n * (residuals**2).T @ residuals**2 / (1 + 2 * r**2)).clip(lower=1)
    effective_n = (n - 1 - covariates.shape[1]) / inflation
    shrinkage = (abs(expected_r) - axis_part).clip(0, 2 / select_cells(effective_n, edges) ** 0.5)
    np.testing.assert_allclose(
        edges["Weight"], expected_r - np.sign(expected_r) * shrinkage, atol=1e-4
    )

    t = r.abs() * np.sqrt((effective_n - 1) / (1 - r**2).clip(lower=1e-9))
    p = pd.DataFrame(2 * stats.t.sf(t, effective_n - 1), r.index, r.columns)
    q = p.loc[logs["metabolites"].columns, logs["species"].columns].copy()
    q[:] = stats.false_discovery_control(q.to_numpy().ravel()).reshape(q.shape)
    # Weighting by the axes multiplies a pair's P by between 1/6 and 2.
    assert (edges["q"] / select_cells(q, edges)).between(1 / 6, 3).all()


def test_headline_counts_and_strongest_edges(network, page):
    edges = read_finder_edges(page)
    cross_edges = select_cross_edges(edges).sort_values("Weight", key=abs, ascending=False)
    assert (edges["q"] < 0.05).all()
    assert (edges["Weight"].abs() >= 0.15).all()
    assert (
        f"{len(edges):,} edges with q below 0.05 and an absolute weight of at least 0.15, among "
        f"{edges[ENDS].stack().nunique()} features in {network.nodes['module'].nunique()} modules. "
        f"Edges between omics: {len(cross_edges):,}."
    ) in page.get_headline()
    for scope, candidates in (
        ("between omics", cross_edges),
        ("between omics beyond the axes", cross_edges[cross_edges["Through the axes"] < 0.5]),
    ):
        edge = candidates.iloc[0]
        assert (
            f"The strongest {scope} joins {edge['source']} ({edge['source_omic']}) and "
            f"{edge['target']} ({edge['target_omic']}): weight {edge['Weight']:.2f}, adjusted r = "
            f"{edge['Adjusted r']:.2f} in {edge['Samples']} samples, q = {edge['q']:.1g}."
        ) in page.get_headline()


def test_partner_counts(page):
    features = pd.DataFrame(page.report["finders"]["graph"]["features"]).set_index("label")
    assert dict(features["degree"]) == dict(read_finder_edges(page)[ENDS].stack().value_counts())


def test_figures_draw_the_listed_weights_and_call_them_adjusted(page):
    edges = read_finder_edges(page)
    reversed_edges = edges.rename(columns={"source": "target", "target": "source"})
    weights = pd.concat([edges, reversed_edges]).pivot(
        index="source", columns="target", values="Weight"
    )
    for dataset in ("strongest-links", "module-links"):
        links = page.get_chart_data(dataset)
        expected = select_cells(weights, links)
        np.testing.assert_allclose(links["strength"], abs(expected))
        assert (links["sign"] == "positive").tolist() == (expected > 0).tolist()
    for _, cells in page.get_chart_data("cells").groupby("group"):
        drawn = cells.pivot(index="source", columns="target", values="value")
        np.testing.assert_allclose(drawn, weights.loc[drawn.index, drawn.columns])  # blanks too
    for figure in ("graph", "strongest", "module", "heatmap"):
        assert "adjusted correlation" in page.get_caption(figure)


def test_module_sizes_and_names(tables, network, page):
    edges = read_finder_edges(page)
    nodes = pd.DataFrame(
        {"module": network.nodes["module"], "degree": edges[ENDS].stack().value_counts()}
    )
    nodes["omic"] = np.where(nodes.index.isin(tables["species"].columns), "species", "metabolites")
    largest_sizes = nodes["module"].value_counts().head(12).tolist()
    bars = page.get_chart_data("module-sizes")
    assert bars.groupby("module")["features"].sum().tolist() == largest_sizes
    assert [*map(int, page.get_texts("#modules td:nth-child(2)"))] == largest_sizes
    for module, rows in bars.groupby("module"):
        members = nodes[nodes["module"] == module]
        omic_counts = members["omic"].value_counts()
        assert dict(zip(rows["omic"], rows["features"], strict=True)) == dict(omic_counts)
        candidates = members[members["omic"].map(omic_counts) == omic_counts.max()]
        hub = rows["label"].iloc[0].removeprefix(f"{module}: ")
        assert candidates.at[hub, "degree"] == candidates["degree"].max()


def test_modules_are_dense_though_most_edges_leave_them(network, page):
    modules = network.nodes["module"]
    ends = read_finder_edges(page)[ENDS].apply(lambda features: features.map(modules))
    is_internal = ends["source"] == ends["target"]
    for module, size in modules.value_counts().items():
        touches = (ends == module).any(axis=1)
        internal_density = (touches & is_internal).sum() / (size * (size - 1) / 2)
        external_density = (touches & ~is_internal).sum() / (size * (len(modules) - size))
        assert internal_density > external_density
    assert is_internal.mean() < 0.5
    assert "more edges to other modules than inside" in page.get_caption("module-sizes")


def test_untested_weights_are_modelled_correlations(tables, tmp_path):
    model = jr.fit(tables, zeros="missing")
    page = write_page(model.feature_network(), tmp_path)
    edges = read_finder_edges(page)
    scores = model.scores
    standardized_slopes = {}
    for table in tables.values():
        logs = np.log(table[table > 0])
        centred = logs.sub((logs - logs.mean()).mean(axis=1), axis=0)
        for feature in table.columns.intersection(edges[ENDS].stack()):
            values = centred[feature].dropna()
            predictors = scores.loc[values.index].assign(intercept=1)
            coefficients = np.linalg.lstsq(predictors, values, rcond=None)[0]
            slopes = coefficients[:-1] * scores.std()
            r = values.corr(predictors @ coefficients)
            standardized_slopes[feature] = r * slopes / np.linalg.norm(slopes)
    vectors = pd.DataFrame(standardized_slopes)
    # The model shrinks its slopes, and estimates the samples' offsets with them.
    np.testing.assert_allclose(edges["Weight"], select_cells(vectors.T @ vectors, edges), atol=0.1)
    strongest = select_cross_edges(edges)["Weight"].sort_values(key=abs).iloc[-1]
    stated = re.search(r"\): modelled correlation (-?0\.\d+)", page.get_headline())[1]
    assert float(stated) == pytest.approx(strongest, abs=1e-3)
    for figure in ("graph", "strongest", "module", "heatmap"):
        assert "modelled correlation" in page.get_caption(figure)
