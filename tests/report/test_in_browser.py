"""Every page renders in Chromium, with plain names and with markup in them."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import example_data, report, simulate
from q2_jointrpca.report.common import charts

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
MARKUP = '=</script><img src=x onerror="window.hacked=1">\'a.b[0]\\ {{7*7}} ' + "x" * 240
MARK_SELECTOR = ".role-mark > *"


def add_markup_to_names(example):
    """Add markup to every name in `example`, and columns with missing values or many levels."""

    def add_markup(text):
        return f"{text} {MARKUP}" if len(text) % 2 else f"{MARKUP} {text}"

    tables = {
        add_markup(n): t.rename(index=add_markup, columns=add_markup)
        for n, t in example.tables.items()
    }
    metadata = example.metadata.rename(index=add_markup, columns=add_markup)
    for column in metadata.select_dtypes(exclude="number"):
        metadata[column] = metadata[column].map(add_markup)
    indices = np.arange(len(metadata))
    metadata["many.levels[]"] = [f"level {n % 200}" for n in indices]
    metadata["gaps"] = np.where(indices % 3, indices, np.nan)
    metadata["blank"] = np.nan
    metadata["typed"] = pd.Categorical(np.where(indices % 4, indices % 11, None))
    taxonomy = example.taxonomy.rename(index=add_markup).replace(
        "Genus", MARKUP.replace("\\", ""), regex=True
    )
    return example_data.Example(tables=tables, metadata=metadata, taxonomy=taxonomy)


def write_summary(example, directory):
    split = example.metadata.columns[5]
    metadata = example.metadata.assign(
        role=np.where(example.metadata[split].str.contains("test"), "test", "train")
    )
    model = jr.joint_rpca(example.tables, sample_metadata=metadata, train_test_column="role")
    report.summarize(
        model, directory, example.metadata, example.taxonomy, example.metadata.columns[0]
    )


def plot_cv(example, directory):
    runs = {
        name: jr.select_rank({name: table}, 4, n_folds=2)
        for name, table in list(example.tables.items())[:2]
    }
    report.plot_cv(runs, directory)


def plot_network(example, directory):
    network = jr.fit(example.tables).feature_network(tables=example.tables)
    report.plot_network(network, directory, example.taxonomy)


def create_vsp_writer(visualizer):
    def write(example, directory):
        model = jr.vsp(next(iter(example.tables.values())), 4, diagnose=True)
        visualizer(model, directory, example.metadata, example.taxonomy)

    return write


def write_rotation_summary(example, directory):
    report.summarize_vsp(jr.fit(example.tables).rotate(), directory, example.metadata)


VISUALIZERS = {
    "summarize": write_summary,
    "plot-cv": plot_cv,
    "plot-network": plot_network,
    "plot-mixing-matrix": create_vsp_writer(report.plot_mixing_matrix),
    "summarize-vsp": create_vsp_writer(report.summarize_vsp),
    "summarize-vsp of a rotation": write_rotation_summary,
}


def wait_for_redraw(page, figure, action):
    before = figure.locator(".chart").inner_html()
    action()
    page.wait_for_function(
        "([id, before]) => { const chart = document.querySelector(`#${id} .chart`);"
        "return chart.querySelector('.role-mark') && chart.innerHTML !== before; }",
        arg=[figure.get_attribute("id"), before],
        timeout=10_000,
    )


@pytest.mark.parametrize("names", ["plain", "markup"])
@pytest.mark.parametrize("visualizer", VISUALIZERS)
def test_every_figure_renders_and_responds_to_its_controls(browser, tmp_path, visualizer, names):
    example = (
        example_data.cohort(n_subjects=30)
        if names == "plain"
        else add_markup_to_names(example_data.cohort(n_subjects=90))
    )
    VISUALIZERS[visualizer](example, tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    figures = page.locator("figure:has(.chart)").all()
    assert figures
    for figure in figures:
        if figure.locator("canvas").count():
            continue
        # Only labels that are beyond chance are drawn, and a community may have just one.
        min_mark_count = 1 if figure.get_attribute("id") == "best-labels" else 3
        assert figure.locator(MARK_SELECTOR).count() >= min_mark_count
        titles = [text for text in figure.locator(".role-axis-title").all_text_contents() if text]
        assert len(titles) >= 2 or figure.get_attribute("id") in ("strongest", "module")
        assert any(figure.locator(".role-legend-title").all_text_contents())
        assert float(figure.locator(".chart svg").get_attribute("width")) < 1250
        for menu in figure.locator("select").all():
            selected_index = menu.evaluate("menu => menu.selectedIndex")
            for index in [n for n in range(menu.locator("option").count()) if n != selected_index][
                :8
            ]:
                wait_for_redraw(
                    page, figure, lambda menu=menu, index=index: menu.select_option(index=index)
                )
        assert figure.locator(MARK_SELECTOR).count() > 0
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0
    assert console_errors == []
    for link in page.locator("a[download]").all():
        table = pd.read_csv(tmp_path / link.get_attribute("href"), sep="\t", header=None, dtype=str)
        cells = table.stack()
        assert not cells[pd.to_numeric(cells, errors="coerce").isna()].str.match(r"[=+\-@]").any()


def test_markup_in_names_is_shown_as_text(browser, tmp_path):
    write_summary(add_markup_to_names(example_data.cohort(n_subjects=10)), tmp_path)
    page, _ = open_report(browser, tmp_path)
    assert "</script><img src=x" in page.inner_text("main")
    page.locator(f"#ordination {MARK_SELECTOR}").last.hover(force=True)
    assert "</script><img src=x" in page.locator("#vg-tooltip-element").inner_text()
    assert page.evaluate("window.hacked") is None


def test_held_out_samples_are_marked_and_figures_export(browser, tmp_path):
    write_summary(example_data.cohort(), tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    assert page.locator(f"#ordination {MARK_SELECTOR}[aria-label*='held out']").count() == 24
    assert "goes with diagnosis" in page.locator(".findings li").first.inner_text()
    assert page.locator("#ordination .chart").bounding_box()["y"] < 400
    for kind, start in (("svg", b"<svg"), ("png", b"\x89PNG")):
        with page.expect_download() as download:
            page.click(f"#ordination button[data-format={kind}]")
        assert download.value.path().read_bytes().startswith(start)
    assert console_errors == []


@pytest.mark.parametrize(
    "options", [{"n_components": 1}, {"solver": "optspace"}, {"adjust_for_depth": True}], ids=str
)
def test_model_without_metadata_is_rendered(browser, tmp_path, options):
    report.summarize(jr.fit(simulate.generate_study(12).tables["microbes"], **options), tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    assert page.locator(f"#ordination {MARK_SELECTOR}").count() == 12
    assert console_errors == []


def test_large_study_is_subsampled_with_a_remark(browser, tmp_path):
    n = charts.MAX_POINTS + 500
    report.summarize(jr.fit(simulate.generate_study(n, sizes={"a": 30}).tables), tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    assert f"of the {n:,} samples are drawn" in page.inner_text("#ordination figcaption")
    assert page.locator("#ordination canvas").count() == 1
    assert len(pd.read_csv(tmp_path / "data" / "ordination.tsv", sep="\t")) == n
    assert console_errors == []


def test_thinned_samples_are_flagged(browser, tmp_path):
    table = simulate.generate_study(100, (1, 0.7), {"microbes": 400}, reads=5000).tables["microbes"]
    table.iloc[:50] = np.random.default_rng(0).binomial(table.iloc[:50], 0.1)
    report.summarize(jr.joint_rpca({"microbes": table}, zeros="missing"), tmp_path)
    page, _ = open_report(browser, tmp_path)
    assert "PC3 follows microbes total" in page.inner_text(".caution")
    assert page.locator("#depth option").count() == 3
