"""The mixing matrix and its sentence, recomputed, on its own page and in the summary."""

import re

import numpy as np
import pytest

from q2_jointrpca import report

from .community_cases import (
    compute_degree_scales,
    compute_vsp_input,
    fit_case,
    get_taxa,
    strip_names,
    write_summary,
)
from .written_page import read_page

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


@pytest.fixture(scope="module", params=["vsp", "rotation"])
def case(studies, request):
    return fit_case(studies, request.param)


@pytest.fixture(scope="module", params=["mixing-matrix", "summary"])
def page(case, request, tmp_path_factory):
    if request.param == "summary":
        return write_summary(case, tmp_path_factory.getbasetemp())
    directory = tmp_path_factory.mktemp("page")
    report.plot_mixing_matrix(case.model, directory, case.metadata, case.taxonomy)
    return read_page(directory)


def regress_mixing_matrix(studies, case):
    """Return the least-squares B, given Z and Y, with a fit's degree normalisation as weights."""
    z = case.model.feature_factors
    y = case.model.sample_factors
    if case.joint_model is not None:
        values = case.joint_model.scores @ case.joint_model.loadings.T
        return np.linalg.pinv(z) @ values.T.to_numpy() @ np.linalg.pinv(y).T
    values = compute_vsp_input(studies)[0].loc[y.index, z.index]
    scales = compute_degree_scales(values)
    left = np.linalg.pinv(z.div(scales[0], axis=0))
    right = np.linalg.pinv(y.div(scales[:, 0], axis=0))
    return left @ (values / scales).T.to_numpy() @ right.T / scales[0, 0]


def test_cells_and_diagonal_share(studies, case, page):
    expected = regress_mixing_matrix(studies, case)
    cells = page.get_chart_data("mixing")
    cells = cells.assign(x=strip_names(cells["x"]), y=strip_names(cells["y"]))
    drawn = cells.pivot(index="y", columns="x", values="value")
    # A fit approximates the mean over rarefactions to second order; the reference is exact.
    np.testing.assert_allclose(drawn, expected, atol=0.01 * expected.max())
    share = (expected.diagonal() ** 2).sum() / (expected**2).sum()
    assert f"{share:.0%} of the mixing matrix's sum of squares" in page.get_headline()
    assert "modelled" in page.get_caption("mixing-matrix")


def test_row_and_column_names_hold_for_most_members(case, page):
    cells = page.get_chart_data("mixing")
    titles = [title for title in {*cells["x"], *cells["y"]} if ":" in title]
    assert titles
    for title in titles:
        community, partly, labels, source = re.fullmatch(
            r"(F\d+): (partly )?(.+) \((.+)\)", title
        ).groups()
        if source in case.metadata:
            values = case.metadata[source][case.model.sample_clusters == community]
        else:
            values = get_taxa(case, source)[case.model.feature_clusters == community]
        prefixes = tuple(label.removesuffix("…") for label in labels.split(" or "))
        share = values.str.startswith(prefixes, na=False).mean()
        assert share > 0.5
        assert bool(partly) == (share < 0.6)
