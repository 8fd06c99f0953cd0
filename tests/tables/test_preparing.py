import numpy as np
import pandas as pd
import pytest
from skbio.stats.composition import clr

import q2_jointrpca as jr
from evaluation.metrics import compute_subspace_error
from q2_jointrpca import simulate
from q2_jointrpca.tables.collection import coerce_tables, sanitize_file_names
from q2_jointrpca.tables.taxonomy import format_lineage
from q2_jointrpca.tables.transforms import FittedTransform

from ..support import simulate_small_tables

FRAME = pd.DataFrame([[1, 0, 4, np.nan], [2, 8, 0, 4], [3, 3, 3, 3]])


def apply_transform(transform):
    table = jr.prepare_tables(FRAME, transform=transform).tables[0]
    fitted_transform = FittedTransform.from_table(table)
    entries = fitted_transform.apply(table.values, np.ones(4, dtype=bool), "").tocoo()
    cells = np.full(entries.shape, np.nan)
    cells[entries.row, entries.col] = entries.data
    return cells.T + fitted_transform.removed_means


def test_transforms_match_their_definitions():
    logs = np.log(FRAME.where(FRAME > 0))
    np.testing.assert_allclose(apply_transform("log"), logs, atol=1e-12)
    np.testing.assert_allclose(
        apply_transform("rclr"), logs.sub(logs.mean(axis=1), axis=0), atol=1e-12
    )
    np.testing.assert_allclose(
        apply_transform("clr")[1:], clr(FRAME[1:].to_numpy() + 1), atol=1e-12
    )
    np.testing.assert_allclose(
        apply_transform("standardize"), (FRAME - FRAME.mean()) / FRAME.std(ddof=0)
    )
    np.testing.assert_allclose(apply_transform("none"), FRAME)


def test_joint_fit_of_counts_and_signed_values_recovers_scores():
    planted = simulate.generate_study(60, sizes={"counts": 100, "scaled": 80})
    scaled = (planted.scores @ planted.loadings["scaled"].T).round()
    tables = [planted.tables["counts"], jr.prepare_tables(scaled, "scaled", "none")]
    model = jr.joint_rpca(tables, min_sample_count=500)
    assert (scaled == 0).any(axis=None)
    assert (model.sample_fit.counts[1] == scaled.any().sum()).all()
    assert compute_subspace_error(model.scores, planted.scores) < 0.03
    np.testing.assert_allclose(
        model.transform([scaled, planted.tables["counts"]]).std(), model.scores.std(), rtol=0.02
    )


def test_pseudocount_above_median_proportion_is_rejected():
    table = simulate_small_tables()["microbes"]
    with pytest.raises(ValueError, match="pseudocount=1 exceeds its median"):
        jr.fit(jr.prepare_tables(table.div(table.sum(axis=1), axis=0), transform="clr"))


def test_name_selects_one_table_and_model_lists_dropped_ids():
    prepared = jr.prepare_tables(
        simulate_small_tables(), "microbes", "log", min_feature_frequency=50
    )
    assert [table.transform for table in prepared.values()] == ["log", "rclr"]
    dropped = jr.fit(prepared).dropped.query("reason == 'min_feature_frequency=50'")
    assert set(dropped["table"]) == {"microbes"}
    assert len(dropped) > 10
    with pytest.raises(ValueError, match="none is called 'taxa'"):
        jr.prepare_tables(simulate_small_tables(), "taxa")


def test_name_precedence_is_explicit_then_key_then_index():
    named_tables = jr.prepare_tables(FRAME, "stated")
    assert list(coerce_tables({"key": named_tables, "1": FRAME, "other": FRAME})) == [
        "stated",
        "table2",
        "other",
    ]
    with pytest.raises(ValueError, match="Two tables are named 'stated'"):
        coerce_tables([named_tables, named_tables])


def test_file_names_are_unique():
    assert len(set(sanitize_file_names(["a b", "a/b", "A_B", "..", "a_b-2"]))) == 5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k__Bacteria; p__Firmicutes; c__; o__; f__; g__; s__", "Firmicutes (phylum)"),
        ("k__Bacteria; g__Streptococcus; s__luteciae", "Streptococcus luteciae"),
        ("k__Bacteria|g__Bacteroides|s__Bacteroides_caccae|t__SGB1", "Bacteroides caccae"),
        ("lithocholic acid", "lithocholic acid"),
    ],
)
def test_lineage_is_formatted_as_its_deepest_name(text, expected):
    assert format_lineage(text) == expected
