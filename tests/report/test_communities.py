"""The VSP report's sentences and tables, against the tables that they describe."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import example_data, report

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SURVEY = example_data.simulate_survey()
TABLE = SURVEY.tables["microbes"]


def render_html(directory, model, *metadata):
    report.summarize_vsp(model, directory, *metadata)
    return html.unescape((directory / "index.html").read_text())


def read_tsv(directory, name):
    return pd.read_csv(directory / "data" / f"{name}.tsv", sep="\t")


def test_sizes_labels_and_taxa_match_the_table(tmp_path):
    model = jr.vsp(TABLE, 3, center=True)
    text = render_html(tmp_path, model, SURVEY.metadata, SURVEY.taxonomy)
    assert "Named by labels that most of their samples have: 4 of 4." in text
    assert "is lake (habitat), 100% of its samples against 0% of the others" in text
    clusters = model.sample_clusters
    sizes = read_tsv(tmp_path, "communities").set_index("community")["samples"]
    assert sizes[sizes > 0].to_dict() == clusters.fillna("(none)").value_counts().to_dict()

    members = read_tsv(tmp_path, "members").query("column == 'habitat'")
    expected = pd.crosstab(clusters, SURVEY.metadata["habitat"], normalize="index")
    actual = members.pivot_table("share", "factor", "label", fill_value=0)
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    taxa = read_tsv(tmp_path, "taxa")
    np.testing.assert_allclose(taxa.groupby(["column", "factor"])["share"].sum(), 1, atol=1e-4)
    phyla = SURVEY.taxonomy.iloc[:, 0].str.extract("p__([^;]+)")[0]
    proportions = TABLE.div(TABLE.sum(axis=1), axis=0)
    expected = proportions.groupby(clusters).mean().T.groupby(phyla).sum()
    actual = taxa.query("column == 'phylum'").pivot_table("share", "label", "factor", fill_value=0)
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    totals = read_tsv(tmp_path, "totals").query("side == 'features'")
    assert totals["count"].sum() == len(model.feature_ids)
    assert totals["high"].max() == pytest.approx(TABLE.sum().max(), rel=1e-5)


def test_samples_missing_from_metadata_are_reported(tmp_path):
    model = jr.vsp(TABLE, 4)
    is_lake = SURVEY.metadata["habitat"] == "lake"
    text = render_html(tmp_path, model, SURVEY.metadata[~is_lake])
    assert "The metadata lacks 50 of the 200 samples" in text
    assert f"It lacks most members of {model.sample_clusters[is_lake].mode()[0]}." in text
    assert "3 of 4" in text


def test_noise_has_no_supported_rank_and_a_random_column_gives_no_name(tmp_path):
    rng = np.random.default_rng(0)
    random_metadata = pd.DataFrame(
        {"coin": rng.choice(["heads", "tails"], len(TABLE))}, TABLE.index
    )
    text = render_html(tmp_path, jr.vsp(TABLE.apply(rng.permutation)), random_metadata)
    assert "No factor stands above" in text
    assert "chosen against" not in text
    assert "supports" not in text
    text = render_html(tmp_path, jr.vsp(TABLE, 4), random_metadata)
    assert "none is named" in text
    assert "The rank was not tested" in text


def test_uneven_depth_warns_only_without_normalization(tmp_path):
    table = TABLE.mul(np.arange(len(TABLE)) % 3 + 1, axis=0)
    assert "may be depth alone" in render_html(tmp_path, jr.vsp(table, 4, normalize_depth=False))
    assert "may be depth alone" not in render_html(tmp_path, jr.vsp(table, 4))


def test_advised_tau_lowers_the_ipr(tmp_path):
    table = TABLE.assign(foreign=0)
    table.loc["stranger", :] = 0
    table.loc["stranger", ["foreign", TABLE.columns[0]]] = [2000, 1]
    options = {"n_components": 4, "diagnose": True, "tau_row": 3, "tau_col": 3}
    model = jr.vsp(table, **options)
    advice = re.search(r"With tau_row=(\S+) and tau_col=(\S+),", render_html(tmp_path, model))
    refitted = jr.vsp(table, **options | {"tau_row": float(advice[1]), "tau_col": float(advice[2])})
    assert refitted.ipr.max(axis=None) < model.ipr.max(axis=None) / 2
    assert "With tau_row" not in render_html(tmp_path, refitted)


def test_rotation_page_lists_members_by_omic_and_rotation_methods(tmp_path):
    cohort = example_data.cohort()
    model = jr.fit(cohort.tables, min_feature_frequency=5)
    modules = model.rotate(kaiser_normalize_u=True)
    text = render_html(tmp_path, modules, cohort.metadata)
    assert "min_feature_frequency=5" in text
    assert "Kaiser normalisation was used for features" in text
    assert "tau" not in text
    for authors in (
        "Cordazzo Vargas et al. (2026)",
        "Martino et al. (2019)",
        "Rohe and Zeng (2023)",
    ):
        assert authors in text
    members = read_tsv(tmp_path, "modules").set_index("id")
    assert members["module"].to_dict() == modules.feature_clusters.dropna().to_dict()
    assert members["omic"].equals(model.feature_loadings()["omic"][members.index])
    assert members["omic"].nunique() == len(cohort.tables)


def test_pair_grid_and_selected_pair_are_rendered(browser, tmp_path):
    model = jr.vsp(TABLE, 12)
    report.summarize_vsp(model, tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    svg = page.evaluate("document.getElementById('pairs-y').drawn.view.toSVG()")
    assert svg.count('aria-roledescription="circle"') == 45 * len(TABLE)
    page.locator("#pair-y select").first.select_option(label="F11")
    page.wait_for_selector("#pair-y :text('Loading on F11')")
    coordinates = page.evaluate(
        "[...document.querySelectorAll('#pair-y .role-mark > *')].map(m => m.__data__.datum)"
        ".map(d => [d.x, d.y])"
    )
    np.testing.assert_allclose(coordinates, model.sample_factors[["F11", "F12"]], rtol=1e-4)
    assert console_errors == []


def test_a_taxonomy_matches_the_ids_that_two_omics_of_a_rotation_share(tmp_path):
    modules = jr.fit({"mouth": TABLE, "gut": TABLE}, zeros="censored").rotate()
    by_label = pd.concat(SURVEY.taxonomy.add_prefix(f"{o}:", axis=0) for o in ("mouth", "gut"))
    expected = modules.best_features(taxonomy=by_label, taxonomic_rank="phylum")
    assert len(expected)
    assert modules.best_features(taxonomy=SURVEY.taxonomy, taxonomic_rank="phylum").equals(expected)
    by_id = render_html(tmp_path, modules, None, SURVEY.taxonomy)
    assert by_id == render_html(tmp_path, modules, None, by_label)
