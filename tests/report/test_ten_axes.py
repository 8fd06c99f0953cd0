"""The summarize page of a model with ten axes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control

import q2_jointrpca as jr
from q2_jointrpca import report
from q2_jointrpca.ordination.results.metadata_tests import parse_model_design
from q2_jointrpca.report.joint_rpca.page import _suggest_next_steps

from ..support import create_sample_metadata, simulate_small_tables
from .written_page import read_page

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


@pytest.fixture(scope="module")
def model():
    return jr.joint_rpca(simulate_small_tables(60), 10, max_iterations=4)


@pytest.fixture(scope="module")
def metadata(model):
    site = np.where(model.scores["PC9"] > model.scores["PC9"].median(), "north", "south")
    return create_sample_metadata(model.scores, site=site, batch=["a", "b", "c"] * 20)


@pytest.fixture(scope="module")
def page(model, metadata, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report")
    report.summarize(model, output_directory, metadata)
    return read_page(output_directory)


def test_q_corrects_for_every_axis_and_column(page):
    tests = page.read_tsv("metadata-tests")
    assert len(tests) == 2 * 10
    np.testing.assert_allclose(tests["q"], false_discovery_control(tests["p"]), rtol=1e-4)


def test_headline_names_an_association_of_a_later_axis(page):
    (finding,) = [text for text in page.get_texts(".findings li") if "PC4 to PC10" in text]
    assert finding.startswith("Among PC4 to PC10, PC9")
    assert "goes with site (R² = 0.75" in finding


def test_influence_has_a_row_per_axis(page, model):
    expected = page.read_tsv("omic-relations").set_index("omic").filter(like="influence").T
    influence = page.read_tsv("omic-influence").set_index("axis")
    assert list(influence.index) == list(model.scores)
    np.testing.assert_array_equal(influence[model.omics], expected[model.omics])


def test_groups_that_differ_only_on_all_axes_together_are_not_called_unrelated(model, metadata):
    tests = replace(
        model.metadata_tests(metadata),
        axes=pd.DataFrame({"column": ["site", "batch"], "q": [0.2, 0.9]}),
        permanova=pd.DataFrame({"column": ["site", "batch"], "q": [0.01, 0.9]}),
    )
    (text,) = _suggest_next_steps(parse_model_design(model, metadata).design, tests)
    assert text.startswith("The groups of “site” differ on all axes together")
    assert "No axis goes with “batch”, but" in text
