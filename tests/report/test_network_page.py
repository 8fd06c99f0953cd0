"""The network's page, checked against the network."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import simulate_networks
from evaluation.browser import open_report
from q2_jointrpca import report, simulate
from q2_jointrpca.report import network as network_page
from q2_jointrpca.report.common.charts import PALETTE

from .rendered_page import export_svg, get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
LONG_NAME = "a name that is far too long to be shown whole beside a point on the page"


@pytest.fixture(scope="module")
def network():
    tables, _ = simulate_networks.simulate_modules(np.random.default_rng(0), reads=10_000)
    return jr.fit(tables).feature_network(tables=tables)


@pytest.fixture
def page(browser, network, tmp_path):
    names = pd.DataFrame(
        {"name": [f"{LONG_NAME} {i}" for i in network.nodes.index]}, network.nodes.index
    )
    report.plot_network(network, tmp_path, names)
    page, console_errors = open_report(browser, tmp_path)
    yield page
    assert console_errors == []


def read_search_results(page):
    rows = page.locator("#graph details[open] tbody tr").all()
    return [row.locator("td").all_inner_texts() for row in rows]


def test_search_lists_every_neighbour_with_its_statistics(page, network):
    feature = network.nodes["degree"].idxmax()
    page.fill("#graph input", f"{feature.upper()} whole")
    edges = network.edges.query("source == @feature or target == @feature")
    edges = edges.set_index(edges["source"].where(edges["source"] != feature, edges["target"]))
    rows = {cells[0].split(" · ")[1]: cells[1:] for cells in read_search_results(page)}
    assert rows.keys() == set(edges.index)
    for partner, (omic, *statistics) in rows.items():
        assert omic == network.nodes.at[partner, "omic"]
        expected = edges.loc[partner, ["weight", "observed", "n_samples", "q", "through_axes"]]
        assert [*map(float, statistics[:3])] == pytest.approx(expected[:3].tolist(), abs=0.006)
        assert float(statistics[3]) == pytest.approx(expected["q"], rel=0.5)
    page.locator("#graph td button").first.click()
    assert next(iter(rows)) in page.inner_text("#graph summary")
    page.fill("#graph input", "<b>urobilin")
    assert page.inner_text("#graph .found") == "No feature with an edge matches “<b>urobilin”."


def test_search_covers_every_feature_when_edges_are_capped(network, monkeypatch):
    monkeypatch.setattr(network_page, "MAX_SEARCH_EDGES", 10)
    graph = network_page.LabeledNetwork.from_network(network, None, None)
    search = network_page._create_feature_search(graph)
    assert len(search.pairs) < len(network.edges)
    assert {*search.pairs["source"], *search.pairs["target"]} == set(range(len(network.nodes)))


@pytest.mark.parametrize("figure", ["strongest", "module"])
def test_each_line_joins_the_endpoints_of_an_edge(page, network, figure):
    edges = network.edges.set_index(["source", "target"])
    points = {(p["at_x"], p["at_y"]): p for p in get_marks(page, figure, "symbol")}
    lines = get_marks(page, figure, "rule")
    assert len(lines) >= 10
    for line in lines:
        source = points[line["at_x"], line["at_y"]]
        target = points[line["to_x"], line["to_y"]]
        edge = edges.loc[source["id"], target["id"]]
        assert (line["stroke"] == "#e0916f") == (edge["weight"] > 0)
        assert (line["dash"][1] > 0) == (edge["through_axes"] < 0.5)
        assert source["fill"] == PALETTE[network.omics.index(edge["source_omic"])]


def test_diagram_has_the_strongest_edges_within_the_degree_limit(page, network):
    cross_edges = network.edges.query("source_omic != target_omic")
    lines = pd.DataFrame(get_marks(page, "strongest", "rule"))
    stronger = cross_edges[cross_edges["weight"].abs() > lines["strength"].min() + 1e-4]
    is_full = pd.concat([lines["source"], lines["target"]]).value_counts() == 3
    pairs = set(zip(lines["source"], lines["target"], strict=True))
    for pair in zip(stronger["source"], stronger["target"], strict=True):
        assert pair in pairs or any(is_full.get(end) for end in pair)
    assert f"of {len(cross_edges):,} edges" in page.locator("#strongest .role-title").text_content()
    assert f"{cross_edges['observed'].iloc[0]:.2f} in 100 samples" in page.inner_text(".findings")
    select_choice(page, "strongest", "Edges beyond the axes")
    assert all(line["through_axes"] < 0.5 for line in get_marks(page, "strongest", "rule"))


def test_exported_svg_has_untruncated_labels(page):
    assert "…" in page.locator("#strongest .mark-text.role-mark").text_content()
    name, lines = export_svg(page, "strongest")
    assert name == "strongest-All-edges.svg"
    assert {point["label"] for point in get_marks(page, "strongest", "symbol")} <= set(lines)
    assert {"Omic", "The strongest edges between omics: All edges"} <= set(lines)


def test_the_bars_count_each_modules_features(page, network):
    counts = network.nodes.groupby(["module", "omic"]).size()
    bars = get_marks(page, "module-sizes", "rect")
    assert {(bar["module"], bar["omic"]): bar["features"] for bar in bars} == dict(counts.loc[:12])


def test_an_omic_keeps_its_colour_when_an_earlier_one_has_no_edge(browser, network, tmp_path):
    report.plot_network(replace(network, omics=["none", "a", "b"]), tmp_path)
    points = get_marks(open_report(browser, tmp_path)[0], "strongest", "symbol")
    assert {(p["omic"], p["fill"]) for p in points} == {("a", PALETTE[1]), ("b", PALETTE[2])}


@pytest.mark.parametrize("with_tables", [True, False])
def test_empty_network_is_reported(tmp_path, with_tables):
    tables = simulate.generate_study(60, ()).tables
    network = jr.fit(tables).feature_network(tables=tables if with_tables else None)
    report.plot_network(network, tmp_path)
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "No pair of features" in html
    assert ("were not tested" in html) != with_tables


@pytest.mark.calibration
def test_menu_size_is_bounded_with_many_omics(tmp_path):
    tables = simulate.generate_study(
        60, sizes={f"omic{n}": 8 for n in range(12)}, reads=None
    ).tables
    report.plot_network(jr.fit(tables).feature_network(tables=tables), tmp_path)
    assert (tmp_path / "index.html").read_text(encoding="utf-8").count("<option>omic") <= 25


def test_download_is_capped_and_names_the_full_table(network, tmp_path, monkeypatch):
    monkeypatch.setattr(network_page, "MAX_DOWNLOAD_EDGES", 5)
    report.plot_network(network, tmp_path)
    download = pd.read_table(tmp_path / "data/graph.tsv")
    expected = network.edges["weight"].abs().nlargest(5)
    np.testing.assert_allclose(download["weight"].abs(), expected, rtol=1e-5)
    assert "open edges.tsv" in (tmp_path / "index.html").read_text(encoding="utf-8")
