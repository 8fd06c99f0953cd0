"""The VSP page's numbers, recomputed. Tests that take `case` also cover a rotation's page."""

import re
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import q2_jointrpca as jr
from q2_jointrpca import report

from .community_cases import (
    compute_degree_scales,
    compute_ipr,
    compute_proportions,
    compute_vsp_input,
    fit_case,
    get_taxa,
    strip_names,
    write_summary,
)
from .written_page import read_page

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
# The fit approximates the mean over rarefactions to second order; the reference is exact.
RAREFACTION_TOLERANCE = 0.02


@pytest.fixture(scope="module", params=["vsp", "centred", "rotation"])
def case(studies, request):
    return fit_case(studies, request.param)


@pytest.fixture(scope="module")
def page(case, tmp_path_factory):
    return write_summary(case, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def vsp_case(studies):
    return fit_case(studies, "vsp")


@pytest.fixture(scope="module")
def vsp_page(vsp_case, tmp_path_factory):
    return write_summary(vsp_case, tmp_path_factory.getbasetemp())


def add_baseline(factors):
    return factors.assign(baseline=-factors.sum(axis=1) / np.sqrt(factors.shape[1]))


def compute_fisher_p(has_label, is_member):
    counts = pd.crosstab(has_label, is_member).reindex(
        index=[True, False], columns=[True, False], fill_value=0
    )
    return stats.fisher_exact(counts, alternative="greater").pvalue


def compute_label_q(labels, communities, column_count):
    """Return labels x communities: Benjamini-Hochberg q of Fisher's test, times `column_count`."""
    counts = pd.crosstab(labels.dropna(), communities.fillna("(none)"))
    p = stats.hypergeom.sf(
        counts - 1, counts.sum().sum(), counts.sum(axis=1).to_numpy()[:, None], counts.sum()
    )
    p = pd.DataFrame(p, counts.index, counts.columns).drop(columns="(none)", errors="ignore")
    p[:] = stats.false_discovery_control(p.to_numpy().ravel()).reshape(p.shape)
    return p * column_count


def assert_heatmap_equals(page, name, group, expected):
    """Compare the cells of the menu entry `group` with `expected`, labels x communities."""
    cells = page.get_chart_data(name)
    cells = cells[cells["group"] == group]
    drawn = cells.assign(x=strip_names(cells["x"])).pivot(index="y", columns="x", values="value")
    remainder = expected.drop(expected.index.intersection(drawn.index))
    assert set(drawn) == set(expected)
    assert (remainder.max(axis=None) > 0) == (len(drawn.index.difference(expected.index)) == 1)
    for label, shares in drawn.iterrows():
        reference = expected.loc[label] if label in expected.index else remainder.sum()
        np.testing.assert_allclose(shares, reference[shares.index], atol=1e-4)


def test_title_and_sizes(case, page):
    raw = pd.concat(case.tables.values(), axis=1)
    assert f"of {len(raw)} samples and {raw.any().sum():,} features" in page.get_headline()
    sizes = case.model.sample_clusters.value_counts()
    sentence = f"into {len(sizes)} communities, of {sizes.min()} to {sizes.max()} samples each"
    unassigned_count = len(raw) - sizes.sum()
    sentence += f"; {unassigned_count} " if unassigned_count else "."
    assert sentence in page.get_headline()
    table = page.read_tsv("communities").set_index("community")
    for side, communities in (
        ("samples", case.model.sample_clusters),
        ("features", case.model.feature_clusters),
    ):
        expected = communities.fillna("(none)").value_counts()
        assert table[side][table[side] > 0].to_dict() == expected.to_dict()


def test_names_hold_for_most_members(case, page):
    communities = case.model.sample_clusters
    names = page.read_tsv("communities").dropna(subset="label")
    assert len(names)
    assert f"samples have: {len(names)} of {communities.nunique()}." in page.get_headline()
    shown_rows = page.get_texts("#communities tbody tr")
    for name in names.itertuples():
        column = case.metadata[name.column].reindex(communities.index)
        labels = name.label.split(" or ")
        has_label = column.isin(labels)
        is_member = communities == name.community
        inside = has_label[is_member].mean()
        outside = has_label[~is_member].mean()
        assert inside > 0.5
        assert (
            f"{name.community} is {'partly ' if inside < 0.6 else ''}{name.label} ({name.column}), "
            f"{inside:.0%} of its samples against {outside:.0%} of the others"
        ) in page.get_headline()
        counts = f"{has_label[is_member].sum()} of {is_member.sum()} ({inside:.0%}){outside:.0%}"
        assert counts in shown_rows[name.Index]
        column_count = case.metadata.shape[1]
        if len(labels) == 1:
            q = compute_label_q(column, communities, column_count).at[name.label, name.community]
        else:
            test_count = comb(column.nunique(), 2) * communities.nunique() * column_count
            q = compute_fisher_p(has_label[column.notna()], is_member) * test_count
        assert name.q == pytest.approx(q, rel=0.05, abs=0)


def test_member_label_shares(case, page):
    for name, labels in case.metadata.items():
        expected = pd.crosstab(
            labels.fillna("(no label)"), case.model.sample_clusters, normalize="columns"
        )
        assert_heatmap_equals(page, "members", name, expected)


def test_best_label_scores_and_q(case, page):
    model = case.model
    labels = page.read_tsv("best-labels")
    drawn = page.get_chart_data("labels").set_index(["group", "text"])["value"]
    assert len(labels) == len(drawn) > 1
    for row in labels.itertuples():
        if row.source in case.metadata:
            values = case.metadata[row.source]
            factors = model.sample_factors
            q = compute_label_q(values, model.sample_clusters, case.metadata.shape[1])
        else:
            values = get_taxa(case, row.source)
            factors = model.feature_factors
            q = compute_label_q(values, model.feature_clusters, 1)
        loadings = add_baseline(factors)[row.factor]
        has_label = values.reindex(loadings.index) == row.label
        inside = np.average(has_label, weights=loadings.clip(lower=0))
        expected = np.sqrt(inside) - np.sqrt(has_label[loadings <= 0].mean())
        assert drawn[row.factor, f"{row.label} ({row.source})"] == pytest.approx(expected, rel=1e-4)
        assert row.q == pytest.approx(q.at[row.label, row.factor], rel=0.1, abs=0)
    assert "modelled" in page.get_caption("best-labels")


def test_hubs_are_the_members_of_largest_loading(case, page):
    sides = {
        "sample": (case.model.sample_factors, case.model.sample_clusters),
        "feature": (case.model.feature_factors, case.model.feature_clusters),
    }
    bars = page.get_chart_data("hubs")
    assert set(bars["group"]) == set(case.model.sample_clusters.dropna())
    for (community, side), rows in bars.groupby(["group", "kind"]):
        factors, communities = sides[side]
        expected = add_baseline(factors).loc[communities == community, community].nlargest(8)
        assert rows["text"].tolist() == expected.index.tolist()
        np.testing.assert_allclose(rows["value"], expected / expected.max(), rtol=1e-4)
    assert "modelled" in page.get_caption("hubs")


def assert_points_equal(points, expected, communities):
    drawn = points.set_index("id")
    np.testing.assert_allclose(drawn.drop(columns="group"), expected.loc[drawn.index], rtol=1e-4)
    is_coloured = drawn["group"].between(0, expected.shape[1] - 1)
    members = communities[drawn.index]
    assert is_coloured.tolist() == members.isin(expected.columns).tolist()
    assert expected.columns[drawn["group"][is_coloured]].tolist() == members[is_coloured].tolist()


def test_pair_plots(case, page):
    for name, factors, communities in (
        ("pairs-y", case.model.sample_factors, case.model.sample_clusters),
        ("pairs-z", case.model.feature_factors, case.model.feature_clusters),
    ):
        points = page.get_chart_data(name)
        assert_points_equal(points, factors / factors.abs().max(), communities)
        assert "modelled" in page.get_caption(name)
        is_subset = len(points) < len(factors)
        assert (f"{len(points)} of {len(factors):,} are" in page.get_caption(name)) == is_subset


def test_any_pair_plots(vsp_case, tmp_path):
    model = jr.vsp(vsp_case.tables["16S"], 11)
    report.summarize_vsp(model, tmp_path)
    page = read_page(tmp_path)
    assert_points_equal(page.get_chart_data("pair-y"), model.sample_factors, model.sample_clusters)
    assert_points_equal(
        page.get_chart_data("pair-z"), model.feature_factors, model.feature_clusters
    )


def test_member_features_are_enriched_in_the_raw_table(vsp_case):
    proportions = compute_proportions(vsp_case.tables["16S"])
    for community, features in vsp_case.model.feature_clusters.groupby(
        vsp_case.model.feature_clusters
    ):
        is_member = vsp_case.model.sample_clusters == community
        members = proportions[features.index]
        assert (members[is_member].mean() > 1.5 * members[~is_member].mean()).all()


@pytest.mark.parametrize("rank", ["phylum", "class", "order", "family", "genus"])
def test_taxon_shares(vsp_case, vsp_page, rank):
    means = compute_proportions(vsp_case.tables["16S"]).groupby(vsp_case.model.sample_clusters)
    expected = means.mean().T.groupby(get_taxa(vsp_case, rank).fillna("(unclassified)")).sum()
    assert_heatmap_equals(vsp_page, "taxa", rank, expected)


def test_where_features_are_found(vsp_case, vsp_page):
    proportions = compute_proportions(vsp_case.tables["16S"])
    sums = proportions.T.groupby(vsp_case.model.feature_clusters).sum().T
    for name, labels in vsp_case.metadata.items():
        expected = sums.groupby(labels).sum() / sums.sum()
        assert_heatmap_equals(vsp_page, "composition", name, expected)
    assert "relative abundances" in vsp_page.get_caption("composition")


def test_totals(vsp_case, vsp_page):
    counts = vsp_case.tables["16S"]
    bins = vsp_page.get_chart_data("totals")
    for side, totals in (("features", counts.sum()), ("samples", counts.sum(axis=1))):
        rows = bins[bins["side"] == side]
        edges = np.geomspace(totals.min(), totals.max(), len(rows) + 1)
        np.testing.assert_allclose([*rows["low"], rows["high"].iloc[-1]], edges, rtol=1e-4)
        assert rows["count"].tolist() == np.histogram(totals, edges)[0].tolist()


def compute_noise_norms(values):
    """Return each normalised sample's distance from the line through the mean profile."""
    normalized = values / compute_degree_scales(values)
    mean = values.sum(axis=0) / compute_degree_scales(values)[0]
    mean /= np.linalg.norm(mean)
    return np.linalg.norm(normalized - np.outer(normalized @ mean, mean), axis=1)


def compute_permuted_spectrum(values, rng):
    permuted = rng.permuted(values, axis=0)
    centred = permuted - permuted.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    noise_ratios = compute_noise_norms(values) / compute_noise_norms(permuted)
    normalized = centred / compute_degree_scales(permuted) * noise_ratios[:, None]
    return np.linalg.svd(normalized, compute_uv=False)


def test_scree_plot_and_supported_rank(studies, vsp_page):
    roots, depth = compute_vsp_input(studies)
    values = roots.to_numpy()
    drawn = vsp_page.get_chart_data("scree").pivot(index="axis", columns="series", values="value")
    observed = np.linalg.svd(values / compute_degree_scales(values), compute_uv=False)[: len(drawn)]
    np.testing.assert_allclose(drawn["observed"], observed, rtol=RAREFACTION_TOLERANCE)
    rng = np.random.default_rng(1)
    spectra = [compute_permuted_spectrum(values, rng)[: len(drawn) - 1] for _ in range(19)]
    permuted = np.max(spectra, axis=0)
    np.testing.assert_allclose(drawn["permuted"].iloc[1:], permuted, rtol=0.1)
    rank = 1 + np.argmin(observed[1:] > 1.05 * drawn["permuted"].iloc[1:])
    assert f"the table supports {rank} factors" in vsp_page.get_headline()
    assert "normalised table" in vsp_page.get_caption("scree")
    assert f"every sample to {depth:,.0f} reads" in " ".join(vsp_page.get_texts("p.text"))


def test_ipr_and_localization(studies, vsp_case, vsp_page):
    roots, _ = compute_vsp_input(studies)
    rank = vsp_case.model.n_components
    expected = compute_ipr(roots / compute_degree_scales(roots), rank)
    drawn = vsp_page.get_chart_data("ipr").pivot(index="x", columns="side", values="ipr")
    # Axes 4 and 5 have nearly equal singular values, so their vectors are less well determined.
    np.testing.assert_allclose(drawn, expected, rtol=0.2)
    counts = re.findall(r"sits on about (\d+) (?:of the )?(\w+)", vsp_page.get_caption("ipr"))
    assert {side: int(count) for count, side in counts} == (1 / drawn.max()).round().to_dict()
    curves = vsp_page.get_chart_data("localization").pivot(index="x", columns="side", values="ipr")
    assert len(curves) == 5
    for tau_factor, highest in curves.iterrows():
        expected = compute_ipr(roots / compute_degree_scales(roots, tau_factor), rank)
        np.testing.assert_allclose(highest, expected.max(), rtol=0.2)


def test_dropped_features(vsp_case, tmp_path):
    counts = vsp_case.tables["16S"]
    report.summarize_vsp(jr.vsp(counts, 1, min_feature_frequency=10), tmp_path)
    page = read_page(tmp_path)
    is_rare = (counts > 0).mean() < 0.1
    assert set(page.read_tsv("dropped")["id"]) == set(counts.columns[is_rare])
    assert page.get_texts("#dropped td:nth-child(3)") == [str(is_rare.sum())]
    assert f"{(~is_rare).sum()} features" in page.get_headline()
