"""Comparisons with the results of R's vsp 0.1.4."""

import gzip
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import q2_jointrpca as jr
from q2_jointrpca.communities.api import factorize
from q2_jointrpca.communities.settings import VSPSettings
from q2_jointrpca.tables.table import create_omic_table

from ..support import match_columns

BOOLEAN_OPTIONS = ("center", "degree_normalize", "renormalize", "recenter")
SMALL_STUDY_FITS = [
    "c0_n0_rn0_rc0",
    "c0_n1_rn0_rc0",
    "c0_n1_rn1_rc0",
    "c1_n0_rn0_rc0",
    "c1_n0_rn0_rc1",
    "c1_n1_rn0_rc0",
    "c1_n1_rn1_rc0",
]
FITS = [
    *((name, fit) for name in ("ibd", "moving_pictures") for fit in SMALL_STUDY_FITS),
    ("emp_blog", "c0_n1_rn0_rc0"),
    ("emp_blog", "c1_n1_rn1_rc0"),
]
LABEL_COLUMNS = {"ibd": "surgery_and_ibd", "moving_pictures": "BodySite", "emp_blog": "env_feature"}


@cache
def load_counts(directory):
    features, samples = (
        gzip.decompress((directory / f"{axis}_ids.txt.gz").read_bytes()).decode().split()
        for axis in ("feature", "sample")
    )
    return create_omic_table(
        sparse.csr_array(io.mmread(directory / "counts.mtx.gz")), features, samples
    )


def compute_varimax_criterion(factors):
    return (factors**2).var(axis=0).sum()


@pytest.mark.parametrize(("name", "fit"), FITS)
def test_factors_match_r(studies, name, fit):
    directory = studies.ROOT / "reference" / "vsp" / name
    d, z, y = (np.loadtxt(directory / fit / f"{matrix}.tsv.gz") for matrix in "dZY")
    flags = (flag == "1" for flag in re.findall(r"\d", fit))
    options = dict(zip(BOOLEAN_OPTIONS, flags, strict=True))
    settings = VSPSettings(n_components=len(d), normalize_depth=False, **options)
    values, _ = settings.transform_table(load_counts(directory))
    scaling = settings.compute_scaling(values)
    factors, _ = factorize(values, scaling, settings, len(d))
    np.testing.assert_allclose(factors.singular_values, d, rtol=1e-8)
    scales = (scaling.row_scales, scaling.compute_column_scales(values))
    for actual, expected, scale in zip((factors.z, factors.y), (z, y), scales, strict=True):
        assert abs(match_columns(actual, expected)[1]).min() >= 0.999
        if settings.recenter:
            actual = actual - actual.mean(axis=0)
            expected = expected - expected.mean(axis=0)
        divisor = scale[:, None] if settings.renormalize else 1
        # R's factors are stored to about six digits.
        assert compute_varimax_criterion(actual / divisor) >= compute_varimax_criterion(
            expected / divisor
        ) * (1 - 1e-5)


@pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
@pytest.mark.parametrize(("name", "fit"), FITS)
def test_best_labels_match_r_for_the_same_factors(studies, name, fit):
    directory = studies.ROOT / "reference" / "vsp" / name
    table = load_counts(directory)
    y = np.loadtxt(directory / fit / "Y.tsv.gz")
    metadata = pd.read_csv(directory / "metadata.tsv.gz", sep="\t", dtype=str, index_col=0)
    fitted = jr.vsp(table, y.shape[1])
    factors = replace(fitted.factors, y=y)
    model = replace(fitted, sample_ids=table.sample_ids, factors=factors, membership=None)
    actual = model.best_features(metadata.set_axis(table.sample_ids)[::-1], [LABEL_COLUMNS[name]])
    expected = pd.read_csv(directory / fit / "bff.tsv.gz", sep="\t", index_col=0)
    assert len(expected) > 1
    for factor, expected_labels in expected.iterrows():
        actual_labels = actual[actual["factor"] == f"F{int(factor[1:])}"]["label"].tolist()
        assert actual_labels
        assert actual_labels == expected_labels[: len(actual_labels)].tolist()
